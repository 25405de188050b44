//! Recordings that are written by formula, so that the truth about them is known.

use std::fs;
use std::path::PathBuf;

use perfmon_tests::product;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::support::{outcome, stored};

/// A node's name, the factor on its time, and its share of the calls. With a share of 0 it has a
/// few calls in the first interval.
pub type Node = (&'static str, f64, f64);

pub const NODES: [Node; 4] = [
    ("lookup", 1.0, 1.0),
    ("input", 1.0, 1.0),
    ("rewrite", 1.0, 1.0),
    ("output", 1.0, 1.0),
];

/// The packets a second that [`NODES`] can take in batches of one size.
pub fn capacity_at(batch: f64) -> f64 {
    1e9 / (4.0 * (400.0 / batch + 20.0))
}

/// A made-up run of `runtime`, in which a call takes 400 ns and 20 ns more for each packet.
#[derive(Clone, Copy)]
pub struct Run {
    pub nodes: &'static [Node],
    pub batches: &'static [u64],
    pub intervals: u64,
    /// Multiply the time of `lookup`, and of every node.
    pub lookup: f64,
    pub all: f64,
    /// Multiplies the time of the hook.
    pub hook: f64,
    /// The ticks that it spends besides on dispatches that it does not measure.
    pub unmeasured: f64,
    /// Whether each node loses 20 ms in one call of every interval.
    pub is_preempted: bool,
    /// The node that alone does so, and one whose empty polls take 50 ms of each.
    pub sweeps: &'static str,
    pub polls: &'static str,
    /// The samples that each node drops in an interval, beside its 800.
    pub drops: u64,
    /// How far an interval's times stray, up to 1.
    pub noise: f64,
    pub cpu: &'static str,
    /// The kind of core that the worker is on, of two.
    pub core: Option<usize>,
    /// The histogram's buckets for 98% of `lookup`'s calls, and for the rest.
    pub buckets: [u8; 2],
    /// The nanoseconds between nodes for each packet.
    pub between: f64,
    /// The share of its time that it is busy.
    pub busy: f64,
    /// The most packets in a call of `lookup`, if the host says so.
    pub limit: Option<u32>,
    /// The share of its packets that are refused, if it counts them.
    pub refused: Option<f64>,
    /// Multiplies the time of every node in 11 of 20 intervals.
    pub phase: f64,
    pub workers: u32,
    /// The minute at which it was made.
    pub minute: usize,
}

pub const BASE: Run = Run {
    nodes: &NODES,
    batches: &[256],
    intervals: 20,
    lookup: 1.0,
    all: 1.0,
    hook: 1.0,
    unmeasured: 0.0,
    is_preempted: false,
    sweeps: "",
    polls: "",
    drops: 0,
    noise: 0.01,
    cpu: "GenuineIntel-6-8F-8",
    core: None,
    buckets: [99, 100],
    between: 0.0,
    busy: 1.0,
    limit: None,
    refused: None,
    phase: 1.0,
    workers: 1,
    minute: 0,
};

impl Run {
    fn node(self, (name, time, share): Node, interval: u64) -> Value {
        let each = ((100.0 * share) as u64).max(u64::from(interval == 1));
        let buckets = if name == "lookup" {
            self.buckets
        } else {
            BASE.buckets
        };
        let times = json!({"buckets": [[buckets[0], 784], [buckets[1], 16]], "longest": 1 << 20});
        let stray = 1.0 + self.noise * ((interval * 7 % 11) as f64 / 5.0 - 1.0);
        let phase = if interval % 20 < 11 { self.phase } else { 1.0 };
        let factor =
            phase * stray * time * self.all * if name == "lookup" { self.lookup } else { 1.0 };
        let lost = if self.is_preempted || name == self.sweeps {
            2e7
        } else {
            0.0
        };
        let tally = |part: Value, batches: &[u64], each: u64, lost: f64| {
            let (calls, packets) = (
                each * batches.len() as u64,
                each * batches.iter().sum::<u64>(),
            );
            let time = factor * (400 * calls + 20 * packets) as f64 + lost;
            json!({"group": 0, "part": part, "samples": calls, "packets": packets,
                   "weight": calls, "weighted_packets": packets, "counts": [time], "own": [0]})
        };
        let first = |index| if index == 0 { lost } else { 0.0 };
        let replicates =
            (0..8).map(|n| tally(json!({"replicate": n}), self.batches, each, first(n)));
        let classes = (0..).zip(self.batches).map(|(index, &batch)| {
            let class = batch.next_power_of_two().ilog2();
            tally(json!({"batch": class}), &[batch], 8 * each, first(index))
        });
        if name == self.polls {
            let tally = json!({"group": 0, "part": "empty", "samples": 500, "packets": 0,
                               "weight": 500, "weighted_packets": 0, "counts": [5e7], "own": [0]});
            return json!({"name": name, "calls": 0, "empty_polls": 500, "packets": 0,
                          "times": {"buckets": [], "longest": 0}, "tallies": [tally],
                          "drops": {"moved": 0, "off_pmu": 0, "unreadable": 0}});
        }
        json!({"name": name, "calls": 8 * each * self.batches.len() as u64, "empty_polls": 0,
               "packets": 8 * each * self.batches.iter().sum::<u64>(), "times": times,
               "drops": {"moved": 0, "off_pmu": self.drops, "unreadable": 0},
               "tallies": replicates.chain(classes).collect::<Value>()})
    }

    /// It lasts as long as its work takes at its busy share.
    fn interval(self, mut worker: Value, number: u64) -> Value {
        let nodes = Vec::from_iter(self.nodes.iter().map(|&node| self.node(node, number)));
        let tallies = nodes
            .iter()
            .flat_map(|node| node["tallies"].as_array().unwrap());
        let tallies = tallies.filter(|tally| tally["part"]["batch"].is_null());
        let packets = 800 * self.batches.iter().sum::<u64>();
        let busy = tallies
            .map(|tally| tally["counts"][0].as_f64().unwrap())
            .sum::<f64>()
            + self.between * packets as f64;
        let seconds = (busy / self.busy / 1e9).max(1e-3);
        let preempted = f64::from(self.is_preempted) * 0.02 * nodes.len() as f64;
        for (field, value) in [
            ("nodes", json!(nodes)),
            ("plan", json!(self.core.unwrap_or(0))),
            ("overhead_ticks", json!(self.hook * 1e3 + self.unmeasured)),
            ("unmeasured_ticks", json!(self.unmeasured)),
            ("seconds", json!(seconds)),
            ("cpu_seconds", json!(seconds - preempted)),
            ("rounds", json!({"busy_ticks": busy as u64})),
        ] {
            worker[field] = value;
        }
        let workers = (0..self.workers).map(|index| {
            (worker["name"], worker["index"]) = (format!("w{index}").into(), index.into());
            worker.clone()
        });
        let mut interval =
            json!({"number": number, "seconds": seconds, "instances": Value::from_iter(workers)});
        if let Some(share) = self.refused {
            let lost = (share * packets as f64) as u64;
            let drop =
                json!({"place": "output", "kind": "refused", "reason": "no room", "packets": lost});
            interval["losses"] =
                json!({"seconds": seconds, "has_counters": true, "lost": lost, "drops": [drop]});
        }
        interval
    }

    pub fn write(self, path: PathBuf) -> PathBuf {
        let stored = fs::read_to_string(stored()).unwrap();
        let stored: Vec<Value> = stored.lines().map(|line| line.parse().unwrap()).collect();
        let mut start = stored[0]["start"].clone();
        start["run"]["ticks_per_second"] = 1e9.into();
        start["run"]["cpu_id"] = self.cpu.into();
        start["origin"]["time"] = format!("2026-01-01T00:{:02}:00Z", self.minute).into();
        if let Some(limit) = self.limit {
            start["run"]["batch_limits"] = json!({"lookup": limit});
            start["run"]["inputs"] = json!(["lookup"]);
        }
        start["run"]["reads_clock"] = true.into();
        if self.core.is_some() {
            let mut plans = [0, 0].map(|plan| start["run"]["plans"][plan].clone());
            (plans[0]["core"], plans[1]["core"]) = ("performance".into(), "efficient".into());
            start["run"]["plans"] = json!(plans);
        }
        let mut text = format!("{}\n", json!({"perfmon_recording": 1, "start": start}));
        for number in 1..=self.intervals {
            let interval = self.interval(stored[1]["interval"]["instances"][0].clone(), number);
            text += &format!("{}\n", json!({"interval": interval}));
        }
        text += &json!({"end": {"intervals": self.intervals}}).to_string();
        fs::write(&path, text).unwrap();
        path
    }
}

/// The recordings of a comparison.
pub struct Sides {
    files: [Vec<PathBuf>; 2],
    _folder: TempDir,
}

impl Sides {
    pub fn new(before: &[Run], after: &[Run]) -> Self {
        let folder = TempDir::new().unwrap();
        let files = [("a", before), ("b", after)].map(|(side, runs)| {
            let path = |index| folder.path().join(format!("{side}{index}"));
            let files = runs.iter().enumerate();
            files.map(|(index, run)| run.write(path(index))).collect()
        });
        Self {
            files,
            _folder: folder,
        }
    }

    pub fn diff(&self, options: &[&str]) -> (i32, String) {
        let mut diff = product::perfmon();
        diff.arg("diff").args(options);
        diff.arg("--before").args(&self.files[0]);
        outcome(diff.arg("--after").args(&self.files[1]))
    }

    /// Checks the whole path's verdict, and the status without and with `--strict`.
    #[track_caller]
    pub fn expect(&self, verdict: &str, statuses: [i32; 2]) -> Value {
        self.expect_of("total", verdict, statuses)
    }

    /// The same for another field.
    #[track_caller]
    pub fn expect_of(&self, field: &str, verdict: &str, statuses: [i32; 2]) -> Value {
        let (status, text) = self.diff(&["--json"]);
        let result: Value = text.parse().expect(&text);
        assert_eq!(result[field]["verdict"], verdict, "{text}");
        assert_eq!([status, self.diff(&["--strict"]).0], statuses, "{text}");
        result
    }
}
