//! Keeps a command within the memory that the host can spare.
//!
//! A failed allocation ends the process, and so does a cgroup's limit. So before each step whose
//! memory depends on its input, a command asks its [`Reservation`] for the [`Size`] of that step.

mod answer;
mod room;
mod size;

use std::cell::Cell;
use std::io;
use std::sync::{Mutex, MutexGuard};

pub(crate) use answer::Answer;
use room::Room;
pub(crate) use size::Size;

use crate::error::{Code, Error};
use crate::sys::fork::NoFork;
use crate::sys::limits::Placeholder;
use crate::sys::thread::lock;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// glibc may copy a block of up to this size to grow it. It remaps a larger one.
const LARGEST_COPIED: usize = 32 * MIB;

/// The bytes of all claims so far. Those that have not ended may not have been allocated yet.
struct Claims {
    granted: usize,
    ended: usize,
}

/// Never held over a system call, since a worker that detaches takes it too.
static CLAIMS: Mutex<Claims> = Mutex::new(Claims {
    granted: 0,
    ended: 0,
});

fn claims() -> (NoFork, MutexGuard<'static, Claims>) {
    (NoFork::new(), lock(&CLAIMS))
}

/// One command's claim on the free memory. Dropping it ends the claim.
///
/// It grants small steps from a credit. When that runs out it measures the free memory again, so
/// an estimate need only cover one step, and its errors do not add up.
#[derive(Default)]
pub(crate) struct Reservation {
    is_unlimited: bool,
    /// How the user can ask for less, if there is a way.
    advice: Option<&'static str>,
    /// Its part of [`CLAIMS`].
    promised: Cell<usize>,
    credit: Cell<usize>,
    /// What is allocated and freed again and again, and so must stay free.
    scratch: Cell<Size>,
    /// What it leaves to the host, set by the first measurement.
    spare: Cell<Option<usize>>,
    /// What the allocator adds to each block.
    block_overhead: Cell<usize>,
}

impl Reservation {
    /// One whose refusals end with `advice`.
    pub fn advising(advice: &'static str) -> Self {
        let mut reservation = Self::default();
        reservation.advice = Some(advice);
        reservation
    }

    /// One that refuses nothing, for work outside a command.
    pub fn unlimited() -> Self {
        let mut reservation = Self::default();
        reservation.is_unlimited = true;
        reservation
    }

    /// Claims what the next step will allocate.
    pub fn take(&self, size: Size) -> Result<(), Error> {
        let credit = self.credit.get();
        match credit.checked_sub(size.total(self.block_overhead.get())) {
            Some(left) => self.credit.set(left),
            None if self.is_unlimited => {}
            None => self.renew(size)?,
        }
        Ok(())
    }

    /// Keeps this much free from now on, for work that frees what it allocates.
    pub fn keep_free(&self, size: Size) -> Result<(), Error> {
        let growth = size.beyond(self.scratch.get());
        self.take(growth)?;
        self.scratch.set(self.scratch.get() + growth);
        Ok(())
    }

    /// Makes room for one more item in a list whose length depends on the input.
    pub fn grow<T>(&self, list: &mut Vec<T>) -> Result<(), Error> {
        if list.len() < list.capacity() {
            return Ok(());
        }
        self.grow_by(list, (list.len() / 4).max(8))
    }

    fn grow_by<T>(&self, list: &mut Vec<T>, more: usize) -> Result<(), Error> {
        let copied = Some(size_of_val(&list[..])).filter(|&bytes| bytes <= LARGEST_COPIED);
        let bytes = more.saturating_mul(size_of::<T>());
        self.take(Size::block(bytes.saturating_add(copied.unwrap_or(0))))?;
        list.try_reserve_exact(more).map_err(|_| {
            let problem = format!("the host's allocator has no {} more", amount(bytes));
            self.refusal(&problem, "give the host more")
        })
    }

    /// Whether there is so much more than `size` that a closer estimate is not worth making.
    pub fn has_plenty_for(&self, size: Size) -> bool {
        let bytes = size.total(room::block_overhead());
        Room::least().is_none_or(|room| room.bytes / 16 > bytes)
    }

