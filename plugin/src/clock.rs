//! The CPU's own clock, which costs no system call, and its rate.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

pub use crate::sys::cpu::ticks;

/// The shortest span that the rate is taken over. It is then good to about 0.02%.
const SHORTEST_SPAN: Duration = Duration::from_micros(500);

/// Both clocks at one moment: the tightest of a few tries, since one may be interrupted.
fn moment() -> (Instant, u64) {
    let tries = (0..5).map(|_| {
        let (before, now, after) = (ticks(), Instant::now(), ticks());
        let span = after.wrapping_sub(before);
        (span, now, before.wrapping_add(span / 2))
    });
    let best = tries.min_by_key(|&(span, ..)| span);
    best.map_or_else(|| (Instant::now(), ticks()), |(_, now, tick)| (now, tick))
}

/// The rate of [`ticks`], measured against the kernel's clock since this was first called.
pub fn ticks_per_second() -> f64 {
    static FIRST: OnceLock<(Instant, u64)> = OnceLock::new();
    static SETTLED: OnceLock<f64> = OnceLock::new();
    if let Some(&rate) = SETTLED.get() {
        return rate;
    }
    let (then, first_tick) = *FIRST.get_or_init(moment);
    std::thread::sleep(SHORTEST_SPAN.saturating_sub(then.elapsed()));
    let (now, tick) = moment();
    let span = (now - then).as_secs_f64();
    let rate = tick.wrapping_sub(first_tick) as f64 / span;
    if span > 0.1 {
        return *SETTLED.get_or_init(|| rate);
    }
    rate
}
