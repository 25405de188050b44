//! When a thread's work cannot be told from its waiting.

use std::sync::Arc;

use crate::snapshot::{HiddenInput, Instance, Node, Role};

/// A share of time that is in doubt by less than this is still shown.
const MOST_UNEXPLAINED: f64 = 0.05;
/// A sleep also takes CPU time, so less of that is tolerated.
const MOST_ASLEEP_WHILE_BUSY: f64 = 0.03;
/// Counting may take longer than it does in a tight loop, so less of that is tolerated too.
const MOST_IN_COUNTING: f64 = 0.03;
/// The kernel lets a timer be this many seconds late, so few sleeps are shorter.
const SHORTEST_SLEEP: f64 = 50e-6;
/// A producer may be waiting for room, if its queue is full for this percentage of the time.
const OFTEN_FULL: f64 = 10.0;
/// An adapter tells of its rounds up to this many seconds late.
const LAG: f64 = 0.012;
/// A queue that brings less than this part of a thread's packets only carries messages.
const LEAST_OF_THE_PACKETS: u64 = 100;
/// The hook's cost is known for a quiet moment, and is up to three times that in a slow one. From this
/// share of a thread's work on, that would show.
const MOST_IN_THE_HOOK: f64 = 0.1;

/// Why a thread has no busy share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// None of its dispatches was seen.
    NoHook,
    /// The same, and it has hardly run.
    Asleep,
    /// It takes packets from this ring.
    Ring(Arc<str>),
    /// It drops nothing, though it feeds this ring and that is often full.
    FullRing(Arc<str>),
    /// It may get packets unseen.
    Hidden(HiddenInput),
    /// It sends packets that no burst has brought.
    Sends,
    /// It runs for long between empty polls.
    RunsElsewhere,
    /// It sleeps in rounds that have packets.
    Sleeps,
    /// Its rounds are mostly short polls in vain, and so much of them is the hook's time.
    ShortPolls,
}

/// Where rounds are inferred from bursts: the share of those that were in rounds with packets. Each
/// of the others is followed by an empty poll of the node between them.
pub(super) fn share_of_busy_bursts(worker: &Instance) -> Option<f64> {
    let between = &worker.rounds.as_ref()?.guess.as_ref()?.node;
    let (mut bursts, mut idle_bursts) = (0.0, 0.0);
    for node in &worker.nodes {
        match node.name == *between {
            true => idle_bursts += node.empty_polls as f64,
            false => bursts += node.calls as f64 + node.empty_polls as f64,
        }
    }
    Some((1.0 - idle_bursts / f64::max(bursts, 1.0)).max(0.0))
}

/// The seconds that counting adds to a thread's rounds with packets, if they are much of those rounds.
fn swamping_time(worker: &Instance, ticks_per_second: f64) -> Option<f64> {
    let (share, rounds) = (share_of_busy_bursts(worker)?, worker.rounds.as_ref()?);
    let (ran, waited) = (worker.cpu_seconds?, worker.preempted_seconds.unwrap_or(0.0));
    let busy = rounds.busy_ticks as f64 * ran / (ran + waited).max(f64::MIN_POSITIVE);
    let counting = share * worker.unmeasured_ticks;
    let sampling = share * worker.overhead_ticks - counting;
    let has_quiet_queues = worker
        .nodes
        .iter()
        .any(|node| node.empty_polls > node.calls);
    let is_much = counting > MOST_IN_THE_HOOK * (busy - sampling) + LAG * ticks_per_second;
    (has_quiet_queues && is_much).then_some(counting / ticks_per_second)
}

