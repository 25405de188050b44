//! `perfmon top`, in a pseudo-terminal.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use perfmon_tests::demo::{Demo, node_row, refusal, wait_for};
use perfmon_tests::product::run;
use perfmon_tests::scripted::{Scripted, spin};
use perfmon_tests::terminal::Terminal;

const DOWN: &str = "\x1b[B";
const RIGHT: &str = "\x1b[C";

/// Returns once `node` is on the screen.
fn top(mut program: Command, options: &[&str], node: &str) -> Terminal {
    program.args(["top", "--interval", "0.2"]).args(options);
    let mut top = Terminal::run(&mut program, 24, 120);
    top.wait_for(|screen| screen.contains(node) && screen.contains("q quit"));
    top
}

/// The first word of each of the table's rows.
fn nodes(screen: &str) -> Vec<&str> {
    let rows = screen.lines().skip(3);
    rows.map_while(|row| row.split_whitespace().next())
        .collect()
}

#[test]
fn rows_are_sorted_and_filtered_and_show_only_the_last_interval() {
    let host = Scripted::start(
        "w0",
        &[
            ("many", |_| 200),
            ("slow", |_| spin(100)),
            ("few", |_| spin(5) / 8),
        ],
    );
    let mut top = top(host.perfmon(), &[], "slow");
    top.wait_for(|screen| screen.contains("▼% Time") && nodes(screen).first() == Some(&"slow"));

    top.wait_for(|screen| screen.contains("% busy, 0.0% in empty polls, "));
    top.press(&RIGHT.repeat(3));
    top.wait_for(|screen| screen.contains("▼Packets ") && nodes(screen) == ["many", "slow", "few"]);
    top.press("/FEq\x7f\r");
    top.wait_for(|screen| screen.contains("filter 'FE'") && nodes(screen) == ["few"]);
    top.press("\x1b");
    top.wait_for(|screen| nodes(screen).len() == 3);

    // Totals would only ever grow.
    let calls = |screen: &str| -> Option<u64> {
        screen
            .lines()
            .nth(3)?
            .split_whitespace()
            .find_map(|word| word.parse().ok())
    };
    let mut most = 0;
    wait_for("an interval with fewer calls", || {
        let calls = calls(&top.screen())?;
        most = most.max(calls);
        (calls < most).then_some(())
    });
}

#[test]
fn workers_merge_and_another_bundle_can_be_chosen() {
    let demo = Demo::start(&["--workers", "2"]);
    let mut top = top(
        demo.perfmon(),
        &["--bundle", "page-faults type node"],
        "w1 (1)",
    );
    top.wait_for(|screen| screen.matches("ip4-lookup  ").count() == 2);
    top.press("m");
    top.wait_for(|screen| screen.contains("merged") && screen.matches("ip4-lookup  ").count() == 1);

    top.press("b");
    top.wait_for(|screen| screen.contains("> page-faults "));
    top.press(&format!("{}\r", DOWN.repeat(100)));
    top.wait_for(|screen| {
        !screen.contains("perfmon top  page-faults") && nodes(screen).contains(&"ip4-lookup")
    });
}

#[test]
fn any_size_of_window_works() {
    let demo = Demo::start(&[]);
    let mut top = top(demo.perfmon(), &[], "ip4-lookup");
    top.resize(8, 60);
    top.wait_for(|screen| screen.contains("rows 1 to") && screen.contains("▼% Time"));
    top.press(&DOWN.repeat(20));
    top.wait_for(|screen| screen.contains("to 6 of 6"));
    for (rows, columns) in [(3, 12), (1, 80), (2, 2), (1, 1), (24, 1), (24, 120)] {
        let before = top.written.len();
        top.resize(rows, columns);
        wait_for("a new drawing", || {
            top.screen();
            (top.written.len() > before).then_some(())
        });
    }
    top.wait_for(|screen| nodes(screen).len() == 6);
    top.press("q");
    assert!(top.status().success());
}

#[test]
fn the_terminal_is_restored_however_it_ends() {
    let mut demo = Demo::start(&["--load", "10"]);
    let start = |demo: &Demo| {
        let mut top = top(demo.perfmon(), &[], "ip4-lookup");
        assert_eq!(top.is_normal(), [false; 3]);
        top
    };
    for key in ["q", "\x03"] {
        let mut top = start(&demo);
        top.press(key);
        let status = top.status();
        assert!(status.success() || key != "q" && status.signal() == Some(libc::SIGINT));
        assert_eq!(top.is_normal(), [true; 3]);
    }
    let is_free = |demo: &Demo| {
        demo.perfmon()
            .arg("reset")
            .output()
            .unwrap()
            .status
            .success()
    };
    for signal in [libc::SIGTERM, libc::SIGHUP, libc::SIGINT] {
        let mut top = start(&demo);
        top.signal(signal);
        assert_eq!(top.status().signal(), Some(signal));
        assert_eq!(top.is_normal(), [true; 3]);
        wait_for("the counters", || is_free(&demo).then_some(()));
    }
    let mut closed = start(&demo);
    closed.hang_up();
    assert!(!closed.status().success());
    wait_for("the counters", || is_free(&demo).then_some(()));

    let mut top = start(&demo);
    demo.end(libc::SIGTERM);
    assert_eq!(top.status().code(), Some(1));
    top.wait_for(|screen| screen.contains("perfmon: ") && screen.contains("the host"));
    assert_eq!(top.is_normal(), [true; 3]);
}

