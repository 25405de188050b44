//! What the dataplane of one recording delivered, lost, and could have taken.

use std::collections::HashMap;
use std::sync::Arc;

use perfmon_plugin::DropKind;
use perfmon_plugin::internal::report::capacity::Capacities;
use perfmon_plugin::internal::snapshot::Snapshot;

use super::statistics::{self, Method, Observation};

/// A worker with less of the packets than this only keeps timers, or answers commands.
const LEAST_SHARE: f64 = 0.001;

/// One recording. Rates are in packets a second.
#[derive(Clone)]
pub struct Delivery {
    /// Of its input nodes, if the host names them.
    pub input_rate: Option<f64>,
    /// Of each node, over all workers.
    pub node_rates: HashMap<Arc<str>, f64>,
    /// None if the host counts no loss.
    pub loss: Option<Loss>,
    /// None if a worker's is not known.
    pub room: Option<Room>,
    /// The most that the kernel or the hypervisor took of any worker's time, from 0 to 1.
    pub taken: f64,
    /// Those that had packets.
    pub intervals: usize,
}

#[derive(Clone, Copy)]
pub struct Loss {
    /// The rate of those that never came in.
    pub missed: f64,
    /// That of those that came in, and were refused or dropped.
    pub inside: f64,
    /// At 95%, of their share of all packets, by the spread between the intervals.
    pub margin: Option<f64>,
}

/// That of the worker that fills first.
#[derive(Clone, Copy)]
pub struct Room {
    /// The least, the likeliest and the most times its present traffic that the host could take.
    pub headroom: [f64; 3],
    /// Whether the likeliest is sure enough to be shown. Its change between like loads is surer.
    pub is_known: bool,
    /// The batch that this is for.
    pub batch: Option<f64>,
    /// Whether that size is all that it was given, and so may be the traffic's and not its own limit.
    pub has_fixed_batch: bool,
    /// The seconds for a packet.
    pub between_nodes: Option<f64>,
}

/// Gathers the intervals of one recording.
#[derive(Default)]
pub struct Collector(Vec<Observation>);

impl Collector {
    pub fn add(&mut self, interval: &Snapshot) {
        let packets =
            interval.packets_in() as f64 + interval.losses.lost_as(DropKind::Missed) as f64;
        if packets > 0.0 {
            let cost = (interval.losses.lost.unwrap_or(0) as f64 / packets).min(1.0);
            self.0.push(Observation {
                calls: 1.0,
                packets,
                cost,
            });
        }
    }

    pub fn finish(self, total: &Snapshot) -> Delivery {
        let (header, losses) = (&total.header, &total.losses);
        let rate = |packets: u64| packets as f64 / header.seconds;
        let nodes = total.packets_by_node().into_iter();
        let rate_of = |kind| rate(losses.lost_as(kind));
        let busiest = total
            .instances
            .iter()
            .map(|worker| worker.packets())
            .max()
            .unwrap_or(0);
        let forwarders = total
            .instances
            .iter()
            .filter(|worker| worker.packets() as f64 > LEAST_SHARE * busiest as f64);
        Delivery {
            input_rate: total.packets_by_inputs().map(rate),
            node_rates: nodes
                .map(|(node, packets)| (node.clone(), rate(packets)))
                .collect(),
            loss: losses.has_counters.then(|| Loss {
                missed: rate_of(DropKind::Missed),
                inside: rate_of(DropKind::Refused) + rate_of(DropKind::Dropped),
                margin: statistics::estimate(&self.0, Method::Mean).map(|share| share.margin),
            }),
            room: room(total),
            intervals: self.0.len(),
            taken: forwarders
                .map(|worker| 1.0 - worker.available_share())
                .fold(0.0, f64::max),
        }
    }
}

fn room(total: &Snapshot) -> Option<Room> {
    let capacities = Vec::from_iter(
        Capacities::of(total)
            .workers
            .into_iter()
            .map(|worker| worker.capacity),
    );
    let highest = capacities
        .iter()
        .filter_map(|worker| worker.packets_per_second)
        .fold(0.0, f64::max);
    let forwarders = capacities
        .iter()
        .filter(|worker| worker.packets_per_second > Some(LEAST_SHARE * highest));
    let rooms = forwarders.map(|worker| {
        Some(Room {
            headroom: worker.headroom?,
            is_known: worker.capacity.is_some(),
            batch: worker.full_batch,
            has_fixed_batch: worker.has_fixed_batch,
            between_nodes: worker.between_nodes,
        })
    });
    let rooms = Option::<Vec<_>>::from_iter(rooms)?;
    rooms
        .into_iter()
        .min_by(|a, b| a.headroom[1].total_cmp(&b.headroom[1]))
}
