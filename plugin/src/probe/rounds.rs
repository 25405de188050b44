//! What a host tells of its worker's time, round by round. Unlike the samples it leaves nothing out.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::hook::Hook;
use super::sums;
use crate::snapshot::{Guess, HiddenInput, Rounds};

/// The part of a table's log that holds it. Times are in ticks.
#[derive(Debug, Default)]
pub(super) struct RoundLog {
    /// Not zero once the host has told anything.
    is_told: AtomicU64,
    busy: AtomicU64,
    waiting: AtomicU64,
    sending: AtomicU64,
    /// 0, or one more than a place in [`HiddenInput::ALL`].
    hidden_input: AtomicU64,
}

impl RoundLog {
    /// `guessed_node` is the node that stands for the time between bursts, if there is one.
    pub fn read(&self, guessed_node: Option<&Arc<str>>) -> Option<Rounds> {
        if self.is_told.load(Relaxed) == 0 {
            return None;
        }
        let hidden = (self.hidden_input.load(Relaxed) as usize).checked_sub(1);
        Some(Rounds {
            busy_ticks: self.busy.load(Relaxed),
            guess: guessed_node.map(|node| Guess {
                node: node.clone(),
                waiting_ticks: self.waiting.load(Relaxed),
                sending_ticks: self.sending.load(Relaxed),
                hidden_input: hidden.and_then(|place| HiddenInput::ALL.get(place).copied()),
            }),
        })
    }
}

impl Hook {
    /// Adds ticks that went on rounds with packets. Returns whether any run wants to know.
    pub fn add_busy(&self, ticks: u64) -> bool {
        if !self.meter.is_own() {
            return false;
        }
        let is_wanted = self.meter.with_config(|config| {
            let log = &config.table.log.rounds;
            log.is_told.store(1, Relaxed);
            sums::add(&log.busy, ticks);
            config.needs.clock
        });
        is_wanted == Some(true)
    }

    /// The same for an adapter that sees only bursts, with the fields of a [`Guess`].
    pub fn add_guess(
        &self,
        node: u32,
        [busy, waiting, sending]: [u64; 3],
        hidden_input: Option<HiddenInput>,
    ) {
        if !self.meter.is_own() {
            return;
        }
        self.meter.with_config(|config| {
            let log = &config.table.log;
            log.node_in_parts.store(u64::from(node) + 1, Relaxed);
            sums::add(&log.rounds.waiting, waiting);
            sums::add(&log.rounds.sending, sending);
            if let Some(hidden) = hidden_input {
                log.rounds.hidden_input.store(hidden as u64 + 1, Relaxed);
            }
        });
        self.add_busy(busy);
    }

    /// Tells a watch that this node's dispatches may be waits, and so are no stalls.
    pub fn excuse_node(&self, node: Option<u32>) {
        if self.meter.is_own() {
            self.tracer.excuse(node);
        }
    }
}
