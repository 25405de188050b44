//! `perfmon report --html`, in a real browser.

use std::fs;
use std::path::Path;

use perfmon_tests::browser;
use perfmon_tests::demo::refusal;
use perfmon_tests::model::{Cpu, Machine, Mix};
use perfmon_tests::product::run;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::made_up::{BASE, Run};
use super::support::{OddHost, record_model, report, stored};

/// What the browser is to look at.
const QUERIES: &str = "
    bars: all('#top-down .bar').map(bar => all('b', bar).map(b => 100 * width(b) / width(bar))),
    workers: all('#workers b').map(b => b.title),
    colours: new Set(all('#top-down b').map(b => getComputedStyle(b).backgroundColor)).size,
    charts: all('#time figcaption').map(caption => caption.textContent),
    lines: all('#time .line').map(line => line.getBBox().width),
    sections: all('section').map(section => section.id),
    findings: all('#findings b').map(claim => claim.textContent),
    plots: all('#overview .plot').map(plot => [plot.classList[1], all('rect', plot).length]),
    worker_rows: all('#overview .worker').length,
    pasted: all('pre').length,
    rows: all('#totals th[scope=row]').map(cell => cell.textContent),
";

fn inspect(recording: &Path) -> Value {
    browser::inspect(QUERIES, |page| run(report(recording, "--html").arg(page)))
}

#[test]
fn the_bars_have_the_widths_of_each_nodes_shares() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("top-down.rec");
    let mixes = [("lookup", Mix::MEMORY_BOUND), ("parse", Mix::MISPREDICTING)];
    let mut host = Machine::new(Cpu::Zen4).host();
    for (name, mix) in mixes {
        host.node(mix.node(name, Cpu::Zen4, 100.0));
    }
    host.worker("w0");
    record_model(&mut host, "topdown-level1", 4, &file);

    let seen = inspect(&file);
    for (row, (name, mix)) in mixes.iter().enumerate() {
        for (part, share) in mix.level1.iter().enumerate() {
            let width = seen["bars"][row][part].as_f64().unwrap();
            assert!((width - share).abs() < 1.0, "{name} {part}: {seen}");
        }
        assert!(seen["lines"][row].as_f64().unwrap() > 1.0, "{seen}");
    }
    assert_eq!(seen["colours"], 5);
    assert_eq!(seen["charts"], json!(["lookup", "parse"]));
}

#[test]
fn markup_in_a_name_is_shown_and_not_obeyed() {
    let mut host = OddHost::new();
    let seen = inspect(&host.record());
    let names = json!([
        "say \"hi\" \\ 'there'",
        "</svg><img src=x id=planted>&amp;",
        "=1+1",
        r"two\nlines",
        r"\u{1b}[31mred",
    ]);
    assert_eq!(seen["rows"], names);
    assert_eq!(seen["charts"], names);
}

#[test]
fn a_page_replaces_only_another_page() {
    let folder = TempDir::new().unwrap();
    let (page, copy) = (folder.path().join("page"), folder.path().join("copy"));
    for _ in 0..2 {
        run(report(&stored(), "--html").arg(&page));
    }
    fs::copy(stored(), &copy).unwrap();
    assert!(refusal(report(&copy, "--html").arg(&copy)).contains("--force"));
    let forced = refusal(report(&copy, "--html").arg(&copy).arg("--force"));
    assert!(forced.contains("the recording itself"), "{forced}");
    // That is checked before the recording is read.
    for option in ["--html", "--pprof", "--trace"] {
        let missing = folder.path().join("missing");
        assert!(refusal(report(&missing, option).arg(&copy)).contains("--force"));
    }
    assert_eq!(fs::read(copy).unwrap(), fs::read(stored()).unwrap());
}

#[test]
fn the_page_divides_each_workers_time() {
    // The stored table's shares of time add up to 89.6%, and the hook took 6.9%.
    let shares = json!(["Busy: 96.3%", "Empty polls: 0.0%", "Between nodes: 3.7%"]);
    assert_eq!(inspect(&stored())["workers"], shares);
}

#[test]
fn the_page_of_32_workers_tells_the_story_and_merges_the_nodes() {
    let folder = TempDir::new().unwrap();
    let made_up = Run {
        workers: 32,
        refused: Some(0.5),
        ..BASE
    };
    let seen = inspect(&made_up.write(folder.path().join("run")));
    assert_eq!(
        seen["sections"],
        json!([
            "findings", "overview", "workers", "drops", "totals", "cost", "time"
        ])
    );
    assert!(
        seen["findings"][0]
            .as_str()
            .unwrap()
            .starts_with("2048000 packets were lost"),
        "{seen}"
    );
    assert_eq!(
        seen["plots"],
        json!([["rate", 20], ["load", 20], ["loss", 20]])
    );
    assert_eq!(json!([seen["worker_rows"], seen["pasted"]]), json!([32, 0]));
    assert_eq!(seen["lines"].as_array().unwrap().len(), 4);
}
