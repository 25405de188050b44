//! What the kernel tells of one thread: its page faults, switches and interrupts, and where it runs, in one ring.

use std::ops::Range;
use std::sync::Arc;

use perf_event_open_sys::bindings as abi;

use super::failure::{Call, Failure};
use super::locked::{Lease, LockedMemory};
use super::permissions::{Permissions, Privilege, locked_memory_to_spare};
use super::stack::{self, CopiedStack};
use crate::machine::tracepoints::Tracepoint;
use crate::sys::perf::{Attributes, Descriptor, StackCopy, TYPE_SOFTWARE, Target, Tracing};
use crate::sys::ring::{Record, Ring};

/// Room for 2,000 faults with their stacks, and for 3,000 without.
const LARGE_RING: usize = 1 << 20;
const USUAL_RING: usize = 256 << 10;
/// Where locked memory is short, a ring may be this many times smaller.
const MOST_SHRINKAGE: usize = 16;
/// Records have no stacks if their rings would take more than this in all.
const MOST_FOR_STACKS: usize = 32 << 20;
/// Enough to get from `malloc` or a sleep to its caller.
const STACK_BYTES: u32 = 384;
/// Nothing is mapped below this.
const LOWEST_CODE: u64 = 1 << 16;
/// A ring with less room than this may have refused a record.
const NEARLY_FULL: u64 = 1024;
/// The kernel's, by their numbers.
const SOFTIRQS: [&str; 10] = [
    "HI", "TIMER", "NET_TX", "NET_RX", "BLOCK", "IRQ_POLL", "TASKLET", "SCHED", "HRTIMER", "RCU",
];
/// x86's interrupts that have no handler. Other CPUs' all have one.
const VECTORS: [(&str, &str); 3] = [
    ("local_timer", "timer"),
    ("call_function", "call from another CPU"),
    ("call_function_single", "call from another CPU"),
];

/// Something that happened to the thread.
pub(crate) enum Traced {
    /// With the address that was touched, and the instruction that did so.
    FaultBegan {
        address: u64,
        code: u64,
    },
    FaultEnded {
        is_major: bool,
    },
    /// Where a timer has found it running.
    RunsAt(u64),
    /// Where it is about to leave its CPU.
    LeavesAt(u64),
    /// Who is about to get that.
    NextTask(Arc<str>),
    LeftCpu {
        is_preempted: bool,
    },
    GotCpu,
    InterruptBegan(Arc<str>),
    InterruptEnded,
    /// It has mapped these addresses, under this name.
    Mapped(Range<u64>, String),
}

/// What an event's samples mean. A number is the offset of a tracepoint's field.
#[derive(Clone, Copy)]
enum Source {
    FaultBegan,
    FaultEnded { is_major: bool },
    Timer,
    LeavesAt,
    NextTask(usize),
    Handler(usize),
    Softirq(usize),
    Vector(&'static str),
    InterruptEnded,
}

impl Source {
    fn has_code(self) -> bool {
        matches!(self, Self::FaultBegan | Self::Timer | Self::LeavesAt)
    }

