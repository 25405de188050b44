//! The bundle behind `perfmon start events`.

use std::collections::BTreeMap;

use super::bundles::variant;
use super::lookup::{Failure, Lookup};
use super::spelling::{self, Listed};
use super::{Catalog, Tables};
use crate::bundle::{Binding, Bundle, Column, Event, Kind, Kinds, Rows};
use crate::error::{Code, Error};
use crate::machine::Machine;
use crate::memory::{Reservation, Size};
use crate::plan::{MAX_EVENTS, MAX_GROUP};
use crate::text;

/// A bundle that counts each event of a list such as `page-faults,r01c2,cpu/event=0xc2,umask=1/`.
pub fn events_bundle(
    list: &str,
    catalog: Option<&Catalog>,
    machine: &Machine,
) -> Result<Bundle, Error> {
    within(&Reservation::unlimited(), list, catalog, machine)
}

pub(super) fn within(
    memory: &Reservation,
    list: &str,
    catalog: Option<&Catalog>,
    machine: &Machine,
) -> Result<Bundle, Error> {
    memory.keep_free(Lookup::SIZE)?;
    // Each has two columns, and a binding for each kind of core.
    let most = list.split([',', '{']).count();
    memory.take(Size::new(32 * list.len(), 0) + Size::new(3072, 16) * most)?;
    let names = split(list)?;
    let bare: Vec<_> = machine.cpus.iter().map(Tables::new).collect();
    let cores = catalog.map_or(&bare, |catalog| &catalog.cores).iter();
    let lookups: Vec<_> = cores.map(|tables| Lookup::new(tables, machine)).collect();
    let mut bindings = vec![BTreeMap::new(); lookups.len()];
    let on_threads = Kinds::NODE | Kinds::THREAD;
    let mut columns = vec![
        Column::new("calls", "Calls", "calls").about("Dispatches that returned packets."),
        Column::new("packets", "Packets", "packets").about("Packets that they returned."),
    ];
    columns = (columns.into_iter().map(|c| c.decimals(0).only(on_threads))).collect();
    let mut follows_threads = true;
    // For each event: its group with the cores that have it, and its key.
    let mut members = Vec::new();

    for (number, Listed { name, label, group }) in names.iter().enumerate() {
        let found: Vec<_> = lookups.iter().map(|lookup| lookup.event(name)).collect();
        let Some(event) = found.iter().flatten().next() else {
            let known = lookups
                .iter()
                .flat_map(|lookup| lookup.tables.events.values());
            memory.take(known.map(|event| event.size()).sum())?;
            return Err(refusal(name, found, &lookups));
        };
        follows_threads &= event.pmu.follows_threads();
        let label = text::printable(label.as_ref().unwrap_or(name).trim_end_matches('/'));
        let scale = lookups.iter().find_map(|lookup| lookup.scale(event));
        let (scale, unit) = scale.unwrap_or((1.0, String::new()));
        let mut word = (label.to_lowercase()).replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        word = word.trim_matches('_').into();
        while bindings[0].contains_key(&format!("{word}:count")) {
            word += &format!("_{}", number + 1);
        }
        let key = format!("{word}:count");
        // The planner keeps one formula's events together, so a group's last one names the others.
        let is_last = group.is_some() && names.get(number + 1).is_none_or(|it| it.group != *group);
        let own = (group, Vec::from_iter(found.iter().map(Result::is_ok)));
        let others = members
            .iter()
            .filter(|(theirs, _)| is_last && *theirs == own);
        let others = others
            .take(MAX_GROUP)
            .map(|(_, key)| format!(" + 0 * {key}"));
        let others: String = others.collect();
        members.push((own, key.clone()));
        for (bindings, found) in bindings.iter_mut().zip(found) {
            let missing = |_| Binding::Missing(format!("this kind of core has no event {label}"));
            bindings.insert(key.clone(), found.map_or_else(missing, Binding::Event));
        }
        for (each, header, divisor, kinds) in [
            ("packet", "Packet", "packets", on_threads),
            ("second", "Second", "duration_time", Kinds::SYSTEM),
        ] {
            let (name, header) = (format!("{word}_per_{each}"), format!("{label}/{header}"));
            let column = Column::new(&name, &header, &format!("{key} / {divisor}{others}"));
            let about = format!("The count of {label} for each {each}.");
            let column = column.scale(scale).unit(&unit).decimals(3);
            columns.push(column.about(&about).only(kinds));
        }
    }
    let types: &[Kind] = match follows_threads {
        true => &[Kind::Node, Kind::Thread, Kind::System],
        false => &[Kind::System],
    };
    let variants = lookups.iter().zip(bindings);
    Ok(Bundle::default()
        .name("events")
        .title("the events that were asked for")
        .types(types.iter().copied())
        .rows(Rows::Machine)
        .columns(columns)
        .variants(variants.map(|(lookup, map)| variant(&lookup.tables.cpu, Kinds::all(), map))))
}

/// Without repeats.
fn split(list: &str) -> Result<Vec<Listed>, Error> {
    let listed =
        spelling::list(list).map_err(|why| Error::new(Code::Invalid, text::printable(&why)))?;
    let mut names = Vec::<Listed>::new();
    for event in listed {
        if names.len() == MAX_EVENTS {
            let message = format!("that is over {MAX_EVENTS} events; start a part of them");
            return Err(Error::new(Code::Limit, message));
        }
        let is_it = |it: &Listed| (&it.name, &it.label) == (&event.name, &event.label);
        if event.group.is_some() || !names.iter().any(is_it) {
            names.push(event);
        }
    }
    if names.is_empty() {
        let message = "name at least one event, as in `perfmon start events cycles,r01c2`";
        return Err(Error::new(Code::Invalid, message));
    }
    Ok(names)
}

fn refusal(name: &str, found: Vec<Result<Event, Failure>>, lookups: &[Lookup]) -> Error {
    for failure in found {
        if let Err(Failure::Refused(reason)) = failure {
            return Error::new(Code::Invalid, reason);
        }
    }
    let known: BTreeMap<_, _> = lookups.iter().flat_map(Lookup::listed).collect();
    let nearest = text::nearest(name, known.keys().map(String::as_str)).join(", ");
    let message = format!(
        "unknown event '{}'; the nearest names are: {nearest}\n\
         `perfmon catalog WORD` searches them, and `perfmon load metrics PATH` adds a vendor's",
        text::printable(name)
    );
    Error::new(Code::Invalid, message)
}
