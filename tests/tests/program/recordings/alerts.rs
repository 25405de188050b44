//! The manual's rules, panels and queries in `promtool`: with and without a target's label `node`, at a
//! short and at the default interval, and across a restart of the host. Each of two exporters has two hosts.

use std::fs;
use std::process::Command;

use perfmon_tests::product::{self, run};
use regex_lite::Regex;
use serde_json::{Value, json};

/// Each one's exporter, and its label there.
const HOSTS: [[&str; 2]; 4] = [["a", "vpp"], ["a", "ovs"], ["b", "vpp"], ["b", "ovs"]];

/// In minutes. Each host restarts early on, and the first goes wrong in every way later.
const RESTART: std::ops::Range<u32> = 20..21;
const EXPORTERS_RESTART: u32 = 30;
const TROUBLE: u32 = 90;
const END: u32 = 112;

/// A name, its labels, and its rise a second on a host that is well and on one that is ill.
const COUNTERS: &[(&str, &str, [f64; 2])] = &[
    ("worker_seconds_total", "worker='w'", [1.0, 1.0]),
    // It is always busy, which is no fault.
    (
        "worker_time_seconds_total",
        "worker='w',state='busy'",
        [0.98, 1.0],
    ),
    ("worker_load_seconds_total", "worker='w'", [0.25, 0.97]),
    ("worker_load_known_seconds_total", "worker='w'", [1.0, 1.0]),
    ("worker_packets_total", "worker='w'", [1e5, 1e5]),
    ("worker_preempted_seconds_total", "worker='w'", [0.01, 0.01]),
    (
        "worker_stalls_total",
        "worker='w',cause='slept'",
        [0.0, 1.0],
    ),
    (
        "stalls_total",
        "worker='w',node='n',cause='slept'",
        [0.0, 1.0],
    ),
    (
        "stall_seconds_total",
        "worker='w',node='n',cause='slept'",
        [0.0, 0.01],
    ),
    (
        "node_busy_seconds_total",
        "worker='w',node='n'",
        [0.5, 0.97],
    ),
    (
        "node_timed_packets_total",
        "worker='w',node='n'",
        [1e5, 1e5],
    ),
    ("node_packets_total", "worker='w',node='n'", [1e5, 1e5]),
    ("node_calls_total", "worker='w',node='n'", [1e3, 1e3]),
    (
        "node_dropped_samples_total",
        "worker='w',node='n'",
        [1.0, 500.0],
    ),
    (
        "node_call_seconds_bucket",
        "node='n',le='0.001'",
        [1e3, 1e3],
    ),
    ("node_call_seconds_bucket", "node='n',le='+Inf'", [1e3, 1e3]),
    (
        "node_events_total",
        "worker='w',node='n',event='cycles'",
        [1e9, 1e9],
    ),
    (
        "node_events_total",
        "worker='w',node='n',event='instructions'",
        [2e9, 2e9],
    ),
    (
        "node_event_packets_total",
        "worker='w',node='n',event='cycles'",
        [1e5, 1e5],
    ),
    ("lost_packets_total", "kind='missed'", [0.0, 10.0]),
    ("lost_packets_total", "kind='dropped'", [10.0, 1e4]),
    (
        "dropped_packets_total",
        "place='p',kind='dropped',reason='r'",
        [10.0, 1e4],
    ),
    (
        "queue_looks_total",
        "queue='q',type='queue'",
        [100.0, 100.0],
    ),
    (
        "queue_full_looks_total",
        "queue='q',type='queue'",
        [0.0, 50.0],
    ),
    // Twice the cost for a packet, but in batches a tenth of the size, is no slower node.
    (
        "node_busy_seconds_total",
        "worker='w',node='small'",
        [0.01, 0.02],
    ),
    (
        "node_timed_packets_total",
        "worker='w',node='small'",
        [1e5, 1e5],
    ),
    ("node_packets_total", "worker='w',node='small'", [1e5, 1e5]),
    ("node_calls_total", "worker='w',node='small'", [1e2, 1e3]),
];
/// The same with their values. They are absent while the host is down.
const GAUGES: &[(&str, &str, [f64; 2])] = &[
    ("running", "", [1.0, 0.0]),
    ("worker_stuck", "worker='w'", [0.0, 1.0]),
    (
        "worker_capacity_packets_per_second",
        "worker='w'",
        [4e5, 1e5],
    ),
    ("stall_threshold_seconds", "", [1e-4, 1e-4]),
];

fn manual(name: &str) -> String {
    fs::read_to_string(product::root().join("docs").join(name)).unwrap()
}

