//! `perfmon diagnose`, on hosts whose faults are known.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use perfmon_tests::demo::{Demo, refusal};
use perfmon_tests::local;
use perfmon_tests::product::{assert_has, cpus, perfmon, run, skip};
use perfmon_tests::scripted::{Scripted, spin};
use perfmon_tests::terminal::Terminal;
use regex_lite::Regex;

/// Its output on one line. A busy machine may leave it too few calls: then it runs for longer.
fn diagnose(program: impl Fn() -> Command) -> String {
    // These take system calls to read, so they get few samples in any node that does not suffer from them.
    let needless =
        Regex::new(r"Not seen: ((page-faults|context-switches) of [^ ,:]+,? ?)+: rests on too few")
            .unwrap();
    let mut text = String::new();
    for seconds in ["1.5", "6", "20"] {
        let output = run(program().args(["diagnose", "--seconds", seconds]));
        text = output.split_whitespace().collect::<Vec<_>>().join(" ");
        if !needless.replace_all(&text, "").contains("too few") {
            break;
        }
    }
    text
}

/// Other tests may well take a worker's CPU, and then that is a finding too.
fn findings_in_the_code(text: &str) -> usize {
    let others = [
        ": workers lose much",
        ": workers stall when preempted",
        ": workers stall on interrupts",
    ];
    text.matches("Finding").count() - others.iter().filter(|it| text.contains(**it)).count()
}

fn of_demo(options: &[&str]) -> String {
    let demo = Demo::start(options);
    diagnose(|| demo.perfmon())
}

#[test]
fn a_clean_demo_is_ranked_and_has_no_finding() {
    let text = of_demo(&[]);
    assert_has(&text, &["ethernet-input", "ip4-lookup", "error-drop"]);
    if text.contains("Not seen: topdown-level1, inst-and-clock") {
        assert_eq!(findings_in_the_code(&text), 0, "{text}");
        assert_has(&text, &["Nothing stands out"]);
    } else {
        skip(
            "a clean demo",
            "real counters may show that its lookup waits for memory",
        );
    }
}

#[test]
fn a_worker_that_shares_its_cpu_is_a_finding_and_a_thread_without_packets_is_no_worker() {
    let (perfmon, folder) = (local::perfmon(), tempfile::tempdir().unwrap());
    let socket = folder.path().join("socket");
    perfmon.listen(&socket).unwrap();
    let (node, is_done) = (
        perfmon.register_node("input").unwrap(),
        AtomicBool::new(false),
    );
    let text = std::thread::scope(|scope| {
        for (name, packets) in [("main", 0), ("w0", 32)] {
            let (perfmon, is_done) = (&perfmon, &is_done);
            scope.spawn(move || {
                core_affinity::set_for_current(core_affinity::CoreId { id: cpus()[0] });
                let mut worker = perfmon.attach_worker(name).unwrap();
                while !is_done.load(Relaxed) {
                    worker.begin(node);
                    worker.end(spin(100).min(packets));
                }
            });
        }
        let mut program = perfmon_tests::product::perfmon();
        let output = program
            .arg("--socket")
            .arg(&socket)
            .args(["diagnose", "--seconds", "2"])
            .output();
        is_done.store(true, Relaxed);
        String::from_utf8(output.unwrap().stdout).unwrap()
    });
    let heading = text.split_once("(1 worker, ").expect(&text).1;
    assert!(
        heading.split('%').next().unwrap().parse::<u32>().unwrap() >= 90,
        "{text}"
    );
    assert_has(
        &text,
        &[
            "workers lose much of their time off the CPU",
            "w0 was ready to run",
        ],
    );
    assert_has(&text, &["): 0.0% busy, "]);
    assert!(!text.contains("main was ready"), "{text}");
}

#[test]
fn each_planted_fault_is_found_in_its_node_and_function() {
    for (plant, claim, function) in [
        ("cache-misses", "ip4-lookup", "chase_pointers"),
        ("branch-misses", "ip4-input", "branch_on_bits"),
        (
            "page-faults:ethernet-input",
            "ethernet-input takes page faults",
            "fault_in",
        ),
        ("slow:ip4-rewrite:5000", "ip4-rewrite", "spin_until"),
    ] {
        let text = of_demo(&["--batch", "64", "--plant", plant]);
        assert_has(
            &text,
            &[&format!("Finding 1: {claim}"), "Evidence:", "Try:"],
        );
        let place = text.split_once("Where: ").expect(&text).1;
        let place = place.split(". ").next().unwrap();
        assert_has(place, &[function, ".rs:"]);
    }
}

