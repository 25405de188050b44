//! Tells an event that did not happen from one that was not counted.
//!
//! A hypervisor may filter events. Such a counter opens, runs all the time, and stays at 0.

use super::source::Source;
use crate::plan::Plan;

/// What shows, in one plan, that the PMU leaves events at 0.
pub(super) struct ZeroRules {
    /// Whether the start has already seen it do so.
    is_known_to_filter: bool,
    /// Sets of the core's events, of which every dispatch moves at least one.
    never_all_zero: Vec<Vec<Source>>,
}

impl ZeroRules {
    /// `sums` are the inputs of each of the bundle's sums that are never 0.
    pub fn new(plan: &Plan, sums: impl Iterator<Item = Vec<Source>>) -> Self {
        let events = plan.events.iter().enumerate();
        let singles = events
            .filter(|(_, e)| e.pmu.is_core() && (e.is_never_zero || e.always_advances))
            .map(|(index, _)| vec![Source::event(plan, index, |_| true)]);
        Self {
            is_known_to_filter: plan.filters_events,
            never_all_zero: singles.chain(sums).collect(),
        }
    }

    /// Whether a row's count of 0 for `source` means that it did not happen. Once one event is
    /// known not to count, a 0 of any other event of that PMU proves nothing.
    pub fn is_credible(
        &self,
        source: &Source,
        was_busy: bool,
        is_zero: impl Fn(&Source) -> bool,
    ) -> bool {
        let Source::Event {
            is_never_zero,
            is_core,
            ..
        } = *source
        else {
            return true;
        };
        let another_stood_still =
            || (self.never_all_zero.iter()).any(|set| set.iter().all(&is_zero));
        let is_filtered = is_core && (self.is_known_to_filter || was_busy && another_stood_still());
        !(is_filtered || is_never_zero && was_busy)
    }
}
