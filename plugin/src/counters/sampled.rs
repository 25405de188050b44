//! An event that interrupts its thread now and then, to note where it is.

use std::ops::Range;
use std::sync::Arc;

use perf_event_open_sys::bindings as abi;

use super::failure::{Call, Failure};
use super::group::Encoder;
use super::stack::{self, CopiedStack};
use crate::bundle::Event;
use crate::clock::{ticks, ticks_per_second};
use crate::machine;
use crate::machine::isolation::tickless_cpus;
use crate::snapshot::samples::LARGEST_STACK;
use crate::sys::perf::{Attributes, Descriptor, Sampling, StackCopy, TYPE_SOFTWARE, Target};
use crate::sys::ring::{Record, Ring};

/// The default rates, in samples a second. They are prime, to keep out of step with a host's timers.
const RATES: [u32; 8] = [1999, 1499, 997, 701, 499, 397, 307, 251];
/// The share of a worker's time that its interruptions may take at a default rate. Each also cools
/// the caches, and the hook adds its own cost for each dispatch.
const BUDGET: f64 = 0.004;
/// How many samples are timed, and for how many seconds at most.
const TIMED: (usize, f64) = (9, 0.02);
/// perf's `:ppp`. Other CPUs' drivers grant any precision, and have none.
const MOST_PRECISE: u8 = if cfg!(target_arch = "x86_64") { 3 } else { 0 };
/// The cycles of a second, roughly. Few events are more frequent, so a fixed period starts from this.
const USUAL_CYCLES: u64 = 3_000_000_000;
/// A core's event may become very frequent between two looks, so its period is never shorter.
const SHORTEST_CORE_PERIOD: u64 = 1009;

/// An eighth of the locked memory that perf allows a user for a CPU.
pub(crate) const SMALLEST_RING: usize = 64 << 10;

/// What a record tells.
pub(crate) enum Sampled {
    /// The thread's place in user mode, if it is known, and the events since the last sample.
    Sample {
        address: Option<u64>,
        period: u64,
        stack: Option<CopiedStack>,
    },
    /// The thread has mapped the code of the file with this inode.
    Mapped(Range<u64>, u64),
    /// So many samples found the ring full.
    Lost(u64),
    /// The kernel paused the event at this nanosecond, since it interrupted too often.
    Throttled(u64),
    Unthrottled(u64),
}

/// The kernel refuses a rate above its limit.
fn allowed(rate: u32) -> u64 {
    let limit = machine::read("/proc/sys/kernel/perf_event_max_sample_rate");
    let limit = limit.and_then(|text| text.trim().parse().ok());
    u64::from(rate).min(limit.unwrap_or(u64::MAX))
}

/// The seconds that a sample with so many bytes of stack takes from its thread: a few microseconds on
/// bare metal, and tens of them under some hypervisors. It is timed on this thread.
pub(crate) fn cost_of_a_sample(stack_bytes: u32) -> Option<f64> {
    // The kernel copies only as much as there is.
    let depth = [1u8; (LARGEST_STACK as usize) << 10];
    std::hint::black_box(&depth);
    let what = Attributes {
        type_id: TYPE_SOFTWARE,
        config: [abi::PERF_COUNT_SW_CPU_CLOCK.into(), 0, 0],
        exclude_kernel: true,
        sampling: Some(Sampling {
            frequency: allowed(RATES[0]),
            period: None,
            precision: 0,
        }),
        stack: stack::with_all_registers(stack_bytes),
        ..Attributes::default()
    };
    let descriptor = Descriptor::open(&what, Target::Thread(0), None).ok()?;
    let bytes = ((TIMED.0 + 1) * stack_bytes as usize).next_power_of_two();
    let ring = Ring::map_at_most(&descriptor, bytes, SMALLEST_RING).ok()?;
    descriptor.enable().ok()?;
    let (mut costs, second) = (Vec::new(), ticks_per_second());
    let (began, mut head) = (ticks(), ring.head());
    // The interrupt may fall on either side of a look at the head, so each cost spans two laps.
    let mut times = [began; 2];
    while costs.len() < TIMED.0 && (times[1].wrapping_sub(began) as f64) < TIMED.1 * second {
        let (latest, now) = (ring.head(), ticks());
        if std::mem::replace(&mut head, latest) != latest {
            costs.push(now.wrapping_sub(times[0]));
        }
        times = [times[1], now];
    }
    costs.sort_unstable();
    Some(*costs.get(costs.len() / 2)? as f64 / second)
}

