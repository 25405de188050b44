//! The events that the kernel numbers alike on every machine.

use crate::bundle::{Event, Mode, Pmu};

/// Names, the first of them the usual one; the kernel's number; the meaning.
type Table = &'static [(&'static str, u64, &'static str)];

const BRANCHES: u64 = 4;

const HARDWARE: Table = &[
    ("cycles cpu-cycles", 0, "Core clocks."),
    ("instructions", 1, "Retired instructions."),
    ("cache-references", 2, "Accesses to an outer cache."),
    ("cache-misses", 3, "Misses in an outer cache."),
    (
        "branches branch-instructions",
        BRANCHES,
        "Retired branches.",
    ),
    ("branch-misses", 5, "Mispredicted branches."),
    ("bus-cycles", 6, "Bus clocks."),
    (
        "stalled-cycles-frontend idle-cycles-frontend",
        7,
        "Clocks in which the front end delivers nothing.",
    ),
    (
        "stalled-cycles-backend idle-cycles-backend",
        8,
        "Clocks in which the back end accepts nothing.",
    ),
    ("ref-cycles", 9, "Clocks at the nominal rate."),
];

const SOFTWARE: Table = &[
    ("cpu-clock", 0, "Nanoseconds by the CPU's timer."),
    ("task-clock", 1, "Nanoseconds on a CPU."),
    ("page-faults faults", 2, "Page faults of any kind."),
    ("minor-faults", 5, "Page faults that needed no I/O."),
    ("major-faults", 6, "Page faults that needed I/O."),
    ("alignment-faults", 7, "Traps on unaligned accesses."),
    ("emulation-faults", 8, "Instructions emulated in a trap."),
];

/// These happen only in the kernel, so in user mode they would read 0.
const SCHEDULER: Table = &[
    ("context-switches cs", 3, "Switches between threads."),
    ("cpu-migrations migrations", 4, "Moves between CPUs."),
    ("cgroup-switches", 11, "Switches between control groups."),
];

/// The parts of a cache's event, in the kernel's order and with the usual name first. A cache's
/// bits say which operations it has.
const CACHES: [(&str, &str, usize); 7] = [
    (
        "L1-dcache l1-d l1d L1-data",
        "the level 1 data cache",
        0b111,
    ),
    (
        "L1-icache l1-i l1i L1-instruction",
        "the level 1 instruction cache",
        0b101,
    ),
    ("LLC L2", "the last level of cache", 0b111),
    ("dTLB d-tlb Data-TLB", "the data TLB", 0b111),
    ("iTLB i-tlb Instruction-TLB", "the instruction TLB", 0b001),
    ("branch branches bpu btb bpc", "the branch predictor", 0b001),
    ("node", "the local node's memory", 0b111),
];
const OPERATIONS: [&str; 3] = [
    "load loads read",
    "store stores write",
    "prefetch prefetches speculative-read speculative-load",
];
const RESULTS: [&str; 2] = ["refs Reference ops access", "misses miss"];

/// Takes one of these parts' names from the start of a name in lower case, and gives its number.
fn take_part<'a>(rest: &mut &str, parts: impl Iterator<Item = &'a str>) -> Option<usize> {
    let mut names =
        (parts.enumerate()).flat_map(|(at, names)| names.split(' ').map(move |it| (at, it)));
    names.find_map(|(number, name)| {
        let after = rest.strip_prefix(&name.to_lowercase())?;
        *rest = after.strip_prefix('-').or(after.is_empty().then_some(""))?;
        Some(number)
    })
}

/// A name such as `LLC-load-misses`. The operation and the result may be left out, or change places.
fn cache_event(name: &str) -> Option<Event> {
    let rest = &mut &*name.to_lowercase();
    let cache = take_part(rest, CACHES.iter().map(|it| it.0))?;
    let early = take_part(rest, RESULTS.into_iter());
    let operation = take_part(rest, OPERATIONS.into_iter()).unwrap_or(0);
    let result = early.or_else(|| take_part(rest, RESULTS.into_iter()));
    let config = cache | operation << 8 | result.unwrap_or(0) << 16;
    let exists = rest.is_empty() && CACHES[cache].2 >> operation & 1 == 1;
    exists.then(|| Event::new(name, Pmu::Cache, config as u64))
}

fn listed_cache_events() -> impl Iterator<Item = (String, String)> {
    let name = |names: &'static str, place| names.split(' ').nth(place).unwrap_or(names);
    let all = CACHES.into_iter().flat_map(move |(cache, about, _)| {
        OPERATIONS.into_iter().flat_map(move |operation| {
            let (cache, one, many) = (name(cache, 0), name(operation, 0), name(operation, 1));
            [
                (
                    format!("{cache}-{many}"),
                    format!("The {many} that reach {about}."),
                ),
                (
                    format!("{cache}-{one}-misses"),
                    format!("The {many} that miss {about}."),
                ),
            ]
        })
    });
    all.filter(|(name, _)| cache_event(name).is_some())
}

/// Each event with all its names, and its meaning.
fn rows() -> impl Iterator<Item = (&'static str, Event, &'static str)> {
    let tables = [
        (HARDWARE, Pmu::Generic, Mode::AsStarted),
        (SOFTWARE, Pmu::Software, Mode::AsStarted),
        (SCHEDULER, Pmu::Software, Mode::Both),
    ];
    tables.into_iter().flat_map(|(table, pmu, mode)| {
        table.iter().map(move |&(names, config, about)| {
            let name = names.split(' ').next().unwrap_or(names);
            let mut event = Event::new(name, pmu.clone(), config).mode(mode);
            event.always_advances = pmu == Pmu::Generic && config <= 1;
            event.is_never_zero = pmu == Pmu::Generic && config == BRANCHES;
            (names, event, about)
        })
    })
}

/// Each event's usual name, and its meaning.
pub(super) fn listed() -> impl Iterator<Item = (String, String)> {
    (rows().map(|(_, event, about)| (event.name, about.into()))).chain(listed_cache_events())
}

pub(super) fn named(name: &str) -> Option<Event> {
    let is_it = |names: &str| names.split(' ').any(|n| n.eq_ignore_ascii_case(name));
    let found = rows().find_map(|(names, event, _)| is_it(names).then_some(event));
    found.or_else(|| cache_event(name))
}

/// The event of this number, with what is known of it.
pub(super) fn numbered(pmu: Pmu, config: u64) -> Event {
    let found = rows().find(|(_, event, _)| event.pmu == pmu && event.config == config);
    found.map_or_else(|| Event::new("", pmu, config), |(_, event, _)| event)
}
