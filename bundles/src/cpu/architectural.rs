//! What the kernel, or the CPU itself, says that an x86 core outside the tables can count.

use perfmon_plugin::bundle::{Event, Pmu};
use perfmon_plugin::machine::{Cpu, CpuId, Device};

use super::Core::{self, CoyoteCove, SunnyCove};
use super::rules::GENERIC_BRANCHES;

/// Bits of Intel's list of architectural events in CPUID.
const SLOTS: u32 = 7;
const BACKEND_BOUND: u32 = 8;
const BAD_SPECULATION: u32 = 9;
const FRONTEND_BOUND: u32 = 10;
const RETIRING: u32 = 11;

const CATEGORIES: [&str; 4] = [
    "topdown-retiring",
    "topdown-bad-spec",
    "topdown-fe-bound",
    "topdown-be-bound",
];

fn is_unknown(cpu: &Cpu, vendors: &[&str]) -> bool {
    matches!(&cpu.id, CpuId::X86 { vendor, .. } if vendors.contains(&vendor.as_str()))
        && Core::of(cpu).is_none()
}

pub fn unknown_intel(cpu: &Cpu) -> bool {
    is_unknown(cpu, &["GenuineIntel"])
}

/// These vendors keep the meaning of the kernel's portable branch events on every core.
pub fn unknown_x86(cpu: &Cpu) -> bool {
    is_unknown(cpu, &["GenuineIntel", "AuthenticAMD", "HygonGenuine"])
}

/// A big core under a kernel that does not know it. That kernel puts any event on any counter,
/// though some count on only a few, and ignores `config1`.
pub fn lacks_its_driver(cpu: &Cpu) -> bool {
    super::cores(SunnyCove..=CoyoteCove)(cpu) && cpu.pmu.iter().any(Device::has_generic_driver)
}

/// Whether the kernel gives the top-down categories these codes. The names alone prove nothing:
/// they are bytes of a register on a big core, and ordinary events on an Atom core.
fn lists_categories(cpu: &Cpu, codes: [u64; 4]) -> bool {
    let listed = |pmu: &Device| CATEGORIES.map(|name| pmu.listed_config(name));
    cpu.pmu.as_ref().map(listed) == Some(codes.map(Some))
}

fn has_events(cpu: &Cpu, bits: [u32; 4]) -> bool {
    cpu.pmu.is_some() && bits.iter().all(|&bit| cpu.id.has_architectural_event(bit))
}

/// A hypervisor may hide the counter, and a CPU that is not known here may have it.
pub(super) fn has_slots(cpu: &Cpu) -> bool {
    match &cpu.pmu {
        Some(pmu) => pmu.file("events/slots").is_some(),
        None => super::cores(SunnyCove..=CoyoteCove)(cpu),
    }
}

/// An unknown core with the slots counter and the top-down register.
pub fn has_topdown_register(cpu: &Cpu) -> bool {
    unknown_intel(cpu) && has_slots(cpu) && lists_categories(cpu, [0x8000, 0x8100, 0x8200, 0x8300])
}

/// An unknown core with architectural events for the slots and three categories, as big cores have.
pub fn counts_slots(cpu: &Cpu) -> bool {
    unknown_intel(cpu) && has_events(cpu, [SLOTS, RETIRING, FRONTEND_BOUND, BACKEND_BOUND])
}

/// An unknown core with architectural events for all four categories, as Atom cores have.
pub fn counts_each_category(cpu: &Cpu) -> bool {
    let bits = [RETIRING, BAD_SPECULATION, FRONTEND_BOUND, BACKEND_BOUND];
    unknown_intel(cpu)
        && (has_events(cpu, bits) || lists_categories(cpu, [0x02c2, 0x0073, 0x019c, 0x02a4]))
}

// The kernel refuses a portable event that the CPU says it lacks, where a code would count 0.

pub fn branches() -> Event {
    Event::new("branch-instructions", Pmu::Generic, GENERIC_BRANCHES)
}

pub fn mispredicts() -> Event {
    Event::new("branch-misses", Pmu::Generic, 5)
}

/// For Intel alone: on AMD this event is about L2.
pub fn last_level_misses() -> Event {
    Event::new("cache-misses", Pmu::Generic, 3)
}
