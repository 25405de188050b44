//! Cuts a host's growing totals into intervals.

use std::collections::HashMap;

use super::{Instance, Snapshot};

/// Gives each count of a run in just one interval.
#[derive(Default)]
pub struct Intervals {
    /// The sum of the intervals so far, not the last snapshot: that may lack a tally that a worker
    /// was stopped in the middle of, which the next interval would then count all over again.
    given: Option<Snapshot>,
}

impl Intervals {
    /// What `now` has that no earlier interval had.
    pub fn up_to(&mut self, mut now: Snapshot) -> Snapshot {
        match &mut self.given {
            Some(given) if given.header.run == now.header.run => {
                now.subtract(given);
                given.add(&now);
            }
            given => *given = Some(now.clone()),
        }
        now.instances.iter_mut().for_each(|it| it.row = 0);
        now
    }
}

impl Snapshot {
    /// What was counted after `earlier`: everything, if the totals were zeroed in between.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut interval = self.clone();
        if earlier.header.run == self.header.run {
            interval.subtract(&mut earlier.clone());
        }
        interval
    }

    /// It also merges the rows of `earlier` that the host has merged since.
    fn subtract(&mut self, earlier: &mut Self) {
        self.header.seconds -= earlier.header.seconds;
        let key = |it: &Instance| (it.key(), it.row);
        let places: HashMap<_, usize> = self.instances.iter().map(key).zip(0..).collect();
        let is_gone = |it: &mut Instance| it.is_worker && !places.contains_key(&key(it));
        let gone: Vec<_> = earlier.instances.extract_if(.., is_gone).collect();
        earlier.add_instances(&Vec::from_iter(
            gone.into_iter().map(Instance::into_detached),
        ));
        for before in &earlier.instances {
            if let Some(&place) = places.get(&key(before)) {
                self.instances[place].subtract(before);
            }
        }
    }

    /// Adds a later stretch of the same run: the reverse of [`Self::since`].
    pub fn add(&mut self, later: &Self) {
        self.header.seconds += later.header.seconds;
        self.add_instances(&later.instances);
    }

    fn add_instances(&mut self, later: &[Instance]) {
        let keys = self.instances.iter().map(Instance::key);
        let mut places: HashMap<_, usize> = keys.zip(0..).collect();
        for instance in later {
            let place = *places.entry(instance.key()).or_insert(self.instances.len());
            let Some(own) = self.instances.get_mut(place) else {
                self.instances.push(instance.clone());
                continue;
            };
            own.add(instance);
            own.place = instance.place.clone().or(own.place.take());
            own.problem = instance.problem.clone().or(own.problem.take());
        }
    }
}
