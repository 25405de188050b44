//! POWER's counters. An event's code names its counter: PMC1 to PMC4 are general counters 0 to 3
//! here, and PMC5 and PMC6, which count one event each, are fixed counters 0 and 1.

use perfmon_plugin::bundle::{CoreModel, Counters, Event};
use perfmon_plugin::machine::Cpu;

use super::Core;
use super::rules::{self, NO_COUNTER};

const CYCLES: u64 = 0x1e;
const INSTRUCTIONS: u64 = 0x02;
const PMC5_INSTRUCTIONS: u64 = 0x500fa;
const PMC6_CYCLES: u64 = 0x600f4;
/// Cycles and instructions as the vendor's list has them, pinned to a general counter.
const PINNED_CYCLES_AND_INSTRUCTIONS: [u64; 4] = [0x100f0, 0x200f4, 0x100fe, 0x400fa];
const DISPATCHED: u64 = 0x200f2;
/// Dispatched instructions, cycles that complete one, branches, taken branches and loads.
const NEVER_ZERO: [u64; 5] = [DISPATCHED, 0x100f2, 0x4d05e, 0x200fa, 0x100fc];

pub fn model(cpu: &Cpu) -> CoreModel {
    let mut model = CoreModel::new("an unknown POWER CPU", "power", 4);
    model.constrain = constrain;
    model.filter_test = Core::of(cpu).map(|_| Event::core("PM_INST_DISP", DISPATCHED));
    model
}

fn constrain(cpu: &Cpu, event: &mut Event) {
    let Some(code) = rules::code(event, CYCLES, INSTRUCTIONS) else {
        return;
    };
    // From POWER10 on, the kernel moves these two between their own counter and the others.
    let has_alternatives = matches!(Core::of(cpu), Some(Core::Power10 | Core::Power11));
    let allowed = match (code, (code >> 16) & 0xf) {
        (INSTRUCTIONS | PMC5_INSTRUCTIONS, _) if has_alternatives => {
            Counters::GENERAL.or(Counters::fixed(0))
        }
        (CYCLES | PMC6_CYCLES, _) if has_alternatives => Counters::GENERAL.or(Counters::fixed(1)),
        (PMC5_INSTRUCTIONS, _) => Counters::fixed(0),
        (PMC6_CYCLES, _) => Counters::fixed(1),
        (_, 0) => Counters::GENERAL,
        (_, pmc @ 1..=4) => Counters::general(1 << (pmc - 1)),
        _ => NO_COUNTER,
    };
    rules::allow(event, allowed);
    event.is_never_zero |= NEVER_ZERO.contains(&code);
    event.always_advances |= matches!(
        code,
        CYCLES | INSTRUCTIONS | PMC5_INSTRUCTIONS | PMC6_CYCLES
    ) || PINNED_CYCLES_AND_INSTRUCTIONS.contains(&code);
}
