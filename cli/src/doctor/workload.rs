//! Work of known character. A packet is one lap, load, branch, page or wait.

use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use memmap2::{Advice, MmapMut};

/// The instructions in one lap of the counted loop, its branch included.
pub const LAP: f64 = 100.0;
pub const SPIN: Duration = Duration::from_micros(50);

const LINE: usize = 64;
/// 128 MiB: far beyond any L2 cache.
const LINES: usize = 1 << 21;
/// The largest base page of any CPU that perfmon runs on.
const PAGE: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Workload {
    CountedLoop,
    PointerChase,
    RandomBranches,
    FreshPages,
    Sleep,
    TimedSpin,
}

impl Workload {
    pub fn name(self) -> &'static str {
        match self {
            Self::CountedLoop => "counted loop",
            Self::PointerChase => "pointer chase",
            Self::RandomBranches => "random branches",
            Self::FreshPages => "fresh pages",
            Self::Sleep => "sleep",
            Self::TimedSpin => "timed spin",
        }
    }
}

/// What the workloads keep from one call to the next.
pub struct Materials {
    /// Each cache line holds the number of the next to visit.
    chain: Option<MmapMut>,
    line: usize,
    random: fastrand::Rng,
}

impl Materials {
    pub fn new() -> Self {
        Self {
            chain: None,
            line: 0,
            random: fastrand::Rng::with_seed(1),
        }
    }

    /// Does what must not be measured.
    pub fn prepare(&mut self, workload: Workload) -> Result<()> {
        ensure!(
            ["x86_64", "aarch64", "powerpc64"].contains(&std::env::consts::ARCH),
            "there is no counted loop for this architecture"
        );
        if workload == Workload::PointerChase && self.chain.is_none() {
            let mut chain = small_pages(LINES * LINE)?;
            for (number, line) in chain.chunks_mut(LINE).enumerate() {
                // A linear congruential step with a full period, which no prefetcher follows.
                let next = (number * 1_664_525 + 1_013_904_223) % LINES;
                line[..size_of::<usize>()].copy_from_slice(&next.to_ne_bytes());
            }
            self.chain = Some(chain);
        }
        Ok(())
    }

    /// One call's work, of about 100 µs. Returns its packets.
    pub fn work(&mut self, workload: Workload) -> Result<u32> {
        let packets = match workload {
            Workload::CountedLoop | Workload::RandomBranches => 5000,
            Workload::PointerChase => 1000,
            Workload::FreshPages => 32,
            Workload::Sleep | Workload::TimedSpin => 1,
        };
        match workload {
            Workload::CountedLoop => run_laps(packets.into()),
            Workload::PointerChase => {
                let chain = self.chain.as_ref().context("the chain is not prepared")?;
                let (words, _) = chain.as_chunks();
                let next = |line: usize, _| usize::from_ne_bytes(words[line * (LINE / 8)]);
                self.line = black_box((0..packets).fold(self.line, next));
            }
            Workload::RandomBranches => {
                for packet in 0..packets {
                    // The side effect keeps this from becoming a conditional move.
                    if self.random.bool() {
                        black_box(packet);
                    }
                }
            }
            Workload::FreshPages => {
                let mut pages = small_pages(packets as usize * PAGE)?;
                pages.chunks_mut(PAGE).for_each(|page| page[0] = 1);
                black_box(&pages[..]);
            }
            Workload::Sleep => thread::sleep(Duration::from_millis(1)),
            Workload::TimedSpin => {
                let began = Instant::now();
                while began.elapsed() < SPIN {}
            }
        }
        Ok(packets)
    }
}

fn small_pages(bytes: usize) -> Result<MmapMut> {
    let pages = MmapMut::map_anon(bytes).context("cannot map memory for a workload")?;
    // A kernel that refuses this has no huge pages to give.
    let _ = pages.advise(Advice::NoHugePage);
    Ok(pages)
}

/// In assembly, so that no compiler has a say in its length.
fn run_laps(laps: u64) {
    // SAFETY: each loop ends, touches no memory, and changes only its counter and the declared flags.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("2:", ".rept 98", "nop", ".endr", "dec {0}", "jnz 2b",
            inout(reg) laps => _, options(nomem, nostack));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("2:", ".rept 98", "nop", ".endr", "subs {0}, {0}, #1", "b.ne 2b",
            inout(reg) laps => _, options(nomem, nostack));
        #[cfg(target_arch = "powerpc64")]
        std::arch::asm!("2:", ".rept 98", "nop", ".endr", "addic. {0}, {0}, -1", "bne 2b",
            inout(reg) laps => _, out("cr0") _, out("xer") _, options(nomem, nostack));
    }
}
