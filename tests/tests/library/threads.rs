//! Threads that another thread makes workers, and events that another thread opens.

use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;

use memmap2::{Advice, MmapMut};
use perfmon_plugin::Perfmon;
use perfmon_plugin::bundle::{Column, Kind};
use perfmon_plugin::internal::Client;
use perfmon_plugin::internal::snapshot::samples::Samples;
use perfmon_tests::demo::wait_for;
use perfmon_tests::local::{ok, perfmon, row, rows, statistics};
use perfmon_tests::product::assert_has;
use perfmon_tests::scripted::spin;
use serde_json::Value;

const THREAD_FAULTS: &str = "perfmon start bundle page-faults type thread";

/// A thread that does what it is given, and may not call `perf_event_open`.
struct Helper {
    tid: i32,
    jobs: Sender<Box<dyn FnOnce() + Send>>,
    thread: JoinHandle<()>,
}

impl Helper {
    fn start() -> Self {
        let (jobs, queue) = channel::<Box<dyn FnOnce() + Send>>();
        let thread = std::thread::spawn(move || queue.into_iter().for_each(|job| job()));
        let mut helper = Self {
            tid: 0,
            jobs,
            thread,
        };
        // SAFETY: `gettid` takes nothing and cannot fail.
        helper.tid = helper.run(|| unsafe { libc::gettid() });
        helper.run(forbid_opening_events);
        helper
    }

    fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let (done, result) = channel();
        let job = move || done.send(job()).unwrap();
        self.jobs.send(Box::new(job)).unwrap();
        result.recv().unwrap()
    }

    fn end(self) {
        drop(self.jobs);
        self.thread.join().unwrap();
        let task = std::path::PathBuf::from(format!("/proc/self/task/{}", self.tid));
        wait_for("the thread's end", || (!task.exists()).then_some(()));
    }
}

fn forbid_opening_events() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, jf, k| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, 1, libc::SYS_perf_event_open as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EDOM as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog {
        len: 4,
        filter: steps.as_mut_ptr(),
    };
    // SAFETY: the program outlives its call, and the kernel never sees the null pointer.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(
            libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program),
            0
        );
        libc::syscall(libc::SYS_perf_event_open, 0, 0, 0, 0, 0);
    }
    assert_eq!(
        std::io::Error::last_os_error().raw_os_error(),
        Some(libc::EDOM)
    );
}

fn fault(pages: usize) {
    // SAFETY: `sysconf` takes no pointer.
    let size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let mut memory = MmapMut::map_anon(pages * size).unwrap();
    // A kernel without huge pages refuses the advice.
    let _ = memory.advise(Advice::NoHugePage);
    for page in memory.chunks_mut(size) {
        *std::hint::black_box(&mut page[0]) = 1;
    }
}

fn row_of(perfmon: &Perfmon, worker: &str) -> Value {
    let statistics = statistics(perfmon, "");
    let mut named = rows(&statistics)
        .iter()
        .filter(|row| row["instance"] == worker);
    let row = named.next().unwrap_or_else(|| panic!("{statistics}"));
    assert_eq!(named.count(), 0, "{statistics}");
    row.clone()
}

/// The thread's own stack and channel may take a few more.
#[track_caller]
fn assert_faults(perfmon: &Perfmon, worker: &str, planted: f64) {
    let row = row_of(perfmon, worker);
    let faults = row["counts"]["minor-faults"]
        .as_f64()
        .unwrap_or_else(|| panic!("{row}"));
    assert!((planted..planted + 100.0).contains(&faults), "{row}");
}

#[test]
fn a_thread_with_no_hook_is_counted_from_its_addition_to_its_removal() {
    let (perfmon, early, late) = (perfmon(), Helper::start(), Helper::start());
    perfmon.add_thread("early", early.tid).unwrap();
    ok(&perfmon, THREAD_FAULTS);
    late.run(|| fault(7000));
    perfmon.add_thread("late", late.tid).unwrap();
    early.run(|| fault(1000));
    late.run(|| fault(3000));
    assert_faults(&perfmon, "early", 1000.0);
    assert_faults(&perfmon, "late", 3000.0);

    perfmon.remove_thread(early.tid);
    early.run(|| fault(1000));
    late.run(|| fault(1000));
    late.end();
    assert_faults(&perfmon, "early", 1000.0);
    assert_faults(&perfmon, "late", 4000.0);

    ok(&perfmon, "perfmon reset");
    let _worker = perfmon.attach_worker("w0").unwrap();
    ok(&perfmon, THREAD_FAULTS);
    assert_eq!(rows(&statistics(&perfmon, "")).len(), 1);
}