/// What Prometheus has scraped, every `interval` seconds.
fn scraped(interval: u32, has_node_label: bool) -> Vec<Value> {
    let mut all = Vec::new();
    let mut add = |name: &str,
                   [instance, host]: [&str; 2],
                   labels: &str,
                   value: &mut dyn FnMut(u32) -> Option<f64>| {
        let labels = match has_node_label {
            true => format!(
                "node='machine',{}",
                labels.replace("node=", "exported_node=")
            ),
            false => labels.into(),
        };
        let values = (0..=END * 60)
            .step_by(interval as usize)
            .map(|second| value(second / 60));
        let values = Vec::from_iter(
            values.map(|value| value.map_or("stale".into(), |value| value.to_string())),
        );
        all.push(json!({"series": format!("{name}{{instance='{instance}',host='{host}',{labels}}}"), "values": values.join(" ")}));
    };
    for instance in HOSTS {
        let state = |minute| usize::from(instance == HOSTS[0] && minute >= TROUBLE);
        for (name, labels, rises) in COUNTERS {
            let (mut total, mut last_minute) = (0.0, 0);
            add(
                &format!("perfmon_{name}"),
                instance,
                labels,
                &mut |minute| {
                    if std::mem::replace(&mut last_minute, minute) < minute
                        && minute == EXPORTERS_RESTART
                    {
                        total = 0.0;
                    }
                    if !RESTART.contains(&minute) {
                        total += rises[state(minute)] * f64::from(interval);
                    }
                    Some(total)
                },
            );
        }
        for (name, labels, values) in GAUGES {
            add(
                &format!("perfmon_{name}"),
                instance,
                labels,
                &mut |minute| (!RESTART.contains(&minute)).then(|| values[state(minute)]),
            );
        }
        add("perfmon_up", instance, "", &mut |minute| {
            Some(f64::from(!RESTART.contains(&minute) && state(minute) == 0))
        });
    }
    for instance in ["a", "b"] {
        add("up", [instance, ""], "", &mut |_| Some(1.0));
    }
    add("perfmon_up", ["dead", "vpp"], "", &mut |minute| {
        (minute < TROUBLE).then_some(1.0)
    });
    add("up", ["dead", ""], "", &mut |minute| {
        Some(f64::from(minute < TROUBLE))
    });
    add("up", ["another program", ""], "", &mut |_| Some(0.0));
    all
}

/// Those of the dashboard's panels and of the manual. Grafana's rate interval is four scrapes.
fn queries(interval: u32) -> Vec<String> {
    let (dashboard, page) = (
        manual("grafana-dashboard.json").parse::<Value>().unwrap(),
        manual("prometheus.md"),
    );
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let panels = panels.map(|panel| panel["targets"][0]["expr"].as_str().unwrap());
    let examples = page
        .split("```promql")
        .skip(1)
        .filter_map(|rest| rest.split("```").next());
    Vec::from_iter(panels.chain(examples).map(|query| {
        query
            .replace("$instance", ".+")
            .replace("$__rate_interval", &format!("{}s", 4 * interval))
    }))
}

fn checks(interval: u32) -> Vec<Value> {
    let check = |query: &str, minute: u32, labels: Vec<String>| {
        let samples = Value::from_iter(
            labels
                .iter()
                .map(|labels| json!({"labels": labels, "value": 1})),
        );
        json!({"expr": query, "eval_time": format!("{minute}m"), "exp_samples": samples})
    };
    let (rules, alert) = (
        manual("prometheus-alerts.yml"),
        Regex::new(r"alert: (\w+)").unwrap(),
    );
    let alerts = alert.captures_iter(&rules).map(|found| {
        let instance = if &found[1] == "PerfmonExporterDown" {
            "instance='dead'"
        } else {
            "instance='a',host='vpp'"
        };
        format!("{{alertname='{}',{instance}}}", &found[1])
    });
    let firing = "group by (alertname, instance, host) (ALERTS{alertstate='firing'})";
    let mut checks = vec![
        check(firing, END, alerts.collect()),
        check(
            "max_over_time(ALERTS{alertstate='firing'}[2h])",
            TROUBLE - 1,
            Vec::new(),
        ),
    ];
    for query in queries(interval) {
        for minute in [RESTART.end + 2, END] {
            let has_all = format!("group by (instance, host) (({query}) >= 0)");
            checks.push(check(
                &has_all,
                minute,
                HOSTS
                    .map(|[instance, host]| format!("{{instance='{instance}',host='{host}'}}"))
                    .into(),
            ));
        }
    }
    checks
}

#[test]
fn each_alert_fires_only_in_trouble_and_each_query_has_an_answer() {
    let rules = product::root().join("docs/prometheus-alerts.yml");
    run(Command::new("promtool")
        .args(["check", "rules"])
        .arg(&rules));
    let tests = [(15, false), (15, true), (60, false), (60, true)].map(|(interval, has_node_label)| {
        json!({"interval": format!("{interval}s"), "input_series": scraped(interval, has_node_label),
               "promql_expr_test": checks(interval)})
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(
        &file,
        json!({"rule_files": [rules], "evaluation_interval": "1m", "tests": tests}).to_string(),
    )
    .unwrap();
    run(Command::new("promtool")
        .args(["test", "rules"])
        .arg(file.path()));
}
