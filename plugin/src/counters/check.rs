//! Finds where a PMU falls short of what the kernel lists, as a hypervisor's often does.
//!
//! All reads here are by `read(2)`. The kernel survives a counter that is not there, and a process
//! that used the counter instruction would not.

use std::hint::black_box;
use std::time::{Duration, Instant};

use super::failure::{Call, Failure};
use super::group::{Encoder, GroupRead};
use crate::bundle::{CoreModel, Event};
use crate::plan::PmuFaults;
use crate::sys::perf::Target;

/// Long enough for the kernel to rotate to a group that only has to wait its turn.
pub(super) const PATIENCE: Duration = Duration::from_millis(15);
/// The categories of top-down level 1, which together are all the slots.
const LEVEL1: usize = 4;
/// Each of the four shares is rounded to 255ths.
const SUM_TOLERANCE: f64 = 0.1;

/// Counts some work on the calling thread, which must be on the encoder's kind of core.
pub(super) fn find_faults(encoder: Encoder, model: &CoreModel) -> Result<PmuFaults, Failure> {
    let encoder = Encoder {
        includes_kernel: false,
        ..encoder
    };
    let mut faults = PmuFaults::default();
    if let Some(slots) = &model.slots {
        let shares = model.slots_shares(encoder.cpu).into_iter().take(LEVEL1);
        let events: Vec<_> = [slots.clone()].into_iter().chain(shares).collect();
        // Without the register, the kernel gives each share the count of the slots counter.
        let adds_up = |counts: &[u64]| {
            let sum: f64 = counts[1..].iter().map(|&share| share as f64).sum();
            (sum / counts[0] as f64 - 1.0).abs() < SUM_TOLERANCE
        };
        if !matches!(count(encoder, &events)?, Trial::Counted(counts) if adds_up(&counts)) {
            let alone = count(encoder, &events[..1])?;
            faults.lacks_topdown_register = true;
            faults.lacks_slots_counter = !matches!(&alone, Trial::Counted(counts) if counts[0] > 0);
            faults.is_slots_counter_busy = matches!(alone, Trial::NotRun);
        }
    }
    let is_listed = |event: &&Event| !(encoder.cpu.pmu.iter()).any(|pmu| pmu.disowns(event.config));
    if let Some(test) = model.filter_test.as_ref().filter(is_listed) {
        let trial = count(encoder, &[Event::instructions(), test.clone()])?;
        faults.filters_events =
            matches!(trial, Trial::Counted(counts) if counts[0] > 0 && counts[1] == 0);
    }
    Ok(faults)
}

enum Trial {
    /// What each event counted of some work.
    Counted(Vec<u64>),
    /// The PMU has no such events.
    Rejected,
    /// They may not be opened, or never got on the PMU. The plan's own trial says which.
    NotRun,
}

fn count(encoder: Encoder, events: &[Event]) -> Result<Trial, Failure> {
    let group = match encoder.open(events, encoder.cpu.pmu.as_ref(), Target::Thread(0), false) {
        Err(failure) if failure.is_rejection() => return Ok(Trial::Rejected),
        Err(failure) if failure.is_refusal() => return Ok(Trial::NotRun),
        opened => opened?,
    };
    group.enable()?;
    let (started, mut read) = (Instant::now(), GroupRead::default());
    // The kernel may have put the group on the PMU only just before the first read that shows it.
    let mut has_run = false;
    while has_run || started.elapsed() < PATIENCE {
        (0..2000).for_each(|lap| _ = black_box(lap));
        (group.read(&mut read)).map_err(|error| Failure::of_group(Call::Read, error))?;
        if has_run {
            return Ok(Trial::Counted(read.counts()[..events.len()].to_vec()));
        }
        has_run = read.running() > 0;
    }
    Ok(Trial::NotRun)
}
