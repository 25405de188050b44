//! Notices a worker that has stopped for good. It queues a stall only at that stall's end.

use std::time::Duration;

use super::clocks::Clocks;
use crate::probe::Position;
use crate::sys::thread::cpu_time;

/// A worker is stuck after this many nanoseconds, and this many looks. Those keep a process that
/// was stopped as a whole from seeming so.
const STUCK_AFTER: u64 = 500_000_000;
const LOOKS: u32 = 8;
/// A worker that has had a CPU for this share of the time spins. It may have to share that CPU.
const SPINNING: f64 = 0.1;

pub(super) struct Standstill {
    pub position: Position,
    /// When it was first seen there, and its CPU time at the next look.
    pub since: Clocks,
    cpu_time: Option<Duration>,
    looks: u32,
    /// The looks before that at which it had moved on.
    moves: u32,
}

impl Standstill {
    pub fn new() -> Self {
        Self {
            position: Position::Waiting,
            since: Clocks::now(),
            cpu_time: None,
            looks: 0,
            moves: 0,
        }
    }

    /// Returns whether it has stood still for long, and for longer than these nanoseconds.
    pub fn look(&mut self, position: Position, tid: i32, now: Clocks, threshold: u64) -> bool {
        if std::mem::replace(&mut self.position, position) != position {
            let was_long = now.raw > self.since.raw + STUCK_AFTER;
            self.moves = if was_long {
                0
            } else {
                self.moves.saturating_add(1)
            };
            (self.since, self.cpu_time, self.looks) = (now, None, 0);
            return false;
        }
        if position == Position::Waiting {
            return false;
        }
        self.cpu_time = self.cpu_time.or_else(|| cpu_time(tid));
        self.looks = self.looks.saturating_add(1);
        self.looks >= LOOKS && now.raw > self.since.raw + STUCK_AFTER.max(threshold)
    }

    /// Whether it was dispatching all the time before, as a thread that only runs errands is not.
    pub fn was_steady(&self) -> bool {
        self.moves >= LOOKS
    }

    pub fn spins(&self, tid: i32, now: Clocks) -> bool {
        let time = Duration::from_nanos(now.raw - self.since.raw);
        let ran = cpu_time(tid)
            .zip(self.cpu_time)
            .map(|(now, before)| now.saturating_sub(before));
        ran.is_some_and(|ran| ran > time.mul_f64(SPINNING))
    }
}

/// The instruction at which a thread of this process is blocked. That takes no privilege.
pub(super) fn blocked_at(tid: i32) -> Option<u64> {
    let call = crate::machine::read(format!("/proc/self/task/{tid}/syscall"))?;
    u64::from_str_radix(call.split_whitespace().last()?.strip_prefix("0x")?, 16).ok()
}
