//! Whether a row has its events, and how it gets them without a lock being held.

use std::sync::Arc;

use super::source::{Collector, Events, Source};
use crate::error::{Code, Error};
use crate::workers::WorkerInfo;

pub(super) enum EventState {
    /// It needs none, may not have them now, or could not open them.
    Off,
    Wanted,
    /// A thread is opening them, so that no other need.
    Opening,
    Open(Events),
}

impl EventState {
    pub fn is_wanted(&self) -> bool {
        matches!(self, Self::Wanted | Self::Opening)
    }

    /// Whether the caller is the one to open them.
    pub fn begin_opening(&mut self) -> bool {
        let is_first = matches!(self, Self::Wanted);
        if is_first {
            *self = Self::Opening;
        }
        is_first
    }

    pub fn events(&self) -> Option<&Events> {
        match self {
            Self::Open(events) => Some(events),
            Self::Off | Self::Wanted | Self::Opening => None,
        }
    }

    /// Returns the events that it had.
    pub fn want(&mut self, is_wanted: bool) -> Option<Events> {
        match std::mem::replace(self, if is_wanted { Self::Wanted } else { Self::Off }) {
            Self::Open(events) => Some(events),
            Self::Off | Self::Wanted | Self::Opening => None,
        }
    }
}

/// Events that a run lacks, with all that it takes to open them.
pub(crate) struct MissingEvents {
    /// The run's id.
    pub run: u64,
    pub(super) source: Arc<dyn Source>,
    /// None if they are the whole process's.
    pub(super) row: Option<(WorkerInfo, usize, Arc<dyn Collector>)>,
}

impl MissingEvents {
    pub fn worker(&self) -> Option<&WorkerInfo> {
        self.row.as_ref().map(|(worker, ..)| worker)
    }

    pub fn descriptors(&self) -> usize {
        match &self.row {
            Some((.., collector)) => collector.descriptors().unwrap_or(0),
            None => self.source.descriptors(),
        }
    }

    /// Whether the source has nothing for this worker's kind of core, though it may have for others.
    pub fn is_on_another_core(&self) -> bool {
        let core = self.worker().map(|worker| self.source.core_of(worker));
        matches!(core, Some(Err(error)) if error.code() == Code::Unsupported)
    }

    /// `needed` is the number of descriptors that the whole start takes.
    pub fn open(&self, needed: usize) -> Result<Events, Error> {
        let Some((worker, core, collector)) = &self.row else {
            return self.source.clone().open(needed);
        };
        if self.source.core_of(worker)? != *core {
            let message = "it has moved to another kind of core: start the bundle again";
            return Err(Error::new(Code::State, message));
        }
        collector.clone().open(worker, needed)
    }
}
