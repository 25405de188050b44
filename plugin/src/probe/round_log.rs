//! The part of a table's log that holds what the host has told of its rounds.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::snapshot::{Guess, HiddenInput, Rounds};

/// Times are in ticks.
#[derive(Debug, Default)]
pub(super) struct RoundLog {
    /// Not zero once the host has told anything.
    pub is_told: AtomicU64,
    pub busy: AtomicU64,
    pub waiting: AtomicU64,
    pub sending: AtomicU64,
    pub holding: AtomicU64,
    /// 0, or one more than a place in [`HiddenInput::ALL`].
    pub hidden_input: AtomicU64,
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
            hidden_input: hidden.and_then(|place| HiddenInput::ALL.get(place).copied()),
            guess: guessed_node.map(|node| Guess {
                node: node.clone(),
                waiting_ticks: self.waiting.load(Relaxed),
                sending_ticks: self.sending.load(Relaxed),
                holding_ticks: self.holding.load(Relaxed),
            }),
        })
    }
}
