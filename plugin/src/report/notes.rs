//! What stands under a table: how it was measured, and the reason for each `-` and each doubt.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::table::percent;
use super::time::packet_rate;
use super::{Report, Row};
use crate::bundle::Kind;
use crate::error::Error;
use crate::memory::{Reservation, Size};
use crate::metrics::Remark;
use crate::snapshot::{Drops, Instance, ReadMethod, Sampling};
use crate::text::{SOME, decimal, some_of};

/// What the notes need to know of the rows, gathered as they pass.
#[derive(Default)]
pub(super) struct Notes {
    rows: usize,
    calls: f64,
    measured: f64,
    least_coverage: Option<f32>,
    drops: Drops,
    /// By their text.
    remarks: BTreeMap<Box<str>, Mentions>,
}

/// Where one remark or warning applies.
#[derive(Default)]
struct Mentions {
    columns: BTreeSet<usize>,
    rows: usize,
    last_row: usize,
    /// The rows that come first in the report, each as its key, instance and node.
    first_rows: Vec<(f64, usize, Option<Arc<str>>)>,
}

impl Notes {
    /// A row with a higher `key` will stand earlier in the report.
    pub fn add(
        &mut self,
        report: &Report,
        row: &Row,
        key: f64,
        memory: &Reservation,
    ) -> Result<(), Error> {
        self.rows += 1;
        self.calls += row.calls as f64;
        self.measured += row.measured as f64;
        self.least_coverage = Some(self.least_coverage.unwrap_or(1.0).min(row.least_coverage));
        self.drops.add(&row.drops);
        let problem = report.instances[row.instance].problem.as_deref();
        let remarks = row.remarks.iter().filter(|(_, remark)| {
            !matches!(remark, Remark::NotForThisRow | Remark::NoPackets)
                && Some(remark.text()) != problem
        });
        let remarks = remarks.map(|(column, remark)| (Some(*column), remark.text()));
        for (column, text) in remarks.chain(row.warnings.iter().map(|text| (None, &**text))) {
            let mentions = match self.remarks.get_mut(text) {
                Some(mentions) => mentions,
                None => {
                    memory.take(Size::new(1024 + text.len(), 4))?;
                    self.remarks.entry(text.into()).or_default()
                }
            };
            if column.is_some_and(|column| mentions.columns.insert(column)) {
                memory.take(Size::of_entry::<usize>())?;
            }
            if std::mem::replace(&mut mentions.last_row, self.rows) != self.rows {
                mentions.add_row(row, key);
            }
        }
        Ok(())
    }

    /// The most that [`Self::lines`] take.
    pub fn size(&self, report: &Report) -> Size {
        let remarks = self.remarks.iter().map(|(text, mentions)| {
            let columns = mentions.columns.iter().take(SOME);
            let rows = mentions.first_rows.iter().map(|(_, instance, node)| {
                report.instances[*instance].name.len() + node.as_deref().map_or(0, str::len)
            });
            let names = rows.chain(columns.map(|&column| report.columns[column].header.len()));
            text.len() + names.map(|length| length + 8).sum::<usize>()
        });
        let troubles = report
            .instances
            .iter()
            .flat_map(troubles)
            .chain(queues(report))
            .chain(loads(report));
        let lengths = remarks.chain(troubles.map(|trouble| trouble.len()));
        lengths.map(|length| Size::block(2 * length + 96)).sum()
    }

    pub fn lines(&self, report: &Report) -> Vec<String> {
        lines(report, self)
    }
}

impl Mentions {
    fn add_row(&mut self, row: &Row, key: f64) {
        self.rows += 1;
        let place = (self.first_rows).partition_point(|other| other.0.total_cmp(&key).is_ge());
        if place < SOME {
            self.first_rows.truncate(SOME - 1);
            (self.first_rows).insert(place, (key, row.instance, row.node.clone()));
        }
    }
}

fn lines(report: &Report, seen: &Notes) -> Vec<String> {
    let mut notes = vec![method(report, seen)];
    notes.extend(report.header.notes.iter().cloned());
    if seen.rows == 0 {
        let is_filtered = report.query.node.is_some() || report.query.worker.is_some();
        notes.push(match (is_filtered, report.instances.is_empty()) {
            (true, _) => "No row matches.".into(),
            (false, true) => "No worker has attached.".into(),
            (false, false) => "No node has returned packets yet.".into(),
        });
    }
    if report.header.plans.len() > 1 {
        let workers = report
            .instances
            .iter()
            .filter(|instance| instance.index.is_some() && instance.problem.is_none());
        let kinds = workers.map(|w| format!("{w} {}", report.header.plans[w.plan].core));
        let kinds = some_of(kinds);
        notes.push(
            format!("Kinds of core are never summed. {kinds}")
                .trim()
                .into(),
        );
    }
    notes.extend(drops(&seen.drops));
    notes.extend(report.instances.iter().flat_map(troubles));
    notes.extend(remarks(report, seen));
    notes.extend(queues(report));
    notes.extend(loads(report));
    notes
}

