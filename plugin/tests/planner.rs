//! The planner, against a brute-force model of a PMU.

use std::collections::BTreeSet;

use perfmon_plugin::bundle::{
    Bundle, Column, CoreModel, Counters, Event, Kind, Pmu, Register, Registry, Variant,
};
use perfmon_plugin::internal::Machine;
use perfmon_plugin::internal::plan::Planner;
use perfmon_plugin::machine::{Cpu, CpuId};
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const CYCLE_COUNTER: u32 = 32;
const SLOTS_COUNTER: u32 = 35;
const FIRST_SHARE: u32 = 48;
const BOX_COUNTERS: u32 = 4;
const SLOTS_CODE: u64 = 1000;

/// What an event needs. The masks are of general counters.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Need {
    General(u32),
    /// The cycle counter, or any general one.
    Cycles,
    /// An even counter of the mask, and the one after it.
    Pair(u32),
    /// Any general counter, and one of two registers loaded with this value.
    Offcore(u64),
    Slots,
    /// A byte of the register that only a group led by the slots can read.
    Share(u32),
    Uncore(u32),
}

#[derive(Clone, Debug)]
struct Problem {
    general: u32,
    events: Vec<Need>,
    columns: Vec<BTreeSet<usize>>,
}

type Group = Vec<usize>;

/// The number of general counters travels in the CPU's id, since a model is a plain function.
fn model(cpu: &Cpu) -> CoreModel {
    let CpuId::Arm { midr: general } = cpu.id else {
        unreachable!()
    };
    let mut model = CoreModel::new("a test core", "test", general);
    model.slots = Some(Event::core("slots", SLOTS_CODE).on(Counters::fixed(3)));
    model.constrain = |_, event| {
        if event.pmu == Pmu::Generic {
            event.counters = Counters::GENERAL.or(Counters::fixed(0));
        }
    };
    model
}

fn event(index: usize, need: Need) -> Event {
    let mut event = Event::core("event", index as u64);
    event.is_paired = matches!(need, Need::Pair(_));
    match need {
        Need::General(mask) | Need::Pair(mask) => event.on(Counters::general(mask)),
        Need::Cycles => event.on(Counters::GENERAL.or(Counters::fixed(0))),
        Need::Offcore(value) => event.config1(value).loads(Register {
            name: "offcore",
            copies: 2,
        }),
        Need::Share(byte) => event.on(Counters::slots_share(byte)),
        Need::Uncore(mask) => {
            Event::named("event", "box", event.config).on(Counters::general(mask))
        }
        Need::Slots => unreachable!("the planner adds it"),
    }
}

impl Problem {
    /// The planned groups, in which the slots come after the problem's own events.
    fn plan(&self, counters_given_up: u32) -> Vec<Group> {
        let events = self.events.iter().enumerate();
        let variant = events.fold(Variant::new("any", |_| true), |variant, (i, &need)| {
            variant.bind(&format!("event{i}"), event(i, need))
        });
        let columns = self.columns.iter().enumerate().map(|(i, events)| {
            let names: Vec<_> = events.iter().map(|e| format!("event{e}")).collect();
            Column::new(&format!("column{i}"), "", &names.join(" + "))
        });
        let bundle = Bundle::default().columns(columns).variants([variant]);
        let registry = Registry::new(model);
        let machine = Machine::described(CpuId::Arm { midr: self.general }, &registry);
        let cpu = &machine.cpus[0];
        let mut planner = Planner::new(&bundle, Kind::System, &machine, cpu, &registry).unwrap();
        for _ in 0..counters_given_up {
            assert!(planner.give_up_a_counter());
        }
        let plan = planner.plan().unwrap();
        let index = |&e: &usize| (plan.events[e].config as usize).min(self.events.len());
        let groups = plan.groups.iter();
        groups.map(|g| g.iter().map(index).collect()).collect()
    }

    fn need(&self, event: usize) -> Need {
        self.events.get(event).copied().unwrap_or(Need::Slots)
    }

    fn is_share(&self, event: usize) -> bool {
        matches!(self.need(event), Need::Share(_))
    }

    fn is_uncore(&self, event: usize) -> bool {
        matches!(self.need(event), Need::Uncore(_))
    }

    /// Each set of counters that would serve the event.
    fn places(&self, event: usize) -> Vec<u64> {
        let of = |mask: u32, count| (0..count).filter(move |c| mask >> c & 1 == 1);
        let singles = |mask, count| of(mask, count).map(|c| 1 << c).collect::<Vec<u64>>();
        match self.need(event) {
            Need::General(mask) => singles(mask, self.general),
            Need::Cycles => [singles(!0, self.general), vec![1 << CYCLE_COUNTER]].concat(),
            Need::Pair(mask) => (of(mask, self.general - 1).filter(|c| c % 2 == 0))
                .map(|c| 0b11 << c)
                .collect(),
            Need::Offcore(_) => singles(!0, self.general),
            Need::Slots => vec![1 << SLOTS_COUNTER],
            Need::Share(byte) => vec![1 << (FIRST_SHARE + byte)],
            Need::Uncore(mask) => singles(mask, BOX_COUNTERS),
        }
    }

    fn can_place(&self, events: &[usize], taken: u64) -> bool {
        events.split_first().is_none_or(|(&first, rest)| {
            let mut free = self.places(first).into_iter().filter(|p| p & taken == 0);
            free.any(|place| self.can_place(rest, taken | place))
        })
    }

