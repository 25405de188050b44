//! Arm's counters: six alike, and the cycle counter.

use perfmon_plugin::bundle::{CoreModel, Counters, Event};
use perfmon_plugin::machine::Cpu;

use super::rules;

const CYCLES: u64 = 0x11;
const INSTRUCTIONS: u64 = 0x08;
const SPECULATED: u64 = 0x1b;
/// Accesses to L1, its TLB and memory; predictable and retired branches; issued and retired operations.
const NEVER_ZERO: [u64; 8] = [0x04, 0x25, 0x13, 0x12, 0x21, SPECULATED, 0x3b, 0x3a];

pub fn model() -> CoreModel {
    let mut model = CoreModel::new("an unknown Arm CPU", "arm", 6);
    model.constrain = constrain;
    model.filter_test = Some(Event::core("INST_SPEC", SPECULATED));
    model
}

fn constrain(_: &Cpu, event: &mut Event) {
    let code = rules::code(event, CYCLES, INSTRUCTIONS);
    let allowed = match code {
        Some(CYCLES) => Counters::GENERAL.or(Counters::fixed(0)),
        _ => Counters::GENERAL,
    };
    rules::allow(event, allowed);
    event.is_never_zero |= code.is_some_and(|code| NEVER_ZERO.contains(&code));
    event.always_advances |= matches!(code, Some(CYCLES | INSTRUCTIONS));
}
