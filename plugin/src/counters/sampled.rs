//! An event that interrupts its thread now and then, to note where it is.

use perf_event_open_sys::bindings as abi;

use super::failure::{Call, Failure};
use super::group::Encoder;
use crate::bundle::Event;
use crate::machine;
use crate::sys::perf::{Descriptor, Sampling, Target};
use crate::sys::ring::{Record, Ring};

/// Samples a second. It is prime, so that it keeps out of step with a host's timers.
const FREQUENCY: u64 = 1999;
/// perf's `:ppp`.
const MOST_PRECISE: u8 = 3;

/// Over a second of samples, and an eighth of the locked memory that perf allows a user for a CPU.
const RING_BYTES: usize = 64 << 10;

/// What a record tells.
pub(crate) enum Sampled {
    /// The thread's place in user mode, if it is known, and the events since the last sample.
    Sample { address: Option<u64>, period: u64 },
    /// So many samples found the ring full.
    Lost(u64),
    /// The kernel paused the event, since it interrupted too often.
    Throttled,
}

impl Sampled {
    pub fn decode(record: &Record) -> Option<Self> {
        Some(match record.kind {
            abi::PERF_RECORD_SAMPLE => Self::Sample {
                // In the kernel, the user's address ends a call chain: its length, a marker, it.
                address: match u32::from(record.misc) & abi::PERF_RECORD_MISC_CPUMODE_MASK {
                    abi::PERF_RECORD_MISC_USER => Some(record.word(1)),
                    _ => (record.words >= 6).then(|| record.word(record.words - 1)),
                },
                period: record.word(2),
            },
            abi::PERF_RECORD_LOST => Self::Lost(record.word(2)),
            abi::PERF_RECORD_LOST_SAMPLES => Self::Lost(record.word(1)),
            abi::PERF_RECORD_THROTTLE => Self::Throttled,
            _ => return None,
        })
    }
}

pub(crate) struct SampledEvent {
    pub ring: Ring,
    descriptor: Descriptor,
    pub sampling: Sampling,
}

impl SampledEvent {
    /// Opens it for a thread, disabled, and as precisely as the PMU grants.
    pub fn open(encoder: &Encoder, event: &Event, tid: i32) -> Result<Self, Failure> {
        let (device, target) = (encoder.devices(event).first().copied(), Target::Thread(tid));
        let mut what = encoder.attributes(event, device, target);
        let limit = machine::read("/proc/sys/kernel/perf_event_max_sample_rate");
        let limit = limit.and_then(|text| text.trim().parse().ok());
        let mut sampling = Sampling {
            frequency: FREQUENCY.min(limit.unwrap_or(FREQUENCY)),
            precision: if event.pmu.is_core() { MOST_PRECISE } else { 0 },
        };
        let descriptor = loop {
            what.sampling = Some(sampling);
            match Descriptor::open(&what, target, None) {
                Ok(descriptor) => break descriptor,
                Err(_) if sampling.precision > 0 => sampling.precision -= 1,
                Err(error) => return Err(Failure::new(Call::Open, error, event, &what, target)),
            }
        };
        let ring = Ring::map(&descriptor, RING_BYTES)
            .map_err(|error| Failure::new(Call::MapRing, error, event, &what, target))?;
        Ok(Self {
            ring,
            descriptor,
            sampling,
        })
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