#[test]
fn a_thread_with_no_hook_is_not_taken_for_idle() {
    perfmon_plugin::bundle! {
        fn idle_share() {
            name: "idle-share",
            title: "time outside calls",
            types: [Kind::Thread],
            columns: [Column::new("idle", "% Idle", "100 * (1 - busy_time / worker_time)")],
        }
    }
    let mut registry = perfmon_bundles::registry().unwrap();
    registry.add(idle_share()).unwrap();
    let (perfmon, helper) = (Perfmon::new(registry), Helper::start());
    perfmon.add_thread("crypto", helper.tid).unwrap();
    ok(&perfmon, "perfmon start bundle runtime");
    helper.run(|| spin(20_000));
    let instance = &statistics(&perfmon, "")["instances"][0];
    assert_eq!(instance["name"], "crypto");
    assert_eq!(instance["busy_percent"], Value::Null);

    ok(&perfmon, "perfmon reset");
    ok(&perfmon, "perfmon start bundle idle-share");
    helper.run(|| spin(20_000));
    let row = row_of(&perfmon, "crypto");
    assert_eq!(row["metrics"]["idle"], Value::Null);
    assert_has(&row["reasons"].to_string(), &["does not call the hook"]);
}

#[test]
fn a_thread_with_no_hook_is_profiled_in_its_own_code() {
    let (perfmon, helper) = (perfmon(), Helper::start());
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    perfmon.listen(&path).unwrap();
    perfmon.add_thread("crypto", helper.tid).unwrap();
    let mut client = Client::connect(&path).unwrap();
    client.command("perfmon observe a test").unwrap();
    client
        .command("perfmon sample rate 1000 cpu-clock")
        .unwrap();
    let own_file = std::env::current_exe().unwrap();
    let mut in_own_code = 0;
    wait_for("samples in this program", || {
        helper.run(|| (0..1_000_000u64).map(std::hint::black_box).sum::<u64>());
        let text = client.command("show perfmon samples").unwrap();
        let Samples {
            modules, workers, ..
        } = serde_json::from_str(&text).unwrap();
        assert_eq!((workers.len(), &*workers[0].name), (1, "crypto"));
        for sample in &workers[0].samples {
            if sample
                .address
                .module()
                .is_some_and(|module| own_file == modules[&module].path)
            {
                in_own_code += sample.count;
            }
        }
        (in_own_code >= 50).then_some(())
    });
}

#[test]
fn a_worker_that_was_added_first_opens_no_event_itself() {
    let (perfmon, helper) = (Arc::new(perfmon()), Helper::start());
    let node = perfmon.register_node("lookup").unwrap();
    perfmon.add_thread("w0", helper.tid).unwrap();
    ok(
        &perfmon,
        "perfmon start bundle page-faults type node every 1",
    );
    let shared = perfmon.clone();
    helper.run(move || {
        fault(3);
        let mut worker = shared.attach_worker("w0").unwrap();
        for _ in 0..100 {
            worker.begin(node);
            fault(12);
            worker.end(4);
        }
    });
    let statistics = statistics(&perfmon, "");
    assert_eq!(statistics["instances"].as_array().unwrap().len(), 1);
    let row = row(&statistics, "lookup");
    assert_eq!(row["measured"], 100);
    assert_eq!(row["metrics"]["minor_faults_per_packet"], 3.0);
}

#[test]
fn only_a_thread_of_this_process_can_be_added() {
    let (perfmon, helper) = (perfmon(), Helper::start());
    let mut child = std::process::Command::new("sleep")
        .arg("60")
        .spawn()
        .unwrap();
    let refusals = [0, -1, child.id() as i32].map(|tid| perfmon.add_thread("other", tid));
    child.kill().unwrap();
    child.wait().unwrap();
    for refusal in refusals {
        assert_has(&refusal.unwrap_err().to_string(), &["thread"]);
    }
    perfmon.add_thread("own", helper.tid).unwrap();
}
