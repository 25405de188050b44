//! What a watch has kept. This is the JSON of `show perfmon stalls`, and recordings store it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::samples::{Files, Module, Stack};

/// The threshold in microseconds, unless the user gives another.
pub const USUAL_THRESHOLD: u32 = 100;
/// Stands for a node that is not known.
pub const UNKNOWN_NODE: &str = "?";
/// The highest threshold.
pub const HIGHEST_THRESHOLD: u32 = 60_000_000;

/// A watch's stalls.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Stalls {
    /// The version of this JSON.
    pub format: u32,
    /// The threshold, in microseconds.
    pub over: u32,
    /// Whether a call must also stand out from its node's others, as by default.
    pub is_relative: bool,
    /// That of its earlier stalls, if it has gone on from a watch with another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub earlier_over: Option<u32>,
    /// All the stalls, listed or not.
    pub total: u64,
    /// Differs for each watch.
    pub watch: u64,
    /// Whether it goes on.
    pub is_on: bool,
    /// For how long it has watched.
    pub seconds: f64,
    /// For how long it has been off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds_since_end: Option<f64>,
    /// The number of the latest stall that was examined.
    pub last_number: u64,
    /// What the user should know.
    pub notes: Vec<String>,
    /// The causes that the host cannot see.
    pub hidden_causes: Vec<Cause>,
    /// Each worker that was watched.
    pub workers: Vec<Watched>,
    /// Of all the stalls that were examined.
    pub sums: Vec<Sum>,
    /// The worst and the latest, in order of time.
    pub stalls: Vec<Stall>,
}

/// Why a worker stalled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// It waited for pages.
    PageFaults,
    /// Another task had its CPU.
    Preempted,
    /// It gave up its CPU.
    Slept,
    /// Its CPU served interrupts.
    Interrupt,
    /// It waited at the host's barrier.
    Barrier,
    /// None of those accounts for it.
    #[default]
    Unexplained,
}

impl Cause {
    /// Every cause.
    pub const ALL: [Self; 6] = [
        Self::PageFaults,
        Self::Preempted,
        Self::Slept,
        Self::Interrupt,
        Self::Barrier,
        Self::Unexplained,
    ];

    /// As in the JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::PageFaults => "page_faults",
            Self::Preempted => "preempted",
            Self::Slept => "slept",
            Self::Interrupt => "interrupt",
            Self::Barrier => "barrier",
            Self::Unexplained => "unexplained",
        }
    }
}

/// One worker's counts beside its sums.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Watched {
    /// Its name.
    pub worker: Arc<str>,
    /// Its number.
    pub worker_index: Option<u32>,
    /// Whether it is no longer watched.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_left: bool,
    /// Whether it is in a stall that has not ended.
    pub is_stuck: bool,
    /// Sleeps over the threshold that were no stalls, since it was idle.
    pub idle_sleeps: u64,
    /// The microseconds of the longest of those, if it is known.
    pub longest_idle_sleep: Option<f64>,
    /// Stalls in a dispatch that came too fast to be examined.
    pub unexamined_dispatches: u64,
    /// The same between two dispatches.
    pub unexamined_gaps: u64,
}

/// The stalls of one worker, node and cause.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Sum {
    /// Its name.
    pub worker: Arc<str>,
    /// Its number.
    pub worker_index: Option<u32>,
    /// None between nodes.
    pub node: Option<Arc<str>>,
    /// Why.
    pub cause: Cause,
    /// How many.
    pub stalls: u64,
    /// Their time.
    pub microseconds: f64,
    /// The longest one's, if it is known.
    pub longest: Option<f64>,
    /// The packets that they are known to have lost. None if that is known of none.
    pub lost: Option<u64>,
}

/// A dispatch, or a gap between two, that took longer than the threshold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Stall {
    /// When it began, in RFC 3339's form.
    pub time: String,
    /// Its worker's name.
    pub worker: Arc<str>,
    /// None between nodes.
    pub node: Option<Arc<str>>,
    /// What the dispatch returned.
    pub packets: Option<u32>,
    /// Its length.
    pub microseconds: f64,
    /// Why.
    pub cause: Cause,
    /// The task, the interrupt, or what held the barrier.
    pub by: Option<Arc<str>>,
    /// The packets that were missed or refused because of it, if the host's counters can tell.
    pub lost: Option<u64>,
    /// False while the worker is still stuck in it.
    #[serde(default = "is_over_by_default")]
    pub is_over: bool,
    /// From 1, in the order in which they were examined. It is 0 until it is over.
    pub number: u64,
    /// `time` as a number.
    pub unix_microseconds: u64,
    /// Its worker's number.
    pub worker_index: Option<u32>,
    /// How many dispatches its worker had made in this watch.
    pub dispatches_before: u64,
    /// How many others stalled at the same moment.
    pub other_workers: u32,
    /// Its page faults, whatever its cause.
    pub faults: u32,
    /// Those of them that waited for a disk.
    pub major_faults: u32,
    /// The mapping of the middle one of those that caused it.
    pub mapping: Option<Arc<str>>,
    /// And its address.
    pub address: Option<u64>,
    /// The instruction that faulted, slept or spun.
    pub code: Option<Code>,
    /// The microseconds of each cause. A fault's include up to 1 for entering and leaving the kernel.
    pub parts: BTreeMap<Cause, f64>,
    /// Whether some of those records were lost.
    pub is_incomplete: bool,
    /// The dispatches just before it.
    pub before: Vec<Dispatch>,
    /// And those just after.
    pub after: Vec<Dispatch>,
    /// What the kernel did in it: the longest few.
    pub events: Vec<KernelEvent>,
}

fn is_over_by_default() -> bool {
    true
}

