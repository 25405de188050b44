//! What a host tells of its worker's time, round by round. Unlike the samples it leaves nothing out.

use std::sync::atomic::Ordering::Relaxed;

use super::hook::Hook;
use super::sums;
use crate::snapshot::HiddenInput;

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
            if self.has_silent_poll.load(Relaxed) {
                self.has_silent_poll.store(false, Relaxed);
                log.hidden_input
                    .store(HiddenInput::SilentNode as u64 + 1, Relaxed);
            }
            config.needs.clock
        });
        is_wanted == Some(true)
    }

    /// The same for an adapter that sees only bursts, with the ticks that it has guessed.
    pub fn add_guess(
        &self,
        node: u32,
        [busy, waiting, sending, holding]: [u64; 4],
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
            sums::add(&log.rounds.holding, holding);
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