impl Doubt {
    /// The reason, and what would show the figure.
    pub fn text(&self) -> String {
        const HOOK: &str =
            "`perfmon profile` shows what it runs, and a hook in its loop would show the rest";
        let (reason, remedy) = match self {
            Self::Asleep => return "it made no dispatch, and hardly ran".into(),
            Self::NoHook => ("no dispatch of it was seen".into(), HOOK),
            Self::Ring(name) => (
                format!("it polls the ring {name} with no call to wrap"),
                HOOK,
            ),
            Self::FullRing(name) => (
                format!("it may be waiting for room in the ring {name}"),
                HOOK,
            ),
            Self::Hidden(HiddenInput::StaticVhost) => (
                "vhost-user is linked into the program, with no call to wrap".into(),
                "link DPDK as shared libraries, or see `perfmon profile`",
            ),
            Self::Hidden(HiddenInput::UnknownRing) => (
                "a ring has traffic, and no hardware watchpoint could be had to find its threads"
                    .into(),
                "`perfmon doctor` says how to allow perf events",
            ),
            Self::Hidden(HiddenInput::WaitingBurst) => {
                ("it has its event device wait for events".into(), HOOK)
            }
            Self::Hidden(HiddenInput::SilentNode) => (
                "it polls a node that returns 0 whatever it has done, as tls-async-process does"
                    .into(),
                "see `perfmon profile`",
            ),
            Self::Sends => (
                "it sends packets that it makes, or takes from a ring".into(),
                HOOK,
            ),
            Self::RunsElsewhere => (
                "between empty polls it runs other code, or naps very often".into(),
                HOOK,
            ),
            Self::ShortPolls => (
                "it polls so many quiet queues for each packet that counting them hides its work"
                    .into(),
                "`perfmon profile` shows what it runs",
            ),
            Self::Sleeps => ("it is off its CPU with packets in hand".into(), HOOK),
        };
        format!("its work cannot be told from its waiting, since {reason}: {remedy}")
    }

    /// The reason, if this thread has no busy share.
    pub(super) fn of(worker: &Instance, ticks_per_second: f64) -> Option<Self> {
        let rounds = worker.rounds.as_ref();
        if let Some(hidden) = rounds.and_then(|rounds| rounds.hidden_input) {
            return Some(Self::Hidden(hidden));
        }
        let guess = rounds.and_then(|rounds| rounds.guess.as_ref());
        if guess.is_none() && !worker.has_no_hook {
            return None;
        }
        let least = worker.packets() / LEAST_OF_THE_PACKETS;
        let mut drained = (worker.queues.iter()).filter(|queue| queue.role == Role::Consumer);
        if let Some(ring) = drained.find(|queue| !queue.is_of_a_port && queue.packets > least) {
            return Some(Self::Ring(ring.name.clone()));
        }
        let Some((rounds, guess)) = rounds.zip(guess) else {
            let has_slept =
                (worker.cpu_seconds).is_some_and(|ran| ran < MOST_UNEXPLAINED * worker.seconds);
            return Some(if has_slept {
                Self::Asleep
            } else {
                Self::NoHook
            });
        };
        let fed = || {
            (worker.queues.iter())
                .filter(|queue| queue.role == Role::Producer && !queue.is_of_a_port)
        };
        let passed_on: f64 = fed().map(|queue| queue.packets as f64).sum();
        let full = fed().find(|queue| queue.packets > 0 && queue.full_percent() >= OFTEN_FULL);
        if let Some(ring) = full.filter(|_| passed_on > 0.9 * worker.packets() as f64) {
            return Some(Self::FullRing(ring.name.clone()));
        }
        let [busy, waiting, sending] =
            [rounds.busy_ticks, guess.waiting_ticks, guess.sending_ticks]
                .map(|ticks| ticks as f64 / ticks_per_second);
        let wall = worker.dispatching_seconds();
        let is_much = |seconds: f64, share: f64| seconds > share * wall + LAG;
        let Some(on_cpu) = worker.cpu_seconds else {
            return is_much(sending, MOST_UNEXPLAINED).then_some(Self::Sends);
        };
        let awake = on_cpu + worker.preempted_seconds.unwrap_or(0.0);
        // Its busy time includes its waits for a CPU, and its polls do not.
        let explained = busy * on_cpu / awake.max(f64::MIN_POSITIVE) + waiting;
        let unexplained = on_cpu - explained - worker.seconds_before_hook;
        if is_much(unexplained, MOST_UNEXPLAINED) {
            return Some(match 2.0 * sending > unexplained {
                true => Self::Sends,
                false => Self::RunsElsewhere,
            });
        }
        // Counting takes CPU time, so it is held to the time for which the thread had its CPU.
        if swamping_time(worker, ticks_per_second)
            .is_some_and(|time| is_much(time, MOST_IN_COUNTING * worker.available_share()))
        {
            return Some(Self::ShortPolls);
        }
        // A hypervisor's turns are neither, so only a thread that has slept can be in doubt. After
        // a sleep it may wait for its CPU, and then only their number shows.
        let waits = worker.nodes.iter().find(|node| node.name == guess.node);
        let sleeps_in_calls = worker
            .sleeps
            .saturating_sub(waits.map_or(0, |node| node.empty_polls));
        let asleep = (busy - awake).max(sleeps_in_calls as f64 * SHORTEST_SLEEP);
        (worker.sleeps > 0 && is_much(asleep, MOST_ASLEEP_WHILE_BUSY)).then_some(Self::Sleeps)
    }

