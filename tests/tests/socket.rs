//! The socket: who may use it, what it replaces, and clients that behave badly.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use perfmon_plugin::internal::{Client, MAX_CLIENTS};
use perfmon_plugin::{Code, Perfmon};
use perfmon_tests::demo::{Demo, wait_for};
use perfmon_tests::local::{alone, dispatch, ok, perfmon, refused, row, statistics};
use perfmon_tests::product::{assert_has, c_compiler, run};
use tempfile::TempDir;

fn listening() -> (Perfmon, PathBuf, TempDir) {
    let (perfmon, folder) = (perfmon(), tempfile::tempdir().unwrap());
    let path = folder.path().join("socket");
    perfmon.listen(&path).unwrap();
    (perfmon, path, folder)
}

fn is_served(path: &std::path::Path) -> bool {
    let answer = Client::connect(path).and_then(|mut c| c.command("show perfmon active-bundle"));
    answer.is_ok()
}

#[test]
fn it_replaces_a_stale_socket_and_nothing_else() {
    let _alone = alone();
    let (first, path, folder) = listening();
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o7777,
        0o600
    );
    let second = perfmon();
    assert_eq!(second.listen(&path).unwrap_err().code(), Code::Busy);
    assert!(is_served(&path));

    let at = |name| folder.path().join(name);
    drop(UnixListener::bind(at("stale")).unwrap());
    assert!(
        Client::connect(&at("stale"))
            .unwrap_err()
            .to_string()
            .contains("stale")
    );
    fs::write(at("file"), "precious").unwrap();
    symlink(at("stale"), at("link")).unwrap();
    symlink(at("nowhere"), at("dangling")).unwrap();
    for name in ["file", "link", "dangling", "no/folder", &"x".repeat(200)] {
        assert_eq!(
            second.listen(&folder.path().join(name)).unwrap_err().code(),
            Code::Invalid,
            "{name}"
        );
    }
    assert_eq!(fs::read_to_string(at("file")).unwrap(), "precious");
    assert!(at("link").is_symlink() && !at("nowhere").exists());
    second.listen(&at("stale")).unwrap();
    assert!(is_served(&at("stale")));

    // A host removes its own socket when it ends, but not one that has taken the path since.
    fs::rename(at("stale"), &path).unwrap();
    drop(first);
    assert!(is_served(&path));
    second.listen(&at("last")).unwrap();
    drop(second);
    assert!(!at("last").exists());
}

#[test]
#[cfg_attr(not(root), ignore = "only root can be another user")]
fn another_user_is_refused_even_if_the_mode_lets_it_in() {
    let _alone = alone();
    let (perfmon, path, folder) = listening();
    for opened in [folder.path(), &path] {
        fs::set_permissions(opened, fs::Permissions::from_mode(0o777)).unwrap();
    }
    let stranger = std::thread::spawn(move || {
        // SAFETY: it takes no pointer. Unlike the C library's call, it changes this thread alone.
        let changed = unsafe { libc::syscall(libc::SYS_setresuid, -1, 65534, -1) };
        assert_eq!(changed, 0);
        Client::connect(&path)?.command("perfmon start bundle runtime")
    });
    let error = stranger.join().unwrap().unwrap_err();
    assert_eq!(error.code(), Code::Permission, "{error}");
    assert_eq!(refused(&perfmon, "perfmon stop"), "not running");
}

#[test]
#[cfg_attr(not(root), ignore = "only root can be another user")]
fn another_users_stale_socket_is_not_taken_for_a_live_host() {
    let _alone = alone();
    let (owner, path, folder) = listening();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o1777)).unwrap();
    let stale = folder.path().join("left-behind");
    drop(UnixListener::bind(&stale).unwrap());
    let refusals = |path: &std::path::Path| {
        let path = path.to_owned();
        let stranger = std::thread::spawn(move || {
            // SAFETY: it takes no pointer. Unlike the C library's call, it changes this thread alone.
            let changed = unsafe { libc::syscall(libc::SYS_setresuid, -1, 65534, -1) };
            assert_eq!(changed, 0);
            [perfmon().listen(&path).err(), Client::connect(&path).err()]
        });
        (stranger.join().unwrap()).map(|error| error.unwrap().to_string())
    };
    for mode in [0o600, 0o666] {
        fs::set_permissions(&stale, fs::Permissions::from_mode(mode)).unwrap();
        let [listen, connect] = refusals(&stale);
        assert_has(&listen, &["user 0 has left a stale socket", "remove it"]);
        assert_has(&connect, &["no host listens"]);
    }
    let [listen, connect] = refusals(&path);
    assert_has(&listen, &["another user's host listens"]);
    assert_has(&connect, &["Run as the host's user"]);
    drop(owner);
}

