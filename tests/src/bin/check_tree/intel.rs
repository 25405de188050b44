//! Compares the codes that the loader derives from Intel's own lists with those from the tree.

use std::collections::BTreeMap;

use perfmon_plugin::bundle::Registry;
use perfmon_plugin::internal::Machine;
use perfmon_plugin::internal::catalog::Catalog;

use crate::{Result, models};

/// Each event's PMU and code, or why it has none, by its kind of core and its name.
fn codes(
    path: &str,
    machine: &Machine,
    registry: &Registry,
) -> Result<BTreeMap<String, std::result::Result<String, String>>> {
    let events = Catalog::load(path.as_ref(), machine, registry, None)?.events(machine);
    let built_in = Catalog::new(machine).events(machine);
    let loaded = (events.into_iter()).filter(|it| built_in.iter().all(|own| own.name != it.name));
    let codes = loaded.map(|named| {
        let code = named.event.map(|event| {
            let words = [event.config, event.config1, event.config2];
            format!("{:?} {words:x?}", event.pmu)
        });
        (
            format!("{} {:?}", named.name.to_uppercase(), named.core),
            code,
        )
    });
    Ok(codes.collect())
}

/// Prints each event that both have with different codes. The two change at different times, so
/// a difference is for a person to judge.
pub fn compare(tree: &str, lists: &str, registry: &Registry) -> Result<()> {
    let mut tally = BTreeMap::<_, usize>::new();
    for (folder, ids) in models(tree.as_ref())? {
        let Some(id) = ids.iter().find(|id| id.starts_with("GenuineIntel")) else {
            continue;
        };
        let machine = Machine::described(id.parse()?, registry);
        let kernels = codes(tree, &machine, registry)?;
        for (name, intels) in codes(lists, &machine, registry)? {
            let verdict = match (intels, kernels.get(&name)) {
                (Err(_), _) => "refused",
                (Ok(_), None | Some(Err(_))) => "with no code in the tree",
                (Ok(intels), Some(Ok(kernels))) if intels == *kernels => "equal",
                (Ok(intels), Some(Ok(kernels))) => {
                    println!("{folder} {name}: {intels} in Intel's list, {kernels} in the tree");
                    "different"
                }
            };
            *tally.entry(verdict).or_default() += 1;
        }
    }
    for (verdict, events) in tally {
        println!("Intel's events, {verdict}: {events}");
    }
    Ok(())
}
