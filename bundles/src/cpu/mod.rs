//! What is known of each CPU: its generation, its counters, and the rules for sharing them.

mod amd;
pub mod architectural;
mod arm;
mod generation;
mod intel;
mod intel_slots;
mod power;

use std::ops::RangeInclusive;

use perfmon_plugin::bundle::{CoreModel, Counters, Event, Pmu};
use perfmon_plugin::machine::{CoreKind, Cpu, CpuId};

pub use generation::{ARM_REVISION, Core, Generation};

const NO_COUNTER: Counters = Counters::general(0);
/// The kernel's portable number for retired branches.
const GENERIC_BRANCHES: u64 = 4;

/// A variant's test for one core design.
pub fn core(core: Core) -> impl Fn(&Cpu) -> bool {
    cores(core..=core)
}

/// A variant's test for successive core designs of one family.
pub fn cores(range: RangeInclusive<Core>) -> impl Fn(&Cpu) -> bool {
    move |cpu| Core::of(cpu).is_some_and(|core| range.contains(&core))
}

/// A variant's test for some generations of chip.
pub fn chips(generations: &'static [Generation]) -> impl Fn(&Cpu) -> bool {
    |cpu| Generation::of(cpu).is_some_and(|generation| generations.contains(&generation))
}

/// A variant's test that passes when one of two does.
pub fn either(a: impl Fn(&Cpu) -> bool, b: impl Fn(&Cpu) -> bool) -> impl Fn(&Cpu) -> bool {
    move |cpu| a(cpu) || b(cpu)
}

/// Arm's common events have one meaning on every core, and the kernel lists those that a core has.
pub fn any_arm(cpu: &Cpu) -> bool {
    matches!(cpu.id, CpuId::Arm { .. })
}

/// The counters of a CPU. An unknown one gets what its vendor's architecture promises.
pub fn model(cpu: &Cpu) -> CoreModel {
    let mut model = match &cpu.id {
        CpuId::X86 { vendor, .. } if vendor == "GenuineIntel" => intel::model(cpu),
        CpuId::X86 { vendor, .. } if vendor == "AuthenticAMD" => {
            amd::model(cpu, "an unknown AMD CPU")
        }
        CpuId::X86 { vendor, .. } if vendor == "HygonGenuine" => {
            amd::model(cpu, "an unknown Hygon CPU")
        }
        CpuId::Arm { .. } => arm::model(),
        CpuId::Power { .. } => power::model(cpu),
        // Too many counters do no harm: a start tries each group, and plans again with fewer.
        _ => CoreModel::new("an unknown CPU", "core", 8),
    };
    model.is_hybrid = cpu.kind != CoreKind::Uniform;
    if let Some((name, _, small_core)) = Generation::of(cpu).map(Generation::parts) {
        model.is_hybrid |= small_core.is_some();
        model.name = match cpu.kind {
            CoreKind::Uniform => name.into(),
            ref kind => format!("{name} {kind}"),
        };
    }
    model
}

/// The vendor's code of an event. Of the kernel's portable ones, only these two need rules.
fn code(event: &Event, cycles: u64, instructions: u64) -> Option<u64> {
    match (&event.pmu, event.config) {
        (Pmu::Generic, 0) => Some(cycles),
        (Pmu::Generic, 1) => Some(instructions),
        (Pmu::Generic | Pmu::Cache, _) => None,
        (_, config) => Some(config),
    }
}

/// Gives an event the counters that the kernel allows it, less general ones that it rules out.
fn allow(event: &mut Event, allowed: Counters) {
    let named = event.counters.and(Counters::GENERAL);
    // A vendor's list names a fixed counter alone where the kernel would use a general one too.
    event.counters = if named == NO_COUNTER {
        allowed
    } else {
        allowed.and(named.or(Counters::SPECIAL))
    };
}
