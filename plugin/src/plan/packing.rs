//! Packs events into groups that a PMU can count at once.

use std::collections::BTreeSet;

use crate::bundle::{Counters, Event, Pmu};

/// The most events in one group.
pub const MAX_GROUP: usize = 24;
/// Shuffled orders to try after the sorted one, unless that reaches the lower bound.
const ATTEMPTS: usize = 64;
/// The general counters of an uncore box.
const BOX_COUNTERS: u32 = 4;

/// Counters that someone else is thought to hold.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Held {
    fixed: u64,
    general: u32,
}

impl Held {
    pub fn grow(&mut self, cycle_counters: Counters, general_counters: u32) -> bool {
        let fixed = cycle_counters.0 & !Counters::GENERAL.0;
        if self.fixed != fixed {
            self.fixed = fixed;
        } else {
            self.general += 1;
        }
        self.general < general_counters.max(BOX_COUNTERS)
    }

    /// Nobody knows which counters are held, so each event loses that many of its own, but not all.
    fn leaves(self, mut mask: u64) -> u64 {
        if mask & !self.fixed != 0 {
            mask &= !self.fixed;
        }
        for _ in 0..self.general {
            let general = mask & Counters::GENERAL.0;
            if general.count_ones() > 1 {
                mask &= !(1 << general.ilog2());
            }
        }
        mask
    }
}

/// What the core's PMU offers.
pub(super) struct Capacity {
    pub general: u32,
    /// The event that must lead a group with shares of the slots.
    pub slots: Option<usize>,
    pub held: Held,
}

/// Those of `counters` that exist in a PMU with this many general ones.
pub(super) fn usable(counters: Counters, general: u32) -> u64 {
    counters.0 & (!Counters::GENERAL.0 | ((1 << general.min(32)) - 1))
}

struct Packer<'a> {
    events: &'a [Event],
    masks: Vec<u64>,
    /// The core's general counters that are not held.
    general: u64,
    slots: Option<usize>,
}

/// Groups that cover every event. Each of `wishes` lies within one group if it can.
pub(super) fn pack(events: &[Event], wishes: &[Vec<usize>], pmu: &Capacity) -> Vec<Vec<usize>> {
    let mask = |event: &Event| match &event.pmu {
        Pmu::Core | Pmu::Generic | Pmu::Cache => {
            pmu.held.leaves(usable(event.counters, pmu.general))
        }
        named if !named.follows_threads() => pmu.held.leaves(usable(event.counters, BOX_COUNTERS)),
        _ => u64::MAX,
    };
    let packer = Packer {
        events,
        masks: events.iter().map(mask).collect(),
        general: pmu.held.leaves(usable(Counters::GENERAL, pmu.general)),
        slots: pmu.slots,
    };
    let mut items = packer.items(wishes);
    let mut best = packer.best_fit(&items);
    let floor = packer.lower_bound();
    let mut random = fastrand::Rng::with_seed(0);
    for _ in 0..ATTEMPTS.min(4096 / items.len().max(1)) {
        if best.len() <= floor {
            break;
        }
        random.shuffle(&mut items);
        let other = packer.best_fit(&items);
        if other.len() < best.len() {
            best = other;
        }
    }
    let ordered = best.into_iter().map(|group| {
        let mut group: Vec<_> = group.into_iter().collect();
        group.sort_by_key(|&event| Some(event) != pmu.slots);
        group
    });
    ordered.collect()
}

