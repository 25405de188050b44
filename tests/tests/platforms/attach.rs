//! `perfmon attach` and `detach`, on programs that were started without perfmon.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use perfmon_tests::demo::{refusal, wait_for};
use perfmon_tests::preloaded::{Testpmd, first_count, total};
use perfmon_tests::product::{self, assert_has, run};
use perfmon_tests::scenarios::Running;
use perfmon_tests::vpp::{self, Vpp};
use serde_json::Value;

/// Whether this user may trace a process that is not its child.
pub fn may_attach(test: &str) -> bool {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
    let may = product::is_root() || scope.map_or(true, |scope| scope.trim() == "0");
    if !may {
        product::skip(test, "kernel.yama.ptrace_scope lets only root attach");
    }
    may
}

fn entry(host: &Running) -> Value {
    let mut all: Value = host.command("hosts --json").parse().unwrap();
    let mut all = all["hosts"].as_array_mut().unwrap().iter_mut();
    all.find(|entry| entry["pid"] == host.pid).unwrap().take()
}

fn go_round(host: &Running) {
    let footprint = host.footprint();
    for _ in 0..2 {
        assert_eq!(entry(host)["can_attach"], true, "{}", entry(host));
        assert_has(
            &refusal(&mut host.perfmon("--pid PID show statistics")),
            &["perfmon attach"],
        );
        assert_has(&host.command("attach PID"), &["Attached to"]);
        assert_has(&host.command("attach PID"), &["has perfmon already"]);
        assert_eq!(entry(host)["is_attached"], true);
        host.measure();
        host.command("--pid PID watch stalls");
        host.command("detach PID");
        host.assert_has(&footprint);
    }
    assert_has(&refusal(&mut host.perfmon("detach PID")), &["not attached"]);
}

#[test]
fn testpmd_is_measured_by_its_own_count() {
    if !may_attach("attach to testpmd") {
        return;
    }
    let mut testpmd = Testpmd::start_bare();
    testpmd.ask("start");
    let pid = testpmd.0.pid().to_string();
    let perfmon = |words: &str| run(product::perfmon().args(words.replace("PID", &pid).split(' ')));
    perfmon("attach PID");
    perfmon("--pid PID start bundle runtime");
    let ours = || {
        total(
            &perfmon("--pid PID show statistics json").parse().unwrap(),
            "rx-p0q0",
            "packets",
        )
    };
    wait_for("packets", || (ours() > 0).then_some(()));
    testpmd.ask("stop");
    perfmon("--pid PID clear");
    testpmd.ask("start");
    wait_for("packets", || (ours() > 1_000_000).then_some(()));
    assert_eq!(first_count(&testpmd.ask("stop"), "RX-packets:"), ours());
    // Its worker makes no more bursts, so it cannot let go of the run.
    perfmon("detach PID");
    perfmon("attach PID");
    assert_eq!(
        testpmd.0.our_lines().len(),
        2,
        "{}",
        testpmd.0.log("stderr")
    );
    // It ends while it is attached.
    assert!(testpmd.0.wait().success());
}

#[test]
fn open_vswitch_is_left_as_it_was() {
    if may_attach("attach to Open vSwitch") {
        let host = Running::start("ovs");
        let cpus = || run(Command::new("taskset").args(["-acp", &host.pid.to_string()]));
        let before = cpus();
        go_round(&host);
        assert_eq!(cpus(), before);
    }
}

#[test]
fn vpp_is_left_as_it_was_and_with_no_worker_needs_force() {
    if vpp::prefix().is_none() {
        return product::skip("attach to VPP", "VPP_PREFIX is not set");
    }
    if !may_attach("attach to VPP") {
        return;
    }
    go_round(&Running::start("vpp"));
    let vpp = Vpp::without_perfmon(Command::new(vpp::path_of("vpp")), false);
    let perfmon = |words: &str| {
        let mut perfmon = product::perfmon();
        perfmon.args(words.replace("PID", &vpp.pid().to_string()).split(' '));
        perfmon
    };
    assert_has(&refusal(&mut perfmon("attach PID")), &["--force", " ms"]);
    let other = product::release().join("libperfmon_dpdk.so");
    assert_has(
        &refusal(perfmon("attach PID --force --plugin").arg(other)),
        &["built for no VPP"],
    );
    run(&mut perfmon("attach PID --force"));
    run(&mut perfmon("--pid PID start bundle runtime"));
    vpp.forward("pg0", 1, 100_000);
    let table = run(&mut perfmon("--pid PID show statistics json"));
    assert_eq!(
        total(&table.parse().unwrap(), "ip4-lookup", "packets"),
        100_000
    );
    run(&mut perfmon("detach PID"));
    vpp.forward("pg0", 1, 1000);
}