    /// Whether the events can run together, whichever of `held` someone else has.
    fn fits(&self, events: &[usize], held: &[u64]) -> bool {
        let values = events.iter().filter_map(|&event| match self.need(event) {
            Need::Offcore(value) => Some(value),
            _ => None,
        });
        (events.iter()).all(|&event| self.is_uncore(event) == self.is_uncore(events[0]))
            && values.collect::<BTreeSet<_>>().len() <= 2
            && held.iter().all(|&taken| self.can_place(events, taken))
    }

    fn used(&self) -> BTreeSet<usize> {
        self.columns.iter().flatten().copied().collect()
    }

    /// What must be in one group: each event, and where they fit, a column's events of one PMU
    /// and all shares, which one read gives.
    fn wishes(&self, held: &[u64]) -> Vec<Group> {
        let mut wishes: Vec<Group> = Vec::new();
        for column in &self.columns {
            let (uncore, core) = column.iter().partition(|&&event| self.is_uncore(event));
            wishes.extend([uncore, core]);
        }
        wishes.push(
            self.used()
                .into_iter()
                .filter(|&e| self.is_share(e))
                .collect(),
        );
        wishes.retain(|wish| !wish.is_empty() && self.fits(wish, held));
        wishes.extend(self.used().into_iter().map(|event| vec![event]));
        wishes
    }

    /// Whether the wishes can be added to these groups, without a new one.
    fn can_pack(&self, wishes: &[Group], groups: &mut [Group], held: &[u64]) -> bool {
        let Some((wish, rest)) = wishes.split_first() else {
            return true;
        };
        if groups.iter().any(|group| holds(group, wish)) {
            return self.can_pack(rest, groups, held);
        }
        let first_empty = groups.iter().position(Vec::is_empty);
        (0..first_empty.map_or(groups.len(), |first| first + 1)).any(|g| {
            let before = groups[g].clone();
            groups[g].extend(wish.iter().filter(|event| !before.contains(event)));
            let works = self.fits(&groups[g], held) && self.can_pack(rest, groups, held);
            groups[g] = before;
            works
        })
    }

    fn assert_legal(&self, groups: &[Group], held: &[u64]) {
        let planned: BTreeSet<_> = groups.iter().flatten().copied().collect();
        assert!(planned.is_superset(&self.used()), "{groups:?}");
        for group in groups {
            assert!(self.fits(group, held), "{group:?}");
            assert_eq!(BTreeSet::from_iter(group).len(), group.len());
            let has_share = group.iter().any(|&event| self.is_share(event));
            assert!(!has_share || self.need(group[0]) == Need::Slots);
        }
    }

    fn assert_best(&self, groups: &[Group], held: &[u64]) {
        self.assert_legal(groups, held);
        let wishes = self.wishes(held);
        for wish in &wishes {
            let is_together = groups.iter().any(|group| holds(group, wish));
            assert!(is_together, "{wish:?} is split in {groups:?}");
        }
        let mut fewer = vec![Group::new(); groups.len() - 1];
        assert!(!self.can_pack(&wishes, &mut fewer, held), "{groups:?}");
    }
}

fn holds(group: &Group, wish: &Group) -> bool {
    wish.iter().all(|event| group.contains(event))
}

fn any_need() -> impl Strategy<Value = Need> + Clone {
    prop_oneof![
        4 => Just(Need::General(!0)),
        4 => (1..16u32).prop_map(Need::General),
        2 => (0..4u32).prop_map(|counter| Need::General(1 << counter)),
        1 => Just(Need::Cycles),
        2 => prop_oneof![Just(!0), Just(0b0011), Just(0b1100), Just(0b0101)].prop_map(Need::Pair),
        3 => (1..5u64).prop_map(Need::Offcore),
        2 => (0..4u32).prop_map(Need::Share),
        2 => (1..16u32).prop_map(Need::Uncore),
    ]
}

/// As on real cores: any counter, or the low four.
fn common_need() -> impl Strategy<Value = Need> + Clone {
    let needs = [Need::General(!0), Need::General(0xf), Need::Cycles];
    proptest::sample::select(needs.to_vec())
}

fn problems(
    need: impl Strategy<Value = Need> + Clone,
    events: usize,
    columns: usize,
) -> impl Strategy<Value = Problem> {
    let columns = vec(btree_set(0..events, 1..=5), 1..=columns);
    (4..=6u32, vec(need, events), columns).prop_map(|(general, events, columns)| Problem {
        general,
        events,
        columns,
    })
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn small_plans_are_legal_keep_columns_together_and_are_minimal(
        problem in problems(any_need(), 10, 7),
    ) {
        problem.assert_best(&problem.plan(0), &[0]);
    }

    #[test]
    fn large_plans_are_legal_with_any_number_of_counters_given_up(
        problem in problems(any_need(), 30, 12),
        given_up in 0..=4u32,
    ) {
        let held = u64::from(given_up > 0) << CYCLE_COUNTER;
        problem.assert_legal(&problem.plan(given_up), &[held]);
    }

    #[test]
    fn a_plan_with_counters_given_up_runs_whichever_are_held(
        problem in problems(common_need(), 9, 6),
        general_held in 0..=2u32,
    ) {
        let choices = (0..1u64 << problem.general).filter(|c| c.count_ones() == general_held);
        let held: Vec<_> = choices.map(|choice| choice | 1 << CYCLE_COUNTER).collect();
        problem.assert_best(&problem.plan(1 + general_held), &held);
    }
}

#[test]
fn a_pair_needs_two_counters_side_by_side() {
    // Counters 0 and 3 stay free: one even and one odd, but no pair.
    let problem = Problem {
        general: 4,
        events: vec![Need::General(0b0010), Need::General(0b0100), Need::Pair(!0)],
        columns: vec![BTreeSet::from([0, 1, 2])],
    };
    assert_eq!(problem.plan(0).len(), 2);
}
