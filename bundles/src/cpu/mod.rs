//! What is known of each CPU: its generation, its counters, and the rules for sharing them.

mod amd;
mod applies;
pub mod architectural;
mod arm;
mod generation;
mod intel;
mod intel_slots;
mod power;
mod rules;

use perfmon_plugin::bundle::CoreModel;
use perfmon_plugin::machine::{CoreKind, Cpu, CpuId};

pub use applies::{any_arm, chips, core, cores, either};
pub use generation::{ARM_REVISION, Core, Generation};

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