#[test]
fn an_uneven_load_is_found() {
    let text = of_demo(&["--plant", "uneven"]);
    assert_has(
        &text,
        &["uneven: w0 has far more than w1", "its costliest node is"],
    );
}

#[test]
fn small_batches_are_found_only_on_a_busy_worker() {
    let claim = "the batches are small";
    assert_has(&of_demo(&["--batch", "4"]), &[claim, "gets 4.0 a call"]);
    assert!(!of_demo(&["--batch", "4", "--load", "5"]).contains(claim));
}

#[test]
#[cfg_attr(many_cpus, ignore = "it would fill too many CPUs")]
fn workers_on_one_cpu_are_found() {
    let cpus = std::thread::available_parallelism().unwrap().get();
    let text = of_demo(&["--workers", &(cpus + 1).to_string(), "--load", "5"]);
    assert_has(&text, &["workers share a core"]);
}

#[test]
fn rare_slow_calls_count_if_one_node_has_them_all() {
    let host = Scripted::start(
        "w0",
        &[
            ("steady", |_| spin(1)),
            ("stalls", |round| {
                if round % 128 == 0 {
                    std::thread::sleep(Duration::from_millis(10));
                }
                32
            }),
        ],
    );
    let text = run(host.perfmon().args(["diagnose", "--seconds", "3"]));
    assert_has(
        &text,
        &["Finding 1: stalls has rare calls that are very slow"],
    );
}

#[test]
#[cfg_attr(
    not(counts_kernel),
    ignore = "it needs the privilege to count the kernel"
)]
fn a_node_that_sleeps_is_found() {
    let sleeper = |_| {
        std::thread::sleep(Duration::from_micros(300));
        32
    };
    let host = Scripted::start("w0", &[("sleeper", sleeper), ("quick", |_| 32)]);
    assert_has(
        &diagnose(|| host.perfmon()),
        &["Finding 1: sleeper leaves its CPU"],
    );
}

#[test]
fn nothing_is_claimed_from_few_calls_or_none() {
    let sluggish = |_| spin(100_000);
    let host = Scripted::start("w0", &[("sluggish", sluggish), ("quick", |_| 32)]);
    let text = run(host.perfmon().args(["diagnose", "--seconds", "1"]));
    assert_has(&text, &["sluggish", "Nothing stands out", "too few calls"]);

    let host = Scripted::start("w0", &[("input", |_| 0)]);
    let text = run(host.perfmon().args(["diagnose", "--seconds", "0.1"]));
    assert_has(&text, &["No node returned a packet"]);
}

#[test]
fn a_node_that_sleeps_is_found_however_few_its_calls() {
    let sluggish = |_| {
        std::thread::sleep(Duration::from_millis(100));
        32
    };
    let host = Scripted::start("w0", &[("sluggish", sluggish), ("quick", |_| 32)]);
    let text = run(host.perfmon().args(["diagnose", "--seconds", "1"]));
    assert_has(&text, &["Finding 1: sluggish stalls in a sleep"]);
}

#[test]
fn progress_shows_and_the_earlier_run_resumes() {
    let demo = Demo::start(&["--bundle", "page-faults", "--load", "10"]);
    let mut terminal = Terminal::run(demo.perfmon().args(["diagnose", "--seconds", "1"]), 60, 120);
    assert!(terminal.status().success());
    let screen = terminal.wait_for(|screen| screen.contains("Measured: runtime"));
    assert!(!screen.contains("Measuring"), "{screen}");
    assert!(String::from_utf8_lossy(&terminal.written).contains("% Measuring runtime"));
    assert_has(
        &demo.command("show active-bundle"),
        &["name: page-faults", "state: running"],
    );
}

#[test]
fn bad_input_is_refused() {
    for seconds in ["0", "nan", "1e9", "soon"] {
        let message = refusal(perfmon().args(["diagnose", "--seconds", seconds]));
        assert_has(&message, &["a number of seconds from 0.1"]);
    }
    let folder = tempfile::tempdir().unwrap();
    let absent = folder.path().join("absent");
    assert_has(
        &refusal(perfmon().args(["diagnose", "--socket"]).arg(absent)),
        &["no host"],
    );
}

#[cfg(target_arch = "x86_64")]
mod on_the_model {
    use perfmon_tests::model::{Cpu, INSTRUCTIONS, Machine, Mix, Node};

    use super::{assert_has, diagnose, findings_in_the_code};

