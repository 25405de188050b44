//! Relates a worker's ticks to the clock of the kernel's records, and to the time of day.

use std::sync::OnceLock;

use crate::clock::{ticks, ticks_per_second};
use crate::sys::process::{Clock, nanoseconds};

/// A process with threads cannot change its time namespace.
static OFFSET: OnceLock<i64> = OnceLock::new();

/// The nanoseconds that a time namespace adds to the process's clock, but not to the kernel's records.
fn namespace_offset() -> Option<i64> {
    // The offsets are those of its children's namespace.
    let namespace = |name| std::fs::read_link(format!("/proc/self/ns/{name}")).ok();
    if namespace("time")? != namespace("time_for_children")? {
        return None;
    }
    let offsets = crate::machine::read("/proc/self/timens_offsets")?;
    let mut words = offsets
        .split_whitespace()
        .skip_while(|word| !["monotonic", "1"].contains(word));
    let (seconds, nanoseconds): (i64, i64) =
        (words.nth(1)?.parse().ok()?, words.next()?.parse().ok()?);
    seconds.checked_mul(1_000_000_000)?.checked_add(nanoseconds)
}

/// The three clocks at one moment.
#[derive(Clone, Copy)]
pub(super) struct Clocks {
    pub ticks: u64,
    /// In nanoseconds, as the records have it.
    pub raw: u64,
    unix: u64,
    nanoseconds_a_tick: f64,
}

impl Clocks {
    /// The tightest of a few tries, since one may be interrupted.
    pub fn now() -> Self {
        let nanoseconds_a_tick = 1e9 / ticks_per_second();
        let offset = *OFFSET.get_or_init(|| namespace_offset().unwrap_or(0));
        let read = || {
            let (unix, before) = (nanoseconds(Clock::Wall), ticks());
            let (raw, after) = (
                nanoseconds(Clock::Raw).wrapping_add_signed(-offset),
                ticks(),
            );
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