    fn is_interrupt(self) -> bool {
        matches!(
            self,
            Self::Handler(_) | Self::Softirq(_) | Self::Vector(_) | Self::InterruptEnded
        )
    }
}

/// Closing the last user of a tracepoint takes tens of milliseconds.
pub(crate) struct TracepointHold {
    _disabled: Vec<Descriptor>,
}

/// The events that this process may trace.
pub(crate) struct TracePlan {
    /// The most useful come first, and the very first has the ring.
    events: Vec<(Source, Attributes)>,
    /// What the records of an instruction take along, while there are large rings to spare.
    stack: Option<StackCopy>,
    for_large_rings: LockedMemory,
    /// What cannot be seen, and how it could be.
    pub note: Option<String>,
}

fn event(source: Source, type_id: u32, config: u64, tracing: Tracing) -> (Source, Attributes) {
    let attributes = Attributes {
        type_id,
        config: [config, 0, 0],
        tracing: Some(tracing),
        ..Attributes::default()
    };
    (source, attributes)
}

fn software(source: Source, config: u32, tracing: Tracing) -> (Source, Attributes) {
    event(source, TYPE_SOFTWARE, config.into(), tracing)
}

fn tracepoints() -> Vec<(Source, Attributes)> {
    let one = |name: &str, source: &dyn Fn(&Tracepoint) -> Option<Source>| {
        let found = Tracepoint::find(name)?;
        let kind = abi::PERF_TYPE_TRACEPOINT;
        Some(event(source(&found)?, kind, found.id, Tracing::FIELDS))
    };
    let pair = |name: &str, source: &dyn Fn(&Tracepoint) -> Option<Source>| {
        let exit = one(&format!("{name}_exit"), &|_| Some(Source::InterruptEnded));
        Some([one(&format!("{name}_entry"), source)?, exit?])
    };
    let switch = one("sched/sched_switch", &|it| {
        it.offset_of("char next_comm[").map(Source::NextTask)
    });
    let handlers = pair("irq/irq_handler", &|it| {
        it.offset_of("__data_loc char[] name;").map(Source::Handler)
    });
    let softirqs = pair("irq/softirq", &|it| {
        it.offset_of("unsigned int vec;").map(Source::Softirq)
    });
    let vectors = VECTORS.map(|(vector, name)| {
        pair(&format!("irq_vectors/{vector}"), &|_| {
            Some(Source::Vector(name))
        })
    });
    let pairs = [handlers, softirqs].into_iter().chain(vectors).flatten();
    switch.into_iter().chain(pairs.flatten()).collect()
}

impl TracePlan {
    /// Switching a tracepoint on or off interrupts every CPU, so a light plan has none.
    pub fn find(is_light: bool, has_timer: bool, workers: usize) -> Self {
        if let Err(reason) = Privilege::User.check() {
            let note = format!(
                "No cause can be seen, and a stall of a worker that has no packets is taken for an \
                 idle sleep: {reason}."
            );
            return Self {
                events: Vec::new(),
                stack: None,
                for_large_rings: LockedMemory::default(),
                note: Some(note),
            };
        }
        let ended = |is_major, id| software(Source::FaultEnded { is_major }, id, Tracing::empty());
        let mut events = vec![
            software(
                Source::FaultBegan,
                abi::PERF_COUNT_SW_PAGE_FAULTS,
                Tracing::SWITCHES_AND_MAPPINGS,
            ),
            ended(false, abi::PERF_COUNT_SW_PAGE_FAULTS_MIN),
            ended(true, abi::PERF_COUNT_SW_PAGE_FAULTS_MAJ),
        ];
        if has_timer {
            let tracing = Tracing::TIMER | Tracing::USER_ADDRESS;
            events.push(software(
                Source::Timer,
                abi::PERF_COUNT_SW_CPU_CLOCK,
                tracing,
            ));
        }
        let (has_kernel, it) = (Privilege::Kernel.check().is_ok(), Permissions::read());
        // A system call takes faults too, when it fills a fresh buffer.
        (events.iter_mut()).for_each(|(_, what)| what.exclude_kernel = !has_kernel);
        if has_kernel {
            let switches = abi::PERF_COUNT_SW_CONTEXT_SWITCHES;
            events.push(software(Source::LeavesAt, switches, Tracing::USER_ADDRESS));
        }
        let may_trace = it.cap_perfmon || it.cap_sys_admin || it.perf_event_paranoid == Some(-1);
        let tracepoints = (may_trace && !is_light)
            .then(tracepoints)
            .unwrap_or_default();
        let note = match (may_trace, has_kernel) {
            _ if !tracepoints.is_empty() => None,
            (true, _) if is_light => {
                Some("A light watch does not see interrupts, nor the tasks that preempt a worker.")
            }
            (true, _) => Some(
                "Interrupts and the tasks that preempt a worker cannot be seen: mount tracefs at \
                 /sys/kernel/tracing, let the host read it, and watch again.",
            ),
            (_, true) => Some(
                "With CAP_PERFMON and a readable tracefs, the host would also see interrupts and the \
                 tasks that preempt a worker.",
            ),
            _ => Some(
                "With CAP_PERFMON the host would also see where a worker sleeps and its faults in system \
                 calls, and with a readable tracefs too, interrupts and the tasks that preempt it.",
            ),
        };
        events.extend(tracepoints);
        let note = note.map(String::from);
        let spare = locked_memory_to_spare(MOST_FOR_STACKS);
        Self {
            events,
            // Large rings for some workers must not leave the others without any.
            stack: stack::with_few_registers(STACK_BYTES).filter(|_| workers <= spare / LARGE_RING),
            for_large_rings: LockedMemory::new(spare),
            note,
        }
    }

