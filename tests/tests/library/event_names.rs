//! `start events` against the installed perf's parser, through each form that perf documents.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use perfmon_plugin::bundle::{Binding, Mode, Pmu};
use perfmon_plugin::internal::Machine;
use perfmon_plugin::internal::catalog::events_bundle;
use perfmon_tests::local::{dispatch, host, ok, refused, row, statistics};
use perfmon_tests::model::{self, Cpu, Node};
use perfmon_tests::product::assert_has;
use tempfile::TempDir;

/// The type, `config` and `config1` of each event, and whether it counts in user and in kernel mode.
type Codes = BTreeMap<[u64; 3], (bool, bool)>;

/// The core's PMU as Intel's driver describes it, for perf to read.
fn sysfs() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let devices = folder.path().join("bus/event_source/devices");
    for (file, text) in [
        ("software/type", "1"),
        ("cpu/type", "4"),
        ("cpu/format/event", "config:0-7"),
        ("cpu/format/umask", "config:8-15"),
        ("cpu/format/edge", "config:18"),
        ("cpu/format/inv", "config:23"),
        ("cpu/format/cmask", "config:24-31"),
        ("cpu/format/offcore_rsp", "config1:0-63"),
    ] {
        std::fs::create_dir_all(devices.join(file).parent().unwrap()).unwrap();
        std::fs::write(devices.join(file), format!("{text}\n")).unwrap();
    }
    folder
}

/// What perf asks of the kernel first for each event. It asks for less when that is refused.
fn by_perf(sysfs: &Path, list: &str) -> Codes {
    let mut perf = Command::new("perf");
    perf.env("SYSFS_PATH", sysfs);
    let output = perf.args(["stat", "-vv", "-e", list, "true"]).output();
    let log = String::from_utf8(output.expect("perf is installed").stderr).unwrap();
    let mut codes = Codes::new();
    for attributes in log.split("perf_event_attr:").skip(1) {
        let field = |name: &str| {
            let mut lines = attributes
                .lines()
                .skip(1)
                .take_while(|it| it.starts_with(' '));
            let value = lines.find_map(|line| line.trim().strip_prefix(name));
            match value.and_then(|it| it.split_whitespace().next()) {
                Some(hex) if hex.starts_with("0x") => u64::from_str_radix(&hex[2..], 16).unwrap(),
                decimal => decimal.map_or(0, |it| it.parse().unwrap()),
            }
        };
        let code = ["type ", "config ", "{ bp_addr, config1 }"].map(field);
        let modes = (field("exclude_user") == 0, field("exclude_kernel") == 0);
        codes.entry(code).or_insert(modes);
    }
    codes
}

fn ours(list: &str) -> Result<Codes, String> {
    let registry = perfmon_bundles::registry().unwrap();
    let machine = Machine::described("GenuineIntel-6-8F-8".parse().unwrap(), &registry);
    let bundle = events_bundle(list, None, &machine).map_err(|error| error.to_string())?;
    let codes = bundle.variants[0].bindings.values().map(|binding| {
        let Binding::Event(event) = binding else {
            panic!("{list} gave no event");
        };
        let kind = match event.pmu {
            Pmu::Generic => 0,
            Pmu::Software => 1,
            Pmu::Cache => 3,
            _ => 4,
        };
        // With no modifier, perf counts both modes, and we count what the start asks for.
        let modes = (event.mode != Mode::Kernel, event.mode != Mode::User);
        ([kind, event.config, event.config1], modes)
    });
    Ok(codes.collect())
}

fn assert_agreement<'a>(lists: impl IntoIterator<Item = &'a str>) {
    let sysfs = sysfs();
    for list in lists {
        let theirs = by_perf(sysfs.path(), list);
        assert!(!theirs.is_empty(), "perf does not take {list}");
        assert_eq!(ours(list), Ok(theirs), "{list}");
    }
}

#[test]
fn generic_and_software_events_have_perfs_codes() {
    let names = "cycles cpu-cycles instructions cache-references cache-misses branches \
        branch-instructions branch-misses bus-cycles stalled-cycles-frontend idle-cycles-frontend \
        stalled-cycles-backend idle-cycles-backend ref-cycles cpu-clock task-clock page-faults faults \
        minor-faults major-faults context-switches cs cpu-migrations migrations alignment-faults \
        emulation-faults cgroup-switches";
    assert_agreement(names.split_whitespace());
}

#[test]
fn cache_events_have_perfs_codes_and_the_same_ones_exist() {
    let sysfs = sysfs();
    let mut known = 0;
    for cache in "L1-dcache L1-icache LLC dTLB iTLB branch node".split(' ') {
        for rest in "loads load-misses stores store-misses prefetches prefetch-misses".split(' ') {
            let name = format!("{cache}-{rest}");
            let theirs = by_perf(sysfs.path(), &name);
            known += theirs.len();
            assert_eq!(ours(&name).unwrap_or_default(), theirs, "{name}");
        }
    }
    assert_eq!(known, 32);
    let others = "l1d-read-miss L1-data-write l1-i-misses L2-refs Data-TLB-speculative-read-ops \
        i-tlb bpu-load-access LLC-load-misses:u";
    assert_agreement(others.split_whitespace());
}

