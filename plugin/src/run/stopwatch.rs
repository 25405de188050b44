//! Time that only passes while a run does.

use std::time::{Duration, Instant};

#[derive(Default)]
pub(super) struct Stopwatch {
    banked: Duration,
    since: Option<Instant>,
}

impl Stopwatch {
    pub fn start(&mut self, now: Instant) {
        self.since.get_or_insert(now);
    }

    pub fn stop(&mut self, now: Instant) {
        (self.banked, self.since) = (self.elapsed(now), None);
    }

    pub fn zero(&mut self, now: Instant) {
        (self.banked, self.since) = (Duration::ZERO, self.since.and(Some(now)));
    }

    pub fn is_running(&self) -> bool {
        self.since.is_some()
    }

    pub fn elapsed(&self, now: Instant) -> Duration {
        self.banked + self.since.map_or(Duration::ZERO, |since| now - since)
    }
}
