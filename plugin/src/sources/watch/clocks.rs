//! Relates a worker's ticks to the clock of the kernel's records, and to the time of day.

use crate::clock::{ticks, ticks_per_second};
use crate::sys::process::{Clock, nanoseconds};

/// The three clocks at one moment.
#[derive(Clone, Copy)]
pub(super) struct Clocks {
    ticks: u64,
    /// In nanoseconds, as the records have it.
    pub raw: u64,
    unix: u64,
    nanoseconds_a_tick: f64,
}

impl Clocks {
    /// The tightest of a few tries, since one may be interrupted.
    pub fn now() -> Self {
        let nanoseconds_a_tick = 1e9 / ticks_per_second();
        let read = || {
            let (unix, before) = (nanoseconds(Clock::Wall), ticks());
            let (raw, after) = (nanoseconds(Clock::Raw), ticks());
            let clocks = Self {
                ticks: before.midpoint(after),
                raw,
                unix,
                nanoseconds_a_tick,
            };
            (nanoseconds(Clock::Wall).wrapping_sub(unix), clocks)
        };
        let tighter = |best: (u64, Self), _| std::cmp::min_by_key(best, read(), |pair| pair.0);
        (0..3).fold(read(), tighter).1
    }

    /// The same now, with the rate since these. No other rate is exact enough to place a fault.
    pub fn later(&self) -> Self {
        let mut now = Self::now();
        let ticks = now.ticks.saturating_sub(self.ticks);
        if ticks > 0 && now.raw > self.raw + 100_000 {
            now.nanoseconds_a_tick = (now.raw - self.raw) as f64 / ticks as f64;
        }
        now
    }

    pub fn raw_of(&self, ticks: u64) -> u64 {
        let later = ticks.wrapping_sub(self.ticks) as i64 as f64 * self.nanoseconds_a_tick;
        self.raw.saturating_add_signed(later as i64)
    }

    pub fn unix_microseconds_of(&self, raw: u64) -> u64 {
        (self.unix.saturating_add(raw)).saturating_sub(self.raw) / 1000
    }
}
