//! Builds the model, and runs programs under it in a mount namespace.

use crate::product::{C_FLAGS, root, run, target};
use std::ffi::{CStr, CString, OsStr};
use std::os::unix::{ffi::OsStrExt, process::CommandExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{fs, io, ptr};
use tempfile::TempDir;

/// What each of the machine's files and folders covers.
const MOUNTS: [(&str, &str); 6] = [
    ("cpuinfo", "/proc/cpuinfo"),
    ("nmi_watchdog", "/proc/sys/kernel/nmi_watchdog"),
    (
        "perf_event_paranoid",
        "/proc/sys/kernel/perf_event_paranoid",
    ),
    ("devices", "/sys/bus/event_source/devices"),
    ("cpu", "/sys/devices/system/cpu"),
    ("node", "/sys/devices/system/node"),
];

/// A machine's files on disk.
pub struct Rig {
    folder: TempDir,
    privileged: bool,
}

/// Compiles to a private name first, since another test program may be using the last build.
fn build(name: &str, compiler: impl FnOnce(&Path) -> Command) -> PathBuf {
    let folder = target().join("model");
    fs::create_dir_all(&folder).expect("a folder for the model");
    let scratch = TempDir::new_in(&folder).expect("a scratch folder");
    let (fresh, output) = (scratch.path().join(name), folder.join(name));
    run(&mut compiler(&fresh));
    fs::rename(fresh, &output).expect("a rename within one folder");
    output
}

fn library() -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| {
        let files = fs::read_dir(root().join("tests/model")).expect("the model's source");
        let files = files.map(|entry| entry.expect("a folder entry").path());
        build("libmodel.so", |output| {
            let mut cc = Command::new("cc");
            cc.args(C_FLAGS)
                .args(["-shared", "-fPIC", "-pthread", "-o"])
                .arg(output)
                .args(files.filter(|path| path.extension() == Some("c".as_ref())));
            cc
        })
    })
}

/// Builds a C program that calls the model. `compiler` is given the path to write to.
pub fn build_with_model(name: &str, compiler: impl FnOnce(&Path) -> Command) -> PathBuf {
    build(name, |output| {
        let mut cc = compiler(output);
        cc.arg(library());
        cc
    })
}

impl Rig {
    pub(super) fn new(files: impl IntoIterator<Item = (String, String)>, privileged: bool) -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        for (name, text) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().expect("a parent")).expect("a folder");
            fs::write(path, text + "\n").expect("a file of the machine");
        }
        Self { folder, privileged }
    }

    /// A folder for the test's own files, which goes when the rig does.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// A command that runs `program` on the machine. It needs root, or user namespaces.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let c_path = |path: &Path| CString::new(path.as_os_str().as_bytes()).expect("no NUL");
        let mounts: Vec<_> = MOUNTS
            .iter()
            .filter(|(_, covered)| Path::new(covered).exists())
            .map(|(own, covered)| (c_path(&self.folder().join(own)), c_path(covered.as_ref())))
            .collect();
        // SAFETY: these calls have no preconditions.
        let (user, group) = unsafe { (libc::geteuid(), libc::getegid()) };
        let maps = [format!("0 {user} 1"), format!("0 {group} 1")];
        let privileged = self.privileged;
        let mut command = Command::new(program);
        command
            .env("LD_PRELOAD", library())
            .env("PERFMON_MODEL", self.folder().join("model"));
        let prepare = move || {
            enter_namespace(&maps)?;
            mount(c"none", c"/", libc::MS_REC | libc::MS_PRIVATE)?;
            for (own, covered) in &mounts {
                mount(own, covered, libc::MS_BIND)?;
            }
            confine(privileged)
        };
        // SAFETY: `prepare` makes system calls only, and does not allocate.
        unsafe { command.pre_exec(prepare) };
        command
    }
}

fn check(result: libc::c_int) -> io::Result<()> {
    match result {
        0.. => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn enter_namespace([users, groups]: &[String; 2]) -> io::Result<()> {
    // SAFETY: unshare takes no pointer.
    let unshare = |flags| check(unsafe { libc::unshare(flags) });
    unshare(libc::CLONE_NEWNS).or_else(|_| {
        unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNS)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", users)?;
        fs::write("/proc/self/gid_map", groups)
    })
}

fn mount(source: &CStr, target: &CStr, flags: libc::c_ulong) -> io::Result<()> {
    let (source, target) = (source.as_ptr(), target.as_ptr());
    // SAFETY: both paths are C strings, and neither kind of mount takes a type or data.
    check(unsafe { libc::mount(source, target, ptr::null(), flags, ptr::null()) })
}

/// Keeps the process to CPUs 0 and 1, leaves no core files, and drops capabilities if asked.
fn confine(privileged: bool) -> io::Result<()> {
    let cpus: u64 = 0b11;
    let none = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: each pointer is to a live value, and the kernel reads only the stated size of `cpus`.
    unsafe {
        let cpus = (&raw const cpus).cast();
        check(libc::sched_setaffinity(0, size_of::<u64>(), cpus))?;
        check(libc::setrlimit(libc::RLIMIT_CORE, &none))?;
        if !privileged {
            check(libc::prctl(libc::PR_SET_SECUREBITS, libc::SECBIT_NOROOT))?;
        }
    }
    Ok(())
}
