//! `perf_event_open`, and the calls on its descriptor.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};

use perf_event_open_sys::{bindings, ioctls};

use super::checked;
use super::seccomp::{self, Calls};

pub(crate) const TYPE_HARDWARE: u32 = bindings::PERF_TYPE_HARDWARE;
pub(crate) const TYPE_CACHE: u32 = bindings::PERF_TYPE_HW_CACHE;
pub(crate) const TYPE_SOFTWARE: u32 = bindings::PERF_TYPE_SOFTWARE;

/// Where an event counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    /// A thread of this process, by its id; 0 is the calling one.
    Thread(i32),
    /// Whatever runs on a CPU.
    Cpu(u32),
}

/// What to count.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Attributes {
    pub type_id: u32,
    pub config: [u64; 3],
    pub exclude_user: bool,
    pub exclude_kernel: bool,
    pub sampling: Option<Sampling>,
    pub tracing: Option<Tracing>,
    pub stack: Option<StackCopy>,
}

impl Attributes {
    /// Whether a sample has a call chain of one frame: where the thread was in user mode at the
    /// interrupt. That is another address for a sample in the kernel, and may be for a precise one.
    pub fn has_chain(&self) -> bool {
        let differs = |sampling: Sampling| {
            !self.exclude_kernel || sampling.precision > 0 && self.stack.is_some()
        };
        self.sampling.is_some_and(differs)
            || self
                .tracing
                .is_some_and(|tracing| tracing.contains(Tracing::USER_ADDRESS))
    }
}

/// What each record takes along of the thread's state in user mode.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StackCopy {
    /// A mask, by perf's numbers.
    pub registers: u64,
    pub bytes: u32,
}

bitflags::bitflags! {
    /// An event that records each occurrence: its id, instruction, time and address, and these.
    #[derive(Clone, Copy, Debug)]
    pub(crate) struct Tracing: u8 {
        /// The thread's switches and new mappings, in records of their own.
        const SWITCHES_AND_MAPPINGS = 1;
        /// Where the thread entered the kernel.
        const USER_ADDRESS = 2;
        /// A tracepoint's.
        const FIELDS = 4;
        /// It is a clock, which occurs once in [`TIMER_NANOSECONDS`].
        const TIMER = 8;
    }
}

/// A thread that spins for 2 ms is sure to be seen.
pub(crate) const TIMER_NANOSECONDS: u64 = 1_800_000;

/// How an event is to interrupt its thread, and record its address and period.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sampling {
    /// Samples a second.
    pub frequency: u64,
    /// The events from one sample to the next, if the kernel is not to choose that for each.
    pub period: Option<u64>,
    /// perf's `precise_ip`.
    pub precision: u8,
}

/// An open event. A leader starts disabled, and its group follows it.
#[derive(Debug)]
pub(crate) struct Descriptor(pub(super) File);

impl Descriptor {
    pub fn open(what: &Attributes, target: Target, leader: Option<&Self>) -> io::Result<Self> {
        let mut attr = bindings::perf_event_attr {
            type_: what.type_id,
            config: what.config[0],
            ..Default::default()
        };
        attr.__bindgen_anon_3.config1 = what.config[1];
        attr.__bindgen_anon_4.config2 = what.config[2];
        attr.set_disabled(leader.is_none().into());
        attr.set_exclude_user(what.exclude_user.into());
        attr.set_exclude_kernel(what.exclude_kernel.into());
        attr.set_exclude_hv((what.exclude_user || what.exclude_kernel).into());
        if let Some(sampling) = what.sampling {
            if let Some(period) = sampling.period {
                attr.__bindgen_anon_1.sample_period = period;
                // Any number here has the CPU hand over each precise sample at once, and so in its node.
                attr.__bindgen_anon_2.wakeup_events = u32::MAX;
            } else {
                // With this and a fixed period, the kernel would sample a software event each time.
                attr.sample_type |= u64::from(bindings::PERF_SAMPLE_PERIOD);
                attr.set_freq(1);
                attr.__bindgen_anon_1.sample_freq = sampling.frequency;
            }
            attr.set_precise_ip(sampling.precision.into());
            attr.sample_type |= u64::from(bindings::PERF_SAMPLE_IP);
            // Code that the thread itself loads is then told of among its samples.
            attr.set_mmap(1);
            attr.set_mmap2(1);
        }
        if let Some(tracing) = what.tracing {
            let is_timer = tracing.contains(Tracing::TIMER);
            attr.__bindgen_anon_1.sample_period = if is_timer { TIMER_NANOSECONDS } else { 1 };
            attr.sample_type = u64::from(
                bindings::PERF_SAMPLE_IDENTIFIER
                    | bindings::PERF_SAMPLE_IP
                    | bindings::PERF_SAMPLE_TIME
                    | bindings::PERF_SAMPLE_ADDR,
            );
            if tracing.contains(Tracing::FIELDS) {
                attr.sample_type |= u64::from(bindings::PERF_SAMPLE_RAW);
            }
            attr.set_sample_id_all(1);
            attr.set_use_clockid(1);
            attr.clockid = libc::CLOCK_MONOTONIC_RAW;
            let has_side_records = tracing.contains(Tracing::SWITCHES_AND_MAPPINGS);
            attr.set_context_switch(has_side_records.into());
            attr.set_mmap_data(has_side_records.into());
        }
        if what.has_chain() {
            attr.sample_type |= u64::from(bindings::PERF_SAMPLE_CALLCHAIN);
            attr.set_exclude_callchain_kernel(1);
            attr.sample_max_stack = 1;
        }
        if let Some(stack) = what.stack {
            attr.sample_type |=
                u64::from(bindings::PERF_SAMPLE_REGS_USER | bindings::PERF_SAMPLE_STACK_USER);
            (attr.sample_regs_user, attr.sample_stack_user) = (stack.registers, stack.bytes);
        }
        Self::open_raw(attr, target, leader)
    }

