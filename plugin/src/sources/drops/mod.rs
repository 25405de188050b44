//! The packets that the host has lost, and how full its queues were. It asks nothing of the workers.
//!
//! It is a run of its own for `perfmon drops`, and a part of each bundle's run and of the watch.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crate::error::Error;
use crate::run::{Collector, Source};
use crate::snapshot::drops::Losses;
use crate::sys::thread::lock;
use crate::workers::{Baseline, Facts, Interest, Services};

pub(crate) struct Drops {
    facts: Arc<Facts>,
    state: Mutex<State>,
}

enum State {
    Counting { _interest: Interest, start: Start },
    Stopped(Losses),
}

struct Start {
    id: u64,
    time: Instant,
    baseline: Baseline,
}

impl Start {
    fn now(facts: &Facts) -> Self {
        let time = Instant::now();
        Self {
            // It fits a double, as a run's does.
            id: RandomState::new().hash_one(time) >> 11,
            time,
            baseline: facts.gauges().baseline(),
        }
    }

    fn losses(&self, facts: &Facts) -> Losses {
        Losses {
            run: self.id,
            seconds: self.time.elapsed().as_secs_f64(),
            ..facts.gauges().since(&self.baseline)
        }
    }
}

impl Drops {
    /// It counts from now on.
    pub fn start(facts: &Arc<Facts>, services: &Services) -> Result<Self, Error> {
        let state = State::Counting {
            _interest: facts.take_interest(services)?,
            start: Start::now(facts),
        };
        Ok(Self {
            facts: facts.clone(),
            state: state.into(),
        })
    }

    /// As of the host's last look, a few milliseconds ago.
    pub fn read(&self) -> Losses {
        match &*lock(&self.state) {
            State::Counting { start, .. } => start.losses(&self.facts),
            State::Stopped(losses) => losses.clone(),
        }
    }

    /// As of now, which may take a wait for the host.
    pub fn read_afresh(&self) -> Losses {
        let is_fresh = self.facts.refresh();
        let mut losses = self.read();
        if !is_fresh {
            let note =
                "The host is too busy to read its counters, so the latest drops are missing.";
            losses.notes.push(note.into());
            losses.lost.take_if(|lost| *lost == 0);
        }
        losses
    }
}

impl Source for Drops {
    fn name(&self) -> &str {
        "drops"
    }

    fn describe(&self) -> String {
        "lost packets, and how full the queues are".into()
    }

    fn memory(&self, _workers: usize, _nodes: usize) -> usize {
        0
    }

    fn collector(self: Arc<Self>, _core: usize) -> Option<Arc<dyn Collector>> {
        None
    }

    fn zero(&self) {
        self.facts.refresh();
        let now = Start::now(&self.facts);
        match &mut *lock(&self.state) {
            State::Counting { start, .. } => *start = now,
            State::Stopped(losses) => {
                *losses = Losses {
                    seconds: 0.0,
                    ..now.losses(&self.facts)
                }
            }
        }
    }

    fn stop(&self) {
        let mut state = lock(&self.state);
        if let State::Counting { start, .. } = &*state {
            *state = State::Stopped(start.losses(&self.facts));
        }
    }
}
