//! The workers' capacities, as text and as JSON.

use serde::Serialize;

use super::packet_rate;
use crate::metrics::{Capacity, Evaluator, SATURATED_PERCENT};
use crate::snapshot::{Header, Instance, Snapshot};
use crate::text::Align::{Left, Right};
use crate::text::{Table, decimal, printable, some_of, wrap};

/// The answer of `perfmon capacity`. Fields may be added; none is renamed or removed.
#[derive(Serialize)]
pub struct Capacities {
    format: u32,
    seconds: f64,
    /// The worker with the highest load, which fills first if all traffic grows alike.
    pub first_to_fill: Option<String>,
    /// In the order of their numbers.
    pub workers: Vec<Worker>,
}

/// One of them.
#[derive(Serialize)]
pub struct Worker {
    /// Its name.
    pub worker: String,
    /// Its number.
    pub index: Option<u32>,
    /// Its figures.
    #[serde(flatten)]
    pub capacity: Capacity,
}

impl Capacity {
    /// As in `18% load, of 10.90 Mpps`, or only a range, or nothing.
    pub fn summary(&self) -> Option<String> {
        let ([least, most], rate) = (self.capacity_range?, self.packets_per_second?);
        let load = self.load_percent.map(|load| decimal(load, 0));
        Some(match (load, self.capacity) {
            (Some(load), Some(capacity)) => format!("{load}% load, of {}", packet_rate(capacity)),
            (Some(load), None) if !self.is_starved => {
                format!("{load}% load, of {} or more", packet_rate(least))
            }
            (Some(load), None) => format!("{load}% load, but often without a CPU"),
            (None, _) => format!(
                "{:.0} to {:.0}% load",
                100.0 * rate / most,
                100.0 * (rate / least).min(1.0)
            ),
        })
    }

    /// Its costliest node at capacity, or the time between nodes.
    pub fn limit(&self) -> Option<String> {
        let place = self.limited_by.as_deref().unwrap_or("between nodes");
        Some(format!("{place} ({:.0}%)", self.limit_percent?))
    }

    /// Whether it is known not to be saturated.
    pub fn has_room(&self) -> bool {
        (self.load_percent.or(self.busy_percent)).is_some_and(|percent| percent < SATURATED_PERCENT)
    }
}

impl Capacities {
    /// Of a snapshot's workers.
    pub fn of(snapshot: &Snapshot) -> Self {
        let header = &snapshot.header;
        let evaluators = Vec::from_iter(
            header
                .plans
                .iter()
                .map(|plan| Evaluator::new(header, plan, false)),
        );
        let mut all = Self::new(header);
        (snapshot.instances.iter()).for_each(|worker| all.add(header, &evaluators, worker));
        all.finish()
    }

    pub(crate) fn new(header: &Header) -> Self {
        Self {
            format: 1,
            seconds: header.seconds,
            first_to_fill: None,
            workers: Vec::new(),
        }
    }

    /// `evaluators` has one for each plan.
    pub(crate) fn add(&mut self, header: &Header, evaluators: &[Evaluator], worker: &Instance) {
        let Some(evaluator) = evaluators.get(worker.plan).filter(|_| worker.is_worker) else {
            return;
        };
        self.workers.push(Worker {
            worker: worker.name.clone(),
            index: worker.index,
            capacity: evaluator.capacity(header, worker, evaluator.worker_time(worker).as_ref()),
        });
    }

    /// For when it has all its workers.
    pub(crate) fn finish(mut self) -> Self {
        self.first_to_fill = self.fullest().map(|fullest| fullest.worker.clone());
        self
    }

    /// Of those that have packets, and a load.
    pub fn fullest(&self) -> Option<&Worker> {
        let loads = self.workers.iter().filter_map(|worker| {
            Some((
                worker
                    .capacity
                    .capacity_range
                    .and(worker.capacity.load_percent)?,
                worker,
            ))
        });
        loads
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .map(|(_, worker)| worker)
    }

