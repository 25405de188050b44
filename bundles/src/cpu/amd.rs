//! AMD's and Hygon's counters: six alike, of which one event takes two.

use perfmon_plugin::bundle::{CoreModel, Event, Pmu};
use perfmon_plugin::machine::{Cpu, CpuId};

use super::Core;
use super::rules::{self, GENERIC_BRANCHES};

const CYCLES: u64 = 0x76;
const INSTRUCTIONS: u64 = 0xc0;
const EVENT_SELECT: u64 = 0xf_0000_00ff;
/// It can count more in a cycle than one counter takes.
const RETIRED_FLOPS: u64 = 0x03;
const RETIRED_OPERATIONS: u64 = 0xc1;
/// Retired operations, branches and taken branches; dispatched loads and operations.
const NEVER_ZERO: [u64; 5] = [RETIRED_OPERATIONS, 0xc2, 0xc4, 0x0129, 0x07aa];

pub fn model(cpu: &Cpu, name: &str) -> CoreModel {
    let mut model = CoreModel::new(name, "amd-core", 6);
    model.constrain = constrain;
    model.filter_test = Core::of(cpu).map(|_| Event::core("ex_ret_ops", RETIRED_OPERATIONS));
    model
}

fn is_zen(cpu: &Cpu) -> bool {
    matches!(cpu.id, CpuId::X86 { family: 23.., .. })
}

fn constrain(cpu: &Cpu, event: &mut Event) {
    event.is_never_zero |= (&event.pmu, event.config) == (&Pmu::Generic, GENERIC_BRANCHES);
    let Some(code) = rules::code(event, CYCLES, INSTRUCTIONS) else {
        return;
    };
    event.is_never_zero |= Core::of(cpu).is_some() && NEVER_ZERO.contains(&code);
    event.is_paired |= is_zen(cpu) && code & EVENT_SELECT == RETIRED_FLOPS;
    event.always_advances |= matches!(code, CYCLES | INSTRUCTIONS);
}
