//! Intel's counters, and the events that Linux confines to some of them.

use std::ops::RangeInclusive;

use perfmon_plugin::bundle::{CoreModel, Counters, Event, Pmu, Register};
use perfmon_plugin::machine::Cpu;

use super::Core::{self, *};
use super::architectural::{counts_each_category, counts_slots, has_slots, lacks_its_driver};
use super::intel_slots::SLOTS;
use super::rules::{self, GENERIC_BRANCHES, NO_COUNTER};

const CYCLES: u64 = 0x003c;
const INSTRUCTIONS: u64 = 0x00c0;
const PRECISE_INSTRUCTIONS: u64 = 0x0100;
const REFERENCE_CYCLES: u64 = 0x0300;
const BRANCHES: u64 = 0x00c4;
const GENERIC_REFERENCE_CYCLES: u64 = 9;
const ANY_THREAD: u64 = 1 << 21;

pub fn model(cpu: &Cpu) -> CoreModel {
    let general_counters = match Core::of(cpu) {
        Some(core) if core <= Skylake && cpu.smt => 4,
        Some(Goldmont | Tremont) => 4,
        Some(Gracemont) => 6,
        Some(LionCove | CougarCove) => 10,
        _ => 8,
    };
    let mut model = CoreModel::new("an unknown Intel CPU", "intel-core", general_counters);
    model.slots = has_slots(cpu).then(|| Event::core("slots", SLOTS).always_advances());
    model.constrain = constrain;
    model.substitute = super::intel_slots::substitute;
    model.filter_test = Core::of(cpu).map(|core| Event::core("UOPS_ISSUED.ANY", issued(core)));
    model
}

fn constrain(cpu: &Cpu, event: &mut Event) {
    let code = match (&event.pmu, event.config) {
        (Pmu::Generic, GENERIC_REFERENCE_CYCLES) => Some(REFERENCE_CYCLES),
        (Pmu::Generic, GENERIC_BRANCHES) => Some(BRANCHES),
        _ => rules::code(event, CYCLES, INSTRUCTIONS),
    };
    let Some(code) = code.map(|code| code & !ANY_THREAD) else {
        return;
    };
    let core = Core::of(cpu);
    event.is_never_zero |= match (code, core) {
        (BRANCHES, _) => true,
        (_, Some(core)) => is_never_zero(core, code),
        // The architectural events for all slots, and for retiring ones.
        (0x01a4, None) => counts_slots(cpu),
        (0x02c2, None) => counts_slots(cpu) || counts_each_category(cpu),
        _ => false,
    };
    let (select, umask) = (code as u8, (code >> 8) as u8);
    let allowed = if select == 0 {
        pseudo_event_counter(cpu, code)
    } else {
        let general = core.map_or(u32::MAX, |core| general_counters(core, select, umask));
        let fixed = fixed_counter(core, code).map_or(NO_COUNTER, Counters::fixed);
        let needs_the_driver = general != u32::MAX || event.config1 != 0;
        match needs_the_driver && lacks_its_driver(cpu) {
            true => NO_COUNTER,
            false => Counters::general(general).or(fixed),
        }
    };
    rules::allow(event, allowed);
    event.always_advances |= matches!(code, CYCLES | INSTRUCTIONS | SLOTS);
    if event.config1 != 0 {
        event.register = event.register.or(register(select));
    }
}

/// The code of `UOPS_ISSUED.ANY`, which is architectural on no core.
fn issued(core: Core) -> u64 {
    match core {
        _ if core <= SunnyCove => 0x010e,
        _ if core <= CoyoteCove => 0x01ae,
        _ => 0x000e,
    }
}