#[test]
fn raw_codes_terms_and_modifiers_mean_what_they_do_in_perf() {
    assert_agreement([
        "r1a8",
        "r20000038f:k",
        "cpu/r1a8/",
        "cpu/r0x1a8/",
        "cpu/config=0x1a8,config1=9/",
        "cpu/event=0xd1,umask=0x1/u",
        "cpu/event=209,umask=1,edge,inv,cmask=2/k",
        "cpu/event=0x2a,umask=1,offcore_rsp=0x10001/",
        "cpu/event=0xa8,umask=0x1,name=LSD.UOPS_CYCLES,cmask=0x1/",
        "cpu/event=0xa8,umask=0x1,cmask=0x1,name='LSD.UOPS_CYCLES:cmask=0x1'/",
        "cpu/event=0x3c,period=1000,percore=1/",
        "software/config=2/",
        "cycles/period=1000/",
        "page-faults/name=soft/u",
        "cycles:u",
        "cycles:ku",
        "cycles:ukh",
        "cycles:upp",
        "cycles:P",
        "instructions:kD",
        "faults:eS",
        "0:1",
        "1:2:u",
        "4:0x1a8",
    ]);
}

#[test]
fn lists_and_groups_mean_what_they_do_in_perf() {
    // perf gives a group up at its first event that does not open, so most of these are software's.
    assert_agreement([
        "{cpu/event=0xd1,umask=0x1/u}",
        "cycles:u,r1a8:k,LLC-loads",
        "{faults:u,task-clock:u}",
        "{faults,task-clock}:u",
        "{faults, task-clock}:uW,minor-faults:u",
        "{faults:u},{major-faults,software/config=5/}:u",
        "paging{faults,major-faults}:u",
    ]);
}

#[test]
fn what_perf_takes_and_we_cannot_count_is_refused_with_the_limit() {
    for (list, limit) in [
        ("cycles:G", "KVM guest"),
        ("cycles:I", "idle task"),
        ("cycles:h", "both u and k"),
        ("mem:0x1000:rw", "breakpoint"),
        ("duration_time", "no counter"),
        ("tool/duration_time/", "no counter"),
        ("%sdt_libc:setjmp", "perf probe"),
        ("uncore_cha/event=1/u", "leave out the modifier"),
        ("user_time", "task-clock"),
        ("sched:sched_*", "in full"),
        ("{cycles,instructions", "no '}'"),
        ("{{cycles}}", "nest"),
    ] {
        assert_has(&ours(list).expect_err(list), &[limit]);
    }
    let (perfmon, ..) = host();
    let message = refused(&perfmon, "perfmon start events {cpu-clock}:H type system");
    assert_has(&message, &["KVM guests"]);
}

#[test]
fn groups_are_counted_for_each_node_even_if_they_do_not_fit() {
    let mut host = model::Machine::new(Cpu::Zen4).host();
    let codes = [0x01d1, 0x02d1, 0x04d1, 0x08d1, 0x10d1, 0x20d1, 0x40d1];
    host.node(Node::new("lookup").per_packet(&codes.map(|code| (code, 3.0))));
    host.worker("w0");
    let seven = codes.map(|code| format!("r{code:x}")).join(",");
    for list in ["cpu/event=0xd1,umask=0x1/u,r2d1", &seven] {
        host.ok(&format!("perfmon start events {{{list}}} every 1"));
        let statistics = host.run_until(100, |it| {
            it.row("w0", "lookup").measured("r2d1_per_packet").is_some()
        });
        model::assert_within_points(statistics.row("w0", "lookup"), "r2d1_per_packet", 3.0, 0.01);
        host.ok("perfmon reset");
    }
}

#[test]
#[cfg_attr(
    not(syscall_tracepoints),
    ignore = "it needs root, and tracepoints for system calls"
)]
fn a_tracepoint_is_counted_for_each_node() {
    // The mount goes with this thread and its children.
    // SAFETY: each pointer is null or to a string that ends in a zero.
    let is_mounted = unsafe {
        let (none, private) = (std::ptr::null(), libc::MS_REC | libc::MS_PRIVATE);
        let (kind, place) = (c"tracefs".as_ptr(), c"/sys/kernel/tracing".as_ptr());
        libc::unshare(libc::CLONE_NEWNS) == 0
            && libc::mount(none, c"/".as_ptr(), none, private, none.cast()) == 0
            && libc::mount(kind, place, kind, 0, none.cast()) == 0
    };
    assert!(is_mounted);
    let (perfmon, mut worker, lookup) = host();
    let calling = perfmon.register_node("calling").unwrap();
    let unknown = refused(&perfmon, "perfmon start events syscalls:no_such");
    assert_has(&unknown, &["no such tracepoint"]);
    ok(
        &perfmon,
        "perfmon start events syscalls:sys_enter_getppid every 1",
    );
    dispatch(&mut worker, lookup, 4, 100);
    for _ in 0..100 {
        worker.begin(calling);
        (0..6).for_each(|_| _ = std::os::unix::process::parent_id());
        worker.end(4);
    }
    let statistics = statistics(&perfmon, "");
    let each = |node| &row(&statistics, node)["metrics"]["syscalls_sys_enter_getppid_per_packet"];
    assert_eq!(each("calling").as_f64(), Some(1.5), "{statistics}");
    assert_eq!(each("lookup").as_f64(), Some(0.0));
}