/// The default rate, if a sample takes so many seconds.
pub(crate) fn affordable_rate(cost: f64) -> u32 {
    let found = RATES
        .into_iter()
        .find(|&rate| f64::from(rate) * cost <= BUDGET);
    found.unwrap_or(RATES[RATES.len() - 1])
}

/// An event that has a frequency keeps the tick going on every tickless CPU, unless it is a clock.
fn needs_a_period(event: &Event) -> bool {
    !event.is_clock() && !tickless_cpus().is_empty()
}

/// How a thread is to be sampled.
#[derive(Clone, Copy)]
pub(crate) struct SamplePlan {
    /// Samples a second.
    pub rate: u32,
    pub stack_bytes: u32,
    pub ring_bytes: usize,
}

impl SamplePlan {
    /// The most that one sample takes of a ring.
    pub fn record_bytes(self) -> usize {
        self.stack_bytes as usize + if self.stack_bytes == 0 { 64 } else { 384 }
    }
}

pub(crate) struct SampledEvent {
    pub ring: Arc<Ring>,
    descriptor: Descriptor,
    pub sampling: Sampling,
    has_chain: bool,
    stack: Option<StackCopy>,
    /// None if its period stays as it is.
    shortest_period: Option<u64>,
    /// Its count and its nanoseconds at the last look, and the most that it has counted a second.
    looked: [u64; 2],
    highest_rate: f64,
}

impl SampledEvent {
    /// Opens it for a thread, disabled, and as precisely as the PMU grants.
    pub fn open(
        encoder: &Encoder,
        event: &Event,
        plan: SamplePlan,
        tid: i32,
    ) -> Result<Self, Failure> {
        let (device, target) = (encoder.devices(event).first().copied(), Target::Thread(tid));
        let mut what = encoder.attributes(event, device, target);
        what.stack = stack::with_all_registers(plan.stack_bytes);
        // A precise sample may have a later moment's stack. Time needs its callers more than its very instruction.
        let wants_precision = event.pmu.is_core() && !(event.is_cycles() && what.stack.is_some());
        let rate = plan.rate;
        let mut sampling = Sampling {
            frequency: allowed(rate),
            period: needs_a_period(event).then(|| (USUAL_CYCLES / allowed(rate).max(1)) | 1),
            precision: if wants_precision { MOST_PRECISE } else { 0 },
        };
        let descriptor = loop {
            what.sampling = Some(sampling);
            match Descriptor::open(&what, target, None) {
                Ok(descriptor) => break descriptor,
                Err(_) if sampling.precision > 0 => sampling.precision -= 1,
                Err(error) => {
                    (what.sampling, what.stack) = (None, None);
                    let counts = Descriptor::open(&what, target, None).is_ok();
                    let call = if counts { Call::Sample } else { Call::Open };
                    return Err(Failure::new(call, error, event, &what, target));
                }
            }
        };
        let ring = Ring::map_at_most(&descriptor, plan.ring_bytes, SMALLEST_RING)
            .map_err(|error| Failure::new(Call::MapRing, error, event, &what, target))?;
        let is_steady = sampling.period.is_none() || event.is_cycles();
        let shortest = if event.pmu.is_core() {
            SHORTEST_CORE_PERIOD
        } else {
            1
        };
        Ok(Self {
            ring: ring.into(),
            descriptor,
            sampling,
            has_chain: what.has_chain(),
            stack: what.stack,
            shortest_period: (!is_steady).then_some(shortest),
            looked: [0; 2],
            highest_rate: 0.0,
        })
    }

