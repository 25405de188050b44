//! `perfmon sample`: starts a profile, and chooses its event if the user has not.

use std::sync::Arc;

use super::Controller;
use super::state::Caller;
use crate::error::{Code, Error};
use crate::run::{Start, Subject};

/// Each costs the workers a few percent at most, and this many together are enough.
const MAX_PROFILES: usize = 4;
/// Every core has room for one more event beside a group of this many.
const SMALL_GROUP: usize = 3;

impl Controller {
    /// The answer says why the default event is the clock, if there is a PMU.
    pub fn sample(self: &Arc<Self>, caller: &Caller, event: Option<&str>) -> Result<String, Error> {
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
        let start = |event: &str| {
            self.start(caller, &Start::of(Subject::Profile(event.into())))
                .map(|_| String::new())
        };
        match event {
            Some(event) => start(event),
            None if fills_the_pmu => start("cpu-clock").map(|_| {
                "It samples the clock, since cycles could take a counter from the bundle that runs.".into()
            }),
            None => start("cycles").or_else(|_| start("cpu-clock")),
        }
    }
}
