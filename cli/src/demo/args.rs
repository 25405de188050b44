//! The demo's options, and their defaults.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;
use perfmon_cli::demo::forwarder::{Fault, MAX_BATCH, Node, Plant};

const DEFAULT_TIME: Duration = Duration::from_secs(2);

/// The load of the other workers under `--plant uneven`, as a share of the first one's.
const UNEVEN_SHARE: f64 = 0.2;

#[derive(clap::Args)]
#[command(
    after_help = "With --socket the demo serves commands there, starts a bundle only if \
    --bundle is given, and runs until stopped. Otherwise it replays a capture once, or its own \
    traffic for 2 seconds. --loops and --seconds set another limit."
)]
pub struct Args {
    /// Replay this pcap or pcapng file, gzipped or not [default: made-up traffic]
    #[arg(long, value_name = "FILE")]
    pub pcap: Option<PathBuf>,
    /// End when each worker has replayed the traffic N times
    #[arg(long, value_name = "N", conflicts_with = "seconds", value_parser = loops)]
    loops: Option<u64>,
    /// End after S seconds
    #[arg(long, value_name = "S", value_parser = seconds)]
    seconds: Option<Duration>,
    /// Forward on N pinned threads [default: 1, or 2 with --plant uneven]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=256))]
    workers: Option<u32>,
    /// Measure with this bundle [default: inst-and-clock where it runs, else runtime]
    #[arg(long, value_name = "NAME")]
    pub bundle: Option<String>,
    /// Print the statistics as JSON
    #[arg(long)]
    pub json: bool,
    /// Take N packets a dispatch, from 1 to 256
    #[arg(long, value_name = "N", default_value_t = MAX_BATCH as u32)]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_BATCH as i64))]
    pub batch: u32,
    /// Keep each worker busy for this share of its time, and poll emptily for the rest
    #[arg(long, value_name = "PERCENT", default_value = "100", value_parser = percent)]
    load: f64,
    /// Plant a fault: cache-misses[:NODE], branch-misses[:NODE], page-faults[:NODE],
    /// slow:NODE:PERCENT, stall:CAUSE[:NODE] or uneven
    #[arg(long, value_name = "FAULT")]
    plant: Vec<Plant>,
}

/// What ends the demo, other than a signal.
#[derive(Clone, Copy)]
pub enum Limit {
    Loops(u64),
    Time(Duration),
    None,
}

impl Args {
    /// Refuses options that contradict each other.
    pub fn check(&self) -> Result<()> {
        ensure!(
            !self.is_uneven() || self.workers() > 1,
            "--plant uneven needs --workers 2 or more"
        );
        for node in Node::ALL {
            ensure!(
                self.faults().filter(|&(at, _)| at == node).count() <= 1,
                "{} is given two faults; plant them in different nodes",
                node.name()
            );
        }
        Ok(())
    }

    pub fn workers(&self) -> u32 {
        self.workers.unwrap_or(if self.is_uneven() { 2 } else { 1 })
    }

    pub fn limit(&self, is_serving: bool) -> Limit {
        match (self.loops, self.seconds) {
            (Some(loops), _) => Limit::Loops(loops),
            (_, Some(time)) => Limit::Time(time),
            _ if is_serving => Limit::None,
            _ if self.pcap.is_some() => Limit::Loops(1),
            _ => Limit::Time(DEFAULT_TIME),
        }
    }

    /// The share of its time that a worker is to be busy, up to 1.
    pub fn load(&self, worker: u32) -> f64 {
        let is_starved = self.is_uneven() && worker > 0;
        self.load / 100.0 * if is_starved { UNEVEN_SHARE } else { 1.0 }
    }

    pub fn faults(&self) -> impl Iterator<Item = (Node, Fault)> {
        self.plant.iter().filter_map(|plant| match *plant {
            Plant::InNode(node, fault) => Some((node, fault)),
            Plant::Uneven => None,
        })
    }

    fn is_uneven(&self) -> bool {
        self.plant.contains(&Plant::Uneven)
    }
}

fn loops(text: &str) -> Result<u64, &'static str> {
    (text.parse().ok().filter(|&loops| loops > 0)).ok_or("give a whole number above 0")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    (text.trim().trim_end_matches('s').parse().ok())
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .filter(|time| !time.is_zero())
        .ok_or("give a number of seconds above 0")
}

fn percent(text: &str) -> Result<f64, &'static str> {
    (text.trim_end_matches('%').parse().ok())
        .filter(|percent| (1.0..=100.0).contains(percent))
        .ok_or("give a percentage from 1 to 100")
}
