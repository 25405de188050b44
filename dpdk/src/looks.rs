//! One look at all that the program may lose, and the requests for such looks.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use perfmon_plugin::{DropKind, Error, Perfmon};

use crate::dpdk::Dpdk;
use crate::drop_nodes::DropNodes;
use crate::pools;
use crate::ports::Ports;
use crate::ring_losses::{Balances, RingLosses};
use crate::rings::Rings;
use crate::scanner::Scanner;
use crate::tallies::Flow;

const PATIENCE: Duration = Duration::from_millis(100);
/// A driver may ask its firmware for its counters, and is then left alone for so many times as long.
const DRIVERS_REST: u32 = 20;
const LONGEST_REST: Duration = Duration::from_millis(200);
/// The looks from one search for threads that have ended to the next.
const LOOKS_A_ROLL_CALL: u64 = 200;

/// The library's thread asks, and the scanner's looks, since only that one may read DPDK's memory.
#[derive(Default)]
pub struct Requests {
    state: Mutex<State>,
    answered: Condvar,
}

#[derive(Default)]
struct State {
    /// The number of the stretch of looks, while they are wanted.
    series: Option<u64>,
    asked: u64,
    answered: u64,
    was_whole: bool,
}

impl Requests {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns whether a whole look has been made.
    pub fn ask(&self, is_wanted: bool, wake: impl FnOnce()) -> bool {
        let mut state = self.state();
        state.asked += 1;
        let asked = state.asked;
        state.series = state.series.or(Some(asked)).filter(|_| is_wanted);
        wake();
        let is_waiting = |state: &mut State| is_wanted && state.answered < asked;
        let waited = self
            .answered
            .wait_timeout_while(state, PATIENCE, is_waiting);
        let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.answered == asked && state.was_whole
    }

    /// The series that is wanted, and the request that waits.
    pub fn pending(&self) -> (Option<u64>, Option<u64>) {
        let state = self.state();
        (
            state.series,
            (state.answered < state.asked).then_some(state.asked),
        )
    }

    pub fn answer(&self, request: u64, was_whole: bool) {
        let mut state = self.state();
        (state.answered, state.was_whole) = (request, was_whole);
        self.answered.notify_all();
    }
}

/// What is kept from the first look of a series to its last.
pub struct Series {
    pub number: u64,
    dpdk: &'static Dpdk,
    ports: Ports,
    drop_nodes: DropNodes,
    ring_losses: RingLosses,
    looks: u64,
    drivers_due: Instant,
    drivers_took: Duration,
}

impl Series {
    pub fn new(number: u64, dpdk: &'static Dpdk) -> Self {
        Self {
            number,
            dpdk,
            ports: Ports::new(dpdk),
            drop_nodes: DropNodes::default(),
            ring_losses: RingLosses::default(),
            looks: 0,
            drivers_due: Instant::now(),
            drivers_took: Duration::ZERO,
        }
    }

    /// Returns false if a port was not read this time.
    ///
    /// # Safety
    /// EAL has started, and does not clean up meanwhile.
    pub unsafe fn look(
        &mut self,
        scanner: &Scanner,
        rings: &mut Rings,
        perfmon: &Perfmon,
        is_main: bool,
    ) -> Result<bool, Error> {
        let balances = Balances::from_iter(Flow::balances());
        // SAFETY: passed on from the caller.
        unsafe { rings.look() };
        self.drop_nodes.look(scanner);
        self.ports.read_queues(perfmon)?;
        self.drop_nodes.pass_on(self.ports.lost_in_sends, perfmon)?;
        (self.ring_losses).look(&balances, rings, self.drop_nodes.total(), perfmon)?;
        let reason = "the packets that the program itself discards are not seen";
        perfmon.mark_uncounted(
            "application",
            DropKind::Dropped,
            (!self.drop_nodes.are_counted).then_some(reason),
        )?;
        self.looks += 1;
        if self.looks.is_multiple_of(LOOKS_A_ROLL_CALL) {
            Flow::free_those_of_ended_threads();
        }
        // SAFETY: passed on from the caller.
        unsafe { pools::read(self.dpdk, perfmon) }?;
        let began = Instant::now();
        if began < self.drivers_due {
            return Ok(false);
        }
        // SAFETY: passed on from the caller.
        let is_whole = unsafe { self.ports.read_drivers(perfmon, is_main) };
        // One slow reading may have been preempted.
        let took = began.elapsed();
        let usual = took.min(std::mem::replace(&mut self.drivers_took, took));
        self.drivers_due = began + (DRIVERS_REST * usual).min(LONGEST_REST);
        is_whole
    }
}
