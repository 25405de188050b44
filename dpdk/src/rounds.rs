//! Tells from a thread's bursts when it works, and gives that work to `application`.
//!
//! A burst that brings packets begins a call of `application`. That lasts until another brings
//! more, or until a whole round of polls has found none, and the bursts in between are left out of it:
//!
//! ```text
//!   | rx-p0q0 | application | rx-p1q0 | application | tx-p1q0 | application | rx-p0q0 | application |
//!       32       a call of 32    empty    the same call    32     the same call   empty     an empty poll
//!   |<------------------------------------ working ------------------------------->|<------ waiting
//! ```
//!
//! A thread that is working reads no clock. One that waits has the time for it. If it then still has
//! packets in hand, its call lingers for a few polls, and goes on if it sends them.

use std::cell::Cell;
use std::time::Duration;

use perfmon_plugin::internal::clock::ticks;
use perfmon_plugin::internal::snapshot::HiddenInput;
use perfmon_plugin::internal::{Hook, Outcome, Switch, Tracing};

use crate::bindings::NO_KEY;

/// A loop that only waits goes from one poll to the next within this. A longer step may be work.
const LONGEST_STEP: Duration = Duration::from_nanos(500);
/// With packets in hand, a step may be work if it takes this much more than twice the shortest
/// before the same queue, or else the second of these.
const STEP_JITTER: Duration = Duration::from_nanos(30);
const LONGEST_STEP_IN_HAND: Duration = Duration::from_nanos(200);
/// A longer step than this may be a sleep, which only the thread's CPU time can tell.
const SHORTEST_SLEEP: Duration = Duration::from_micros(50);
/// The rounds of polls for which a call lingers.
const LINGERING_ROUNDS: u32 = 4;
/// A longer poll was preempted, or slept.
const LONGEST_POLL: Duration = Duration::from_micros(200);
/// A thread that made no burst for this long had stopped forwarding. One that had no packets for
/// this long has freed those that it did not send.
const PAUSE: Duration = Duration::from_millis(100);
/// More than any thread holds. The rest of what it received and did not send, it has dropped.
const MOST_IN_HAND: u64 = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Its polls find nothing.
    Waiting,
    /// A call of `application` is under way.
    Working,
    /// It sends packets that no burst has brought, and may wait for them in between.
    Sending,
}

/// A burst, before it is made.
#[derive(Clone, Copy)]
pub struct Request {
    pub is_send: bool,
    /// Whether it is a send that has packets.
    pub is_offering: bool,
}

#[repr(C)]
pub struct Rounds {
    pub hook: &'static Hook,
    application: u32,
    phase: Cell<Phase>,
    /// The polls in vain that will end the call, and those of a whole round.
    polls_left: Cell<u32>,
    pub queues_polled: Cell<u32>,
    /// The node that brought the call's packets. Its next poll begins another round.
    input: Cell<u32>,
    /// While it waits: the polls for which the call still lingers.
    lingering: Cell<u32>,
    /// Received and not yet sent. What is sent beyond those, the application has made itself.
    packets_in_hand: Cell<u64>,
    /// What the call came to, for a profile and a watch.
    call: Cell<Outcome>,
    /// Whether a dispatch of `application` is open.
    is_open: Cell<bool>,
    /// The time up to this tick is in `spent`, or has been told.
    since: Cell<u64>,
    /// The ticks of each phase that the hook has not been told of, and those of long steps while a
    /// call lingers.
    spent: [Cell<u64>; 4],
    last_empty_poll: Cell<u64>,
    last_work: Cell<u64>,
    limits: Limits,
}

/// The durations above, in ticks.
struct Limits {
    longest_step: u64,
    step_jitter: u64,
    longest_step_in_hand: u64,
    shortest_sleep: u64,
    longest_poll: u64,
    pause: u64,
}

impl Rounds {
    pub fn new(hook: &'static Hook, application: u32, ticks_per_second: f64) -> Self {
        let in_ticks = |time: Duration| (time.as_secs_f64() * ticks_per_second) as u64;
        Self {
            hook,
            application,
            phase: Cell::new(Phase::Waiting),
            polls_left: Cell::new(1),
            queues_polled: Cell::new(1),
            packets_in_hand: Cell::new(0),
            call: Cell::default(),
            is_open: Cell::new(false),
            since: Cell::new(0),
            spent: Default::default(),
            last_empty_poll: Cell::new(0),
            last_work: Cell::new(0),
            input: Cell::new(NO_KEY),
            lingering: Cell::new(0),
            limits: Limits {
                longest_step: in_ticks(LONGEST_STEP),
                step_jitter: in_ticks(STEP_JITTER),
                longest_step_in_hand: in_ticks(LONGEST_STEP_IN_HAND),
                shortest_sleep: in_ticks(SHORTEST_SLEEP),
                longest_poll: in_ticks(LONGEST_POLL),
                pause: in_ticks(PAUSE),
            },
        }
    }

