//! What a record means: an event's terms, a metric, or the titles of groups.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::fault::{Origin, fault};
use super::fields::{Unit, about, one_line, one_word};
use super::file::Record;
use super::intel::{self, Caveat};
use super::metric::MetricEntry;
use crate::bundle::Counters;
use crate::error::{Code, Error};
use crate::machine::number;
use crate::memory::{Reservation, Size};

/// The fields that become a term of the same value, unless that is zero.
const TERMS: [(&str, &str); 14] = [
    ("umask", "umask"),
    ("countermask", "cmask"),
    ("edgedetect", "edge"),
    ("invert", "inv"),
    ("anythread", "any"),
    ("equal", "eq"),
    ("portmask", "ch_mask"),
    ("fcmask", "fc_mask"),
    ("nodetype", "type"),
    ("rdwrmask", "rdwrmask"),
    ("enallcores", "enallcores"),
    ("enallslices", "enallslices"),
    ("sliceid", "sliceid"),
    ("threadmask", "threadmask"),
];

/// The names whose records hold a placeholder, and what perf's loader counts for them.
const PLACEHOLDERS: [(&str, &str); 6] = [
    ("inst_retired.any", "event=0xc0"),
    ("inst_retired.any_p", "event=0xc0"),
    ("cpu_clk_unhalted.ref", "event=0,umask=3"),
    ("cpu_clk_unhalted.thread", "event=0x3c"),
    ("cpu_clk_unhalted.core", "event=0x3c"),
    ("cpu_clk_unhalted.thread_any", "event=0x3c,any=1"),
];

#[derive(Debug)]
pub(super) struct EventEntry {
    pub name: String,
    pub about: String,
    pub unit: Unit,
    /// As in sysfs: `event=0x3c,umask=1`.
    pub terms: String,
    pub caveat: Option<Caveat>,
    pub counters: Counters,
    pub origin: Origin,
}

impl EventEntry {
    /// With its entry in a table.
    pub fn size(&self) -> Size {
        let texts = [&self.name, &self.name, &self.about, &self.terms];
        let caveat = (self.caveat.iter()).map(|(Caveat::NeedsFilter(it) | Caveat::Refused(it))| it);
        Size::new(size_of::<Self>() + 160, 3) + Size::of_texts(texts.into_iter().chain(caveat))
    }
}

/// The contents of some files.
#[derive(Default)]
pub(super) struct Entries {
    pub events: Vec<Arc<EventEntry>>,
    pub metrics: Vec<Arc<MetricEntry>>,
    /// By the group's name in lower case.
    pub group_titles: BTreeMap<String, String>,
    /// For a vendor's files, which the user cannot mend: a line for each record that is left out.
    /// Otherwise such a record fails the load.
    pub unreadable: Option<Vec<String>>,
}

impl Entries {
    pub fn add(&mut self, record: Record, memory: &Reservation) -> Result<(), Error> {
        match (self.add_whole(record, memory), &mut self.unreadable) {
            (Err(error), Some(notes)) if error.code() == Code::Invalid => {
                let note = format!("{error}; it is left out");
                memory.take(Size::of_texts([&note]))?;
                memory.grow(notes).map(|()| notes.push(note))
            }
            (added, _) => added,
        }
    }

    fn add_whole(&mut self, record: Record, memory: &Reservation) -> Result<(), Error> {
        let (event_name, metric_name) = (record.get("eventname"), record.get("metricname"));
        if let Some(name) = event_name {
            let place = |problem| fault(format!("{}, event {name}", record.origin), problem);
            let event = event(name, &record).map_err(place)?;
            memory.take(event.size())?;
            memory.grow(&mut self.events)?;
            self.events.push(Arc::new(event));
        }
        if let Some(name) = metric_name {
            let place = |problem| fault(format!("{}, metric {name}", record.origin), problem);
            let number = self.metrics.len() as u32;
            let mut metric = MetricEntry::new(name, &record, number).map_err(place)?;
            metric.is_a_vendors = self.unreadable.is_some();
            memory.take(metric.size())?;
            memory.grow(&mut self.metrics)?;
            self.metrics.push(Arc::new(metric));
        }
        if event_name.or(metric_name).is_some() {
            return Ok(());
        }
        for (field, problem) in [
            ("metricexpr", "a MetricExpr needs a MetricName"),
            ("eventcode", "an EventCode needs an EventName"),
        ] {
            if record.get(field).is_some() {
                return Err(fault(record.origin, problem));
            }
        }
        if record.origin.file.ends_with("metricgroups.json") {
            memory.take(record.size())?;
            let titles = record.fields.into_iter();
            (self.group_titles).extend(titles.map(|(group, title)| (group, one_line(&title))));
        }
        Ok(())
    }
}

