//! Arm's counters: six alike, and the cycle counter.

use perfmon_plugin::bundle::{CoreModel, Counters, Event};
use perfmon_plugin::machine::Cpu;

const CYCLES: u64 = 0x11;
const INSTRUCTIONS: u64 = 0x08;

pub fn model() -> CoreModel {
    let mut model = CoreModel::new("an unknown Arm CPU", "arm", 6);
    model.constrain = constrain;
    model
}

fn constrain(_: &Cpu, event: &mut Event) {
    let code = super::code(event, CYCLES, INSTRUCTIONS);
    let allowed = match code {
        Some(CYCLES) => Counters::GENERAL.or(Counters::fixed(0)),
        _ => Counters::GENERAL,
    };
    super::allow(event, allowed);
    event.always_advances |= matches!(code, Some(CYCLES | INSTRUCTIONS));
}
