//! What a host has sampled since it was last asked: addresses, each with its file, its stack and its node.
//!
//! Only the program's own version reads this, so it is no stable interface.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Samples a second.
pub const HIGHEST_RATE: u32 = 5000;
/// The KiB of its stack that a sample takes along, unless a client asks for another number.
pub const USUAL_STACK: u32 = 8;
/// A record of the kernel's holds no more.
pub const LARGEST_STACK: u32 = 63;

/// Files by the numbers that addresses have for them.
pub type Files = BTreeMap<u16, Module>;

/// The answer to `show perfmon samples`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Samples {
    /// The event's name.
    pub event: String,
    /// Whether it counts nanoseconds.
    pub is_clock: bool,
    /// What the user should know.
    pub notes: Vec<String>,
    /// The files that these samples name.
    pub modules: Files,
    /// Where the host's code ends its dispatches. A node's stack begins below those functions.
    pub dispatchers: Vec<Address>,
    /// The KiB of stack that each sample copies.
    pub stack: u32,
    /// Every worker that has taken part.
    pub workers: Vec<WorkerSamples>,
}

/// A program or a library.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Module {
    /// As the host sees it.
    pub path: String,
    /// In hexadecimal.
    pub build_id: Option<String>,
    /// Tells a file without a build id from one that has replaced it.
    pub inode: u64,
    /// The addresses of a part of it, as `/proc/PID/maps` writes them.
    pub mapping: String,
}

/// Whether a file is the C library or its like, where a user wants to know the caller.
pub fn is_runtime(path: &str) -> bool {
    const NAMES: [&str; 11] = [
        "libc",
        "libm",
        "libpthread",
        "librt",
        "libstdc++",
        "libc++",
        "libgcc_s",
        "libjemalloc",
        "libtcmalloc",
        "ld",
        "[vdso]",
    ];
    let file = path.rsplit('/').next().unwrap_or(path);
    file.split(['.', '-'])
        .next()
        .is_some_and(|name| NAMES.contains(&name))
}

/// An instruction's place: a file's number and an address in that file, or else one in the process.
/// It fits a register, and no address on a stack can be taken for one that has a file.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Address(pub u64);

impl Address {
    const OFFSET_BITS: u32 = 48;

    /// Without a file, an offset of 0 stands for a place that is not known.
    pub fn new(module: Option<u16>, offset: u64) -> Self {
        let number = module.map_or(0, |module| u64::from(module) + 1);
        Self(number << Self::OFFSET_BITS | Self(offset).offset())
    }

    /// Its file's number.
    pub fn module(self) -> Option<u16> {
        ((self.0 >> Self::OFFSET_BITS) as u16).checked_sub(1)
    }

    /// In that file's own addresses.
    pub fn offset(self) -> u64 {
        self.0 & ((1 << Self::OFFSET_BITS) - 1)
    }
}

/// What it takes to find a thread's callers: those of its registers and of its stack's words that
/// point to code, as an [`Address`], or into the stack. Its data stay in the host.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stack {
    /// The instruction that it was at.
    pub code: Address,
    /// Its stack pointer.
    pub pointer: u64,
    /// How many bytes from there on were copied.
    pub bytes: u32,
    /// By their numbers in DWARF.
    pub registers: Vec<(u16, u64)>,
    /// By their places after the stack pointer, in order.
    pub words: Vec<(u16, u64)>,
}

impl Stack {
    /// The numbers of the files that it points into.
    pub fn modules(&self) -> impl Iterator<Item = u16> {
        let values = self.registers.iter().chain(&self.words);
        let addresses = values.map(|&(_, value)| Address(value));
        addresses.chain([self.code]).filter_map(Address::module)
    }
}

/// One worker's samples, and its totals since the start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WorkerSamples {
    /// As the host gave it.
    pub name: String,
    /// Its number.
    pub index: Option<u32>,
    /// Why it is not sampled.
    pub problem: Option<String>,
    /// Each node's packets.
    pub packets: Vec<(Arc<str>, u64)>,
    /// What the kernel says of its event.
    pub totals: SampleTotals,
    /// The new samples.
    pub samples: Vec<Sample>,
}

/// What the kernel says of a sampled event.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct SampleTotals {
    /// All the events, sampled or not.
    pub count: u64,
    /// How long it wanted to count.
    pub enabled_ns: u64,
    /// How long it did.
    pub running_ns: u64,
    /// Of a clock: the time from its last sample until it was closed, in all its worker's stays.
    pub tail_ns: u64,
    /// Samples that found no room.
    pub lost: u64,
    /// How often the kernel paused it.
    pub throttled: u64,
    /// Samples a second.
    pub frequency: u64,
    /// perf's `precise_ip`, from 0 to 3.
    pub precision: u8,
}

/// The samples of one address and stack in one node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sample {
    /// None between nodes.
    pub node: Option<Arc<str>>,
    /// Whether the dispatch, or between nodes the one before, returned no packet.
    pub is_empty_poll: bool,
    /// Where they fell.
    pub address: Address,
    /// None if the kernel gave none.
    pub stack: Option<Stack>,
    /// How many.
    pub count: u64,
    /// The events that they stand for.
    pub weight: u64,
}
