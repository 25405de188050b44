//! AMD's counters: six alike, of which one event takes two.

use perfmon_plugin::bundle::{CoreModel, Event};
use perfmon_plugin::machine::{Cpu, CpuId};

const CYCLES: u64 = 0x76;
const INSTRUCTIONS: u64 = 0xc0;
const EVENT_SELECT: u64 = 0xf_0000_00ff;
/// It can count more in a cycle than one counter takes.
const RETIRED_FLOPS: u64 = 0x03;

pub fn model() -> CoreModel {
    let mut model = CoreModel::new("an unknown AMD CPU", "amd-core", 6);
    model.constrain = constrain;
    model
}

fn constrain(cpu: &Cpu, event: &mut Event) {
    let Some(code) = super::code(event, CYCLES, INSTRUCTIONS) else {
        return;
    };
    let is_zen = matches!(cpu.id, CpuId::X86 { family: 23.., .. });
    event.is_paired |= is_zen && code & EVENT_SELECT == RETIRED_FLOPS;
    event.always_advances |= matches!(code, CYCLES | INSTRUCTIONS);
}
