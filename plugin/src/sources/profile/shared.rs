//! What all the workers of one profile have in common.

use std::sync::Mutex;

use super::holes::Holes;
use super::rings::Rings;
use crate::bundle::Event;
use crate::sources::cores::Cores;
use crate::sources::modules::Modules;

pub(super) struct Shared {
    pub cores: Cores,
    pub rings: Rings,
    pub modules: Mutex<Modules>,
    pub holes: Mutex<Holes>,
}

impl Shared {
    pub fn event(&self) -> &Event {
        &self.cores.kinds[0].proven.plan.events[0]
    }
}