    /// How many of its events are worth opening for a thread, with so many descriptors at most.
    pub fn events_within(&self, descriptors: usize) -> usize {
        let can_end_before = |place: usize| match self.events.get(place) {
            Some((
                Source::FaultBegan | Source::Timer | Source::LeavesAt | Source::NextTask(_),
                _,
            ))
            | None => true,
            // With only some kinds of interrupt, the others would seem not to happen.
            Some((next, _)) => next.is_interrupt() && !self.sees_interrupts(place),
        };
        let most = descriptors.min(self.events.len());
        (0..=most)
            .rfind(|&place| can_end_before(place))
            .unwrap_or(0)
    }

    /// With so many of its events.
    pub fn sees_interrupts(&self, events: usize) -> bool {
        self.events[..events]
            .iter()
            .any(|(source, _)| source.is_interrupt())
    }

    /// What only the events after so many would show.
    pub fn unseen_with(&self, events: usize) -> Vec<&'static str> {
        let names = self.events[events..]
            .iter()
            .map(|(source, _)| match source {
                Source::FaultBegan | Source::FaultEnded { .. } => {
                    "page faults, preemptions and sleeps"
                }
                Source::Timer => "where a worker spins",
                Source::LeavesAt => "where a worker sleeps",
                Source::NextTask(_) => "the task that preempts it",
                _ => "interrupts",
            });
        let mut names = Vec::from_iter(names);
        names.dedup();
        names
    }

    /// Keeps the tracepoints among so many events switched on, whichever workers come and go.
    pub fn hold_tracepoints(&self, events: usize) -> TracepointHold {
        let all = self.events[..events].iter().map(|(_, what)| what);
        let tracepoints = all.filter(|what| what.type_id == abi::PERF_TYPE_TRACEPOINT);
        let opened = tracepoints.map(|what| Descriptor::open(what, Target::Thread(0), None));
        TracepointHold {
            _disabled: opened.flatten().collect(),
        }
    }

    /// Opens and enables so many of its events, if that is any.
    pub fn open(&self, tid: i32, count: usize) -> Result<Option<ThreadTrace>, Failure> {
        let failed = |call| move |error| Failure::of_trace(call, error);
        let large_ring = self
            .stack
            .and_then(|_| self.for_large_rings.take(LARGE_RING));
        let stack = large_ring.as_ref().and(self.stack);
        let mut events = Vec::new();
        for (source, what) in &self.events[..count] {
            let what = Attributes {
                stack: stack.filter(|_| source.has_code()),
                ..*what
            };
            let descriptor = Descriptor::open(&what, Target::Thread(tid), None);
            let descriptor = descriptor.map_err(failed(Call::Open))?;
            let id = descriptor.id().map_err(failed(Call::Read))?;
            events.push((id, *source, descriptor));
        }
        let Some(((.., first), others)) = events.split_first() else {
            return Ok(None);
        };
        let bytes = if stack.is_some() {
            LARGE_RING
        } else {
            USUAL_RING
        };
        let ring = Ring::map_at_most(first, bytes, bytes / MOST_SHRINKAGE);
        let ring = ring.map_err(failed(Call::MapRing))?;
        for (.., other) in others {
            (other.write_to_ring_of(first)).map_err(failed(Call::MapRing))?;
        }
        // In this order, nothing is seen to begin unless its end will be seen too.
        for (.., event) in events.iter().rev() {
            event.enable().map_err(failed(Call::Enable))?;
        }
        Ok(Some(ThreadTrace {
            ring: ring.into(),
            events,
            stack,
            _large_ring: large_ring,
        }))
    }
}

