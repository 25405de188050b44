//! The events that sysfs would list on bare metal, for a guest or a CPU that is only described.

use super::entry::Entries;
use super::fields::Unit;
use super::lookup::Lookup;
use super::tables::Tables;
use crate::bundle::Registry;
use crate::error::Error;
use crate::machine::Machine;
use crate::memory::Reservation;

/// What sysfs calls the bytes of Intel's PERF_METRICS register, in order.
const SHARES: [&str; 8] = [
    "retiring",
    "bad-spec",
    "fe-bound",
    "be-bound",
    "heavy-ops",
    "br-mispredict",
    "fetch-lat",
    "mem-bound",
];

/// Takes Intel's `topdown-*` from the core's model, and Arm's common events from the files.
pub(super) fn add(
    tables: &mut Tables,
    standard: &Entries,
    machine: &Machine,
    registry: &Registry,
    memory: &Reservation,
) -> Result<(), Error> {
    // A guest's sysfs lists none of them, and the planner then counts other events for them.
    let designed = tables.cpu.without_pmu();
    let model = registry.model(&designed);
    if let Some(slots) = &model.slots {
        let names = SHARES.iter().map(|share| format!("topdown-{share}"));
        tables
            .stand_ins
            .extend(names.zip(model.slots_shares(&designed)));
        tables.stand_ins.insert("slots".into(), slots.clone());
    }
    if tables.cpu.pmu.is_some() {
        return Ok(());
    }

    let mut architected = Tables::new(&tables.cpu);
    architected.add(standard, memory)?;
    let lookup = Lookup::new(&architected, machine);
    for (key, entry) in &architected.events {
        if let (Unit::Core(_), Ok(event)) = (&entry.unit, lookup.event(key))
            && matches!(event.config, 0..0x40 | 0x4000..0x4040)
        {
            memory.take(event.size() * 4)?;
            tables.stand_ins.insert(key.clone(), event);
        }
    }
    Ok(())
}