#[test]
fn lines_may_end_and_be_spaced_as_any_tool_sends_them() {
    let _alone = alone();
    let (_perfmon, path, _folder) = listening();
    let exchange = |request: &[u8]| {
        let mut stream = UnixStream::connect(&path).unwrap();
        stream.write_all(request).unwrap();
        stream.shutdown(std::net::Shutdown::Write).unwrap();
        let mut answer = Vec::new();
        let _ = stream.read_to_end(&mut answer);
        String::from_utf8(answer).unwrap()
    };
    assert_eq!(
        exchange(b"\r\n perfmon  stop \r\n\nperfmon reset"),
        "-2 11\nnot running0 0\n"
    );
    assert!(exchange(b"\xff\xfe\0\n").starts_with("-1 "));
    let overlong = [&[b' '; 9000][..], b"perfmon start bundle runtime\n"].concat();
    let answer = exchange(&overlong);
    assert!(
        answer.starts_with("-5 ") && answer.ends_with("8192 bytes"),
        "{answer}"
    );
}

#[test]
fn clients_that_stall_flood_or_vanish_hold_up_nobody() {
    let _alone = alone();
    // As in a C host, where a SIGPIPE would end the process.
    // SAFETY: it installs no handler.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    let (perfmon, path, _folder) = listening();
    let mut worker = perfmon.attach_worker("w0").unwrap();
    ok(&perfmon, "perfmon start bundle runtime");
    for number in 0..1500 {
        dispatch(
            &mut worker,
            perfmon.register_node(&format!("n{number}")).unwrap(),
            1,
            1,
        );
    }
    let send = |request: &[u8]| {
        let stream = UnixStream::connect(&path).unwrap();
        // SAFETY: the buffer is valid for its length.
        unsafe {
            libc::send(
                std::os::fd::AsRawFd::as_raw_fd(&stream),
                request.as_ptr().cast(),
                request.len(),
                libc::MSG_NOSIGNAL,
            )
        };
        stream
    };
    // The answer is larger than a socket's buffer, and none of these reads it.
    let _deaf = [(); 2].map(|()| send(b"show perfmon statistics json\n"));
    (0..3).for_each(|_| drop(send(b"show perfmon statistics json\n")));
    let _mute: Vec<_> = (0..2 * MAX_CLIENTS).map(|_| send(b"show perf")).collect();
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut flood = Client::connect(&path).unwrap();
            (0..100_000)
                .take_while(|_| !is_done.load(Relaxed))
                .for_each(|_| drop(flood.command("perfmon x")));
        });
        let are_served = (0..5).all(|_| is_served(&path));
        is_done.store(true, Relaxed);
        assert!(are_served);
    });
    let threads = || perfmon_tests::local::status("Threads");
    wait_for("evicted clients' threads to end", || {
        (threads() < MAX_CLIENTS as u64 + 16).then_some(())
    });
    drop(perfmon);
    // SAFETY: as above.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
}

#[test]
fn a_borrowed_run_resumes_with_its_totals_when_the_borrower_vanishes() {
    let _alone = alone();
    let (perfmon, path, _folder) = listening();
    let node = perfmon.register_node("node").unwrap();
    let mut worker = perfmon.attach_worker("w0").unwrap();
    ok(
        &perfmon,
        "perfmon start bundle page-faults type node every 1",
    );
    dispatch(&mut worker, node, 1, 10);

    let mut borrower = Client::connect(&path).unwrap();
    borrower.command("perfmon borrow the tester").unwrap();
    borrower.command("perfmon start bundle runtime").unwrap();
    dispatch(&mut worker, node, 100, 5);
    assert!(
        borrower
            .command("show perfmon statistics csv")
            .unwrap()
            .contains("w0,node,5,500")
    );
    let rival = Client::connect(&path)
        .unwrap()
        .command("perfmon borrow a rival");
    let holder = format!("the tester (process {})", std::process::id());
    assert!(rival.unwrap_err().to_string().contains(&holder));
    assert!(refused(&perfmon, "perfmon reset").contains(&holder));
    assert_eq!(row(&statistics(&perfmon, ""), "node")["packets"], 510);

    drop(borrower);
    wait_for("the run to resume", || {
        (!ok(&perfmon, "show perfmon active-bundle").contains("borrowed")).then_some(())
    });
    // A command that changes a run waits its turn, so the counters are back after this one.
    refused(&perfmon, "perfmon start bundle runtime");
    dispatch(&mut worker, node, 1, 10);
    let resumed = statistics(&perfmon, "");
    assert_eq!(
        (&resumed["bundle"], &row(&resumed, "node")["measured"]),
        (&"page-faults".into(), &20.into())
    );
}

