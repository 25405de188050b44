//! A worker's habits of sleep.

use std::collections::VecDeque;
use std::ops::Range;

/// The nanoseconds over which its share of sleep is taken.
const MEMORY: f64 = 1e9;
/// What is usual is taken from so many of the latest sleeps, and from no fewer than the second.
const LATEST: usize = 32;
const FEWEST: usize = 8;

/// What was known of them when one began.
#[derive(Clone, Copy, Default)]
pub(super) struct Sleep {
    pub number: u64,
    /// Whether the worker had lately slept more than it had run.
    pub was_mostly_asleep: bool,
    /// The nanoseconds that nine in ten had kept within.
    pub usual: Option<u64>,
}

#[derive(Clone, Default)]
pub(super) struct Sleeps {
    count: u64,
    /// Running sums up to this time, in which the older past counts for less.
    until: u64,
    asleep: f64,
    all: f64,
    lengths: VecDeque<u64>,
}

impl Sleeps {
    pub fn new(now: u64) -> Self {
        Self {
            until: now,
            ..Self::default()
        }
    }

    pub fn add(&mut self, time: &Range<u64>) -> Sleep {
        self.pass(time.start, 0.0);
        let mut lengths = arrayvec::ArrayVec::<_, LATEST>::from_iter(self.lengths.iter().copied());
        let rank = 9 * lengths.len() / 10;
        let sleep = Sleep {
            number: self.count,
            was_mostly_asleep: 2.0 * self.asleep > self.all,
            usual: (lengths.len() >= FEWEST).then(|| *lengths.select_nth_unstable(rank - 1).1),
        };
        self.pass(time.end, 1.0);
        self.count += 1;
        self.lengths.truncate(LATEST - 1);
        self.lengths.push_front(time.end.saturating_sub(time.start));
        sleep
    }

    fn pass(&mut self, until: u64, asleep: f64) {
        let time = until.saturating_sub(std::mem::replace(&mut self.until, until));
        let kept = (-(time as f64) / MEMORY).exp();
        self.asleep = self.asleep * kept + asleep * (1.0 - kept);
        self.all = self.all * kept + (1.0 - kept);
    }
}
