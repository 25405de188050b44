//! `perfmon export` and the manual's rules and queries, judged by Prometheus itself.

use std::fs::{self, File};
use std::process::Command;

use perfmon_tests::demo::{Demo, wait_for};
use perfmon_tests::product::{self, run};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::export::{Exporter, get};
use super::support::{ODD_NAMES, OddHost, Running};

#[test]
fn the_dashboard_shows_a_first_stall_but_not_the_old_ones_of_a_host_that_was_down() {
    let dashboard =
        fs::read_to_string(product::root().join("docs/grafana-dashboard.json")).unwrap();
    let dashboard: Value = dashboard.parse().unwrap();
    let mut queries = (dashboard["panels"].as_array().unwrap().iter())
        .map(|panel| panel["targets"][0]["expr"].as_str().unwrap());
    let query = queries
        .find(|query| query.contains("perfmon_stall_seconds_total"))
        .unwrap();
    let series = |name: &str, instance: &str, values: &str| json!({"series": format!("perfmon_{name}{{instance='{instance}'}}"), "values": values});
    let test = json!({"tests": [{
        "interval": "1m",
        "input_series": [
            series("stall_threshold_seconds", "down", "1+0x4 stale _x9 1+0x5"),
            series("stall_seconds_total", "down", "90+0x4 stale _x9 90+0x5"),
            series("stall_threshold_seconds", "up", "1+0x20"),
            series("stall_seconds_total", "up", "_x15 3+0x5"),
        ],
        "promql_expr_test": [{
            "expr": format!("{} > 0", query.replace("$instance", ".+")),
            "eval_time": "17m",
            "exp_samples": [{"labels": "{instance='up'}", "value": 0.01}],
        }],
    }]});
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, test.to_string()).unwrap();
    run(Command::new("promtool")
        .args(["test", "rules"])
        .arg(file.path()));
}

#[test]
fn promtool_accepts_the_metrics_of_each_type_of_run() {
    for bundle in ["runtime", "page-faults", "page-faults type node every 1"] {
        let mut host = OddHost::new();
        host.keep_losing();
        let exporter = Exporter::start(host.program(), &["--bundle", bundle, "--stalls=1"]);
        host.dispatch();
        let page = wait_for("the nodes", || {
            Some(get(&exporter.address, "/metrics")).filter(|page| page.contains("=1+1"))
        });
        assert!(!page.contains('\x1b'));
        let file = host.folder.path().join("metrics");
        fs::write(&file, page).unwrap();
        let page = File::open(file).unwrap();
        run(Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(page));
    }
}

#[test]
fn prometheus_scrapes_the_demo_and_runs_the_manuals_and_the_dashboards_queries() {
    let demo = Demo::start(&["--load", "10", "--plant", "stall:page-faults"]);
    let (mut odd, options) = (OddHost::new(), ["--bundle", "runtime", "--stalls"]);
    odd.keep_losing();
    let programs = [demo.perfmon(), odd.program()];
    let exporters = programs.map(|program| Exporter::start(program, &options));
    odd.dispatch();

    let folder = TempDir::new().unwrap();
    let targets = exporters.each_ref().map(|exporter| &exporter.address);
    let job = json!({"job_name": "perfmon", "scrape_interval": "2s",
                     "static_configs": [{"targets": targets}, {"targets": targets, "labels": {"node": "m"}}]});
    let configuration = json!({"scrape_configs": [job]}).to_string();
    fs::write(folder.path().join("prometheus.yml"), configuration).unwrap();
    let mut prometheus = Command::new("prometheus");
    prometheus.current_dir(folder.path());
    prometheus.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    let mut prometheus = Running::new(prometheus.arg("--web.listen-address=127.0.0.1:0"));
    let address = prometheus.says(r#"Listening on" address=(127\.0\.0\.1:\d+)"#);
    prometheus.says("(ready to receive web requests)");
    let query = |text: &str| {
        let encoded: String = text.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let answer = get(&address, &format!("/api/v1/query?query={encoded}"));
        let answer: Value = answer.parse().expect(&answer);
        assert_eq!(answer["status"], "success", "{text}: {answer}");
        answer["data"]["result"].as_array().unwrap().clone()
    };

    wait_for("a rate of packets", || {
        query("rate(perfmon_node_packets_total{node='ip4-lookup'}[1m]) > 0").pop()
    });
    let found = wait_for("the odd names", || {
        let found = query("perfmon_node_packets_total{worker='<w\"0>',node!='m'} == 3200");
        (found.len() == ODD_NAMES.len()).then_some(found)
    });
    for name in ODD_NAMES.map(|name| name.replace('\x1b', r"\u{1b}")) {
        assert!(
            found.iter().any(|it| it["metric"]["node"] == name),
            "{name}"
        );
    }
    wait_for("a rate of stalls", || {
        query("rate(perfmon_stalls_total{node='ip4-rewrite',cause='page_faults'}[1m]) > 0").pop()
    });
    wait_for("a rate of loss", || {
        query("rate(perfmon_dropped_packets_total[1m]) > 0").pop()
    });
    wait_for("a rate of load", || {
        query("rate(perfmon_worker_load_seconds_total{node='m',worker='w0'}[1m]) > 0").pop()
    });
    let read = |name| fs::read_to_string(product::root().join("docs").join(name)).unwrap();
    let dashboard: Value = read("grafana-dashboard.json").parse().unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    assert!(panels.len() >= 8);
    for panel in panels {
        let text = panel["targets"][0]["expr"].as_str().unwrap();
        let text = (text.replace("$instance", ".+")).replace("$__rate_interval", "1m");
        assert!(!query(&text).is_empty(), "{text}");
    }
    assert!(!query("increase(perfmon_worker_stalls_total[5m]) > 0").is_empty());
    let manual = read("prometheus.md");
    let examples = manual.split("```promql").skip(1);
    let examples: Vec<_> = examples
        .filter_map(|rest| rest.split("```").next())
        .collect();
    assert!(examples.len() >= 4);
    for example in examples {
        // This machine may have no PMU.
        assert!(
            !query(example).is_empty() || example.contains("event="),
            "{example}"
        );
    }
}
