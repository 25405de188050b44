//! A run's totals, as tables and snapshots are made from them.

use std::sync::Arc;

use super::setup::Setup;
use super::system::SystemRow;
use crate::memory::Size;
use crate::run::{History, View};
use crate::snapshot::{Brevity, Header, Instance};
use crate::workers::place_of;

type Applies = fn(History) -> bool;

/// What a row's history tells the table's reader.
const NOTES: [(Applies, &str); 5] = [
    (
        |history| history.had_other_sampling,
        "For a time, another run on the same workers chose the sampling.",
    ),
    (
        |history| history.had_slow_reads,
        "For a time, the clock was read between another run's slow reads of its counters. \
         Those leave the caches cold, so short calls may show up to twice their time.",
    ),
    (
        |history| history.was_traced,
        "For a time, a profile or a watch ran too. The overhead here is this bundle's alone.",
    ),
    (
        |history| history.lent_counters,
        "For a time, its counters were lent to another run. Its figures rest on the rest of the time.",
    ),
    (
        |history| history.has_gap,
        "For a time, there was no memory for a worker's table, and its calls went uncounted.",
    ),
];

#[derive(Clone)]
pub(crate) struct Totals {
    pub(super) setup: Arc<Setup>,
    pub(super) system: Arc<[SystemRow]>,
    pub(super) view: View,
}

impl Totals {
    /// Its workers, and the most nodes that each can have.
    pub fn size(&self) -> (usize, usize) {
        (self.view.rows.len(), self.view.names.len())
    }

    /// The most that reading one worker takes. Finding out takes as long as reading them all.
    pub fn largest_worker(&self) -> Size {
        let sizes = self.view.rows.iter().map(|row| row.size(&self.view.names));
        sizes.fold(Size::default(), Size::max)
    }

    fn header(&self) -> Header {
        let (mut header, view) = (self.setup.header(), &self.view);
        (header.start, header.run) = (view.id, view.totals_id);
        (header.is_running, header.seconds) = (view.final_rate.is_none(), view.seconds);
        header.ticks_per_second = view.final_rate.unwrap_or(header.ticks_per_second);
        let any = |has: fn(History) -> bool| view.rows.iter().any(|row| has(row.history));
        header.is_unfenced = any(|history| history.was_unfenced);
        header.has_mixed_sampling = any(|history| history.had_other_sampling);
        let notes = NOTES.into_iter().filter(|&(applies, _)| any(applies));
        header.notes.extend(notes.map(|(_, note)| note.to_owned()));
        (header.devices, header.inputs) = (view.devices.clone(), view.inputs.clone());
        header.batch_limits = view.batch_limits.clone();
        header.dataplane = Some(view.dataplane.clone());
        header.notes.extend(view.notes.iter().cloned());
        header
    }

    /// Each worker's tables are read as the iterator reaches it.
    pub fn read(
        self,
        brevity: Brevity,
        with_places: bool,
    ) -> (Header, impl Iterator<Item = Instance>) {
        let (
            header,
            Self {
                setup,
                system,
                mut view,
            },
        ) = (self.header(), self);
        let system = Vec::from_iter(system.iter().map(|row| row.instance(view.seconds)));
        if !setup.shows_workers() {
            view.rows.clear();
        }
        let workers = view.rows.into_iter().map(move |row| {
            let tid = row.tid;
            let mut instance = row.read(&view.names, brevity);
            if let (Some(tid), true) = (tid, with_places) {
                instance.place = place_of(tid, &setup.cores.machine).or(instance.place);
            }
            instance
        });
        (header, system.into_iter().chain(workers))
    }
}
