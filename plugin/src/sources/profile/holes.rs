//! Fills the holes in the workers' stacks.
//!
//! The kernel's copy of a stack ends at the first page that was never used, as most of an array for
//! a full batch is under a light load. The callers lie beyond it.

use std::collections::BTreeSet;

use crate::machine::maps;
use crate::sys::{memory, process};

const MOST_TRIED: usize = 4096;

/// Each is the address at which a copy has ended early. Most are only the top of a stack.
#[derive(Default)]
pub(super) struct Holes {
    tried: BTreeSet<u64>,
    new: Vec<u64>,
}

impl Holes {
    pub fn note(&mut self, address: u64) {
        let address = address & !(process::page_size() as u64 - 1);
        if self.tried.len() < MOST_TRIED && self.tried.insert(address) {
            self.new.push(address);
        }
    }

    pub fn take_new(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.new)
    }
}

/// So many bytes from each on, but none past the stack's own mapping.
pub(super) fn fill(holes: &[u64], bytes: u32) {
    if holes.is_empty() {
        return;
    }
    for stack in maps::own()
        .into_iter()
        .flatten()
        .filter(|mapping| mapping.inode == 0)
    {
        for &hole in holes
            .iter()
            .filter(|&&hole| stack.range.start < hole && hole < stack.range.end)
        {
            memory::populate(hole..stack.range.end.min(hole + u64::from(bytes)));
        }
    }
}
