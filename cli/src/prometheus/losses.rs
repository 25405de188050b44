//! The series of lost packets and of queues.

use std::collections::BTreeMap;
use std::fmt::Write;

use perfmon_plugin::DropKind;
use perfmon_plugin::internal::snapshot::drops::Losses;

use super::series::{heading, labels};

/// A host that is restarted again and again may name ever new places.
const MOST_SERIES: usize = 100_000;

const DROPS: usize = 0;
const RETRIES: usize = 1;
const LOOKS: usize = 2;
const FULL_LOOKS: usize = 3;
const PACKETS: usize = 4;
const COUNTERS: [(&str, &str); 5] = [
    (
        "dropped_packets_total",
        "Packets that were lost, by place, kind and reason.",
    ),
    (
        "retried_packets_total",
        "Packets that met the same trouble, but were tried again.",
    ),
    (
        "queue_looks_total",
        "How often a queue or a pool was looked at.",
    ),
    ("queue_full_looks_total", "How often it was then full."),
    (
        "queue_packets_total",
        "Packets that have passed through it.",
    ),
];

/// They only grow, whatever becomes of the host.
#[derive(Default)]
pub struct LossTotals {
    /// The host's last answer, while it answers.
    last: Option<Losses>,
    lost: [u64; 3],
    /// For each of [`COUNTERS`], by the text of their labels.
    counters: [BTreeMap<String, u64>; 5],
}

impl LossTotals {
    /// None ends a run: the next answer is of another.
    pub fn update(&mut self, now: Option<Losses>) {
        let before = std::mem::replace(&mut self.last, now.clone());
        let Some(mut new) = now else { return };
        before.inspect(|before| new.subtract(before));
        for (total, kind) in self.lost.iter_mut().zip(DropKind::ALL) {
            *total = total.saturating_add(new.lost_as(kind));
        }
        for drop in &new.drops {
            let labels = labels(&[
                ("place", &drop.place),
                ("kind", drop.kind.name()),
                ("reason", &drop.reason),
            ]);
            self.add(DROPS, &labels, drop.lost());
            if drop.retried > 0 {
                self.add(RETRIES, &labels, drop.retried);
            }
        }
        for queue in &new.queues {
            let labels = labels(&[
                ("queue", &queue.name),
                ("type", if queue.is_pool { "pool" } else { "queue" }),
            ]);
            if queue.size.is_some() {
                self.add(LOOKS, &labels, queue.looks);
                self.add(FULL_LOOKS, &labels, queue.full_looks);
            }
            queue
                .packets
                .inspect(|&packets| self.add(PACKETS, &labels, packets));
        }
    }

    fn add(&mut self, family: usize, labels: &str, amount: u64) {
        let series = &mut self.counters[family];
        if series.len() < MOST_SERIES || series.contains_key(labels) {
            let total = series.entry(labels.into()).or_default();
            *total = total.saturating_add(amount);
        }
    }

    pub(super) fn write(&self, out: &mut String) {
        let Some(last) = &self.last else { return };
        // A host with no counter has not lost 0.
        if last.has_counters {
            heading(
                out,
                "lost_packets_total",
                "counter",
                "Packets that were lost, from 0 for each kind.",
            );
            for (total, kind) in self.lost.iter().zip(DropKind::ALL) {
                let _ = writeln!(
                    out,
                    "perfmon_lost_packets_total{} {total}",
                    labels(&[("kind", kind.name())])
                );
            }
        }
        if !last.uncounted.is_empty() {
            heading(
                out,
                "uncounted_info",
                "gauge",
                "A place where packets can be lost with no count.",
            );
        }
        for place in &last.uncounted {
            let labels = labels(&[("place", &place.place), ("reason", &place.reason)]);
            let _ = writeln!(out, "perfmon_uncounted_info{labels} 1");
        }
        for ((name, help), series) in COUNTERS.iter().zip(&self.counters) {
            if !series.is_empty() {
                heading(out, name, "counter", help);
            }
            for (labels, total) in series {
                let _ = writeln!(out, "perfmon_{name}{labels} {total}");
            }
        }
    }
}
