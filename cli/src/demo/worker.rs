//! A worker's thread: pinned, attached to perfmon, and polling the graph.

use std::convert::Infallible;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::Sender;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use core_affinity::CoreId;
use perfmon_cli::demo::forwarder::{Counters, Dataplane, Forwarder, Measured, NodeIds, traffic};
use perfmon_plugin::Perfmon;

use super::args::{Args, Limit};
use super::pace::Pace;
use crate::output;

/// A worker drops this to say that it has passed a point.
type Pending = Sender<Infallible>;

/// What the workers and the main thread share.
pub struct Shared<'a> {
    pub args: &'a Args,
    pub limit: Limit,
    pub dataplane: Dataplane,
    pub perfmon: &'a Perfmon,
    pub nodes: NodeIds,
    /// Those that the process may use.
    pub cpus: Vec<CoreId>,
    /// Set once the bundle runs, so that it counts the first packet.
    pub go: OnceLock<()>,
    pub stop: Arc<AtomicBool>,
}

/// What a worker did, by its own count and clock.
pub struct Outcome {
    index: u32,
    received: u64,
    counters: Counters,
    elapsed: Duration,
    /// Timed only under a set load.
    busy: Option<Duration>,
}

pub fn name(index: u32) -> String {
    format!("w{index}")
}

impl Shared<'_> {
    /// The whole life of worker `index`.
    pub fn work(&self, index: u32, attaching: Pending, starting: Pending) -> Result<Outcome> {
        let (mut forwarder, mut hook) =
            (self.prepare(index)).inspect_err(|_| self.stop.store(true, Relaxed))?;
        drop(attaching);
        self.go.wait();

        let repeats = self.args.pcap.as_ref().map_or(traffic::REPEATS, |_| 1);
        let packets = match self.limit {
            Limit::Loops(loops) => loops.saturating_mul(repeats * self.dataplane.frames() as u64),
            Limit::Time(_) | Limit::None => u64::MAX,
        };
        let load = self.args.load(index);
        let mut pace = (load < 1.0).then(|| Pace::new(load));
        let mut starting = Some(starting);
        let mut received = 0;
        let clock = Instant::now();
        while received < packets && !self.stop.load(Relaxed) {
            let batch = (packets - received).min(self.args.batch.into());
            if let Some(pace) = &mut pace {
                let began = clock.elapsed();
                if !pace.is_due(began) {
                    forwarder.poll(&mut hook, 0);
                    continue;
                }
                forwarder.poll(&mut hook, batch as usize);
                pace.worked(began, clock.elapsed());
            } else {
                forwarder.poll(&mut hook, batch as usize);
            }
            received += batch;
            drop(starting.take());
        }
        Ok(Outcome {
            index,
            received,
            counters: forwarder.counters().clone(),
            elapsed: clock.elapsed(),
            busy: pace.map(|pace| pace.busy()),
        })
    }

    fn prepare(&self, index: u32) -> Result<(Forwarder<'_>, Measured)> {
        // From the last CPU down, since the first takes most of a system's housekeeping.
        let cpu = self.cpus.iter().rev().cycle().nth(index as usize);
        if !cpu.is_some_and(|&cpu| core_affinity::set_for_current(cpu)) {
            output::note(format_args!("{} runs unpinned.", name(index)));
        }
        let mut forwarder = Forwarder::new(&self.dataplane);
        for (node, fault) in self.args.faults() {
            forwarder.plant(node, fault)?;
        }
        let hook = Measured {
            worker: self.perfmon.attach_worker_at(&name(index), index)?,
            nodes: self.nodes,
        };
        Ok((forwarder, hook))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let seconds = self.elapsed.as_secs_f64().max(1e-9);
        write!(
            out,
            "{}: {} packets in {seconds:.3} s, {:.2} Mpps",
            name(self.index),
            self.received,
            self.received as f64 / seconds / 1e6,
        )?;
        if let Some(busy) = self.busy {
            write!(out, ", {:.1}% busy", 100.0 * busy.as_secs_f64() / seconds)?;
        }
        let (packets, bytes) = (self.counters.forwarded(), self.counters.forwarded_bytes());
        write!(out, "; {packets} forwarded ({bytes} bytes)")?;
        (self.counters.dropped())
            .try_for_each(|(reason, packets)| write!(out, ", {packets} {reason}"))
    }
}