/// Whether even the hook's own instructions move the event. The top-down register's shares are
/// not among these, since a small one rounds to 0.
fn is_never_zero(core: Core, code: u64) -> bool {
    let on = |cores: RangeInclusive<Core>| cores.contains(&core);
    match code {
        // Taken branches.
        0x20c4 => on(SandyBridge..=LionCove),
        0x80c4 => core == Goldmont,
        0xc0c4 => on(Gracemont..=Skymont),
        0xfbc4 => on(CougarCove..=CoyoteCove) || core == Darkmont,
        // Loads, stores, and loads that hit L1.
        0x81d0 | 0x82d0 => true,
        0x01d1 => on(SandyBridge..=RedwoodCove) || on(Goldmont..=Darkmont),
        0x0100_0000_01d1 => on(LionCove..=CougarCove),
        0x06d1 => on(PantherCove..=CoyoteCove),
        // Operations on the load ports.
        0x04a1 => core == SunnyCove,
        0x04b2 => on(GoldenCove..=LionCove),
        // Retiring slots.
        0x02c2 => on(SandyBridge..=CoyoteCove) || on(Skymont..=ArcticWolf),
        0x00c2 => on(Goldmont..=Crestmont),
        0x0072 => core == Crestmont,
        // Slots on a general counter, and the thread's part of the core's clocks.
        0x01a4 => on(SunnyCove..=CoyoteCove),
        0x02ec => on(SunnyCove..=RedwoodCove),
        _ => code == issued(core),
    }
}

/// Event 0 is no event: its unit mask names a fixed counter, or a byte of PERF_METRICS.
fn pseudo_event_counter(cpu: &Cpu, code: u64) -> Counters {
    let umask = u32::from((code >> 8) as u8);
    match (code, Core::of(cpu)) {
        (
            PRECISE_INSTRUCTIONS,
            Some(SandyBridge | IvyBridge | Haswell | Broadwell | Skylake | Goldmont),
        ) => NO_COUNTER,
        (PRECISE_INSTRUCTIONS | REFERENCE_CYCLES, _) => Counters::fixed(umask - 1),
        (SLOTS, _) if has_slots(cpu) => Counters::fixed(3),
        (0x0500 | 0x0600 | 0x0700, Some(Skymont | Darkmont | ArcticWolf) | None) => {
            Counters::fixed(umask - 1)
        }
        (0x8400 | 0x8500 | 0x8600 | 0x8700, Some(SunnyCove)) => NO_COUNTER,
        (0x8000..=0x8700, _) if has_slots(cpu) => Counters::slots_share(umask - 0x80),
        _ => NO_COUNTER,
    }
}

/// The fixed counter that can stand in for a general one. An edge or a threshold rules it out.
fn fixed_counter(core: Option<Core>, code: u64) -> Option<u32> {
    match (code, core) {
        (INSTRUCTIONS, _) | (0x01c0, Some(SunnyCove)) => Some(0),
        (CYCLES, _) => Some(1),
        (0x013c, Some(core)) if core >= GoldenCove && !matches!(core, Goldmont | Tremont) => {
            Some(2)
        }
        (0x0073, Some(Skymont | Darkmont | ArcticWolf)) => Some(4),
        (0x019c, Some(Skymont | Darkmont | ArcticWolf)) => Some(5),
        (0x02c2, Some(Skymont | Darkmont | ArcticWolf)) => Some(6),
        _ => None,
    }
}