fn method(report: &Report, seen: &Notes) -> String {
    let header = &report.header;
    let state = if header.is_running {
        "Running for"
    } else {
        "Ran for"
    };
    let mut note = format!("{state} {:.2} s. ", header.seconds);
    note += &match (header.kind, header.method()) {
        (_, ReadMethod::Clock) => "Timed by the CPU's clock".into(),
        (Kind::Node, ReadMethod::Instruction(name)) => format!("Counters read by {name}"),
        (Kind::Node, ReadMethod::SystemCall) => "Counters read by read(2)".into(),
        (Kind::Node, ReadMethod::Both(name)) => format!("Counters read by {name}+read(2)"),
        _ => "Counted by the kernel, and read by read(2)".into(),
    };
    if header.method() != ReadMethod::Clock {
        note += if header.includes_kernel {
            ", kernel included"
        } else {
            ", user mode only"
        };
    }
    let Some(sampling) = header.sampling.filter(|_| header.kind == Kind::Node) else {
        let least = seen.least_coverage.unwrap_or(1.0);
        if least < 1.0 {
            note += &format!(
                "; scaled up from a coverage of {} or more",
                percent(Some(least.into()))
            );
        }
        return note + ".";
    };
    let (measured, calls) = (seen.measured, seen.calls);
    note += &format!("; {sampling}");
    if calls > 0.0 {
        note += &format!(", {} of calls measured", percent(Some(measured / calls)));
    }
    let overheads = report
        .instances
        .iter()
        .filter_map(|i| report.overhead_percent(i));
    if let Some(most) = overheads.reduce(f64::max) {
        note += &format!(", overhead {}%", decimal(most, 2));
        if matches!(sampling, Sampling::Budget(budget) if most > budget) {
            let sampled = report
                .instances
                .iter()
                .filter_map(|it| report.sampling_percent(it));
            let sampled = decimal(sampled.fold(0.0, f64::max), 3);
            note += &format!(" ({sampled}% for samples; the rest keeps calls and packets exact)");
        }
    }
    let own = if report.query.raw {
        "left in"
    } else {
        "subtracted"
    };
    format!("{note}. The hook's own counts are {own}.")
}

fn drops(drops: &Drops) -> Option<String> {
    let reasons = counted([
        (
            drops.moved,
            "the kernel moved or reset a counter, or preempted the worker",
        ),
        (drops.off_pmu, "something else had the counters"),
        (drops.unreadable, "a read failed"),
    ])?;
    let total = drops.total();
    Some(format!(
        "Dropped {total} samples; calls and packets are still exact: {reasons}."
    ))
}

fn queues(report: &Report) -> impl Iterator<Item = String> {
    report.instances.iter().flat_map(move |worker| {
        let used = worker.queues_to_others();
        used.map(move |queue| format!("{worker} {}.", queue.summary(report.header.seconds)))
    })
}

pub(super) fn loads(report: &Report) -> impl Iterator<Item = String> {
    let loads = || report.loads().filter(|_| report.header.notes_worker_times);
    let rates = loads().filter_map(|(worker, _, capacity)| {
        let rate = packet_rate(capacity.packets_per_second.filter(|&rate| rate > 0.0)?);
        let load = capacity.summary().filter(|_| report.header.reads_clock);
        let load = load.map_or(String::new(), |load| format!(" ({load})"));
        Some(format!("{} {rate}{load}", report.label(worker)))
    });
    let rates = Some(some_of(rates)).filter(|rates| !rates.is_empty());
    let times = loads().filter_map(|(worker, time, _)| {
        Some(format!("{}: {}", report.label(worker), time?.note()))
    });
    let rates = rates.map(|rates| format!("Packets a second: {rates}."));
    rates.into_iter().chain(times)
}

fn troubles(instance: &Instance) -> impl Iterator<Item = String> {
    let misuse = counted([
        (instance.misuse.unknown_nodes, "an unknown node id"),
        (
            instance.misuse.unfinished,
            "a begin with no end, or a nested dispatch",
        ),
        (instance.misuse.stray_ends, "an end with no begin"),
    ]);
    let misuse =
        misuse.map(|what| format!("the host misused the hook, and these are not counted: {what}"));
    let troubles = instance.problem.clone().into_iter().chain(misuse);
    troubles.map(move |trouble| format!("{instance}: {trouble}."))
}

fn counted(kinds: [(u64, &str); 3]) -> Option<String> {
    let seen = kinds.into_iter().filter(|&(count, _)| count > 0);
    let seen: Vec<_> = seen
        .map(|(count, what)| format!("{what} ({count} times)"))
        .collect();
    (!seen.is_empty()).then(|| seen.join("; "))
}

fn remarks(report: &Report, seen: &Notes) -> Vec<String> {
    let name = |(_, instance, node): &(f64, usize, Option<Arc<str>>)| {
        let instance = &report.instances[*instance].name;
        (node.as_ref()).map_or(instance.clone(), |node| format!("{node} on {instance}"))
    };
    let notes = seen.remarks.iter().map(|(text, mentions)| {
        let columns = some_of(
            mentions
                .columns
                .iter()
                .map(|&column| &report.columns[column].header),
        );
        // The rest are only counted.
        let rows = (mentions.first_rows.iter().map(name)).chain(std::iter::repeat(String::new()));
        let rows = match mentions.rows {
            count if count == seen.rows && !columns.is_empty() => String::new(),
            count => format!("[{}]", some_of(rows.take(count))),
        };
        let text = text.trim_end_matches('.');
        format!("{}: {text}.", format!("{columns} {rows}").trim())
    });
    notes.collect()
}
