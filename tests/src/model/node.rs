//! A test node, and the truth about what it did.

use std::collections::BTreeMap;

/// A node that tells the model how much each core event counts, by the event's config.
#[derive(Clone)]
pub struct Node {
    pub(super) name: String,
    spin_ns: u64,
    period: u64,
    batches: Vec<u64>,
    weights: Vec<u64>,
    /// Counts a packet and counts a call.
    events: BTreeMap<u64, (f64, f64)>,
}

/// What one worker really did in one node. All but `empty_polls` leave those polls out.
pub struct Truth {
    /// Dispatches that returned packets.
    pub calls: u64,
    /// The packets that they returned.
    pub packets: u64,
    /// Dispatches that returned none.
    pub empty_polls: u64,
    totals: BTreeMap<u64, f64>,
}

impl Node {
    /// A node that returns 32 packets in every round, takes no time and counts nothing.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            spin_ns: 0,
            period: 1,
            batches: vec![32],
            weights: vec![1],
            events: BTreeMap::new(),
        }
    }

    /// Adds counts for each packet.
    pub fn per_packet(mut self, counts: &[(u64, f64)]) -> Self {
        for &(config, count) in counts {
            self.events.entry(config).or_default().0 += count;
        }
        self
    }

    /// Adds counts for each dispatch, empty or not.
    pub fn per_call(mut self, counts: &[(u64, f64)]) -> Self {
        for &(config, count) in counts {
            self.events.entry(config).or_default().1 += count;
        }
        self
    }

    /// Its dispatches return these numbers of packets, over and over.
    pub fn batches(self, batches: &[u64]) -> Self {
        let batches = batches.into();
        Self { batches, ..self }
    }

    /// The counts of its dispatches are multiplied by these, over and over.
    pub fn weights(self, weights: &[u64]) -> Self {
        let weights = weights.into();
        Self { weights, ..self }
    }

    /// Each dispatch takes this much real time.
    pub fn spin_ns(self, spin_ns: u64) -> Self {
        Self { spin_ns, ..self }
    }

    /// It is dispatched in one round of every `period`.
    pub fn once_in(self, period: u64) -> Self {
        Self { period, ..self }
    }

    /// The host's order that adds it.
    pub(super) fn order(&self) -> String {
        let mut order = format!("node {} {} {}", self.name, self.spin_ns, self.period);
        for pattern in [&self.batches, &self.weights] {
            order += &format!(" {}", pattern.len());
            order.extend(pattern.iter().map(|value| format!(" {value}")));
        }
        order += &format!(" {}", self.events.len());
        for (config, (per_packet, per_call)) in &self.events {
            order += &format!(" {config} {per_packet} {per_call}");
        }
        order
    }

    /// Reads the host's answer to `truth`.
    pub(super) fn truth(&self, answer: &str) -> Truth {
        let numbers = answer.split(' ').map(|it| it.parse().expect("a number"));
        let numbers: Vec<u64> = numbers.collect();
        let total = |(&config, &(per_packet, per_call)): (&u64, &(f64, f64))| {
            let total = per_call * numbers[2] as f64 + per_packet * numbers[3] as f64;
            (config, total)
        };
        Truth {
            calls: numbers[0],
            packets: numbers[1],
            empty_polls: numbers[4],
            totals: self.events.iter().map(total).collect(),
        }
    }
}

impl Truth {
    /// The event's whole count.
    pub fn total(&self, config: u64) -> f64 {
        self.totals[&config]
    }

    /// The event's count for each packet.
    pub fn per_packet(&self, config: u64) -> f64 {
        self.total(config) / self.packets as f64
    }
}
