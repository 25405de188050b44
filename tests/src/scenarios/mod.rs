//! Dataplanes that others wrote, each under a sender whose rate is set, and each with counts of its own.

pub mod capacity;
mod examples;
mod features;
mod link;
pub mod loss;
mod ovs;
mod running;
mod sender;
mod testpmd;
mod vpp;

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;

pub use examples::{Example, build_example};
pub use features::Feature;
pub use link::Link;
pub use ovs::Ovs;
pub use running::Running;
pub use sender::Sender;
pub use testpmd::Forwarder;
pub use vpp::Router;

use crate::demo::wait_for;
use crate::preloaded::total;
use crate::product::run;

const USUAL_RATES: [f64; 2] = [2e6, 1e9];

/// How much is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Load {
    /// Nothing.
    Idle,
    /// Well under what the program can take.
    Part,
    /// More than it can take, or all that the sender can.
    Overloaded,
}

impl Load {
    /// Overload comes last, since its backlog lingers.
    pub const ALL: [Self; 3] = [Self::Idle, Self::Part, Self::Overloaded];
}

/// A program that is running, with its sender.
pub trait Scenario {
    /// The `perfmon` program with these words, pointed at it.
    fn perfmon(&self, words: &str) -> Command;
    /// Its sender.
    fn sender(&mut self) -> &mut Sender;
    /// The node that takes the sender's packets.
    fn input(&self) -> &'static str;

    /// The packets a second of part load and of overload.
    fn rates(&self) -> [f64; 2] {
        USUAL_RATES
    }

    /// Its own count of what it has received, if it has one. Nothing is being sent.
    fn own_packets(&mut self) -> Option<u64> {
        None
    }

    /// Starts its own measurement of its busy share, if it has one.
    fn begin_own_busy(&mut self) {}

    /// The least and the most that the percentage since then can be.
    fn own_busy(&mut self) -> Option<[f64; 2]> {
        None
    }
}

/// What perfmon and the program say of one load.
pub struct Observation {
    /// Of a run in which the packets all came and went.
    pub whole: Value,
    /// Those that the program received in it, by its own count or else the sender's.
    pub own_packets: u64,
    /// The share of the sender's packets that found no room, in percent.
    pub refused_percent: f64,
    /// The drops of that run.
    pub drops: Value,
    /// Of a run under steady load.
    pub steady: Value,
    /// The program's own busy share in that run.
    pub own_busy: Option<[f64; 2]>,
    /// On one line.
    pub diagnosis: String,
}

impl Observation {
    /// The thread that ran this node under steady load.
    pub fn thread_of(&self, node: &str) -> &Value {
        let rows = self.steady["rows"].as_array().unwrap().iter();
        let row = rows.filter(|row| row["node"] == node);
        let row = row.max_by_key(|row| row["empty_polls"].as_u64().max(row["calls"].as_u64()));
        let mut threads = self.steady["instances"].as_array().unwrap().iter();
        match row {
            Some(row) => threads.find(|thread| thread["index"] == row["index"]),
            // One that sleeps through the run has no rows, and comes last.
            None => threads.next_back(),
        }
        .unwrap()
    }
}

fn statistics(scenario: &impl Scenario) -> Value {
    run(&mut scenario.perfmon("show statistics json"))
        .parse()
        .unwrap()
}

/// Until its input has been polled in vain twice, or for a while not at all, with no packet since.
fn wait_until_drained(scenario: &impl Scenario) {
    let counts = || {
        let now = statistics(scenario);
        ["packets", "empty_polls"].map(|field| total(&now, scenario.input(), field))
    };
    let (mut last, mut since) = (counts(), Instant::now());
    wait_for("the last packet", || {
        let now = counts();
        if now[0] != last[0] {
            (last, since) = (now, Instant::now());
        }
        (now[1] > last[1] + 1 || since.elapsed() > Duration::from_secs(1)).then_some(())
    });
}

/// Runs `runtime` with these options for so long, and then `diagnose`.
pub fn observe(
    scenario: &mut impl Scenario,
    load: Load,
    options: &str,
    time: Duration,
) -> Observation {
    let rate = match load {
        Load::Idle => 0.0,
        Load::Part => scenario.rates()[0],
        Load::Overloaded => scenario.rates()[1],
    };
    run(&mut scenario.perfmon(format!("start bundle runtime {options}").trim()));
    wait_until_drained(scenario);
    let (own_before, before) = (scenario.own_packets(), scenario.sender().set_rate(0.0));
    run(&mut scenario.perfmon("clear"));
    // A thread that was preempted in a poll from before the clear would count its packets there.
    wait_until_drained(scenario);
    scenario.sender().set_rate(rate);
    sleep(time / 4);
    let after = scenario.sender().set_rate(0.0);
    let (sent, refused) = (after[0] - before[0], after[1] - before[1]);
    wait_until_drained(scenario);
    let own_packets = scenario.own_packets().zip(own_before);
    let whole = statistics(scenario);
    let drops = run(&mut scenario.perfmon("show drops json"));

    scenario.sender().set_rate(rate);
    sleep(time / 8);
    scenario.begin_own_busy();
    run(&mut scenario.perfmon("clear"));
    sleep(time);
    let (steady, own_busy) = (statistics(scenario), scenario.own_busy());
    run(&mut scenario.perfmon("reset"));
    let seconds = time.as_secs_f64();
    let diagnosis = run(&mut scenario.perfmon(&format!("diagnose --seconds {seconds}")));
    scenario.sender().set_rate(0.0);
    Observation {
        whole,
        drops: drops.parse().unwrap(),
        own_packets: own_packets.map_or(sent, |(after, before)| after - before),
        refused_percent: 100.0 * refused as f64 / (sent + refused).max(1) as f64,
        steady,
        own_busy,
        diagnosis: diagnosis.split_whitespace().collect::<Vec<_>>().join(" "),
    }
}
