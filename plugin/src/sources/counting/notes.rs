//! What a start has found out that the table's reader should know.

use crate::counters::Proven;
use crate::machine::Machine;
use crate::sys::cpu::USER_READ;
use crate::text::some_of;

pub(super) fn about(proven: &Proven, machine: &Machine) -> Vec<String> {
    let is_guest = machine.hypervisor.is_some();
    let mut notes = Vec::new();
    if let Some(reason) = &proven.fallback {
        let events = some_of(proven.plan.events.iter().map(|event| &event.name));
        notes.push(format!(
            "Counted from ordinary events, since {reason}: {events}."
        ));
    }
    if proven.plan.filters_events {
        notes.push(filter(machine));
    }
    if let Some(time) = proven.slow_read {
        let cause = if is_guest {
            ", since it traps to the hypervisor"
        } else {
            ""
        };
        notes.push(format!(
            "Each {USER_READ} takes {} ns here{cause}, so a budget allows few samples.",
            time.as_nanos()
        ));
    }
    if proven.is_reduced {
        let hypervisor = if is_guest { "the hypervisor, " } else { "" };
        notes.push(format!(
            "Fewer counters are free than this CPU has, so the events take more groups. \
             The usual cause is {hypervisor}the watchdog (kernel.nmi_watchdog) or another profiler."
        ));
    }
    notes
}

pub(super) fn filter(machine: &Machine) -> String {
    let cause = match machine.hypervisor {
        Some(hypervisor) => format!("The hypervisor filters them: {}", hypervisor.remedy()),
        None => "The likely cause is a hypervisor that filters them".into(),
    };
    format!(
        "This PMU leaves some events at 0, so a figure that rests on a 0 is not shown. {cause}."
    )
}