    /// Whether its next burst may try the quick way, with the two methods below.
    pub fn is_quick(&self) -> bool {
        self.phase.get() != Phase::Waiting && !self.hook.has_suspended_sample()
    }

    /// Goes from `application` to a burst's node. If it returns false, nothing has changed.
    ///
    /// # Safety
    /// This is its thread, and it [is quick](Self::is_quick).
    #[inline(always)]
    pub unsafe fn try_begin_burst(&self, tracing: Tracing, node: u32) -> bool {
        // SAFETY: passed on from the caller.
        unsafe { (self.hook).try_switch(tracing, Switch::Suspend, self.call.get(), node) }
    }

    /// Goes back, likewise.
    ///
    /// # Safety
    /// [`Self::try_begin_burst`] has succeeded.
    #[inline(always)]
    pub unsafe fn try_end_burst(
        &self,
        tracing: Tracing,
        is_send: bool,
        node: u32,
        moved: u16,
    ) -> bool {
        let (outcome, in_hand) = (Outcome::of(moved.into()), self.packets_in_hand.get());
        let (switch, is_usual) = match (is_send, moved) {
            (true, _) => (Switch::Resume, moved != 0 && u64::from(moved) <= in_hand),
            (false, 0) => (Switch::Resume, !self.ends_round(node)),
            (false, _) => (Switch::BeginCall, self.phase.get() == Phase::Working),
        };
        if !is_usual {
            return false;
        }
        // SAFETY: passed on from the caller.
        if !unsafe { (self.hook).try_switch(tracing, switch, outcome, self.application) } {
            return false;
        }
        match (is_send, moved) {
            (true, _) => self.packets_in_hand.set(in_hand - u64::from(moved)),
            (false, 0) => self.polls_left.update(|polls| polls - 1),
            (false, _) => self.take(node, moved),
        }
        true
    }

    #[inline(always)]
    fn ends_round(&self, node: u32) -> bool {
        node == self.input.get() || self.polls_left.get() <= 1
    }

    #[inline(always)]
    fn take(&self, node: u32, packets: u16) {
        self.input.set(node);
        (self.packets_in_hand).update(|in_hand| in_hand.wrapping_add(packets.into()));
        self.polls_left.set(self.queues_polled.get());
        self.call.set(Outcome::new(packets.into(), true));
    }

    /// Ends what `application` has open, before any burst. `shortest_step` is the fewest ticks that
    /// the thread has taken to come to this queue while it waited.
    pub fn end_application(&self, request: Request, shortest_step: &Cell<u32>) {
        let was_open = self.is_open.replace(false);
        if self.phase.get() != Phase::Waiting {
            return self.hook.suspend(self.call.get());
        }
        let step = self.lap();
        if was_open && request.is_offering {
            self.end_step_before_send(step);
        } else if was_open {
            self.end_step_before_poll(step, shortest_step);
        }
    }

    fn end_step_before_send(&self, step: u64) {
        let is_lingering = self.lingering.get() > 0;
        self.begin_to_send();
        self.spend(self.phase.get(), step);
        if is_lingering {
            self.hook.suspend(self.call.get());
        } else if self.phase.get() == Phase::Working && step > self.limits.longest_step {
            // It has worked on packets that it had kept for long, and not just flushed them.
            self.hook.count_call_in_parts(self.application, 0);
            self.hook.suspend(self.call.get());
        } else {
            self.hook.end(0);
        }
    }

    fn end_step_before_poll(&self, step: u64, shortest: &Cell<u32>) {
        let limits = &self.limits;
        let usual = 2 * u64::from(shortest.get()) + limits.step_jitter;
        shortest.update(|shortest| shortest.min(step.try_into().unwrap_or(u32::MAX)));
        if self.lingering.get() == 0 {
            self.spend(
                Phase::Waiting,
                if step > limits.longest_step { 0 } else { step },
            );
            return self.hook.end(0);
        }
        self.hook.discard_part(self.application);
        if step > usual.min(limits.longest_step_in_hand) && step < limits.shortest_sleep {
            // It may be working through its packets, or pausing.
            self.spent[3].update(|spent| spent + step);
            return self.linger();
        }
        self.spend(
            Phase::Waiting,
            if step > limits.longest_step { 0 } else { step },
        );
        self.lingering.update(|polls| polls - 1);
    }

    fn linger(&self) {
        let has_packets = self.packets_in_hand.get() != 0;
        (self.lingering).set(u32::from(has_packets) * LINGERING_ROUNDS * self.queues_polled.get());
    }

    /// Begins a step between two polls.
    fn begin_step(&self) {
        if self.lingering.get() > 0 {
            return self.hook.resume(self.application);
        }
        self.hook.finish_call();
        self.hook.begin(self.application);
    }