fn event(name: &str, record: &Record) -> Result<EventEntry, String> {
    // A list, as in "0xB7, 0xBB", offers the same event on another register.
    let choices = 1 + usize::from(record.get("msrindex").and_then(number) == Some(0x1a7));
    let chosen = |key: &str| Some(record.get(key)?.split(',').take(choices).last()?.trim());
    let value = |key: &str| match chosen(key) {
        None => Ok(0),
        Some(text) => number(text).ok_or_else(|| {
            format!("its {key} is '{text}'; write a decimal number, or 0x and hexadecimal digits")
        }),
    };
    let mut unit = Unit::named(record.get("unit"));
    let code = value("eventcode")? | value("extsel")? << 8;
    let mut terms = if record.get("configcode").is_some() {
        format!("config={:#x}", value("configcode")?)
    } else if record.get("eventidcode").is_some() {
        format!("eventid={:#x}", value("eventidcode")?)
    } else if record.get("legacyconfigcode").is_some() {
        format!("legacy-hardware-config={:#x}", value("legacyconfigcode")?)
    } else if record.get("legacycachecode").is_some() {
        format!("legacy-cache-config={:#x}", value("legacycachecode")?)
    } else if ["eventcode", "umask"]
        .iter()
        .any(|k| record.get(k).is_some())
        || record.get("counter").is_some()
        || record.get("unit").is_some()
    {
        format!("event={code:#x}")
    } else {
        return Err("it has no EventCode".into());
    };
    for (key, term) in TERMS {
        let mut value_of_term = value(key)?;
        // Intel's own lists keep the high bits apart, and repeat two other fields there.
        if key == "umask" && value("portmask")? | value("fcmask")? == 0 {
            value_of_term |= value("umaskext")? << 8;
        }
        if value_of_term != 0 {
            terms += &format!(",{term}={value_of_term:#x}");
        }
    }
    let (filter, mut caveat) = intel::filter(record.get("filter"), value("filter_value")?);
    terms.extend(filter.map(|filter| format!(",{filter}")));
    match value("msrindex")? {
        0 => {}
        0x1a6 | 0x1a7 => terms += &format!(",offcore_rsp={:#x}", value("msrvalue")?),
        0x3f6 => terms += &format!(",ldlat={:#x}", value("msrvalue")?),
        0x3f7 => terms += &format!(",frontend={:#x}", value("msrvalue")?),
        other => {
            let reason = format!(
                "it needs a value in msr_{other:#x}, a register for which no term is known"
            );
            caveat = Some(Caveat::Refused(reason));
        }
    }
    let mut counters = counters(record.get("counter"), &unit, code, value("umask")?);
    if let Some((_, real)) = (PLACEHOLDERS.iter()).find(|(n, _)| n.eq_ignore_ascii_case(name)) {
        (terms, counters) = (real.to_string(), Counters::GENERAL);
    }
    match intel::special_counter(name, record, &unit) {
        Some(Ok(special)) => (unit, terms) = special,
        Some(Err(reason)) => caveat = Some(Caveat::Refused(reason.into())),
        None => {}
    }
    Ok(EventEntry {
        name: one_word(&intel::plain_name(name)),
        caveat,
        about: about(record),
        unit,
        terms,
        counters,
        origin: record.origin.clone(),
    })
}

/// The `Counter` field: a list of general counters, or some spelling of a fixed one.
fn counters(field: Option<&str>, unit: &Unit, code: u64, umask: u64) -> Counters {
    let Some(field) = field else {
        return Counters::GENERAL;
    };
    let bit = |text: &str| 1u32.checked_shl(text.trim().parse().ok()?);
    let mask = (field.split(',')).try_fold(0, |mask, text| Some(mask | bit(text)?));
    match (unit, mask) {
        // Free-running counters are numbered after a box's four general ones.
        (Unit::Uncore(_), Some(mask)) if mask & 0xf == 0 => Counters::fixed(mask.trailing_zeros()),
        (_, Some(mask)) => Counters::general(mask),
        (Unit::Uncore(_), None) => Counters::fixed(0),
        // The files number fixed counters from 0 or from 1, but the mask always counts from 1.
        (Unit::Core(_), None) if code == 0 && (1..=16).contains(&umask) => {
            Counters::fixed(umask as u32 - 1)
        }
        (Unit::Core(_), None) => Counters::GENERAL,
    }
}