    /// Of a stack it keeps the words that may be code.
    pub fn decode(&self, record: &Record, may_be_code: impl Fn(u64) -> bool) -> Option<Sampled> {
        Some(match record.kind {
            // The address and any period come first. A chain has its length, a marker, and the user's address.
            abi::PERF_RECORD_SAMPLE => {
                let first = if self.sampling.period.is_some() { 2 } else { 3 };
                let chain = if self.has_chain {
                    1 + record.word(first)
                } else {
                    0
                };
                let interrupted = (chain >= 3).then(|| record.word(first + chain - 1));
                let mut stack = self
                    .stack
                    .and_then(|copy| CopiedStack::read(record, first + chain, copy, may_be_code));
                if let Some((stack, code)) = stack.as_mut().zip(interrupted) {
                    stack.set_code(code);
                }
                Sampled::Sample {
                    address: match u32::from(record.misc) & abi::PERF_RECORD_MISC_CPUMODE_MASK {
                        abi::PERF_RECORD_MISC_USER => Some(record.word(1)),
                        _ => interrupted,
                    },
                    period: self.sampling.period.unwrap_or_else(|| record.word(2)),
                    stack,
                }
            }
            // The process, the address, the length, the offset in the file, the device and the inode.
            abi::PERF_RECORD_MMAP2 => {
                let (start, length) = (record.word(2), record.word(3));
                Sampled::Mapped(start..start.saturating_add(length), record.word(6))
            }
            abi::PERF_RECORD_LOST => Sampled::Lost(record.word(2)),
            abi::PERF_RECORD_LOST_SAMPLES => Sampled::Lost(record.word(1)),
            abi::PERF_RECORD_THROTTLE => Sampled::Throttled(record.word(1)),
            abi::PERF_RECORD_UNTHROTTLE => Sampled::Unthrottled(record.word(1)),
            _ => return None,
        })
    }

    /// Fits a fixed period to the event's highest rate so far, as the kernel would for a frequency.
    pub fn fit_period(&mut self) {
        let (Some(shortest), Some(period), Some([count, _, running])) =
            (self.shortest_period, self.sampling.period, self.totals())
        else {
            return;
        };
        let [events, nanoseconds] = [count - self.looked[0], running - self.looked[1]];
        if events == 0 || nanoseconds < 1_000_000 {
            return;
        }
        self.looked = [count, running];
        self.highest_rate = self
            .highest_rate
            .max(1e9 * events as f64 / nanoseconds as f64);
        let fitting =
            ((self.highest_rate / self.sampling.frequency as f64) as u64).max(shortest) | 1;
        // Each change interrupts the worker.
        if fitting.abs_diff(period) > period / 4 && self.descriptor.set_period(fitting).is_ok() {
            self.sampling.period = Some(fitting);
        }
    }

    pub fn enable(&self) -> Result<(), Failure> {
        (self.descriptor.enable()).map_err(|error| Failure::of_group(Call::Enable, error))
    }

    /// A failure leaves it sampling until it is closed, a moment later.
    pub fn disable(&self) {
        let _ = self.descriptor.disable();
    }

    /// Its count, and the nanoseconds for which it wanted to count and for which it did.
    pub fn totals(&self) -> Option<[u64; 3]> {
        let mut words = [0; 4];
        self.descriptor.read_group(&mut words).ok()?;
        let [_, enabled, running, count] = words;
        Some([count, enabled, running])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expensive_samples_are_rare() {
        let rates = [0.0, 2e-6, 7e-6, 18e-6, 1e-3].map(affordable_rate);
        assert_eq!(rates, [1999, 1999, 499, 251, 251]);
    }
}