    /// For mappings whose pages are touched at once. Any other limit makes those fail cleanly.
    pub fn check_resident(&self, bytes: usize) -> Result<(), Error> {
        let Some(room) = Room::resident() else {
            return Ok(());
        };
        let free = room.bytes.saturating_sub(spare_of(&room));
        match bytes <= free {
            true => Ok(()),
            false => Err(self.shortage(&room, bytes, free, 0, 0)),
        }
    }

    fn renew(&self, size: Size) -> Result<(), Error> {
        // A claim that ends during the measurement still counts, since that may have missed its use.
        let ended = {
            let (_no_fork, claims) = claims();
            claims.ended
        };
        let (room, overhead) = (Room::least(), room::block_overhead());
        let (_no_fork, mut claims) = claims();
        let others = claims.granted.wrapping_sub(ended) - self.promised.get();
        let needed = (size + self.scratch.get()).total(overhead);
        let mut credit = 4 * MIB;
        if let Some(room) = room {
            let spare = (self.spare.get()).unwrap_or(spare_of(&room));
            self.spare.set(Some(spare));
            let free = room.bytes.saturating_sub(spare).saturating_sub(others);
            let Some(left) = free.checked_sub(needed) else {
                return Err(self.shortage(&room, needed, free, others, overhead));
            };
            credit = credit.min(left / 8);
        }
        let old = self.promised.replace(needed + credit);
        claims.ended = claims.ended.wrapping_add(old);
        claims.granted = claims.granted.wrapping_add(needed + credit);
        self.credit.set(credit);
        self.block_overhead.set(overhead);
        Ok(())
    }

    fn shortage(
        &self,
        room: &Room,
        needed: usize,
        free: usize,
        others: usize,
        overhead: usize,
    ) -> Error {
        let (needed, free, limit) = (amount(needed), amount(free), room.limit);
        let mut problem = format!("it needs another {needed}, and {limit} leaves it {free}");
        if others > 0 {
            problem += " while other commands run";
        }
        if overhead > KIB {
            problem += ". With no room for an arena, malloc maps a page for each of this thread's \
                        blocks, which MALLOC_ARENA_MAX=1 in the host's environment prevents";
        }
        self.refusal(&problem, room.remedy)
    }

    fn refusal(&self, problem: &str, remedy: &str) -> Error {
        let advice = (self.advice).map_or(String::new(), |advice| format!(", or {advice}"));
        let message = format!("not enough memory: {problem}; {remedy}{advice}");
        Error::new(Code::Limit, message)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.promised.get() > 0 {
            let (_no_fork, mut claims) = claims();
            claims.ended = claims.ended.wrapping_add(self.promised.get());
        }
    }
}

/// Runs `map`, and makes it fail if it would leave too little for the allocations that follow.
pub(crate) fn leaving_some<T>(map: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let _spare = Placeholder::new(512 * KIB)?;
    map()
}

/// What a command that begins with this much room leaves to the host.
fn spare_of(room: &Room) -> usize {
    (room.bytes / 4).clamp(256 * KIB, 16 * MIB)
}

fn amount(bytes: usize) -> String {
    match bytes {
        ..MIB => format!("{} KiB", bytes.div_ceil(KIB)),
        _ => format!("{:.1} MiB", bytes as f64 / MIB as f64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_commands_cannot_count_on_the_same_memory() {
        // Nothing is allocated, and what is left is far more than the other tests claim.
        let most = Size::block(Room::least().unwrap().bytes / 5 * 3);
        let (first, second) = (Reservation::default(), Reservation::default());
        first.take(most).unwrap();
        let refusal = second.take(most).unwrap_err();
        assert_eq!(refusal.code(), Code::Limit);
        assert!(refusal.to_string().contains("while other commands run"));
        drop(first);
        second.take(most).unwrap();
    }

    #[test]
    fn pages_that_the_machine_lacks_are_not_touched() {
        let memory = Reservation::default();
        memory.check_resident(MIB).unwrap();
        assert_eq!(
            memory.check_resident(usize::MAX).unwrap_err().code(),
            Code::Limit
        );
    }
}
