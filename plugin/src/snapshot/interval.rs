//! Cuts a host's growing totals into intervals.

use std::collections::{HashMap, HashSet};

use super::{Instance, Node, Part, REPLICATES, Snapshot};
use crate::error::Error;

/// Gives each count of a run in just one interval.
#[derive(Default)]
pub struct Intervals {
    /// The sum of the intervals so far, not the last snapshot: that may lack a tally that a worker
    /// was stopped in the middle of, which the next interval would then count all over again.
    given: Option<Snapshot>,
    /// Set once the snapshots are `summed`: the replicate that the next interval is to be.
    replicate: Option<u8>,
}

impl Intervals {
    /// What `now` has that no earlier interval had.
    pub fn up_to(&mut self, now: Snapshot) -> Result<Snapshot, Error> {
        self.up_to_with(now, |_| {})
    }

    /// The same, and `finish` may pack each instance at once. Only one is then unpacked at a time,
    /// which stays in the cache.
    pub fn up_to_with(
        &mut self,
        mut now: Snapshot,
        mut finish: impl FnMut(&mut Instance),
    ) -> Result<Snapshot, Error> {
        self.given
            .take_if(|given| given.header.run != now.header.run);
        let given = self.given.get_or_insert_with(|| {
            let mut header = now.header.clone();
            header.seconds = 0.0;
            Snapshot::new(header, Vec::new())
        });
        now.header.seconds -= given.header.seconds;
        given.header.seconds += now.header.seconds;
        let losses = std::mem::replace(&mut given.losses, now.losses.clone());
        now.losses.subtract(&losses);
        let places = given.match_rows(&now);
        for (instance, place) in now.instances.iter_mut().zip(places) {
            instance.unpack()?;
            match place.map(|place| &mut given.instances[place]) {
                Some(before) => {
                    instance.subtract(before);
                    before.add(instance);
                }
                None => given.instances.push(instance.clone()),
            }
            instance.row = 0;
            if let Some(replicate) = self.replicate {
                let tallies = instance.nodes.iter_mut().flat_map(|node| &mut node.tallies);
                let tallies = tallies.filter(|tally| tally.part == Part::Replicate(0));
                tallies.for_each(|tally| tally.part = Part::Replicate(replicate));
            }
            finish(instance);
        }
        self.replicate = self.replicate.map(|it| (it + 1) % REPLICATES as u8);
        Ok(now)
    }

    /// From now on it is given `summed` snapshots. The intervals then take turns as the replicates,
    /// so that their sum still has error bounds.
    pub fn expect_summed(&mut self) {
        if self.replicate.is_none() {
            self.replicate = Some(0);
            let instances = self.given.iter_mut().flat_map(|given| &mut given.instances);
            (instances.flat_map(|it| &mut it.nodes)).for_each(Node::sum_replicates);
        }
    }
}

impl Snapshot {
    /// What was counted after `earlier`: everything, if the totals were zeroed in between.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut interval = self.clone();
        if earlier.header.run != self.header.run {
            return interval;
        }
        interval.header.seconds -= earlier.header.seconds;
        interval.losses.subtract(&earlier.losses);
        let mut earlier = earlier.clone();
        for (instance, place) in interval.instances.iter_mut().zip(earlier.match_rows(self)) {
            if let Some(place) = place {
                instance.subtract(&earlier.instances[place]);
            }
        }
        interval
    }

    /// Merges the rows that the host has merged by the time of `later`. Returns the place here of
    /// each of its instances.
    fn match_rows(&mut self, later: &Self) -> Vec<Option<usize>> {
        let key = |it: &Instance| (it.key(), it.row);
        let kept: HashSet<_> = later.instances.iter().map(key).collect();
        let is_gone = |it: &mut Instance| it.is_worker && !kept.contains(&key(it));
        let gone = self.instances.extract_if(.., is_gone);
        let gone: Vec<_> = gone.map(Instance::into_detached).collect();
        self.add_instances(&gone);
        let places: HashMap<_, usize> = self.instances.iter().map(key).zip(0..).collect();
        (later
            .instances
            .iter()
            .map(|it| places.get(&key(it)).copied()))
        .collect()
    }

    /// Adds a later stretch of the same run: the reverse of [`Self::since`].
    pub fn add(&mut self, later: &Self) {
        self.header.seconds += later.header.seconds;
        self.losses.add(&later.losses);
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
