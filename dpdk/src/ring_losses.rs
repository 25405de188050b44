//! The packets that found a ring full. Nothing counts those, but the threads that feed the ring have
//! then passed on less of what they took in than they do while it has room.

use std::collections::{BTreeMap, HashMap, VecDeque};

use perfmon_plugin::{DropKind, Error, Perfmon};

use crate::driver_queues::{CONSUMER, PRODUCER};
use crate::rings::{Ring, Rings};
use crate::tallies::Flow;

/// The packets that some threads may be holding.
const IN_HAND: i64 = 512;
/// The share that is passed on is measured over so many packets, and is then good to the second figure.
const ENOUGH: i64 = 4096;
const PRECISION: f64 = 0.03;
const SHARES: usize = 16;
/// The looks at a full ring for which a loss waits, in case that share can yet be measured.
const PATIENCE: u32 = 40;
/// The most packets of a burst.
const BURST: i64 = 64;

/// Each thread's packets received less those sent, by its id.
pub type Balances = HashMap<i32, u64>;

/// The threads that feed some rings together.
#[derive(Default)]
struct Stage {
    /// The part of its shortfall that has been dealt with.
    settled: i64,
    is_losing: bool,
    /// All that it has put in its rings, as of the last look.
    passed: i64,
    /// What it has passed on and kept back, while its rings had room and while one was full.
    calm: [i64; 2],
    full: [i64; 2],
    full_looks: u32,
    /// The latest shares that it has passed on while they had room. It may filter its packets, or
    /// put several in one entry.
    shares: VecDeque<f64>,
}

impl Stage {
    fn add_calm(&mut self, passed: i64, kept: i64) {
        let [passed, kept] = [self.calm[0] + passed, self.calm[1] + kept];
        self.calm = [passed, kept];
        if passed + kept >= ENOUGH {
            self.shares.truncate(SHARES - 1);
            self.shares
                .push_front(passed as f64 / (passed + kept) as f64);
            self.calm = [0; 2];
        }
    }

    /// The upper quartile, since a low share may hide an overflow between two looks.
    fn share(&self) -> Option<f64> {
        let mut shares = Vec::from_iter(self.shares.iter().copied());
        shares.sort_by(|a, b| b.total_cmp(a));
        shares.get(shares.len() / 4).copied()
    }

    /// Returns what it has kept back, and would have passed on had there been room. It may
    /// still hold `unsettled` more.
    fn add_full(&mut self, passed: i64, kept: i64, unsettled: i64) -> u64 {
        let [passed, kept] = [self.full[0] + passed, self.full[1] + kept];
        (self.full, self.full_looks) = ([passed, kept], self.full_looks.saturating_add(1));
        let refused = match self.share() {
            None if self.full_looks < PATIENCE => return 0,
            None if is_in_step(passed + kept + unsettled, passed) => return 0,
            Some(share) if share < 1.0 - PRECISION => {
                if passed + kept < SHARES as i64 * ENOUGH {
                    return 0;
                }
                ((1.0 - PRECISION) * share * (passed + kept) as f64 - passed as f64) as u64
            }
            _ => kept as u64,
        };
        self.full = [0; 2];
        refused
    }
}

/// Whether each entry stands for the same number of packets. Then the feeder waits for room, since
/// one that drops would drift away from its consumer.
fn is_in_step(received: i64, passed: i64) -> bool {
    (2..=BURST).any(|each| (received - each * passed).abs() <= BURST)
}

/// It lasts from a first look to a last.
#[derive(Default)]
pub struct RingLosses {
    first: Option<Balances>,
    stages: BTreeMap<Vec<i32>, Stage>,
}

fn threads_of(ring: &Ring, side: usize) -> Option<Vec<i32>> {
    let mut threads = ring.ends[side].threads.clone()?;
    threads.sort_unstable();
    Some(threads)
}

/// What these threads have taken from rings, less what they have put in. None if they share an end
/// with others, or may do so.
fn taken_from_rings(threads: &[i32], rings: &Rings) -> Option<i64> {
    let mut taken = 0;
    for (side, sign) in [(CONSUMER, 1), (PRODUCER, -1)] {
        let ends = rings.all().map(|ring| &ring.ends[side]);
        for end in ends.filter(|end| end.total > 0 && !end.is_of_a_port) {
            let users = end.threads.as_ref()?;
            match users.iter().filter(|tid| threads.contains(tid)).count() {
                0 => {}
                own if own == users.len() => taken += sign * end.total as i64,
                _ => return None,
            }
        }
    }
    Some(taken)
}

impl RingLosses {
    /// For just after a look at the rings. `before` is from just before that. The packets that have
    /// gone to drop nodes since the first look are counted there, and so not here.
    pub fn look(
        &mut self,
        before: &Balances,
        rings: &Rings,
        in_drop_nodes: u64,
        perfmon: &Perfmon,
    ) -> Result<(), Error> {
        let after = Balances::from_iter(Flow::balances());
        let first = self.first.get_or_insert_with(|| after.clone());
        let mut fed = BTreeMap::<_, Vec<_>>::new();
        for ring in rings.all().filter(|ring| !ring.ends[PRODUCER].is_of_a_port) {
            // A ring that the same threads drain is only their store, as in a driver that replays a capture.
            let is_fed_to_others = |threads: &Vec<i32>| {
                !threads.is_empty() && threads_of(ring, CONSUMER).as_ref() != Some(threads)
            };
            if let Some(threads) = threads_of(ring, PRODUCER).filter(is_fed_to_others) {
                fed.entry(threads).or_default().push(ring);
            }
        }
        self.stages.retain(|threads, _| fed.contains_key(threads));
        for (threads, own_rings) in fed {
            let Some(taken) = taken_from_rings(&threads, rings) else {
                continue;
            };
            let [before, after] = [before, &after].map(|balances| {
                let gain = |tid| {
                    Some(
                        balances
                            .get(tid)?
                            .wrapping_sub(*first.get(tid).unwrap_or(&0))
                            as i64,
                    )
                };
                taken - in_drop_nodes as i64 + threads.iter().filter_map(gain).sum::<i64>()
            });
            let (least, most) = (before.min(after), before.max(after));
            let stage = self.stages.entry(threads).or_default();
            let shortfall = least - stage.settled;
            stage.is_losing = shortfall > if stage.is_losing { 0 } else { IN_HAND };
            let kept = if stage.is_losing { shortfall } else { 0 };
            stage.settled = (stage.settled + kept).min(most);
            let totals = own_rings
                .iter()
                .map(|ring| ring.ends[PRODUCER].total as i64);
            let passed = (totals.sum::<i64>() - stage.passed).max(0);
            stage.passed += passed;
            let Some(full) = own_rings.iter().find(|ring| ring.was_full.contains(&true)) else {
                stage.add_calm(passed, kept);
                continue;
            };
            if let refused @ 1.. = stage.add_full(passed, kept, shortfall - kept) {
                (perfmon.register_drop(&full.name, DropKind::Refused, "ring full, inferred")?)
                    .add(refused);
            }
        }
        Ok(())
    }
}