#[test]
#[cfg_attr(one_cpu, ignore = "it needs two CPUs")]
fn its_threads_keep_off_a_workers_core() {
    let _alone = alone();
    let cores = core_affinity::get_core_ids().unwrap();
    // Like VPP's main thread, this one is pinned before it makes the instance, and is a worker.
    let host = std::thread::spawn(move || {
        assert!(core_affinity::set_for_current(cores[0]));
        let (perfmon, path, _folder) = listening();
        let _worker = perfmon.attach_worker("w0").unwrap();
        let mut client = Client::connect(&path).unwrap();
        client
            .command("perfmon start bundle runtime for 1000")
            .unwrap();
        wait_for("both threads off the worker's core", || {
            let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
            let statuses =
                tasks.filter_map(|task| fs::read_to_string(task.path().join("status")).ok());
            let own: Vec<_> = statuses
                .filter(|status| status.starts_with("Name:\tperfmon-"))
                .collect();
            let is_clear = |status: &String| {
                let mask = status
                    .lines()
                    .find_map(|line| line.strip_prefix("Cpus_allowed:\t"))
                    .unwrap();
                let word = mask.rsplit(',').nth(cores[0].id / 32).unwrap();
                u32::from_str_radix(word, 16).unwrap() >> (cores[0].id % 32) & 1 == 0
            };
            (own.len() == 2 && own.iter().all(is_clear)).then_some(())
        });
    });
    host.join().unwrap();
}

#[test]
fn a_dead_hosts_child_keeps_none_of_its_sockets_alive() {
    let _alone = alone();
    let folder = tempfile::tempdir().unwrap();
    let (program, path) = (folder.path().join("forking"), folder.path().join("socket"));
    run(&mut c_compiler("tests/hosts/forking.c", &program));
    let mut command = Command::new(program);
    let command = command.env_remove("LD_LIBRARY_PATH").arg(&path);
    let mut host = (command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()).unwrap();
    let mut client = wait_for("the socket", || Client::connect(&path).ok());
    client.command("perfmon reset").unwrap();

    let mut input = host.stdin.take().unwrap();
    input.write_all(b"f").unwrap();
    assert!(host.wait().unwrap().success());
    host.stdout
        .take()
        .unwrap()
        .read_exact(&mut [0; 14])
        .unwrap();
    let lost = client.command("perfmon reset").unwrap_err().to_string();
    assert!(!lost.contains("no answer"), "{lost}");
    let successor = perfmon();
    successor.listen(&path).unwrap();
    assert!(is_served(&path));
}

#[test]
fn idle_clients_take_no_thread_and_few_of_the_hosts_descriptors() {
    let _alone = alone();
    for (limit, most_clients) in [(64, 8), (1024, MAX_CLIENTS)] {
        let demo = Demo::start(&["--load", "1"]);
        let limit = libc::rlimit {
            rlim_cur: limit,
            rlim_max: limit,
        };
        // SAFETY: the call reads one `rlimit`, and the process is our child.
        let set = unsafe {
            libc::prlimit(
                demo.pid() as i32,
                libc::RLIMIT_NOFILE,
                &limit,
                std::ptr::null_mut(),
            )
        };
        assert_eq!(set, 0);
        let count = |what: &str| {
            fs::read_dir(format!("/proc/{}/{what}", demo.pid()))
                .unwrap()
                .count()
        };
        let (descriptors, threads) = (count("fd"), count("task"));
        let clients = (0..MAX_CLIENTS).map(|_| {
            let mut client = Client::connect(demo.socket()).unwrap();
            client.command("show perfmon active-bundle").unwrap();
            client
        });
        let _clients: Vec<_> = clients.collect();
        wait_for("the commands' threads to end", || {
            (count("task") <= threads).then_some(())
        });
        assert!(
            count("fd") <= descriptors + most_clients + 2,
            "{}",
            count("fd")
        );
        assert!(is_served(demo.socket()));
    }
}