    /// The reason, if this node stands for the time between bursts and that may include waits.
    pub(super) fn of_node(worker: &Instance, node: &Node, ticks_per_second: f64) -> Option<Self> {
        let rounds = worker.rounds.as_ref()?;
        let guess = (rounds.guess.as_ref()).filter(|guess| guess.node == node.name)?;
        let is_much = |ticks: u64| ticks as f64 > MOST_UNEXPLAINED * rounds.busy_ticks as f64;
        Self::of(worker, ticks_per_second)
            .or(is_much(guess.sending_ticks).then_some(Self::Sends))
            .or(is_much(guess.holding_ticks / 2).then_some(Self::RunsElsewhere))
            .or(swamping_time(worker, ticks_per_second).map(|_| Self::ShortPolls))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::snapshot::{Guess, Rounds};

    /// It has 500,000 rounds with packets in 3 seconds, and as many without. A tick is a nanosecond.
    fn doubt(quiet_queues: u64, round_ns: u64) -> Option<Doubt> {
        const ROUNDS: u64 = 500_000;
        let node = |name: &str, calls, empty_polls| Node {
            name: name.into(),
            calls,
            empty_polls,
            ..Node::default()
        };
        let counting = (2 * ROUNDS * (quiet_queues + 1)) as f64 * 4.4;
        let worker = Instance {
            seconds: 3.0,
            cpu_seconds: Some(3.0),
            unmeasured_ticks: counting,
            overhead_ticks: counting,
            nodes: vec![
                node("application", ROUNDS, ROUNDS * (quiet_queues + 1)),
                node("busy", ROUNDS, ROUNDS),
                node("quiet", 0, 2 * ROUNDS * quiet_queues),
            ],
            rounds: Some(Rounds {
                busy_ticks: ROUNDS * round_ns,
                hidden_input: None,
                guess: Some(Guess {
                    node: "application".into(),
                    waiting_ticks: 3_000_000_000 - ROUNDS * round_ns,
                    ..Guess::default()
                }),
            }),
            ..Instance::default()
        };
        Doubt::of(&worker, 1e9)
    }

    #[test]
    fn many_quiet_polls_hide_the_work_also_while_the_machine_is_slow() {
        // The rounds of a program that does nothing else, in a quiet and in a slow moment.
        assert_eq!(doubt(64, 550), Some(Doubt::ShortPolls));
        assert_eq!(doubt(64, 1780), Some(Doubt::ShortPolls));
        assert_eq!([doubt(64, 4000), doubt(4, 550)], [None, None]);
    }
}
