//! A host with next to no address space left refuses a client's command, and lives.
//!
//! The limit is the whole process's, so this test has a program to itself.

use perfmon_plugin::Code;
use perfmon_plugin::internal::Client;
use perfmon_tests::local::perfmon;

fn mapped_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let size = status
        .split("VmSize:")
        .nth(1)
        .unwrap()
        .split_whitespace()
        .next();
    size.unwrap().parse::<u64>().unwrap() << 10
}

fn limit_address_space(bytes: u64) {
    let limits = libc::rlimit {
        rlim_cur: bytes,
        rlim_max: libc::RLIM_INFINITY,
    };
    // SAFETY: `limits` is valid for the call.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limits) }, 0);
}

#[test]
fn a_command_is_refused_until_its_thread_has_room() {
    let folder = tempfile::tempdir().unwrap();
    let (perfmon, path) = (perfmon(), folder.path().join("socket"));
    perfmon.listen(&path).unwrap();
    let mut client = Client::connect(&path).unwrap();
    // After this the threads have their heaps, and glibc keeps a stack for the next one.
    client.command("show perfmon source").unwrap();
    let mut rooms = (0..16 << 20).step_by(4096);
    let mut refusals = 0;
    let answer = rooms.find_map(|room| {
        limit_address_space(mapped_bytes() + room);
        let answer = client.command("show perfmon source");
        limit_address_space(libc::RLIM_INFINITY);
        match answer {
            Err(error) if error.code() == Code::Limit => refusals += 1,
            answer => return Some(answer.unwrap()),
        }
        None
    });
    assert!(answer.unwrap().contains("linux") && refusals > 0);
}
