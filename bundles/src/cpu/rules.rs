//! What the vendors' rules for sharing counters have in common.

use perfmon_plugin::bundle::{Counters, Event, Pmu};

pub(super) const NO_COUNTER: Counters = Counters::general(0);
/// The kernel's portable number for retired branches.
pub(super) const GENERIC_BRANCHES: u64 = 4;

/// The vendor's code of an event. Of the kernel's portable ones, only these two need rules.
pub(super) fn code(event: &Event, cycles: u64, instructions: u64) -> Option<u64> {
    match (&event.pmu, event.config) {
        (Pmu::Generic, 0) => Some(cycles),
        (Pmu::Generic, 1) => Some(instructions),
        (Pmu::Generic | Pmu::Cache, _) => None,
        (_, config) => Some(config),
    }
}

/// Gives an event the counters that the kernel allows it, less general ones that it rules out.
pub(super) fn allow(event: &mut Event, allowed: Counters) {
    let named = event.counters.and(Counters::GENERAL);
    // A vendor's list names a fixed counter alone where the kernel would use a general one too.
    event.counters = if named == NO_COUNTER {
        allowed
    } else {
        allowed.and(named.or(Counters::SPECIAL))
    };
}