    /// A watchpoint on a 32-bit word, which the kernel switches off at the thread's first write.
    pub fn watch_one_write(tid: i32, address: usize) -> io::Result<Self> {
        let mut attr = bindings::perf_event_attr {
            type_: bindings::PERF_TYPE_BREAKPOINT,
            bp_type: bindings::HW_BREAKPOINT_W,
            ..Default::default()
        };
        attr.__bindgen_anon_1.sample_period = 1;
        attr.__bindgen_anon_3.bp_addr = address as u64;
        attr.__bindgen_anon_4.bp_len = bindings::HW_BREAKPOINT_LEN_4.into();
        attr.set_disabled(1);
        attr.set_exclude_kernel(1);
        attr.set_exclude_hv(1);
        let event = Self::open_raw(attr, Target::Thread(tid), None)?;
        // SAFETY: the descriptor is open, and the request takes no pointer.
        checked(unsafe { ioctls::REFRESH(event.0.as_raw_fd(), 1) }).map(|_| event)
    }

    fn open_raw(
        mut attr: bindings::perf_event_attr,
        target: Target,
        leader: Option<&Self>,
    ) -> io::Result<Self> {
        seccomp::check(Calls::PERF_EVENTS)?;
        attr.size = size_of_val(&attr) as u32;
        attr.read_format = u64::from(
            bindings::PERF_FORMAT_GROUP
                | bindings::PERF_FORMAT_TOTAL_TIME_ENABLED
                | bindings::PERF_FORMAT_TOTAL_TIME_RUNNING,
        );
        let (pid, cpu) = match target {
            Target::Thread(tid) => (tid, -1),
            Target::Cpu(cpu) => (-1, cpu as i32),
        };
        let leader = leader.map_or(-1, |leader| leader.0.as_raw_fd());
        let flags = bindings::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: `attr` is initialised, and its size is set.
        let fd =
            unsafe { perf_event_open_sys::perf_event_open(&mut attr, pid, cpu, leader, flags) };
        let fd = checked(fd)?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self(unsafe { File::from_raw_fd(fd) }))
    }

    pub fn enable(&self) -> io::Result<()> {
        // SAFETY: the descriptor is open, and the request takes no pointer.
        checked(unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    pub fn disable(&self) -> io::Result<()> {
        // SAFETY: as in `enable`.
        checked(unsafe { ioctls::DISABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    pub fn reset(&self) -> io::Result<()> {
        // SAFETY: as in `enable`.
        checked(unsafe { ioctls::RESET(self.0.as_raw_fd(), 0) }).map(drop)
    }

    pub fn set_period(&self, period: u64) -> io::Result<()> {
        let address = std::ptr::from_ref(&period).expose_provenance();
        // SAFETY: the descriptor is open, and the request reads one word.
        checked(unsafe { ioctls::PERIOD(self.0.as_raw_fd(), address as _) }).map(drop)
    }

    /// What its records carry.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the descriptor is open, and the request writes one word.
        checked(unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) }).map(|_| id)
    }

    pub fn write_to_ring_of(&self, other: &Self) -> io::Result<()> {
        let other = other.0.as_raw_fd() as _;
        // SAFETY: as in `enable`.
        checked(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), other) }).map(drop)
    }

    /// Fills `words` with the group's size, time enabled, time running and counts.
    #[inline]
    pub fn read_group(&self, words: &mut [u64]) -> io::Result<()> {
        let size = size_of_val(words);
        // SAFETY: the same memory, and any bytes make valid integers.
        let bytes = unsafe { std::slice::from_raw_parts_mut(words.as_mut_ptr().cast(), size) };
        // A group that has lost its counters for good reads as empty.
        if (&self.0).read(bytes)? == size {
            Ok(())
        } else {
            Err(io::ErrorKind::UnexpectedEof.into())
        }
    }
}
