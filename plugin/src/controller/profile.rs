//! `perfmon sample`: starts a profile, and chooses its event and its rate if the user has not.

use std::sync::Arc;

use super::Controller;
use super::state::Caller;
use crate::counters::{affordable_rate, cost_of_a_sample};
use crate::error::{Code, Error};
use crate::run::{Start, Subject};

/// Each costs the workers a few percent at most, and this many together are enough.
const MAX_PROFILES: usize = 4;
/// Every core has room for one more event beside a group of this many.
const SMALL_GROUP: usize = 3;

impl Controller {
    /// The answer says why the default event is the clock, if there is a PMU, and why the default
    /// rate is low.
    pub fn sample(
        self: &Arc<Self>,
        caller: &Caller,
        event: Option<&str>,
        rate: Option<u32>,
    ) -> Result<String, Error> {
        if !caller.has_own_run {
            let message = "a profile ends with its connection: give `perfmon observe NAME` first";
            return Err(Error::new(Code::State, message));
        }
        let mut state = self.state();
        if state.running().filter(|run| run.setup.is_profile).count() >= MAX_PROFILES {
            let message = format!(
                "{MAX_PROFILES} profiles run already: end one; `show perfmon active-bundle` lists them"
            );
            return Err(Error::new(Code::Limit, message));
        }
        let fills_the_pmu = state.running().any(|run| {
            run.setup.cores.iter().any(|core| {
                let plan = &core.proven.plan;
                let is_core = |event: &&usize| plan.events[**event].pmu.is_core();
                (plan.groups.iter()).any(|group| group.iter().filter(is_core).count() > SMALL_GROUP)
            })
        });
        drop(state);
        let cost = rate
            .is_none()
            .then(cost_of_a_sample)
            .flatten()
            .unwrap_or(0.0);
        let rate = rate.unwrap_or(affordable_rate(cost));
        let note = (affordable_rate(cost) < affordable_rate(0.0)).then(|| {
            format!(
                "A sample takes {:.0} µs here, so each worker gets only {rate} a second; \
                 `perfmon profile --rate` sets another rate.\n",
                1e6 * cost
            )
        });
        let start = |event: &str| {
            self.start(caller, &Start::of(Subject::Profile(event.into(), rate)))
                .map(|_| note.clone().unwrap_or_default())
        };
        match event {
            Some(event) => start(event),
            None if fills_the_pmu => start("cpu-clock").map(|note| {
                note + "It samples the clock, since cycles could take a counter from the bundle that runs."
            }),
            None => start("cycles").or_else(|_| start("cpu-clock")),
        }
    }
}