/// One thread's events.
pub(crate) struct ThreadTrace {
    pub ring: Arc<Ring>,
    /// With the id that each one's samples have.
    events: Vec<(u64, Source, Descriptor)>,
    stack: Option<StackCopy>,
    _large_ring: Option<Lease>,
}

impl ThreadTrace {
    /// Gives each new record with its time on `CLOCK_MONOTONIC_RAW`, and a way to get its stack. Returns
    /// how full the ring was, from 0 to 1. At 1, records after the last may have been lost.
    pub fn drain(
        &self,
        mut take: impl FnMut(u64, Traced, &dyn Fn() -> Option<CopiedStack>),
    ) -> f64 {
        let unread = self.ring.read_until(self.ring.head(), |record| {
            if let Some((time, traced)) = self.decode(record) {
                // The stack comes after the call chain, which only a fault does not have.
                let has_chain = !matches!(traced, Traced::FaultBegan { .. });
                take(time, traced, &|| {
                    let first = if has_chain { 6 + record.word(5) } else { 5 };
                    CopiedStack::read(record, first, self.stack?, |word| word >= LOWEST_CODE)
                });
            }
        });
        ((unread + NEARLY_FULL) as f64 / self.ring.capacity() as f64).min(1.0)
    }

    /// How many page faults the kernel has counted, whether or not it had room to record them.
    pub fn faults(&self) -> Option<u64> {
        // The group's size and its two times come first.
        let mut words = [0; 4];
        self.events.first()?.2.read_group(&mut words).ok()?;
        Some(words[3])
    }

    fn decode(&self, record: &Record) -> Option<(u64, Traced)> {
        let has = |flag| u32::from(record.misc) & flag != 0;
        let traced = match record.kind {
            abi::PERF_RECORD_SAMPLE => return Some((record.word(3), self.decode_sample(record)?)),
            abi::PERF_RECORD_SWITCH if has(abi::PERF_RECORD_MISC_SWITCH_OUT) => Traced::LeftCpu {
                is_preempted: has(abi::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT),
            },
            abi::PERF_RECORD_SWITCH => Traced::GotCpu,
            // The process, the address, the length, the offset in the file, and the name.
            abi::PERF_RECORD_MMAP => {
                let (start, length) = (record.word(2), record.word(3));
                Traced::Mapped(start..start.saturating_add(length), record.text(5 * 8))
            }
            _ => return None,
        };
        // These end with a time and an id.
        Some((record.word(record.words.checked_sub(2)?), traced))
    }

    /// A sample has an id, an instruction, a time, an address, and then a call chain or fields.
    fn decode_sample(&self, record: &Record) -> Option<Traced> {
        /// After the size of the fields.
        const FIELDS: usize = 5 * 8 + 4;
        let (_, source, _) = self.events.iter().find(|it| it.0 == record.word(1))?;
        Some(match *source {
            Source::FaultBegan => Traced::FaultBegan {
                address: record.word(4),
                code: record.word(2),
            },
            Source::FaultEnded { is_major } => Traced::FaultEnded { is_major },
            // The chain's length, a marker, and the user's address.
            Source::LeavesAt => Traced::LeavesAt((record.word(5) >= 2).then(|| record.word(7))?),
            Source::Timer => Traced::RunsAt((record.word(5) >= 2).then(|| record.word(7))?),
            Source::NextTask(field) => Traced::NextTask(record.text(FIELDS + field).into()),
            Source::Handler(field) => {
                let name = FIELDS + (record.number(FIELDS + field) & 0xffff) as usize;
                Traced::InterruptBegan(record.text(name).into())
            }
            Source::Softirq(field) => {
                let name = SOFTIRQS.get(record.number(FIELDS + field) as usize);
                Traced::InterruptBegan(format!("softirq {}", name.unwrap_or(&"?")).into())
            }
            Source::Vector(name) => Traced::InterruptBegan(name.into()),
            Source::InterruptEnded => Traced::InterruptEnded,
        })
    }
}
