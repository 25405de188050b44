//! The packets that found a ring full. Nothing counts those, but the threads that feed the ring have
//! then taken in more than they have passed on.

use std::collections::{BTreeMap, HashMap};

use perfmon_plugin::{DropKind, Error, Perfmon};

use crate::driver_queues::{CONSUMER, PRODUCER};
use crate::rings::{Ring, Rings};
use crate::tallies::Flow;

/// The packets that some threads may be holding.
const IN_HAND: i64 = 512;

/// Each thread's packets received less those sent, by its id.
pub type Balances = HashMap<i32, u64>;

/// The threads that feed some rings together.
#[derive(Default)]
struct Stage {
    /// The part of its shortfall that has been dealt with.
    settled: i64,
    is_losing: bool,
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
            let name = perfmon.worker_name(threads[0]).unwrap_or("a thread".into());
            let stage = self.stages.entry(threads).or_default();
            let lost = least - stage.settled;
            stage.is_losing = lost > if stage.is_losing { 0 } else { IN_HAND };
            if stage.is_losing {
                stage.settled = least;
                book(lost as u64, &own_rings, &name, perfmon)?;
            }
            stage.settled = stage.settled.min(most);
        }
        Ok(())
    }
}

fn book(lost: u64, rings: &[&Ring], thread: &str, perfmon: &Perfmon) -> Result<(), Error> {
    let counter = match rings.iter().find(|ring| ring.was_full.contains(&true)) {
        Some(full) => perfmon.register_drop(&full.name, DropKind::Refused, "ring full")?,
        // It keeps most packets for itself, so its rings only carry some, or messages.
        None if rings
            .iter()
            .map(|ring| ring.ends[PRODUCER].lately)
            .sum::<u64>()
            < lost / 4 =>
        {
            return Ok(());
        }
        None => {
            let reason = "not passed on: discarded, or its ring was full for a moment";
            perfmon.register_drop(thread, DropKind::Dropped, reason)?
        }
    };
    counter.add(lost);
    Ok(())
}
