//! Holds a worker's busy share of wall time at a chosen load.

use std::time::Duration;

/// The most lost time that is made up afterwards. It covers a wait for a shared CPU, and keeps a
/// suspended demo from running flat out when it resumes.
const MAX_BACKLOG: Duration = Duration::from_millis(250);

/// Says when the next batch arrives. Times count from the start of the traffic.
pub struct Pace {
    load: f64,
    due: Duration,
    busy: Duration,
}

impl Pace {
    /// `load` is above 0 and up to 1.
    pub fn new(load: f64) -> Self {
        Self {
            load,
            due: Duration::ZERO,
            busy: Duration::ZERO,
        }
    }

    pub fn is_due(&self, now: Duration) -> bool {
        now >= self.due
    }

    /// Notes the times of a batch.
    pub fn worked(&mut self, began: Duration, ended: Duration) {
        let busy = ended - began;
        self.busy += busy;
        let rest = busy.div_f64(self.load) - busy;
        // A batch that was suspended half way must not silence the worker for as long again.
        let rest = rest.min(MAX_BACKLOG * 8);
        self.due = self.due.max(began.saturating_sub(MAX_BACKLOG)) + busy + rest;
    }

    /// The time in batches so far.
    pub fn busy(&self) -> Duration {
        self.busy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_share_holds_on_a_shared_cpu() {
        for load in [0.05, 0.25, 0.5, 0.75] {
            let mut random = fastrand::Rng::with_seed(6);
            let (mut pace, mut now) = (Pace::new(load), Duration::ZERO);
            while now < Duration::from_secs(20) {
                let began = now;
                let is_preempted = random.u32(..400) == 0;
                now += Duration::from_micros(if is_preempted { 8000 } else { 20 });
                if pace.is_due(began) {
                    pace.worked(began, now);
                }
            }
            let share = pace.busy().div_duration_f64(now);
            assert!((share - load).abs() < 0.005, "{share} for {load}");
        }
    }
}
