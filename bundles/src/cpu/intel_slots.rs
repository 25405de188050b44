//! What general counters can count in place of Intel's slots counter and top-down register.
//!
//! With these, Intel's formulas for the register become its own formulas for a PMU without one.

use perfmon_plugin::bundle::{Event, Pmu};
use perfmon_plugin::machine::Cpu;

use super::Core::{self, *};
use super::architectural::counts_slots;

/// The code of the slots counter.
pub(super) const SLOTS: u64 = 0x0400;

/// The events, each with its factor, whose sum is what `event` would have counted.
pub fn substitute(cpu: &Cpu, event: &Event) -> Vec<(f64, Event)> {
    let core = Core::of(cpu).filter(|core| (SunnyCove..=CoyoteCove).contains(core));
    if event.pmu != Pmu::Core || !(core.is_some() || counts_slots(cpu)) {
        return Vec::new();
    }
    let slots = Event::core("TOPDOWN.SLOTS_P", 0x01a4);
    let retiring = Event::core("UOPS_RETIRED.SLOTS", 0x02c2);
    let frontend = Event::core("IDQ_UOPS_NOT_DELIVERED.CORE", 0x019c);
    let backend = Event::core("TOPDOWN.BACKEND_BOUND_SLOTS", 0x02a4);
    let one = |event| vec![(1.0, event)];
    match event.config {
        SLOTS => one(slots),
        0x8000 => one(retiring),
        0x8100 => vec![
            (1.0, slots),
            (-1.0, retiring),
            (-1.0, frontend),
            (-1.0, backend),
        ],
        0x8200 => one(frontend),
        0x8300 => one(backend),
        // Ice Lake's register has level 1 alone, and only level 1 has architectural events.
        _ if matches!(core, None | Some(SunnyCove)) => Vec::new(),
        0x8400 => one(Event::core("UOPS_RETIRED.HEAVY", 0x01c2)),
        0x8500 => one(Event::core("TOPDOWN.BR_MISPREDICT_SLOTS", 0x08a4)),
        0x8600 if core <= Some(RedwoodCove) => {
            let name = "IDQ_UOPS_NOT_DELIVERED.CYCLES_0_UOPS_DELIV.CORE";
            vec![(6.0, Event::core(name, 0x0600_019c))]
        }
        0x8600 if core <= Some(PantherCove) => {
            vec![(8.0, Event::core("IDQ_BUBBLES.FETCH_LATENCY", 0x049c))]
        }
        0x8700 => one(Event::core("TOPDOWN.MEMORY_BOUND_SLOTS", 0x10a4)),
        _ => Vec::new(),
    }
}