    /// Beside `node` runs a healthy one that takes as long, so the clock alone singles out neither.
    fn of(machine: Machine, node: Node, healthy: Node) -> String {
        let mut host = machine.host();
        host.node(node.spin_ns(20_000));
        host.node(healthy.spin_ns(20_000));
        host.worker("w0");
        host.listen();
        host.go();
        let text = diagnose(|| host.perfmon());
        host.finish();
        // The model's own lock and pages make real stalls.
        let stalls = [
            "stalls in a sleep.",
            "stalls on page faults.",
            "stall between nodes",
        ];
        let stalls: usize = stalls.iter().map(|it| text.matches(it).count()).sum();
        assert!(findings_in_the_code(&text) <= 1 + stalls, "{text}");
        text
    }

    fn of_mix(machine: fn(Cpu) -> Machine, cpu: Cpu, mix: Mix, counts: &[(u64, f64)]) -> String {
        let node = mix.node("suspect", cpu, 300.0).per_packet(counts);
        of(
            machine(cpu),
            node,
            Mix::RETIRING.node("healthy", cpu, 300.0),
        )
    }

    #[test]
    fn the_back_end_leads_to_memory_and_the_caches() {
        let misses = [(0x08d1, 3.0), (0x10d1, 2.0), (0x20d1, 1.25)];
        let text = of_mix(Machine::new, Cpu::SkylakeX, Mix::MEMORY_BOUND, &misses);
        let expected = [
            "Finding 1: suspect waits for memory",
            "70% are back-end bound",
            "58% are memory bound",
            "3.00 in L1, 2.00 in L2, 1.25 in L3 (cache-hierarchy)",
        ];
        assert_has(&text, &expected);
        assert!(!text.contains("branch-mispred"), "{text}");
    }

    #[test]
    fn the_back_end_leads_to_the_core() {
        let mix = Mix {
            level2: [3.0, 1.0, 6.0, 10.0],
            ..Mix::MEMORY_BOUND
        };
        let text = of_mix(Machine::new, Cpu::Zen5, mix, &[]);
        assert_has(
            &text,
            &[
                "suspect waits for the core's execution units",
                "60% are core bound",
            ],
        );
    }

    #[test]
    fn bad_speculation_leads_to_the_branches() {
        // The mix has 27.9 mispredicts a packet.
        let text = of_mix(
            Machine::new,
            Cpu::Zen4,
            Mix::MISPREDICTING,
            &[(0xc2, 279.0)],
        );
        let expected = [
            "Finding 1: suspect mispredicts branches",
            "35% are bad speculation",
            "10.0% of its 279.0 branches a packet are mispredicted",
        ];
        assert_has(&text, &expected);
    }

    #[test]
    fn the_front_end_leads_to_fetch_latency() {
        let mix = Mix {
            level1: [25.0, 5.0, 60.0, 10.0],
            level2: [5.0, 4.0, 50.0, 6.0],
        };
        let text = of_mix(Machine::new, Cpu::SapphireRapids, mix, &[(0x0480, 120.0)]);
        let expected = [
            "Finding 1: suspect waits for its instructions to be fetched",
            "60% are front-end bound",
            "40% of its cycles wait for the instruction cache",
        ];
        assert_has(&text, &expected);
    }

    #[test]
    fn healthy_nodes_and_a_lying_pmu_give_no_finding() {
        let text = of_mix(Machine::new, Cpu::Zen4, Mix::RETIRING, &[]);
        assert_has(&text, &["topdown-level1"]);
        assert!(!text.contains("Evidence: it takes"), "{text}");
        let lying = |cpu| Machine::new(cpu).lying();
        let text = of_mix(lying, Cpu::Zen4, Mix::MEMORY_BOUND, &[]);
        assert_has(&text, &["the PMU claims to run"]);
        assert!(!text.contains("Evidence: it takes"), "{text}");
    }

    #[test]
    fn a_core_without_top_down_still_shows_the_cause() {
        let node = |name, instructions| {
            Node::new(name).per_packet(&[(0x3c, 300.0), (INSTRUCTIONS, instructions), (0xc4, 40.0)])
        };
        for (count, claim) in [
            ((0x20d1, 1.0), "suspect probably waits for memory"),
            ((0xc5, 10.0), "suspect mispredicts branches"),
        ] {
            let suspect = node("suspect", 120.0).per_packet(&[count]);
            let text = of(Machine::new(Cpu::HaswellX), suspect, node("healthy", 900.0));
            assert_has(&text, &[claim, "Not seen: topdown-level1"]);
        }
    }
}
