//! Which workers have left, so that their series can expire.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Long enough for a scrape to get a worker's last counts.
const KEPT_FOR: Duration = Duration::from_secs(120);
const MOST_KEPT: usize = 256;

/// For each name that has series: when it was last there, or none if it is there now.
#[derive(Default)]
pub(super) struct Departures(HashMap<Arc<str>, Option<Instant>>);

impl Departures {
    /// Returns whether the worker has series, or is to get them.
    pub fn note(&mut self, worker: &str, is_there: bool) -> bool {
        if is_there {
            self.0.insert(worker.into(), None);
        }
        self.0.contains_key(worker)
    }

    /// Ends a look at the host. Returns those that have been gone too long, or are too many.
    pub fn expire(&mut self, now: Instant) -> HashSet<Arc<str>> {
        let gone = self
            .0
            .iter()
            .filter_map(|(name, &seen)| Some((seen?, name.clone())));
        let mut gone = Vec::from_iter(gone);
        gone.sort_by_key(|&(seen, _)| Reverse(seen));
        let recent = gone.partition_point(|&(seen, _)| now - seen < KEPT_FOR);
        let expired = HashSet::from_iter(gone.drain(recent.min(MOST_KEPT)..).map(|(_, name)| name));
        self.0.retain(|name, _| !expired.contains(name));
        self.0
            .values_mut()
            .for_each(|seen| _ = seen.get_or_insert(now));
        expired
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_expires_two_minutes_after_it_has_left_and_one_that_stays_never() {
        let (mut departures, start) = (Departures::default(), Instant::now());
        departures.note("leaves", true);
        let expired = [0, 119, 120, 1000].map(|seconds| {
            departures.note("stays", true);
            departures.note("leaves", false);
            Vec::from_iter(departures.expire(start + Duration::from_secs(seconds)))
        });
        assert_eq!(expired, [vec![], vec![], vec!["leaves".into()], vec![]]);
        assert!(!departures.note("leaves", false) && departures.note("stays", false));
    }
}