    /// How much more the host can take, in a sentence.
    pub fn verdict(&self) -> Option<String> {
        let Worker {
            worker, capacity, ..
        } = self.fullest()?;
        let (load, range) = (capacity.load_percent?, capacity.capacity_range?);
        let mut text = match (capacity.is_saturated(), self.workers.len()) {
            (true, _) => format!("{worker} is saturated, at {load:.0}% load"),
            (false, 1) => format!("{worker} is at {}% load", decimal(load, 0)),
            (false, _) => format!("{worker} fills first. It is at {}% load", decimal(load, 0)),
        };
        let rate = capacity.packets_per_second?;
        let forwarders = |is_it: fn(&Capacity) -> bool| {
            let workers = self.workers.iter().filter(|other| {
                is_it(&other.capacity) && other.capacity.packets_per_second > Some(rate / 1000.0)
            });
            some_of(workers.map(|other| &other.worker))
        };
        let starved = forwarders(|other| other.is_starved);
        let least = (range[0] / rate).max(1.0);
        text += &match capacity.capacity.map(|capacity| capacity / rate) {
            _ if capacity.is_saturated() => String::new(),
            _ if !starved.is_empty() => {
                format!(", but there may be no room: {starved} often had no CPU")
            }
            Some(times) => {
                format!(", and could take {times:.1} times this traffic ({least:.1} at least)")
            }
            None => format!(", and could take at least {least:.1} times this traffic"),
        };
        let unknown = forwarders(|other| other.load_percent.is_none());
        if !unknown.is_empty() {
            text += &format!(". The load of {unknown} is not known, and may be higher");
        }
        Some(text + ".")
    }

    /// A row for each worker.
    pub fn table(&self) -> Table {
        let columns = [
            ("Worker", Left),
            ("Rate", Right),
            ("Capacity", Right),
            ("Range", Right),
            ("% Load", Right),
            ("% Busy", Right),
            ("Batch", Right),
            ("Full batch", Right),
            ("Limited by", Left),
        ];
        let rows = self.workers.iter().map(
            |Worker {
                 worker, capacity, ..
             }| {
                let range = |[least, most]: [f64; 2]| {
                    format!("{} to {}", packet_rate(least), packet_rate(most))
                };
                [
                    Some(worker.clone()),
                    capacity.packets_per_second.map(packet_rate),
                    capacity.capacity.map(packet_rate),
                    capacity.capacity_range.map(range),
                    capacity.load_percent.map(|load| decimal(load, 0)),
                    capacity.busy_percent.map(|busy| decimal(busy, 0)),
                    capacity.batch.map(|batch| decimal(batch, 1)),
                    capacity.full_batch.map(|batch| decimal(batch, 0)),
                    capacity.limit(),
                ]
                .map(|cell| cell.unwrap_or("-".into()))
            },
        );
        Table::new(columns, rows, usize::MAX)
    }

    /// A sentence for each reason why a capacity is missing.
    pub fn notes(&self) -> Vec<String> {
        let mut reasons = std::collections::BTreeMap::<_, Vec<_>>::new();
        for Worker {
            worker, capacity, ..
        } in &self.workers
        {
            (capacity.reason.iter())
                .for_each(|reason| reasons.entry(reason).or_default().push(worker));
        }
        Vec::from_iter(
            reasons.into_iter().map(|(reason, workers)| {
                format!("No capacity for {}: {reason}.", some_of(workers))
            }),
        )
    }

    /// As `perfmon capacity` prints it.
    pub fn render(&self) -> String {
        let mut out = format!(
            "Capacity for this mix of traffic, from {:.1} s\n\n",
            self.seconds
        );
        out += &self.table().text();
        out.push('\n');
        for note in self.verdict().into_iter().chain(self.notes()) {
            wrap(&mut out, &printable(&note), 0, 2);
        }
        out
    }
}
