//! Whether a process's seccomp filters allow the calls that the library cannot do without.

use libc::{c_long, sock_filter};

use super::library::COPY_FLAGS;
use super::machine::AUDIT_ARCH;

const THREAD: i32 = libc::CLONE_VM
    | libc::CLONE_FS
    | libc::CLONE_FILES
    | libc::CLONE_SIGHAND
    | libc::CLONE_THREAD
    | libc::CLONE_SYSVSEM
    | libc::CLONE_SETTLS
    | libc::CLONE_PARENT_SETTID
    | libc::CLONE_CHILD_CLEARTID;
const CODE: i32 = libc::PROT_READ | libc::PROT_EXEC;

macro_rules! calls {
    ($($name:ident $(($($argument:expr),*))?),* $(,)?) => {
        &[$((stringify!($name), libc::$name, &[$($($argument),*)?])),*]
    };
}

/// Each with its name, its number, and those of its first arguments that a filter may look at.
type Calls = &'static [(&'static str, c_long, &'static [i32])];

/// The library asks before any other.
#[rustfmt::skip]
const NEEDED: Calls = calls![
    SYS_memfd_create(0, COPY_FLAGS as i32), SYS_rt_sigreturn, SYS_openat, SYS_read, SYS_write, SYS_close, SYS_newfstatat, SYS_fstat, SYS_lseek,
    SYS_getdents64, SYS_fcntl, SYS_ioctl(0, libc::FIONBIO as i32), SYS_mmap(0, 0, CODE, libc::MAP_PRIVATE), SYS_mprotect, SYS_munmap,
    SYS_mremap, SYS_madvise, SYS_clone(THREAD), SYS_exit, SYS_futex, SYS_set_robust_list, SYS_rt_sigprocmask,
    SYS_prctl(libc::PR_SET_NAME), SYS_gettid, SYS_getpid, SYS_getppid, SYS_geteuid, SYS_prlimit64, SYS_sched_getaffinity, SYS_sched_yield,
    SYS_clock_gettime, SYS_clock_nanosleep, SYS_getrandom, SYS_getcwd, SYS_eventfd2, SYS_socket(libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_CLOEXEC),
    SYS_fchmod, SYS_bind, SYS_listen, SYS_connect, SYS_accept4, SYS_getsockopt, SYS_setsockopt, SYS_recvfrom, SYS_sendto, SYS_shutdown,
];
#[cfg(target_arch = "x86_64")]
const NEEDED_HERE: Calls = calls![SYS_poll, SYS_readlink, SYS_unlink];
#[cfg(target_arch = "aarch64")]
const NEEDED_HERE: Calls = calls![SYS_ppoll, SYS_readlinkat, SYS_unlinkat];
/// The C library tries these, and does without them if they fail.
const TRIED: Calls = calls![SYS_clone3, SYS_rseq, SYS_statx];

/// The names of the calls that they do not allow.
pub fn forbidden(filters: &[Vec<sock_filter>]) -> Vec<&'static str> {
    let needed = NEEDED.iter().chain(NEEDED_HERE).map(|call| (call, false));
    let calls = needed.chain(TRIED.iter().map(|call| (call, true)));
    let forbidden = calls.filter(|&(&(_, number, arguments), may_fail)| {
        filters.iter().any(|filter| {
            match run(filter, number, arguments)
                .map(|verdict| verdict & libc::SECCOMP_RET_ACTION_FULL)
            {
                Some(libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG) => false,
                Some(libc::SECCOMP_RET_ERRNO) => !may_fail,
                _ => true,
            }
        })
    });
    forbidden
        .map(|((name, ..), _)| name.trim_start_matches("SYS_"))
        .collect()
}

/// A filter's verdict on one call. None if it has an instruction that the usual compilers do not make.
fn run(filter: &[sock_filter], number: c_long, arguments: &[i32]) -> Option<u32> {
    use libc::{
        BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD,
        BPF_RET,
    };
    // `struct seccomp_data`, in which the address and each argument take two words.
    let mut data = [0; 16];
    (data[0], data[1]) = (number as u32, AUDIT_ARCH);
    for (place, &argument) in arguments.iter().enumerate() {
        data[4 + 2 * place] = argument as u32;
    }
    let (mut place, mut value) = (0, 0);
    loop {
        let sock_filter { code, jt, jf, k } = *filter.get(place)?;
        let jump = |holds| usize::from(if holds { jt } else { jf });
        place += 1;
        match u32::from(code) {
            BPF_RET => return Some(k),
            code if code == BPF_LD | BPF_ABS => value = *data.get(k as usize / 4)?,
            code if code == BPF_ALU | BPF_AND => value &= k,
            code if code == BPF_JMP | BPF_JA => place += k as usize,
            code if code == BPF_JMP | BPF_JEQ => place += jump(value == k),
            code if code == BPF_JMP | BPF_JGT => place += jump(value > k),
            code if code == BPF_JMP | BPF_JGE => place += jump(value >= k),
            code if code == BPF_JMP | BPF_JSET => place += jump(value & k != 0),
            _ => return None,
        }
    }
}
