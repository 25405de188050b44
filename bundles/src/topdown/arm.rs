//! Neoverse cores with slot events. They have level 1 only.

use perfmon_plugin::bundle::Event;
use perfmon_plugin::machine::{Cpu, CpuId};

use crate::cpu::{ARM_REVISION, Core::*, core, cores};

/// Before r0p3, the N2 counts one front-end stall too many in every cycle.
fn is_early_n2(cpu: &Cpu) -> bool {
    core(NeoverseN2)(cpu) && matches!(cpu.id, CpuId::Arm { midr } if midr & ARM_REVISION < 3)
}

perfmon_plugin::bundle! {
    pub fn slots() {}
    on "Neoverse N2 before r0p3" if is_early_n2 => {
        overcount = "cycles",
    }
    on "Neoverse N2" if core(NeoverseN2) => {
        slots = "5 * cycles",
    }
    on "Neoverse V1" if core(NeoverseV1) => {
        frontend_bound = "frontend_slots / slots - 4 * mispredicts / cycles",
        backend_bound = "backend_slots / slots",
    }
    on "Neoverse N2, V1 and V2" if cores(NeoverseV1..=NeoverseV2) => {
        cycles = Event::core("CPU_CYCLES", 0x11),
        mispredicts = Event::core("BR_MIS_PRED", 0x10),
        retired = Event::core("OP_RETIRED", 0x3a),
        issued = Event::core("OP_SPEC", 0x3b),
        backend_slots = Event::core("STALL_SLOT_BACKEND", 0x3d),
        frontend_slots = Event::core("STALL_SLOT_FRONTEND", 0x3e),
        stalled_slots = Event::core("STALL_SLOT", 0x3f),
        overcount = 0.0,
        slots = "8 * cycles",
        used = "1 - (stalled_slots - overcount) / slots",
        retiring = "used * retired / issued",
        bad_speculation = "used * (1 - retired / issued) + 4 * mispredicts / cycles",
        frontend_bound = "(frontend_slots - overcount) / slots - mispredicts / cycles",
        backend_bound = "backend_slots / slots - 3 * mispredicts / cycles",
    }
}
