//! Faults that are planted on purpose, to see what each looks like in the counters.

use std::hint::black_box;
use std::str::FromStr;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use memmap2::{MmapMut, UncheckedAdvice};
use perfmon_plugin::internal::clock::ticks;
use perfmon_plugin::internal::snapshot::stalls::Cause;

use super::graph::{MAX_BATCH, Node};
use super::stall::Staller;

const PAGE: usize = 4096;
const BRANCHES_PER_PACKET: usize = 48;
const MAX_SLOWDOWN: f64 = 10_000.0;

/// What `--plant` asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Plant {
    /// A fault in one node of every worker.
    InNode(Node, Fault),
    /// The first worker gets far more traffic than the others.
    Uneven,
}

/// Extra work for a node. The first three are for each packet that entered the graph, so that they
/// show in a node with few packets too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// A load that misses every cache and depends on the one before.
    CacheMisses,
    /// Branches on random bits.
    BranchMisses,
    /// A write to a fresh page.
    PageFaults,
    /// A spin for this percentage of the time that the node took.
    Slow(f64),
    /// A stall of this cause, twice a second.
    Stall(Cause),
}

impl FromStr for Plant {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_lowercase();
        let parts: Vec<_> = text.split(':').map(str::trim).collect();
        let (usual_node, fault) = match parts[..] {
            ["uneven"] => return Ok(Self::Uneven),
            ["cache-misses"] | ["cache-misses", _] => (Node::Ip4Lookup, Fault::CacheMisses),
            ["branch-misses"] | ["branch-misses", _] => (Node::Ip4Input, Fault::BranchMisses),
            ["page-faults"] | ["page-faults", _] => (Node::Ip4Rewrite, Fault::PageFaults),
            ["slow", node, percent] => {
                let percent = (percent.trim_end_matches('%').parse().ok())
                    .filter(|percent| (0.0..=MAX_SLOWDOWN).contains(percent))
                    .ok_or(format!("PERCENT is a number from 0 to {MAX_SLOWDOWN}"))?;
                (node.parse()?, Fault::Slow(percent))
            }
            ["stall", name, ref node @ ..] if node.len() <= 1 => {
                let mut causes = Cause::ALL
                    .into_iter()
                    .filter(|&cause| cause != Cause::Barrier);
                let names = Vec::from_iter(causes.clone().map(Cause::name)).join(", ");
                let cause = causes.find(|cause| cause.name() == name.replace('-', "_"));
                let cause = cause.ok_or(format!("a stall's CAUSE is one of {names}"))?;
                let node = node.first().map_or(Ok(Node::Ip4Rewrite), |it| it.parse())?;
                return Ok(Self::InNode(node, Fault::Stall(cause)));
            }
            _ => {
                return Err("the faults are cache-misses[:NODE], branch-misses[:NODE], \
                            page-faults[:NODE], slow:NODE:PERCENT, stall:CAUSE[:NODE] and uneven"
                    .into());
            }
        };
        let node = parts.get(1).map_or(Ok(usual_node), |name| name.parse())?;
        Ok(Self::InNode(node, fault))
    }
}

/// A cache line that names the next one to visit.
#[repr(align(64))]
struct Link(u32);

/// One cycle through 256 MiB, in an order that no prefetcher follows.
static CHAIN: LazyLock<Vec<Link>> = LazyLock::new(|| {
    const LINKS: u32 = 1 << 22;
    // A linear congruential step with a full period.
    let next = |link: u32| link.wrapping_mul(1_664_525).wrapping_add(1_013_904_223) % LINKS;
    (0..LINKS).map(|link| Link(next(link))).collect()
});

/// A fault, with one worker's state for it.
pub(super) enum Planted {
    CacheMisses { link: u32 },
    BranchMisses(fastrand::Rng),
    PageFaults(MmapMut),
    Slow { share: f64, owed_ticks: f64 },
    Stall(Staller),
}

impl Planted {
    pub fn new(fault: Fault) -> Result<Self> {
        Ok(match fault {
            // Workers start apart, or one would fetch the lines for the next.
            Fault::CacheMisses => Self::CacheMisses {
                link: fastrand::u32(..CHAIN.len() as u32),
            },
            Fault::BranchMisses => Self::BranchMisses(fastrand::Rng::new()),
            Fault::PageFaults => Self::PageFaults(
                MmapMut::map_anon(MAX_BATCH * PAGE).context("cannot map pages to fault in")?,
            ),
            Fault::Slow(percent) => Self::Slow {
                share: percent / 100.0,
                owed_ticks: 0.0,
            },
            Fault::Stall(cause) => Self::Stall(Staller::new(cause)?),
        })
    }

    /// Does a node's `work`, and the fault's for this many packets.
    pub fn around(&mut self, mut work: impl FnMut(), packets: usize) {
        match self {
            Self::CacheMisses { link } => {
                work();
                *link = chase_pointers(&CHAIN, *link, packets);
            }
            Self::BranchMisses(random) => {
                work();
                (0..packets).for_each(|_| branch_on_bits(random.u64(..)));
            }
            Self::PageFaults(pages) => {
                work();
                fault_in(pages, packets);
            }
            Self::Slow { share, owed_ticks } => slow_down(work, *share, owed_ticks),
            Self::Stall(staller) => {
                work();
                staller.stall_if_due();
            }
        }
    }
}

// Each fault is a function of its own, so that a profile can name it.

#[inline(never)]
fn chase_pointers(chain: &[Link], mut link: u32, count: usize) -> u32 {
    for _ in 0..count {
        link = chain[link as usize].0;
    }
    link
}

#[inline(never)]
fn branch_on_bits(bits: u64) {
    for bit in 0..BRANCHES_PER_PACKET {
        // Each bit is hidden until its turn, and the taken side cannot become a conditional move.
        if black_box(bits) >> bit & 1 == 1 {
            black_box(bit);
        }
    }
}

#[inline(never)]
fn fault_in(pages: &mut MmapMut, count: usize) {
    for page in pages.chunks_mut(PAGE).take(count) {
        page[0] = 1;
    }
    black_box(&pages[..]);
    // SAFETY: the mapping is private, nothing borrows its bytes, and nothing reads them.
    // Should the kernel refuse, as it does for locked memory, the pages merely stop faulting.
    let _ = unsafe { pages.unchecked_advise_range(UncheckedAdvice::DontNeed, 0, count * PAGE) };
}

/// The clock reads count towards the delay, and a spin that runs over shortens the next one.
fn slow_down(mut work: impl FnMut(), share: f64, owed_ticks: &mut f64) {
    let began = ticks();
    work();
    let worked = ticks();
    let mut now = ticks();
    let read = now.saturating_sub(worked) as f64;
    let delay = (worked.saturating_sub(began) as f64 - read).max(0.0) * share;
    let due = *owed_ticks + delay - 2.0 * read;
    if (now.wrapping_sub(worked) as f64) < due {
        now = spin_until(worked.wrapping_add(due as u64));
    }
    // An interrupt in the spin must not excuse the calls after it.
    *owed_ticks = (due - now.wrapping_sub(worked) as f64).max(-delay);
}

/// Returns the time.
#[inline(never)]
fn spin_until(end: u64) -> u64 {
    loop {
        let now = ticks();
        if now >= end {
            return now;
        }
    }
}
