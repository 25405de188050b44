//! Compares the built-in event codes with those that the loader derives from the tree.

use std::collections::BTreeMap;

use perfmon_plugin::bundle::{Binding, Event, Pmu, Registry};
use perfmon_plugin::internal::Machine;
use perfmon_plugin::internal::catalog::{Catalog, NamedEvent, events_bundle};

const NEWER: &str = "Intel's own lists have it, and are newer than the tree";
const DRIVER: &str = "the code is the one in the kernel's driver";

/// Why an event differs or is absent: the end of the model's folder, the start of the event's name.
const EXPLAINED: &[(&str, &str, &str)] = &[
    ("lunarlake", "", NEWER),
    ("", "BR_INST_RETIRED.NEAR_TAKEN", NEWER),
    ("alderlake", "MEM_LOAD_UOPS_RETIRED.L", NEWER),
    ("alderlaken", "MEM_LOAD_UOPS_RETIRED.L", NEWER),
    ("", "L2I_CACHE", DRIVER),
    ("power9", "PM_LD_MISS_L1_ALT", DRIVER),
    (
        "power10",
        "PM_ST_FIN",
        "earlier kernels had it; it has POWER9's code",
    ),
    ("power10", "PM_CYC", DRIVER),
    ("power10", "PM_INST_CMPL", DRIVER),
];

/// A verdict on each built-in event of the machine's CPUs, and the event.
pub fn compare(
    catalog: &Catalog,
    machine: &Machine,
    registry: &Registry,
    folder: &str,
) -> Vec<(String, String)> {
    let mut verdicts = Vec::new();
    for (index, cpu) in machine.cpus.iter().enumerate() {
        let mut listed = catalog.events(machine);
        listed.retain(|named| named.core == cpu.kind);
        for bundle in registry.bundles() {
            let mut bindings = BTreeMap::new();
            for variant in bundle.variants.iter().rev().filter(|v| v.applies_to(cpu)) {
                bindings.extend(variant.bindings.iter());
            }
            for binding in bindings.into_values() {
                if let Binding::Event(event) = binding
                    && !matches!(event.pmu, Pmu::Generic | Pmu::Software)
                {
                    let derived = derive(&event.name, &listed, catalog, machine, index);
                    let verdict = verdict(event, derived, &listed, folder);
                    verdicts.push((verdict, event.to_string()));
                }
            }
        }
    }
    verdicts
}

/// The loader's code for a built-in name, which may end in Intel's `:c4`, `:i1`, `:e1` or `:u0x5c`.
fn derive(
    name: &str,
    listed: &[NamedEvent],
    catalog: &Catalog,
    machine: &Machine,
    core: usize,
) -> Option<Event> {
    let mut parts = name.split(':');
    let mut base = parts.next()?;
    let mut terms = String::new();
    for part in parts {
        let (letter, value) = part.split_at_checked(1)?;
        let term = ["cmask", "inv", "edge", "umask"]
            .into_iter()
            .find(|t| t.starts_with(letter))?;
        terms += &format!(",{term}={value}");
        if term == "umask" {
            let is_sibling = |e: &&NamedEvent| e.name.split('.').next() == Some(base);
            base = &listed.iter().find(is_sibling)?.name;
        }
    }
    let spelling = if terms.is_empty() {
        base.into()
    } else {
        format!("cpu/{base}{terms}/")
    };
    let bundle = events_bundle(&spelling, Some(catalog), machine).ok()?;
    match bundle.variants[core].bindings.values().next()? {
        Binding::Event(event) => Some(event.clone()),
        _ => None,
    }
}

fn verdict(
    built_in: &Event,
    derived: Option<Event>,
    listed: &[NamedEvent],
    folder: &str,
) -> String {
    let name = &built_in.name;
    let code = |event: &Event| {
        (
            event.pmu.clone(),
            event.config,
            event.config1,
            event.config2,
        )
    };
    // Without sysfs the loader takes these from the built-in models, so comparing proves nothing.
    let is_top_down = name == "slots" || name.starts_with("topdown-");
    if is_top_down || name.starts_with("cas_count_") || built_in.pmu == Pmu::Named("msr".into()) {
        return "explained: the kernel lists it in sysfs, and not in the tree".into();
    }
    let mut others = listed.iter().flat_map(|named| &named.event);
    let mut excuses = EXPLAINED.iter();
    let excuse =
        excuses.find(|(model, start, _)| folder.ends_with(model) && name.starts_with(start));
    match (derived, excuse) {
        (Some(derived), _) if code(&derived) == code(built_in) => "equal".into(),
        (None, _) if others.any(|other| code(other) == code(built_in)) => {
            "equal, under another name".into()
        }
        (Some(derived), _)
            if !built_in.pmu.is_core()
                && built_in.config1 != 0
                && (&derived.pmu, derived.config) == (&built_in.pmu, built_in.config) =>
        {
            "explained: the same event, with a filter of the bundle's choosing".into()
        }
        (Some(derived), Some((_, "", _)) | None) => format!("DIFFERENT from {derived}"),
        (_, Some((.., reason))) => format!("explained: {reason}"),
        (None, None) => "DIFFERENT: not in the tree".into(),
    }
}
