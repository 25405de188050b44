//! What an adapter knows of a worker besides its dispatches: its rounds, and the queues that it uses.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::sign::Sign;

/// A worker's time as its host tells it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rounds {
    /// In the rounds of its loop that had packets.
    pub busy_ticks: u64,
    /// A way in which it may get work unseen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hidden_input: Option<HiddenInput>,
    /// Set if the adapter sees only bursts, and infers the rounds from them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guess: Option<Guess>,
}

/// What shows how far rounds that were inferred from bursts can be trusted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Guess {
    /// The node that stands for the time between bursts.
    pub node: Arc<str>,
    /// In empty polls that followed each other closely.
    pub waiting_ticks: u64,
    /// In sending packets that no burst had brought.
    pub sending_ticks: u64,
    /// In long steps between empty polls, just after packets that it has not sent.
    pub holding_ticks: u64,
}

/// Why a thread's empty polls do not show that it waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HiddenInput {
    /// The program has vhost-user ports, whose functions are linked into it.
    StaticVhost,
    /// A ring has traffic, and its threads could not be found.
    UnknownRing,
    /// It asks its driver to wait for packets.
    WaitingBurst,
    /// It polls a node that returns no packets, whatever it has done.
    SilentNode,
}

impl HiddenInput {
    pub(crate) const ALL: [Self; 4] = [
        Self::StaticVhost,
        Self::UnknownRing,
        Self::WaitingBurst,
        Self::SilentNode,
    ];
}

impl Rounds {
    pub(super) fn combine(&mut self, other: &Self, sign: Sign) {
        sign.whole(&mut self.busy_ticks, other.busy_ticks);
        self.hidden_input = self.hidden_input.or(other.hidden_input);
        let Some(other) = &other.guess else { return };
        let own = self.guess.get_or_insert_with(|| Guess {
            node: other.node.clone(),
            ..Guess::default()
        });
        sign.whole(&mut own.waiting_ticks, other.waiting_ticks);
        sign.whole(&mut own.sending_ticks, other.sending_ticks);
        sign.whole(&mut own.holding_ticks, other.holding_ticks);
    }
}

/// An end of a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// It puts packets in.
    Producer,
    /// It takes them out.
    Consumer,
}

/// One end of a queue between threads, as a thread that uses it has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueUse {
    /// The queue's. It may hold any character.
    pub name: Arc<str>,
    /// Which end.
    pub role: Role,
    /// Whether the thread uses it through a port, and so in a node.
    pub is_of_a_port: bool,
    /// The threads at this end, which share its packets.
    pub threads: u32,
    /// Those that have passed this end.
    pub packets: u64,
    /// How often it was looked at.
    pub looks: u64,
    /// How often it was then at least three quarters full.
    pub full_looks: u64,
}

impl QueueUse {
    /// The percentage of the time for which it was full.
    pub fn full_percent(&self) -> f64 {
        100.0 * (self.full_looks as f64 / (self.looks as f64).max(1.0)).min(1.0)
    }

    /// Adds it to a thread's list.
    pub(crate) fn add_to(&self, list: &mut Vec<Self>) {
        self.combine_into(list, Sign::Plus);
    }

    pub(super) fn combine_into(&self, list: &mut Vec<Self>, sign: Sign) {
        let own = (list.iter_mut()).find(|own| own.role == self.role && own.name == self.name);
        match (own, sign) {
            (Some(own), _) => {
                sign.whole(&mut own.packets, self.packets);
                sign.whole(&mut own.looks, self.looks);
                sign.whole(&mut own.full_looks, self.full_looks);
                own.threads = own.threads.max(self.threads);
            }
            (None, Sign::Plus) => list.push(self.clone()),
            (None, Sign::Minus) => {}
        }
    }
}