#[test]
fn a_host_outlives_a_killed_perfmon_in_a_storm_of_signals() {
    if !may_attach("kills during an attach") {
        return;
    }
    let measured = Running::start("testpmd");
    let began = Instant::now();
    measured.command("attach PID");
    let length = began.elapsed();
    drop(measured);

    let (host, is_over) = (Running::start("testpmd"), AtomicBool::new(false));
    let (footprint, pid) = (host.footprint(), host.pid);
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let threads = threads.map(|entry| entry.unwrap().file_name().to_str().unwrap().parse());
    let threads: Vec<i32> = threads.collect::<Result<_, _>>().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) && began.elapsed() < Duration::from_secs(60) {
                for &tid in &threads {
                    // SAFETY: it takes no pointer, and the process is our child.
                    unsafe { libc::syscall(libc::SYS_tgkill, pid, tid, libc::SIGWINCH) };
                }
                std::thread::sleep(Duration::from_micros(200));
            }
        });
        for step in 1..=12 {
            host.kill_after("attach PID", length * step / 12);
            host.assert_forwards();
        }
        host.command("attach PID");
        host.measure();
        host.kill_after("detach PID", length / 4);
        host.command("attach PID");
        host.command("detach PID");
        is_over.store(true, Relaxed);
    });
    host.assert_has(&footprint);
}

#[test]
fn another_users_host_needs_none_of_our_files() {
    if !product::is_root()
        || !Command::new("unshare")
            .args(["-mpf", "true"])
            .status()
            .unwrap()
            .success()
    {
        return product::skip("attach in a container", "it needs root, and namespaces");
    }
    let hide = format!("mount -t tmpfs none '{}'", product::target().display());
    let mut host = Running::start_under(
        &format!(
            "exec unshare -mpf --kill-child --mount-proc sh -ec \"{hide}\"'; \
             exec setpriv --reuid 65534 --regid 65534 --clear-groups --pdeathsig KILL \"$@\"' sh"
        ),
        "testpmd",
    );
    host.pid = run(Command::new("pgrep").args(["-P", &host.pid.to_string()]))
        .trim()
        .parse()
        .unwrap();
    assert_eq!(entry(&host)["user"], 65534);
    go_round(&host);
}

#[test]
fn what_is_in_doubt_is_refused_and_left_untouched() {
    if !may_attach("refusals to attach") {
        return;
    }
    let attach = |pid: u32| refusal(product::perfmon().args(["attach", &pid.to_string()]));
    let mut other = Command::new("sleep")
        .arg("60")
        .process_group(0)
        .spawn()
        .unwrap();
    assert_has(&attach(other.id()), &["neither VPP nor a DPDK program"]);
    other.kill().unwrap();
    other.wait().unwrap();
    assert_has(&attach(other.id()), &["no process"]);

    let host = Running::start("testpmd");
    let (pid, footprint) = (host.pid.to_string(), host.footprint());
    let size = first_count(&host.read("status"), "VmSize:") << 10;
    for (limit, usual, remedy) in [
        ("--nofile=20:".into(), "--nofile=1024:", "prlimit --nofile"),
        (
            format!("--as={}:", size + (1 << 20)),
            "--as=unlimited:",
            "room for",
        ),
    ] {
        run(Command::new("prlimit").args(["-p", &pid, &limit]));
        assert_has(&attach(host.pid), &[remedy]);
        run(Command::new("prlimit").args(["-p", &pid, usual]));
    }
    run(Command::new("kill").args(["-STOP", &pid]));
    wait_for("its stop", || {
        host.read("status").contains("(stopped)").then_some(())
    });
    assert_has(&attach(host.pid), &["stopped"]);
    run(Command::new("kill").args(["-CONT", &pid]));
    assert!(!host.read("maps").contains("memfd:perfmon"));
    host.assert_has(&footprint);

    let filter = product::target().join("tmp/forbid_memfd");
    std::fs::create_dir_all(filter.parent().unwrap()).unwrap();
    let source = product::root().join("tests/hosts/forbid_memfd.c");
    run(Command::new("cc")
        .args(product::C_FLAGS)
        .arg(source)
        .arg("-o")
        .arg(&filter));
    let host = Running::start_under(&format!("exec '{}'", filter.display()), "testpmd");
    let footprint = host.footprint();
    assert_has(&attach(host.pid), &["seccomp filter"]);
    host.assert_has(&footprint);
}