impl Stall {
    /// What stalls are ranked by: their packets, and then their time.
    pub fn cost(&self) -> (u64, u64) {
        (self.lost.unwrap_or(0), (1e3 * self.microseconds) as u64)
    }
}

/// An instruction.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Code {
    /// Its file.
    pub module: Module,
    /// In that file's own addresses.
    pub offset: u64,
    /// Its function and line. Only the `perfmon` program fills this in.
    pub place: Option<String>,
    /// In the C library: what that program needs to find the host's function that called it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack: Option<Arc<(Files, Stack)>>,
}

/// A dispatch near a stall.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dispatch {
    /// Its node.
    pub node: Arc<str>,
    /// What it returned.
    pub packets: u32,
    /// In microseconds from the stall's start.
    pub start: f64,
    /// Its length.
    pub microseconds: f64,
}

/// A time off the CPU, an interrupt, or a run of page faults.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelEvent {
    /// Which.
    pub cause: Cause,
    /// The task or the interrupt.
    pub by: Option<Arc<str>>,
    /// The faults of a run, and else 1.
    pub count: u32,
    /// In microseconds from the stall's start.
    pub start: f64,
    /// Its length.
    pub microseconds: f64,
}

impl Sum {
    /// An empty one for a stall's worker, node and cause.
    pub fn for_those_like(stall: &Stall) -> Self {
        Self {
            worker: stall.worker.clone(),
            worker_index: stall.worker_index,
            node: stall.node.clone(),
            cause: stall.cause,
            ..Self::default()
        }
    }

    /// One for each cause, node and further key, with the costliest first.
    pub fn merge<K: Ord>(
        sums: impl IntoIterator<Item = Self>,
        key: impl Fn(&Self) -> K,
    ) -> Vec<Self> {
        let mut merged = BTreeMap::<_, Self>::new();
        for sum in sums {
            let known = merged.entry((sum.cause, sum.node.clone(), key(&sum)));
            let add = |all: &mut Self| {
                all.stalls = all.stalls.saturating_add(sum.stalls);
                all.microseconds += sum.microseconds;
                all.longest = all.longest.zip(sum.longest).map(|(a, b)| a.max(b));
                all.add_lost(sum.lost);
            };
            known.and_modify(add).or_insert(sum);
        }
        let mut merged: Vec<_> = merged.into_values().collect();
        merged.sort_by_key(|sum| std::cmp::Reverse(sum.cost()));
        merged
    }

    /// Adds one more.
    pub fn add(&mut self, stall: &Stall) {
        self.stalls += 1;
        self.microseconds += stall.microseconds;
        self.longest = Some(self.longest.unwrap_or(0.0).max(stall.microseconds));
        self.add_lost(stall.lost);
    }

    fn add_lost(&mut self, lost: Option<u64>) {
        self.lost = self
            .lost
            .into_iter()
            .chain(lost)
            .reduce(u64::saturating_add);
    }

    /// As for a stall.
    pub fn cost(&self) -> (u64, u64) {
        (self.lost.unwrap_or(0), (1e3 * self.microseconds) as u64)
    }
}

impl Watched {
    pub(crate) fn add_idle_sleep(&mut self, microseconds: f64) {
        self.idle_sleeps += 1;
        self.longest_idle_sleep = Some(microseconds.max(self.longest_idle_sleep.unwrap_or(0.0)));
    }

    /// Its stalls that are in no sum.
    pub fn unexamined(&self) -> u64 {
        (self.unexamined_dispatches).saturating_add(self.unexamined_gaps)
    }
}

impl Stalls {
    /// The stalls in its sums, those that were not examined, and those that are not over.
    pub fn count(&self) -> u64 {
        let examined = self.sums.iter().map(|sum| sum.stalls);
        let others =
            (self.workers.iter()).flat_map(|worker| [worker.unexamined(), worker.is_stuck.into()]);
        examined.chain(others).fold(0, u64::saturating_add)
    }

    /// Leaves what has happened since `earlier`, if that is of the same watch.
    pub fn subtract(&mut self, earlier: &Self) {
        if self.watch != earlier.watch {
            return;
        }
        let key = |it: &Sum| {
            (
                it.worker.clone(),
                it.worker_index,
                it.node.clone(),
                it.cause,
            )
        };
        let sums: BTreeMap<_, _> = earlier.sums.iter().map(|it| (key(it), it)).collect();
        for sum in &mut self.sums {
            if let Some(old) = sums.get(&key(sum)) {
                sum.stalls = sum.stalls.saturating_sub(old.stalls);
                sum.microseconds = (sum.microseconds - old.microseconds).max(0.0);
                sum.lost = sum
                    .lost
                    .map(|lost| lost.saturating_sub(old.lost.unwrap_or(0)));
                sum.longest.take_if(|it| Some(*it) == old.longest);
            }
        }
        self.sums.retain(|sum| sum.stalls > 0);
        let key = |it: &Watched| (it.worker.clone(), it.worker_index);
        let workers: BTreeMap<_, _> = earlier.workers.iter().map(|it| (key(it), it)).collect();
        for worker in &mut self.workers {
            if let Some(old) = workers.get(&key(worker)) {
                let less = |count: &mut u64, by| *count = count.saturating_sub(by);
                less(&mut worker.idle_sleeps, old.idle_sleeps);
                (worker.longest_idle_sleep).take_if(|it| Some(*it) == old.longest_idle_sleep);
                less(&mut worker.unexamined_dispatches, old.unexamined_dispatches);
                less(&mut worker.unexamined_gaps, old.unexamined_gaps);
            }
        }
        self.stalls
            .retain(|stall| stall.number > earlier.last_number || !stall.is_over);
        (self.total, self.seconds) = (self.count(), self.seconds - earlier.seconds);
    }
}
