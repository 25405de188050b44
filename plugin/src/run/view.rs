//! A run as a command saw it, whose tables and counters are read after the state's lock is let go.

use std::sync::{Arc, Mutex};

use super::modules::Modules;
use super::row::{History, Unread};
use super::setup::Setup;
use super::system::SystemRow;
use crate::machine::{self, Machine};
use crate::memory::Size;
use crate::snapshot::{Brevity, Header, Instance, Place};
use crate::sys::thread;
use crate::workers::NameList;

#[derive(Clone)]
pub(crate) struct View {
    pub(super) setup: Arc<Setup>,
    pub(super) start_id: u64,
    pub(super) totals_id: u64,
    /// The clock's rate, once the run has stopped.
    pub(super) final_rate: Option<f64>,
    pub(super) seconds: f64,
    /// What to say besides the setup's own notes.
    pub notes: Vec<String>,
    pub brevity: Brevity,
    pub(super) modules: Arc<Mutex<Modules>>,
    pub(super) names: NameList,
    pub(super) system: Arc<[SystemRow]>,
    pub(super) workers: Vec<Unread>,
}

impl View {
    /// Its workers, and the most nodes that each can have.
    pub fn size(&self) -> (usize, usize) {
        (self.workers.len(), self.names.len())
    }

    /// The most that reading one worker takes. Finding out takes as long as reading them all.
    pub fn largest_worker(&self) -> Size {
        let sizes = self.workers.iter().map(|worker| worker.size(&self.names));
        sizes.fold(Size::default(), Size::max)
    }

    fn header(&self) -> Header {
        let mut header = self.setup.header();
        (header.start, header.run) = (self.start_id, self.totals_id);
        (header.is_running, header.seconds) = (self.final_rate.is_none(), self.seconds);
        header.ticks_per_second = self.final_rate.unwrap_or(header.ticks_per_second);
        let any =
            |has: fn(&History) -> bool| self.workers.iter().any(|worker| has(&worker.history));
        header.is_unfenced = any(|history| history.was_unfenced);
        header.has_mixed_sampling = any(|history| history.had_other_sampling);
        let notes = [
            (
                header.has_mixed_sampling,
                "For a time, another run on the same workers chose the sampling.",
            ),
            (
                any(|history| history.had_slow_reads),
                "For a time, the clock was read between another run's slow reads of its counters. \
                 Those leave the caches cold, so short calls may show up to twice their time.",
            ),
            (
                any(|history| history.lent_counters),
                "For a time, its counters were lent to another run. Its figures rest on the rest of the time.",
            ),
            (
                any(|history| history.has_gap),
                "For a time, there was no memory for a worker's table, and its calls went uncounted.",
            ),
        ];
        let notes = notes.into_iter().filter(|&(applies, _)| applies);
        header.notes.extend(notes.map(|(_, note)| note.to_owned()));
        header.notes.extend(self.notes.iter().cloned());
        header
    }

    /// Each worker's tables are read as the iterator reaches it.
    pub fn read(mut self, with_places: bool) -> (Header, impl Iterator<Item = Instance>) {
        let header = self.header();
        let system: Vec<_> = (self.system.iter().map(|row| row.instance(self.seconds))).collect();
        if !self.setup.shows_workers() {
            self.workers.clear();
        }
        let workers = self.workers.into_iter().map(move |worker| {
            let tid = worker.tid.filter(|_| with_places);
            let mut instance = worker.read(&self.names, self.brevity);
            instance.place = tid
                .and_then(|tid| place_of(tid, &self.setup.machine))
                .or(instance.place);
            instance
        });
        (header, system.into_iter().chain(workers))
    }
}

pub(crate) fn place_of(tid: i32, machine: &Machine) -> Option<Place> {
    /// The field of a task's `stat` that has its last CPU, counted from the end of its name.
    const PROCESSOR: usize = 36;
    let allowed = thread::affinity(tid).ok()?;
    let is_pinned = allowed.len() == 1;
    let cpu = if is_pinned {
        *allowed.first()?
    } else {
        let stat = machine::read(format!("/proc/self/task/{tid}/stat"))?;
        stat.rsplit_once(')')?
            .1
            .split_whitespace()
            .nth(PROCESSOR)?
            .parse()
            .ok()?
    };
    Some(Place {
        cpu,
        is_pinned,
        numa_node: machine.numa_node(cpu),
        smt_siblings: machine.siblings(cpu),
    })
}
