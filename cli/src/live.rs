//! Watches a running host: starts runs of the program's own there, and takes snapshots.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use perfmon_plugin::internal::snapshot::{Instance, Intervals, Snapshot};
use perfmon_plugin::internal::{BundleInfo, BundleList, Client};
use perfmon_plugin::{Code, Error};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::client::Host;

const UNREADABLE: &str = "cannot read the host's totals";

/// A connection with a run of its own, beside the host's. If its bundle needs the counters, it has
/// them on loan until it is dropped, or the program dies and so closes the connection.
pub struct OwnRun {
    client: Client,
    intervals: Intervals,
    /// A host that has stopped answering must not be waited for again.
    is_lost: bool,
}

impl OwnRun {
    /// Connects. Others are told that the run is `name`'s.
    pub fn new(host: &Host, name: &str) -> Result<Self> {
        Self::with_role(host, &format!("perfmon observe {name}"))
    }

    /// The same for a program that is always on. The host keeps its watch's stalls when it ends.
    pub fn monitor(host: &Host, name: &str) -> Result<Self> {
        Self::with_role(host, &format!("perfmon monitor {name}"))
    }

    fn with_role(host: &Host, command: &str) -> Result<Self> {
        let mut client = host.connect()?;
        client.command(command)?;
        Ok(Self {
            client,
            intervals: Intervals::default(),
            is_lost: false,
        })
    }

    /// Gives any command on its connection.
    pub fn command(&mut self, line: &str) -> Result<String, Error> {
        let answer = self.client.command_with_causes(line);
        self.is_lost = answer.as_ref().is_err_and(|e| e.code() == Code::System);
        answer
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The host's bundles.
    pub fn bundles(&mut self) -> Result<Vec<BundleInfo>> {
        bundles(|line| self.command(line))
    }

    /// Ends its run, if it has one, and starts a bundle: its name, then any options of
    /// `perfmon start`. Gives the host's remarks, such as the columns that this CPU lacks.
    pub fn start(&mut self, bundle: &str) -> Result<String, Error> {
        self.intervals = Intervals::default();
        self.command("perfmon reset")?;
        self.command(&format!("perfmon start bundle {bundle}"))
    }

    /// The totals since the start.
    pub fn snapshot(&mut self) -> Result<Snapshot> {
        Ok(snapshot(|line| self.command(line))??)
    }

    /// What was counted since the last call, or else since the start.
    pub fn interval(&mut self) -> Result<Snapshot> {
        let now = self.snapshot()?;
        Ok(self.intervals.up_to(now)?)
    }
}

impl Drop for OwnRun {
    /// Closing would do, but then the program could end before the host has its counters back.
    fn drop(&mut self) {
        if !self.is_lost {
            let _ = self.client.command("perfmon give-back");
        }
    }
}

/// Calls `start`, and then sleeps. The first SIGINT or SIGTERM ends the sleep, and any later one the program.
pub fn start_and_sleep<T>(start: impl FnOnce() -> Result<T>, time: Duration) -> Result<T> {
    const TICK: Duration = Duration::from_millis(50);
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, Arc::clone(&stop))?;
        signal_hook::flag::register(signal, Arc::clone(&stop))?;
    }
    let (started, began) = (start()?, Instant::now());
    while began.elapsed() < time && !stop.load(Relaxed) {
        std::thread::sleep(time.saturating_sub(began.elapsed()).min(TICK));
    }
    stop.store(true, Relaxed);
    Ok(started)
}

/// Reads how long to watch.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    (text.trim().trim_end_matches('s').parse().ok())
        .filter(|seconds| (0.1..=86_400.0).contains(seconds))
        .map(Duration::from_secs_f64)
        .ok_or("give a number of seconds from 0.1 to 86400")
}

/// The bundles of the host that answers `ask`.
pub fn bundles(ask: impl FnOnce(&str) -> Result<String, Error>) -> Result<Vec<BundleInfo>> {
    let list = serde_json::from_str::<BundleList>(&ask("show perfmon bundle json")?);
    Ok(list.context("cannot read the host's bundles")?.bundles)
}

/// The most basic reason why a start failed, without the rest of the message.
pub fn first_cause(error: &Error) -> String {
    (error.causes().first()).map_or_else(|| error.to_string(), |cause| cause.text.clone())
}

/// The totals of the run that `ask` reaches, or the host's error.
pub fn snapshot(
    ask: impl FnOnce(&str) -> Result<String, Error>,
) -> Result<Result<Snapshot, Error>> {
    let json = match ask("show perfmon snapshot packed") {
        Ok(json) => json,
        Err(error) => return Ok(Err(error)),
    };
    let mut snapshot = parse(&json)?;
    (snapshot.instances.iter_mut().try_for_each(Instance::unpack)).context(UNREADABLE)?;
    Ok(Ok(snapshot))
}

/// Its nodes may still be packed.
pub fn parse(json: &str) -> Result<Snapshot> {
    serde_json::from_str(json).context(UNREADABLE)
}