/// The mask of general counters that can count an event.
fn general_counters(core: Core, select: u8, umask: u8) -> u32 {
    const ALL: u32 = u32::MAX;
    const LOW_FOUR: u32 = 0xf;
    let only = |counter: u32| 1 << counter;
    match core {
        SandyBridge => match (select, umask) {
            (0x48, _) | (0xa3, 0x02 | 0x06) => only(2),
            (0xc0, 0x01) => only(1),
            (0xcd, _) => only(3),
            (0xa3, 0x04 | 0x05) | (0xd0..=0xd3, _) => LOW_FOUR,
            _ => ALL,
        },
        IvyBridge => match (select, umask) {
            (0x48, 0x01) | (0xa3, 0x08 | 0x0c) => only(2),
            (0xc0, 0x01) => only(1),
            (0x79, 0x02) | (0x9c, 0x01) | (0xa3, 0x02 | 0x04..=0x06) => LOW_FOUR,
            (0xd0..=0xd3, _) => LOW_FOUR,
            _ => ALL,
        },
        Haswell => match (select, umask) {
            (0x48, 0x01) | (0xa3, 0x08 | 0x0c) => only(2),
            (0xc0, 0x01) => only(1),
            (0xcd, _) => only(3),
            (0xa3, 0x04) | (0xd0..=0xd3, _) => LOW_FOUR,
            _ => ALL,
        },
        Broadwell => match (select, umask) {
            (0x48, 0x01) => only(2),
            (0xa3, _) if umask & 0x08 != 0 => only(2),
            (0xcd | 0xd0..=0xd2, _) => LOW_FOUR,
            _ => ALL,
        },
        Skylake => match (select, umask) {
            (0xc0, 0x01) => only(1),
            (0xc6 | 0xcd | 0xd0..=0xd2, _) => LOW_FOUR,
            _ => ALL,
        },
        SunnyCove => match (select, umask) {
            (0xa3, 0x04 | 0x10 | 0x14) => ALL,
            (0x03..=0x0a | 0x1f..=0x28 | 0x32 | 0x48..=0x56 | 0x60..=0x8b, _) => LOW_FOUR,
            (0xa3 | 0xa8..=0xb0 | 0xb7..=0xbd | 0xd0..=0xe6 | 0xef..=0xf4, _) => LOW_FOUR,
            _ => ALL,
        },
        GoldenCove | RedwoodCove => match (select, umask) {
            (0x2e | 0x3c, _) => ALL,
            (0xa4, 0x04 | 0x08) | (0xcd, 0x02) | (0xce, _) => only(0),
            (0x01..=0x8f | 0xd0..=0xdf, _) | (0xa3, 0x01 | 0x02 | 0x08) => LOW_FOUR,
            _ => ALL,
        },
        LionCove | CougarCove => match (select, umask) {
            (0xd0, 0x87) => ALL,
            (0xa4, 0x04 | 0x08) => only(0),
            (0x48 | 0x75, 0x01) | (0xa3, 0x08 | 0x0c) => only(2),
            (0xa4, 0x10) | (0xb1, 0x01) => only(3),
            (0xcd, 0x01) => !0x3,
            (0xcd, 0x02) => 0x3,
            (0x20 | 0xd0..=0xdf, _) | (0x2a | 0x2b, 0x01) | (0xe0, 0x00) => LOW_FOUR,
            _ => ALL,
        },
        PantherCove | CoyoteCove => match (select, umask) {
            (0xa4, 0x04 | 0x08) | (0xce, _) => only(0),
            (0xb1, 0x01) => only(3),
            // Intel's list gives each of these one counter, but Linux does not keep them to it.
            (0xa3, 0x08 | 0x10) | (0xa4, 0x10) => 0,
            (0xcd, 0x01) => !0x3,
            (0xcd, 0x02) => 0x3,
            (0x20 | 0x79 | 0xd0 | 0xd1 | 0xd4 | 0xd6 | 0xdf, _) => LOW_FOUR,
            (0x46, 0x04 | 0x08) | (0x47, 0x08) | (0x48 | 0x76, 0x01) => LOW_FOUR,
            (0x75, 0x02) | (0xb2, 0x01 | 0x02) => LOW_FOUR,
            _ => ALL,
        },
        _ => ALL,
    }
}

/// The register that an event with a `config1` loads.
fn register(select: u8) -> Option<Register> {
    let (name, copies) = match select {
        // The kernel moves an offcore event to whichever of the two is free.
        0x2a | 0x2b | 0xb7 | 0xbb => ("offcore_rsp", 2),
        0xcd | 0xd0 => ("ldlat", 1),
        0xad | 0xc2 | 0xc6 => ("frontend", 1),
        _ => return None,
    };
    Some(Register { name, copies })
}