#[test]
fn ctrl_c_works_while_the_host_hangs() {
    let demo = Demo::start(&["--load", "10"]);
    let mut top = top(demo.perfmon(), &[], "ip4-lookup");
    // SAFETY: `kill` takes no pointer, and the process is our child.
    assert_eq!(unsafe { libc::kill(demo.pid() as i32, libc::SIGSTOP) }, 0);
    let pressed = std::time::Instant::now();
    top.press("\x03");
    top.status();
    // The connection itself would give up after a minute.
    assert!(pressed.elapsed().as_secs() < 50);
    assert_eq!(top.is_normal(), [true; 3]);
}

#[test]
fn it_refuses_without_a_terminal_or_with_an_unknown_bundle() {
    let demo = Demo::start(&["--load", "10"]);
    assert!(refusal(demo.perfmon().arg("top")).contains("needs a terminal"));
    let mut top = Terminal::run(demo.perfmon().args(["top", "--bundle", "runtim3"]), 24, 120);
    assert_eq!(top.status().code(), Some(1));
    top.wait_for(|screen| screen.contains("unknown bundle 'runtim3'"));
    assert_eq!(top.is_normal(), [true; 3]);
}

#[test]
fn a_second_borrower_is_told_and_the_hosts_run_outlives_a_killed_one() {
    let demo = Demo::start(&["--bundle", "runtime"]);
    let packets = || {
        let statistics = demo.statistics();
        assert_eq!(statistics["bundle"], "runtime");
        node_row(&statistics, "w0", "ip4-input").unwrap()["packets"]
            .as_u64()
            .unwrap()
    };
    let mut top = top(demo.perfmon(), &["--bundle", "page-faults type node"], "w0");
    let holder = format!("borrowed by perfmon top (process {})", top.pid());
    let text = run(demo.perfmon().args(["diagnose", "--seconds", "0.5"]));
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        text.contains("Measured: runtime.") && text.contains(&holder),
        "{text}"
    );
    let before = packets();
    wait_for("the host's run to go on", || {
        (packets() > before).then_some(())
    });

    top.signal(libc::SIGKILL);
    wait_for("the loan to end", || {
        (!demo.command("show active-bundle").contains("perfmon top")).then_some(())
    });
    assert!(packets() > before, "the totals were lost");
}

#[test]
fn odd_names_stay_text_in_top_and_diagnose() {
    let host = Scripted::start(
        "w\x1b]0;title\x07",
        &[
            ("\x1b[35;5mred", |_| spin(50)),
            ("two\nlines", |_| spin(1)),
            ("=\"a\"+'b'", |_| spin(1)),
            ("<b>&amp;</b>", |_| spin(1)),
        ],
    );
    let shown = [
        r"\u{1b}[35;5mred",
        r"two\nlines",
        "=\"a\"+'b'",
        "<b>&amp;</b>",
    ];
    let mut top = top(host.perfmon(), &[], shown[0]);
    top.wait_for(|screen| shown.iter().all(|name| nodes(screen).contains(name)));
    top.press("q");
    top.status();
    let written = String::from_utf8_lossy(&top.written);
    assert!(!written.contains("\x1b[35;5m") && !written.contains('\x07'));

    let text = run(host.perfmon().args(["diagnose", "--seconds", "1"]));
    assert!(shown.iter().all(|name| text.contains(name)), "{text}");
    assert!(text.contains(&format!("Finding 1: {}", shown[0])), "{text}");
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_top_down_bar_is_stacked_in_proportion() {
    use perfmon_tests::model::{Cpu, Machine, Mix};

    let mut host = Machine::new(Cpu::Zen4).host();
    host.node(Mix::MEMORY_BOUND.node("lookup", Cpu::Zen4, 90.0));
    host.worker("w0");
    host.listen();
    host.go();
    let mut top = top(host.perfmon(), &["--bundle", "topdown-level1"], "lookup");
    top.wait_for(|screen| {
        let row = screen.lines().nth(3).unwrap_or_default();
        let cells = ['█', '▓', '▒', '░'].map(|fill| row.matches(fill).count() as f64);
        let width: f64 = cells.iter().sum();
        let mut parts = cells.iter().zip(Mix::MEMORY_BOUND.level1);
        width >= 20.0
            && parts.all(|(cells, percent)| (cells - width * percent / 100.0).abs() <= 1.0)
    });
    host.finish();
}
