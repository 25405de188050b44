//! Finds out which threads write a word, with the CPU's debug registers.

use std::io;

use super::failure::descriptors_to_spare;
use crate::sys::perf::Descriptor;

/// Waits for one thread's next write of one word. That write costs the thread an exception, and
/// later ones cost nothing.
pub struct Watchpoint(Descriptor);

impl Watchpoint {
    /// A thread may have this many at once, on every CPU that we know.
    pub const MOST_A_THREAD: usize = 4;

    /// How many may be open at once, and still leave the host its descriptors.
    pub fn affordable() -> usize {
        descriptors_to_spare()
    }

    /// Watches the 32-bit word at this address, for a thread of this process.
    pub fn arm(tid: i32, address: usize) -> io::Result<Self> {
        Descriptor::watch_one_write(tid, address).map(Self)
    }

    /// Whether the thread has written it.
    pub fn was_hit(&self) -> bool {
        let mut words = [0; 4];
        self.0.read_group(&mut words).is_ok() && words[3] > 0
    }
}
