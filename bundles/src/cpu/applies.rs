//! The tests by which a variant says which CPUs it is for.

use std::ops::RangeInclusive;

use perfmon_plugin::machine::{Cpu, CpuId};

use super::{Core, Generation};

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