impl Packer<'_> {
    /// The sets that must not be split, largest and most constrained first.
    fn items(&self, wishes: &[Vec<usize>]) -> Vec<BTreeSet<usize>> {
        let is_share = |&event: &usize| self.events[event].counters.share_byte().is_some();
        let shares: Vec<_> = (0..self.events.len()).filter(is_share).collect();
        let mut sets = Vec::new();
        for wish in wishes.iter().chain([&shares]) {
            // A metric over several PMUs still keeps together what each of them counts.
            let mut rest = wish.clone();
            while let Some(&first) = rest.first() {
                let (same, others) = rest.iter().partition(|&&e| self.can_mix(first, e));
                sets.push(same);
                rest = others;
            }
        }
        sets.extend((0..self.events.len()).map(|event| vec![event]));
        let with_leader = sets.into_iter().map(|set: Vec<usize>| {
            let leader = self.slots.filter(|_| set.iter().any(is_share));
            set.into_iter().chain(leader).collect::<BTreeSet<_>>()
        });
        let unique: BTreeSet<_> = with_leader.collect();
        let fitting = unique.into_iter().filter(|s| s.len() == 1 || self.fits(s));
        let mut items: Vec<_> = fitting.collect();
        items.sort_by_key(|set| {
            let freedom: u32 = set.iter().map(|&e| self.masks[e].count_ones()).sum();
            (std::cmp::Reverse(set.len()), freedom)
        });
        let mut largest: Vec<BTreeSet<usize>> = Vec::new();
        for item in items {
            if !largest.iter().any(|larger| item.is_subset(larger)) {
                largest.push(item);
            }
        }
        largest
    }

    /// Puts each item in the group that it adds least to.
    fn best_fit(&self, items: &[BTreeSet<usize>]) -> Vec<BTreeSet<usize>> {
        let mut groups: Vec<BTreeSet<usize>> = Vec::new();
        for item in items {
            let roomy = groups
                .iter_mut()
                .filter(|group| self.fits(&(&**group | item)));
            match roomy.min_by_key(|group| item.difference(group).count()) {
                Some(group) => group.extend(item),
                None => groups.push(item.clone()),
            }
        }
        groups
    }

    fn lower_bound(&self) -> usize {
        let groups_for = |&mask: &u64| {
            let confined = self.masks.iter().filter(|&&other| other & !mask == 0);
            confined.count().div_ceil(mask.count_ones().max(1) as usize)
        };
        self.masks.iter().map(groups_for).max().unwrap_or(0)
    }

    fn can_mix(&self, a: usize, b: usize) -> bool {
        self.events[a].pmu.can_share_group(&self.events[b].pmu)
    }

    fn fits(&self, group: &BTreeSet<usize>) -> bool {
        let is_one_pmu = group.first().is_none_or(|&first| {
            let mut members = group.iter();
            members.all(|&event| self.can_mix(first, event))
        });
        group.len() <= MAX_GROUP
            && is_one_pmu
            && self.registers_suffice(group)
            && self.counters_suffice(group)
    }

    fn registers_suffice(&self, group: &BTreeSet<usize>) -> bool {
        let members = || group.iter().map(|&event| &self.events[event]);
        members().filter_map(|e| e.register).all(|register| {
            let users = members().filter(|event| event.register == Some(register));
            let values: BTreeSet<_> = users.map(|event| event.config1_on_socket(0)).collect();
            values.len() <= register.copies
        })
    }

    fn counters_suffice(&self, group: &BTreeSet<usize>) -> bool {
        let masks = |is_paired: bool| -> Vec<u64> {
            let members = group.iter();
            let members = members.filter(|&&event| self.events[event].is_paired == is_paired);
            members.map(|&event| self.masks[event]).collect()
        };
        self.can_place(&masks(true), &masks(false), 0)
    }

    /// Tries each place for the pairs, which are few, and matches the others to what is left.
    fn can_place(&self, pairs: &[u64], singles: &[u64], taken: u64) -> bool {
        let Some((&mask, other_pairs)) = pairs.split_first() else {
            let mut owners = [None; 64];
            return (0..singles.len()).all(|e| assign(e, singles, &mut owners, &mut { taken }));
        };
        let free = self.general & !taken;
        let starts = (0..32)
            .step_by(2)
            .filter(|counter| mask >> counter & 1 == 1);
        let mut places = starts.map(|counter| 0b11 << counter);
        places.any(|p| p & !free == 0 && self.can_place(other_pairs, singles, taken | p))
    }
}

/// Finds `event` a counter, moving others if need be: an augmenting path of a bipartite matching.
fn assign(event: usize, masks: &[u64], owners: &mut [Option<usize>; 64], tried: &mut u64) -> bool {
    while masks[event] & !*tried != 0 {
        let counter = (masks[event] & !*tried).trailing_zeros() as usize;
        *tried |= 1 << counter;
        if owners[counter].is_none_or(|owner| assign(owner, masks, owners, tried)) {
            owners[counter] = Some(event);
            return true;
        }
    }
    false
}
