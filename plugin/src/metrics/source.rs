//! The inputs of formulas.

use crate::bundle::{Mode, Variable};
use crate::memory::Size;
use crate::plan::Plan;
use crate::snapshot::Tally;

/// Where one input of a formula comes from.
pub(super) enum Source {
    Event {
        /// For each group to take it from, its place there.
        places: Vec<Option<usize>>,
        always_advances: bool,
        is_never_zero: bool,
        is_core: bool,
        /// Whether it counts in the kernel whatever the run's mode.
        sees_kernel: bool,
    },
    Variable(Variable),
}

impl Source {
    pub fn event(plan: &Plan, event: usize, is_wanted: impl Fn(&[usize]) -> bool) -> Self {
        let place = |group: &Vec<usize>| {
            let place = group.iter().position(|&member| member == event);
            place.filter(|_| is_wanted(group))
        };
        Self::Event {
            places: plan.groups.iter().map(place).collect(),
            always_advances: plan.events[event].always_advances,
            is_never_zero: plan.events[event].is_never_zero,
            is_core: plan.events[event].pmu.is_core(),
            sees_kernel: !plan.events[event].pmu.is_core()
                || matches!(plan.events[event].mode, Mode::Kernel | Mode::Both),
        }
    }

    /// Of any one, in a list.
    pub fn size(plan: &Plan) -> Size {
        let places = plan.groups.len() * size_of::<Option<usize>>();
        Size::block(2 * size_of::<Self>() + places)
    }

    /// Its place among a tally's counts. The clock is last.
    pub fn place_in(&self, tally: &Tally) -> Option<usize> {
        match self {
            Self::Event { places, .. } => *places.get(tally.group)?,
            Self::Variable(_) => tally.counts.len().checked_sub(1),
        }
    }
}
