//! Keeps each worker's worst and latest stalls, and sums of all.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::snapshot::stalls::{Cause, Stall, Stalls, Sum, Watched};
use crate::workers::MAX_WORKERS;

/// The latest stalls of all workers together, and the fewest and the most of one.
const ALL_LATEST: usize = 8192;
const LATEST: (usize, usize) = (32, 2048);
/// A worker keeps one of its worst for this many of its latest.
const LATEST_FOR_A_WORST: usize = 8;
/// Workers may come and go without end, so those past this many share a row.
const MOST_ROWS: usize = 2 * MAX_WORKERS;

#[derive(Clone, Default)]
pub(super) struct Store {
    rows: Vec<Row>,
    last_number: u64,
}

#[derive(Clone, Default)]
struct Row {
    counts: Watched,
    sums: BTreeMap<(Option<Arc<str>>, Cause), Sum>,
    latest: VecDeque<Arc<Stall>>,
    /// The costliest first.
    worst: Vec<Arc<Stall>>,
    /// The one that is not over.
    stuck: Option<Arc<Stall>>,
}

impl Row {
    fn trim(&mut self, latest: usize) {
        self.latest.truncate(latest);
        self.worst.truncate(latest / LATEST_FOR_A_WORST);
    }
}

impl Store {
    /// A worker that comes back under its name and number continues its old row.
    pub fn row_for(&mut self, name: &str, index: u32) -> usize {
        let find = |rows: &[Row], name: &str, index| {
            (rows.iter())
                .position(|row| (&*row.counts.worker, row.counts.worker_index) == (name, index))
        };
        let (name, index) = match find(&self.rows, name, Some(index)) {
            None if self.rows.len() >= MOST_ROWS => ("detached", None),
            _ => (name, Some(index)),
        };
        find(&self.rows, name, index).unwrap_or_else(|| {
            let mut row = Row::default();
            (row.counts.worker, row.counts.worker_index) = (name.into(), index);
            self.rows.push(row);
            let latest = self.room();
            self.rows.iter_mut().for_each(|row| row.trim(latest));
            self.rows.len() - 1
        })
    }

    /// The workers of all other rows are no longer watched.
    pub fn set_present(&mut self, rows: impl Iterator<Item = usize>) {
        self.rows
            .iter_mut()
            .for_each(|row| row.counts.has_left = true);
        rows.for_each(|row| self.rows[row].counts.has_left = false);
        for row in self.rows.iter_mut().filter(|row| row.counts.has_left) {
            (row.stuck, row.counts.is_stuck) = (None, false);
        }
    }

    pub fn set_stuck(&mut self, row: usize, stall: Option<Stall>) {
        let Row { counts, stuck, .. } = &mut self.rows[row];
        counts.is_stuck = stall.is_some();
        *stuck = stall.map(|stall| {
            Arc::new(Stall {
                worker: counts.worker.clone(),
                worker_index: counts.worker_index,
                ..stall
            })
        });
    }

    fn room(&self) -> usize {
        (ALL_LATEST / self.rows.len().max(1)).clamp(LATEST.0, LATEST.1)
    }

    pub fn counts(&mut self, row: usize) -> &mut Watched {
        &mut self.rows[row].counts
    }

    /// It gives the stall its number and its worker.
    pub fn add(&mut self, row: usize, mut stall: Stall) {
        self.last_number += 1;
        let (room, row) = (self.room(), &mut self.rows[row]);
        (stall.worker, stall.worker_index) = (row.counts.worker.clone(), row.counts.worker_index);
        stall.number = self.last_number;
        let sum = row.sums.entry((stall.node.clone(), stall.cause));
        let sum = sum.or_insert_with(|| Sum::for_those_like(&stall));
        sum.add(&stall);
        let place = (row.worst).partition_point(|worse| worse.cost() >= stall.cost());
        let stall = Arc::new(stall);
        row.worst.insert(place, stall.clone());
        row.latest.push_front(stall);
        row.trim(room);
    }

    /// The sums with no stall listed, and the stalls in order of time.
    pub fn read(&self) -> (Stalls, Vec<Arc<Stall>>) {
        let rows = self.rows.iter();
        let kept = rows
            .clone()
            .flat_map(|row| row.latest.iter().chain(&row.worst).chain(&row.stuck));
        let mut kept: Vec<_> = kept.cloned().collect();
        kept.sort_unstable_by_key(|stall| (stall.unix_microseconds, stall.number));
        kept.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let mut stalls = Stalls {
            last_number: self.last_number,
            workers: rows.clone().map(|row| row.counts.clone()).collect(),
            sums: rows.flat_map(|row| row.sums.values().cloned()).collect(),
            ..Stalls::default()
        };
        stalls.total = stalls.count();
        (stalls, kept)
    }

    pub fn sums(&self) -> usize {
        self.rows.iter().map(|row| row.sums.len()).sum()
    }
}

/// For each stall, in order of time: how many other workers stalled for at least half of it.
pub(super) fn other_workers(stalls: &[Arc<Stall>]) -> Vec<u32> {
    let end = |it: &Stall| it.unix_microseconds + it.microseconds as u64;
    let who = |it: &Stall| (it.worker_index, it.worker.clone());
    let (mut others, mut open) = (vec![0; stalls.len()], Vec::<usize>::new());
    for (place, stall) in stalls.iter().enumerate() {
        open.retain(|&earlier| end(&stalls[earlier]) > stall.unix_microseconds);
        for &earlier in &open {
            let shared = end(&stalls[earlier]).min(end(stall)) - stall.unix_microseconds;
            let longer = stalls[earlier].microseconds.max(stall.microseconds);
            if 2.0 * shared as f64 > longer && who(&stalls[earlier]) != who(stall) {
                others[earlier] += 1;
                others[place] += 1;
            }
        }
        open.push(place);
    }
    others
}