    /// Ends a burst's dispatch, and goes on with `application`.
    pub fn end_burst(&self, request: Request, node: u32, moved: u16) {
        (self.hook).end_with(Outcome::new(moved.into(), request.is_offering));
        self.is_open.set(true);
        match (request.is_send, moved != 0 || request.is_offering) {
            (false, true) => {
                self.enter(Phase::Working);
                self.take(node, moved);
                self.begin_call(moved.into());
            }
            (true, true) => self.after_send(moved),
            (_, false) if self.phase.get() == Phase::Waiting => self.go_on_waiting(),
            (false, false) if self.ends_round(node) => self.begin_to_wait(),
            (is_send, false) => {
                self.polls_left.update(|polls| polls - u32::from(!is_send));
                self.hook.resume(self.application);
            }
        }
    }

    fn after_send(&self, moved: u16) {
        if self.phase.get() == Phase::Waiting {
            self.begin_to_send();
        }
        let in_hand = self.packets_in_hand.get();
        let made = u64::from(moved).saturating_sub(in_hand) as u32;
        self.packets_in_hand
            .set(in_hand.saturating_sub(moved.into()));
        if self.phase.get() == Phase::Sending {
            return self.begin_call(made);
        }
        if made != 0 {
            self.hook.add_packets(self.application, made);
        }
        self.hook.resume(self.application);
    }

    fn begin_call(&self, packets: u32) {
        self.hook.finish_call();
        self.hook.count_call_in_parts(self.application, packets);
        self.hook.begin_call(self.application, self.call.get());
    }

    fn begin_to_send(&self) {
        self.enter(match self.packets_in_hand.get() {
            0 => Phase::Sending,
            _ => Phase::Working,
        });
        self.polls_left.set(1);
        if self.lingering.take() == 0 {
            self.call.set(Outcome::new(0, true));
        }
    }

    /// The poll that has shown this was not timed, and is taken to have lasted as long as the last.
    fn begin_to_wait(&self) {
        self.linger();
        self.begin_step();
        let time = self.lap();
        let poll = self.last_empty_poll.get().min(time);
        self.spend(self.phase.get(), time - poll);
        self.spend(Phase::Waiting, poll);
        self.last_work.set(self.since.get());
        self.set_phase(Phase::Waiting);
    }

    /// The clock is read last, so that the hook's own time does not make the next step look long.
    fn go_on_waiting(&self) {
        self.begin_step();
        let poll = self.lap().min(self.limits.longest_poll);
        // An interrupt must not be taken from the next round of work.
        (self.last_empty_poll).update(|last| poll.min(last + last / 8 + 8));
        self.spend(Phase::Waiting, poll);
    }

    /// The burst that is under way belongs to the new phase.
    fn enter(&self, phase: Phase) {
        if ![Phase::Waiting, phase].contains(&self.phase.get()) {
            self.spend(self.phase.get(), self.lap());
        }
        self.set_phase(phase);
    }

    fn set_phase(&self, phase: Phase) {
        let last = self.phase.replace(phase);
        if (last == Phase::Sending) != (phase == Phase::Sending) {
            (self.hook).excuse_node((phase == Phase::Sending).then_some(self.application));
        }
    }

    /// The ticks since the last lap. The clocks of two CPUs may differ, so it may be 0.
    fn lap(&self) -> u64 {
        let now = ticks();
        now.saturating_sub(self.since.replace(now))
    }

    fn spend(&self, phase: Phase, ticks: u64) {
        let place = match phase {
            Phase::Working => 0,
            Phase::Waiting => 1,
            Phase::Sending => 2,
        };
        self.spent[place].update(|spent| spent + ticks);
    }

    /// For the first burst of an epoch, before [`Self::end_application`]. `has_polled` says whether
    /// the thread has lately tried to receive.
    pub fn end_epoch(&self, has_polled: bool) {
        let in_hand = self.packets_in_hand.get().min(MOST_IN_HAND);
        self.packets_in_hand.set(in_hand);
        if self.phase.get() == Phase::Waiting {
            if self.since.get().saturating_sub(self.last_work.get()) > self.limits.pause {
                self.packets_in_hand.set(0);
            }
            return;
        }
        let time = self.lap();
        if time > self.limits.pause && in_hand == 0 {
            self.hook.suspend(Outcome::of(0));
            return self.forget_call();
        }
        if !has_polled && in_hand == 0 {
            self.set_phase(Phase::Sending);
        }
        self.spend(self.phase.get(), time);
    }

    /// Tells the hook how its time has been spent.
    pub fn tell(&self, hidden_input: Option<HiddenInput>) {
        let spent = self.spent.each_ref().map(Cell::take);
        self.hook.add_guess(self.application, spent, hidden_input);
    }

    fn forget_call(&self) {
        self.hook.cancel();
        self.is_open.set(false);
        self.lingering.set(0);
        self.set_phase(Phase::Waiting);
    }

    /// What was open belongs to a run that has ended.
    pub fn restart(&self) {
        self.forget_call();
        self.packets_in_hand.set(0);
        self.spent.iter().for_each(|spent| spent.set(0));
    }
}
