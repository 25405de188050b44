//! What only the host knows, and the thread that asks it to bring that up to date.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::gauges::Gauges;
use super::{MAX_NAME, Services};
use crate::clock::ticks;
use crate::error::{Code, Error};
use crate::sys::thread::{self, lock};

const PERIOD: Duration = Duration::from_millis(5);
/// It rests longer after a look that takes much CPU time: this many times that.
const REST: u32 = 20;
/// For how long a command waits for a look.
const PATIENCE: Duration = Duration::from_millis(250);
/// Some seconds of each.
const MOST_READINGS: usize = 1024;
const MOST_BARRIERS: usize = 4096;

/// It is told whether more looks will follow, and returns whether all is now up to date.
pub(crate) type LookCallback = Box<dyn FnMut(bool) -> bool + Send>;

/// The packets that had been missed or refused by some moment.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub ticks: u64,
    pub overflowed: u64,
    /// The part of them that was missed.
    pub missed: u64,
}

#[derive(Default)]
pub(crate) struct Facts {
    gauges: Mutex<Gauges>,
    callback: Mutex<Option<LookCallback>>,
    looks: Mutex<Looks>,
    changed: Condvar,
    /// The latest holders of the barrier, each with the tick from which it held it.
    barriers: Mutex<VecDeque<(u64, Arc<str>)>>,
}

#[derive(Default)]
struct Looks {
    has_callback: bool,
    readers: usize,
    has_thread: bool,
    /// The number of the last request for a look, and of the last that was met.
    asked: u64,
    answered: u64,
    readings: VecDeque<Reading>,
}

/// While any of these lives, the host is asked to keep its gauges up to date.
pub(crate) struct Interest(Arc<Facts>);

impl Drop for Interest {
    fn drop(&mut self) {
        lock(&self.0.looks).readers -= 1;
        self.0.changed.notify_all();
    }
}

impl Facts {
    pub fn gauges(&self) -> MutexGuard<'_, Gauges> {
        lock(&self.gauges)
    }

    pub fn set_callback(&self, callback: LookCallback) -> Result<(), Error> {
        let mut looks = lock(&self.looks);
        if looks.readers > 0 {
            let message = "please stop first: the callback must be there when a run starts";
            return Err(Error::new(Code::State, message));
        }
        looks.has_callback = true;
        drop(looks);
        *lock(&self.callback) = Some(callback);
        Ok(())
    }

    /// Returns after the first look.
    pub fn take_interest(self: &Arc<Self>, services: &Services) -> Result<Interest, Error> {
        let mut looks = lock(&self.looks);
        looks.readers += 1;
        let needs_thread = looks.has_callback && !std::mem::replace(&mut looks.has_thread, true);
        drop(looks);
        let (interest, own) = (Interest(self.clone()), self.clone());
        if needs_thread {
            let spawned = services.spawn("perfmon-look", move || own.look_while_wanted());
            spawned.inspect_err(|_| lock(&self.looks).has_thread = false)?;
        }
        self.refresh();
        Ok(interest)
    }

    /// Waits for a look that begins after this call. Returns false if the host is too slow.
    pub fn refresh(&self) -> bool {
        let mut looks = lock(&self.looks);
        if !looks.has_thread || looks.readers == 0 {
            return true;
        }
        looks.asked += 1;
        let asked = looks.asked;
        self.changed.notify_all();
        let is_waiting = |looks: &mut Looks| looks.answered < asked && looks.readers > 0;
        let waited = self.changed.wait_timeout_while(looks, PATIENCE, is_waiting);
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    fn look_while_wanted(&self) {
        let call = |is_wanted| {
            lock(&self.callback)
                .as_mut()
                .is_some_and(|callback| callback(is_wanted))
        };
        let cpu_time = || thread::cpu_time(thread::id()).unwrap_or_default();
        loop {
            let (asked, began) = (lock(&self.looks).asked, cpu_time());
            let is_fresh = call(true);
            if is_fresh {
                self.take_reading();
            }
            let period = PERIOD.max(REST * cpu_time().saturating_sub(began));
            let mut looks = lock(&self.looks);
            if is_fresh {
                looks.answered = asked;
                self.changed.notify_all();
            }
            let is_resting = |looks: &mut Looks| looks.asked == asked && looks.readers > 0;
            let waited = self.changed.wait_timeout_while(looks, period, is_resting);
            if waited.unwrap_or_else(PoisonError::into_inner).0.readers > 0 {
                continue;
            }
            call(false);
            self.gauges().forget_totals();
            let mut looks = lock(&self.looks);
            looks.readings.clear();
            if looks.readers == 0 {
                looks.has_thread = false;
                return;
            }
        }
    }

    fn take_reading(&self) {
        let Some([missed, overflowed]) = self.gauges().overflowed() else {
            return;
        };
        let readings = &mut lock(&self.looks).readings;
        if readings.len() == MOST_READINGS {
            readings.pop_front();
        }
        readings.push_back(Reading {
            ticks: ticks(),
            overflowed,
            missed,
        });
    }

    /// For the one watch: the readings after this tick. A host with no callback is always up to date.
    pub fn readings_after(&self, tick: u64) -> Vec<Reading> {
        if !lock(&self.looks).has_callback {
            self.take_reading();
        }
        let readings = &lock(&self.looks).readings;
        let first = readings.partition_point(|reading| reading.ticks <= tick);
        readings.range(first..).copied().collect()
    }

    pub fn name_barrier(&self, by: &str) {
        let by = by[..by.floor_char_boundary(MAX_NAME)].into();
        let mut barriers = lock(&self.barriers);
        if barriers.len() == MOST_BARRIERS {
            barriers.pop_front();
        }
        barriers.push_back((ticks(), by));
    }

    /// What held the barrier for the longest part of these ticks.
    pub fn barrier_during(&self, time: &Range<u64>) -> Option<Arc<str>> {
        let (barriers, mut end) = (lock(&self.barriers), time.end);
        let earlier = barriers.partition_point(|(began, _)| *began < time.end);
        let mut longest = (0, None);
        for (began, by) in barriers.range(..earlier).rev() {
            let held = end.saturating_sub(time.start.max(*began));
            if held > longest.0 {
                longest = (held, Some(by.clone()));
            }
            end = *began;
            if end <= time.start {
                break;
            }
        }
        longest.1
    }
}
