//! Model-checks the two lock-free protocols: the very source files, on loom's atomics.

#[allow(dead_code)]
#[path = "../../src/probe/mailbox.rs"]
mod mailbox;
#[allow(dead_code)]
#[path = "../../src/probe/sums.rs"]
mod sums;
mod sync;

use std::sync::atomic::Ordering::Relaxed;

use loom::thread;

use mailbox::{Limit, Mailbox, Signals, State};
use sums::{CALLS_SHIFT, Measured, Unmeasured};
use sync::{Arc, AtomicU64};

/// An order is the limit to run with, or none to go idle. The limit 2 is that of a traced run.
struct Line {
    mailbox: Mailbox<Option<u32>>,
    signals: Signals,
}

impl Line {
    fn new() -> Arc<Self> {
        Arc::new(Self {
            mailbox: Mailbox::new(),
            signals: Signals::default(),
        })
    }

    fn post(&self, order: Option<u32>) {
        self.mailbox.post(Arc::new(order), &self.signals);
    }

    /// A whole dispatch of node 0, as the inline path makes it. Returns the order that it ran under.
    fn dispatch(&self, held: &mut Option<u32>) -> Option<u32> {
        let signals = &self.signals;
        let state = signals.state.load(Relaxed);
        if state == State::Idle.word() {
            return None;
        }
        let has_limit = signals.limit.load(Relaxed) != 0 || signals.traced_limit.load(Relaxed) != 0;
        if state != State::Ready.word() || !has_limit {
            self.mailbox.collect(signals, |order| {
                *held = order.map_or(*held, |order| *order);
                held.map(|nodes| Limit {
                    nodes,
                    is_traced: nodes == 2,
                })
            });
        }
        held.inspect(|_| signals.set(State::Ready))
    }
}

#[test]
fn the_first_dispatch_after_a_command_follows_its_order() {
    for orders in [
        [Some(1), None],
        [None, Some(2)],
        [Some(1), Some(2)],
        [Some(2), Some(1)],
    ] {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(move || {
            let line = Line::new();
            line.post(orders[0]);
            let commands = thread::spawn({
                let line = line.clone();
                move || line.post(orders[1])
            });
            let mut held = None;
            line.dispatch(&mut held);
            line.dispatch(&mut held);
            commands.join().unwrap();
            assert_eq!(line.dispatch(&mut held), orders[1]);
        });
    }
}

fn words<const N: usize>(values: [u64; N]) -> Arc<[AtomicU64; N]> {
    Arc::new(values.map(AtomicU64::new))
}

#[test]
fn a_snapshot_holds_whole_dispatches_or_says_that_it_does_not() {
    loom::model(|| {
        let sums = words([0; 4]);
        let worker = thread::spawn({
            let sums = sums.clone();
            move || (0..2).for_each(|_| Measured(&*sums).record(7, &[100, 30]))
        });
        let mut values = [0; 2];
        let seen = Measured(&*sums).read(&mut values);
        assert_eq!(seen.packets, 7 * seen.samples);
        assert!(seen.samples <= 2);
        if seen.is_whole {
            assert_eq!(values, [100 * seen.samples, 30 * seen.samples]);
        }
        worker.join().unwrap();
    });
}

#[test]
fn calls_and_packets_agree_across_a_wrap_of_their_word() {
    const CALLS: u64 = 0xffff;
    fn view([packed, calls, packets]: &[AtomicU64; 3]) -> Unmeasured<'_> {
        Unmeasured {
            packed,
            calls,
            packets,
        }
    }
    loom::model(|| {
        let sums = words([CALLS << CALLS_SHIFT | (7 * CALLS), CALLS, 7 * CALLS]);
        let worker = thread::spawn({
            let sums = sums.clone();
            move || {
                for _ in 0..2 {
                    sums::add(&sums[0], 1 << CALLS_SHIFT | 7);
                    view(&sums).checkpoint();
                }
            }
        });
        let (calls, packets) = view(&sums).read();
        assert!((CALLS..=CALLS + 2).contains(&calls), "{calls}");
        assert_eq!(packets, 7 * calls);
        worker.join().unwrap();
    });
}
