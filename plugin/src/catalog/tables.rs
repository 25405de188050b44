//! The events and metrics of one kind of core, by name.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::entry::{Entries, EventEntry};
use super::fault::fault;
use super::file::{Record, read_records};
use super::mapfile::Pattern;
use super::metric::MetricEntry;
use super::tree::Selection;
use crate::bundle::Event;
use crate::error::{Code, Error};
use crate::expr;
use crate::machine::{Cpu, Machine};
use crate::memory::{Reservation, Size};

/// All keys are in lower case.
#[derive(Clone)]
pub(super) struct Tables {
    pub cpu: Cpu,
    pub events: BTreeMap<String, Arc<EventEntry>>,
    /// In the order of their keys.
    pub metrics: Vec<Arc<MetricEntry>>,
    /// The events that its sysfs folder would list on bare metal.
    pub stand_ins: BTreeMap<String, Event>,
}

impl Tables {
    pub fn new(cpu: &Cpu) -> Self {
        Self {
            cpu: cpu.clone(),
            events: BTreeMap::new(),
            metrics: Vec::new(),
            stand_ins: BTreeMap::new(),
        }
    }

    pub fn metric_index(&self, key: &str) -> Option<usize> {
        (self
            .metrics
            .binary_search_by(|metric| metric.key().cmp(key)))
        .ok()
    }

    /// Of a copy, which shares the entries.
    pub fn size(&self) -> Size {
        let keys = Size::of_entry::<(String, usize)>() * self.events.len();
        keys + Size::of_texts(self.events.keys()) + Size::of_list(&self.metrics)
    }

    /// Drops what came from a file or folder that is being loaded again.
    pub fn forget(&mut self, selection: &Selection) {
        let (source, files) = (&*selection.source, &selection.files);
        let is_other = |file: &PathBuf| {
            file != source && file.parent() != Some(source) && !files.contains(file)
        };
        self.events.retain(|_, event| is_other(&event.origin.file));
        self.metrics.retain(|m| is_other(&m.origin.file));
    }

    /// Adds this core's entries, and says which metrics changed their meaning.
    pub fn add(&mut self, entries: &Entries, memory: &Reservation) -> Result<Vec<String>, Error> {
        let kind = &self.cpu.kind;
        for event in entries.events.iter().filter(|e| e.unit.serves(kind)) {
            memory.take(Size::of_entry::<(String, usize)>() + Size::of_texts([&event.name]))?;
            self.events.insert(event.name.to_lowercase(), event.clone());
        }
        // The longer list, and the sort's copy of it.
        memory.take((Size::of_list(&self.metrics) + Size::of_list(&entries.metrics)) * 2)?;
        self.metrics.reserve_exact(entries.metrics.len());
        (self.metrics).extend(entries.metrics.iter().filter(|m| m.serves(kind)).cloned());
        self.metrics.sort_by(|a, b| a.key().cmp(b.key()));
        let (mut notes, mut result) = (Vec::new(), Ok(()));
        self.metrics.dedup_by(|new, old| {
            let is_the_same = new.key() == old.key();
            if is_the_same && result.is_ok() {
                result = replace(old, new, &mut notes, memory);
            }
            is_the_same
        });
        result?;
        notes.sort_unstable();
        Ok(notes.into_iter().map(|(_, note)| note).collect())
    }
}

/// Of two metrics with one name the later wins. If they are the same, it is in the groups of both.
fn replace(
    old: &mut Arc<MetricEntry>,
    new: &Arc<MetricEntry>,
    notes: &mut Vec<(u32, String)>,
    memory: &Reservation,
) -> Result<(), Error> {
    let groups = Size::of_entry::<[&str; 2]>() * (old.groups().count() + new.groups().count());
    let parsed = expr::working_size(old.formula()) + expr::working_size(new.formula());
    memory.keep_free(groups + parsed)?;
    memory.take((old.size() + new.size()) * 2)?;
    *old = if old.formula() == new.formula() || old.expr() == new.expr() {
        new.with_groups_of(old).into()
    } else {
        let problem = format!("it replaces the metric at {}", old.origin);
        let note = fault(new.place(), problem).to_string();
        memory.take(Size::block(note.len() + 64))?;
        memory.grow(notes)?;
        notes.push((new.number, note));
        new.clone()
    };
    Ok(())
}

/// What the selected files define, and the architecture's standard events.
pub(super) fn read(
    selection: &Selection,
    machine: &Machine,
    memory: &Reservation,
) -> Result<(Entries, Entries), Error> {
    let new = || Entries {
        unreadable: selection.is_a_vendors.then(Vec::new),
        ..Entries::default()
    };
    let (mut standard, mut standard_events) = (BTreeMap::new(), new());
    for file in (selection.standard_files.iter()).filter(|file| !selection.files.contains(file)) {
        read_records(file, memory, |record| {
            if let Some(name) = record.get("eventname").or(record.get("metricname")) {
                memory.take(record.size())?;
                standard.insert(name.to_lowercase(), record.clone());
            }
            standard_events.add(record, memory)
        })?;
    }
    standard_events.metrics.clear();

    let identifiers = machine.devices.iter().filter_map(|d| d.file("identifier"));
    let identifiers: Vec<_> = identifiers.collect();
    let mut entries = new();
    let own = selection.files.iter().map(|file| (file, true));
    for (file, is_own) in own.chain(selection.system_files.iter().map(|file| (file, false))) {
        let unit = selection.units.get(file);
        read_records(file, memory, |mut record| {
            if let Some(&unit) = unit {
                record.fields.entry("unit".into()).or_insert(unit.into());
            }
            let applies = match record.get("compat") {
                Some(text) if !machine.is_described => {
                    memory.keep_free(Pattern::size(text))?;
                    let pattern = Pattern::new(text).map_err(|e| fault(&record.origin, e))?;
                    identifiers.iter().any(|id| pattern.matches(id))
                }
                _ => is_own,
            };
            match applies {
                true => entries.add(inherit(record, &standard)?, memory),
                false => Ok(()),
            }
        })?;
    }
    if entries.events.is_empty() && entries.metrics.is_empty() {
        if let Some(first) = entries.unreadable.iter().flatten().next() {
            return Err(Error::new(Code::Invalid, first.clone()));
        }
        let problem = "it holds no event or metric for this machine; give a kernel tree's \
                       tools/perf/pmu-events, one model's folder, or a JSON list of objects \
                       with a MetricName and a MetricExpr";
        return Err(fault(selection.source.display(), problem));
    }
    Ok((entries, standard_events))
}

/// Fills a record in from the one that its `ArchStdEvent` names, whose code always wins.
fn inherit(mut record: Record, standard: &BTreeMap<String, Record>) -> Result<Record, Error> {
    let Some(name) = record.get("archstdevent") else {
        return Ok(record);
    };
    let Some(parent) = standard.get(&name.to_lowercase()) else {
        let problem = format!(
            "unknown ArchStdEvent {name}; the JSON files beside the architecture's mapfile.csv \
             define these, so keep the tree whole"
        );
        return Err(fault(&record.origin, problem));
    };
    for (key, value) in &parent.fields {
        if key == "eventcode" || !record.fields.contains_key(key) {
            record.fields.insert(key.clone(), value.clone());
        }
    }
    Ok(record)
}
