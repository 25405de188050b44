//! Shares out the locked memory for a profile's rings. A sample takes the room of its whole stack.

use std::time::Duration;

use crate::counters::{Lease, LockedMemory, SMALLEST_RING, SamplePlan, locked_memory_to_spare};

const MOST_FOR_ALL: usize = 64 << 20;
const LARGEST_RING: usize = 4 << 20;
/// A ring is to hold the samples of this many seconds, and so many at the least.
const SECONDS: f64 = 0.125;
const LEAST_SAMPLES: usize = 12;
/// The time between two drains.
const PERIODS: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(10)];

pub(super) struct Rings {
    pub plan: SamplePlan,
    spare: LockedMemory,
}

/// The bytes for one of so many workers.
fn share(spare: usize, workers: usize) -> usize {
    1 << (spare / workers.max(1))
        .clamp(SMALLEST_RING, LARGEST_RING)
        .ilog2()
}

/// The KiB of stack that the rings of so many workers have room for.
pub(super) fn affordable_stack(workers: usize) -> u32 {
    ((share(locked_memory_to_spare(MOST_FOR_ALL), workers) / LEAST_SAMPLES) >> 10) as u32
}

impl Rings {
    pub fn new(rate: u32, stack: u32, workers: usize) -> Self {
        let spare = locked_memory_to_spare(MOST_FOR_ALL);
        let mut plan = SamplePlan {
            rate,
            stack_bytes: stack << 10,
            ring_bytes: 0,
        };
        let samples = LEAST_SAMPLES.max((SECONDS * f64::from(rate)) as usize);
        let wanted = (samples * plan.record_bytes()).next_power_of_two();
        plan.ring_bytes = wanted.clamp(SMALLEST_RING, share(spare, workers));
        Self {
            plan,
            spare: LockedMemory::new(spare),
        }
    }

    /// A worker that comes when all has been given out gets the smallest ring.
    pub fn take(&self) -> (SamplePlan, Option<Lease>) {
        let mut plan = self.plan;
        let lease = self.spare.take(plan.ring_bytes);
        if lease.is_none() {
            plan.ring_bytes = SMALLEST_RING;
        }
        (plan, lease)
    }

    /// How often a ring of this size must be drained.
    pub fn period(&self, ring_bytes: usize) -> Duration {
        let samples = (ring_bytes / self.plan.record_bytes()) as u32;
        (Duration::from_secs(1) * samples / self.plan.rate / 4).clamp(PERIODS[0], PERIODS[1])
    }

    /// That with no ring.
    pub const LONGEST_PERIOD: Duration = PERIODS[1];
}
