//! From an event's name, in any of perf's spellings, to its code on one kind of core.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use wildmatch::WildMatch;

use super::entry::EventEntry;
use super::fields::{CORE_UNITS, Unit, is_whole_name};
use super::format::Format;
use super::intel::Caveat;
use super::spelling::{self, Spelling, changes_no_count};
use super::{Tables, generic};
use crate::bundle::{Counters, Event, Mode, Pmu};
use crate::machine::tracepoints::Tracepoint;
use crate::machine::{CoreKind, Device, Machine, number};
use crate::memory::Size;
use crate::text;

/// Why a name gives no event.
#[derive(Clone, Debug)]
pub(super) enum Failure {
    /// Nothing defines it.
    Unknown,
    /// It cannot be counted, for this reason.
    Refused(String),
}

impl From<String> for Failure {
    fn from(reason: String) -> Self {
        Self::Refused(text::printable(&reason).into())
    }
}

/// What one PMU says about itself.
struct Source<'a> {
    device: Option<&'a Device>,
    format: Format,
    /// The files in its `events` folder, by their names in lower case.
    events: BTreeMap<String, String>,
}

pub(super) struct Lookup<'a> {
    pub tables: &'a Tables,
    pub machine: &'a Machine,
    sources: RefCell<BTreeMap<Pmu, Rc<Source<'a>>>>,
}

impl<'a> Lookup<'a> {
    /// For what it reads of the PMUs' formats and events.
    pub const SIZE: Size = Size::new(64 << 10, 256);

    pub fn new(tables: &'a Tables, machine: &'a Machine) -> Self {
        Self {
            tables,
            machine,
            sources: RefCell::default(),
        }
    }

    fn source(&self, pmu: &Pmu) -> Rc<Source<'a>> {
        let mut sources = self.sources.borrow_mut();
        let source = sources.entry(pmu.clone()).or_insert_with(|| {
            let (device, family) = match pmu {
                Pmu::Named(family) => (self.device(family), Some(family.as_str())),
                Pmu::Software => (None, Some("software")),
                _ => (self.tables.cpu.pmu.as_ref(), None),
            };
            let listed = device.map(|device| std::fs::read_dir(device.path().join("events")));
            let files = listed.into_iter().flatten().flatten().flatten();
            let names = files.filter_map(|file| file.file_name().into_string().ok());
            let notes = [".scale", ".unit", ".per-pkg", ".snapshot"];
            let names = names.filter(|name| !notes.iter().any(|note| name.ends_with(note)));
            Rc::new(Source {
                device,
                format: Format::new(device, family, &self.tables.cpu.id),
                events: names.map(|name| (name.to_lowercase(), name)).collect(),
            })
        });
        source.clone()
    }

    fn device(&self, family: &str) -> Option<&'a Device> {
        (self.machine.devices.iter()).find(|device| device.box_number(family).is_some())
    }

    /// The core's PMU, and then each family of the others, once.
    fn pmus(&self) -> Vec<Pmu> {
        let mut pmus = vec![Pmu::Core];
        for device in self.machine.devices.iter().filter(|d| !d.is_core()) {
            let family = match device.name.rsplit_once('_') {
                Some((family, number)) if number.parse::<u32>().is_ok() => family,
                _ => &device.name,
            };
            let pmu = Pmu::Named(family.into());
            if !pmus.contains(&pmu) {
                pmus.push(pmu);
            }
        }
        pmus
    }

    /// Every event that has a name here, with its meaning.
    pub fn listed(&self) -> Vec<(String, String)> {
        let loaded = self.tables.events.values();
        let mut listed: Vec<_> = loaded.map(|e| (e.name.clone(), e.about.clone())).collect();
        listed.extend(generic::listed());
        for pmu in self.pmus() {
            for (key, name) in &self.source(&pmu).events {
                let name = match &pmu {
                    Pmu::Named(family) => format!("{family}/{name}/"),
                    _ if self.tables.events.contains_key(key) => continue,
                    _ if generic::named(name).is_some() => continue,
                    _ => name.clone(),
                };
                listed.push((name, "The kernel lists it.".into()));
            }
        }
        listed
    }

    /// The PMU that `name` stands for before a slash or an `@`.
    pub fn pmu(&self, name: &str) -> Result<Pmu, Failure> {
        let (name, cpu) = (name.to_lowercase(), &self.tables.cpu);
        let is_own = cpu.pmu.as_ref().is_some_and(|own| own.name == name);
        let is_other_core = self.device(&name).is_some_and(Device::is_core);
        let is_this_core = match name.as_str() {
            _ if is_own => true,
            "cpu" => true,
            kind if CORE_UNITS.contains(&kind) => Unit::named(Some(kind)).serves(&cpu.kind),
            glob if glob.contains('*') => return self.pmu_like(glob),
            arm if arm.starts_with("armv") => cpu.kind == CoreKind::Uniform,
            _ if is_other_core => false,
            "software" => return Ok(Pmu::Software),
            _ => {
                let prefixed = format!("uncore_{name}");
                let is_whole = self.device(&name).is_some()
                    || (self.device(&prefixed).is_none() && is_whole_name(&name));
                return Ok(Pmu::Named(if is_whole { name } else { prefixed }));
            }
        };
        if !is_this_core {
            return Err(format!("{name} is the PMU of another kind of core").into());
        }
        Ok(Pmu::Core)
    }

    /// perf takes a pattern for the boxes of a family.
    fn pmu_like(&self, glob: &str) -> Result<Pmu, Failure> {
        let pattern = WildMatch::new(glob);
        let is_meant = |it: &Device| {
            pattern.matches(&it.name) || pattern.matches(it.name.trim_start_matches("uncore_"))
        };
        let mut meant = self.pmus().into_iter().filter(|pmu| match pmu {
            Pmu::Named(family) => self.machine.devices_named(family).any(is_meant),
            _ => self.tables.cpu.pmu.iter().any(is_meant),
        });
        match (meant.next(), meant.next()) {
            (Some(Pmu::Named(family)), None)
                if !self.machine.devices_named(&family).all(is_meant) =>
            {
                Err(format!("{glob} matches only some boxes of {family}: name one, or all").into())
            }
            (Some(Pmu::Named(family)), None) if family == "software" => Ok(Pmu::Software),
            (Some(pmu), None) => Ok(pmu),
            (None, _) => Err(format!("no PMU of this machine matches {glob}").into()),
            _ => Err(format!("{glob} matches several kinds of PMU: name one kind").into()),
        }
    }

    pub fn event(&self, text: &str) -> Result<Event, Failure> {
        if text.starts_with("mem:") {
            let reason = "is a breakpoint, and those are not counted here: use `perf stat`";
            return Err(format!("{text} {reason}").into());
        }
        if text.starts_with('%') {
            let reason =
                "is a static probe: add it with `perf probe`, and then name its tracepoint";
            return Err(format!("{text} {reason}").into());
        }
        let spelling = Spelling::of(text)?;
        if text.contains('?') {
            let reason = "is counted for each chip or core; write a number in the place of '?'";
            return Err(format!("{text} {reason}").into());
        }
        let found = match spelling.terms {
            None => self.bare(spelling.head),
            Some(terms) => self.with_terms(spelling.head, terms),
        };
        let found = found.and_then(|event| Ok((event, spelling::mode(spelling.modifiers)?)));
        let (mut event, mode) = found.map_err(|failure| match failure {
            Failure::Refused(reason) => format!("{text}: {reason}").into(),
            unknown => unknown,
        })?;
        if let (Pmu::Named(family), Some(Mode::User | Mode::Kernel)) = (&event.pmu, mode) {
            let reason = "counts user mode and the kernel together here: leave out the modifier";
            return Err(format!("{text}: the {family} PMU {reason}").into());
        }
        event.name = text.replace('@', "/");
        event.mode = mode.unwrap_or(event.mode);
        Ok(event)
    }

    /// The factor and unit that sysfs gives an event, such as joules for a count of energy.
    /// As in perf, they apply to an event that is shown by itself, and not within a metric.
    pub fn scale(&self, event: &Event) -> Option<(f64, String)> {
        let (spelling, source) = (Spelling::of(&event.name).ok()?, self.source(&event.pmu));
        let mut words = spelling.terms.unwrap_or(spelling.head).split(',');
        let file = words.find_map(|word| source.events.get(&word.trim().to_lowercase()))?;
        let note = |ending: &str| source.device?.file(&format!("events/{file}.{ending}"));
        Some((
            note("scale")?.parse().ok()?,
            note("unit").unwrap_or_default(),
        ))
    }

    /// The PMU of a loaded event.
    pub fn owner(&self, name: &str) -> Option<Pmu> {
        Some(pmu_of(self.tables.events.get(&name.to_lowercase())?))
    }

    fn bare(&self, name: &str) -> Result<Event, Failure> {
        let key = name.to_lowercase();
        if let Some(pmu) = self.owner(name) {
            return self.encode(pmu, name);
        }
        if let Some(event) = generic::named(name).or(self.tables.stand_ins.get(&key).cloned()) {
            return Ok(event);
        }
        match (self.listing(name), name.split_once(':'), raw(&key)) {
            (Some(pmu), ..) => self.encode(pmu, name),
            (_, Some((first, second)), _) => self.with_colon(first, second),
            (.., Some(config)) => Ok(Event::core(name, config)),
            _ => Err(why_not_counted(&key).map_or(Failure::Unknown, |it| it.to_owned().into())),
        }
    }

    /// The first PMU whose `events` folder has it.
    fn listing(&self, name: &str) -> Option<Pmu> {
        let key = name.to_lowercase();
        (self.pmus().into_iter()).find(|pmu| self.source(pmu).events.contains_key(&key))
    }

    /// `TYPE:CONFIG` in numbers, or a tracepoint.
    fn with_colon(&self, first: &str, second: &str) -> Result<Event, Failure> {
        if let Some((kind, config)) = number(first).zip(number(second)) {
            let mut devices = self.machine.devices.iter();
            let pmu = match kind {
                0 => Pmu::Generic,
                1 => Pmu::Software,
                3 => Pmu::Cache,
                4 => Pmu::Core,
                _ => match devices.find(|it| u64::from(it.type_id) == kind) {
                    Some(device) => self.pmu(&device.name)?,
                    None => {
                        return Err(format!("no PMU of this machine has the type {kind}").into());
                    }
                },
            };
            return Ok(generic::numbered(pmu, config));
        }
        if self.bare(first).is_ok() {
            spelling::mode(second)?;
        }
        let is_plain = |it: &str| {
            it.chars()
                .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        };
        if !(is_plain(first) && is_plain(second)) {
            return Err("name each tracepoint in full, with no pattern"
                .to_owned()
                .into());
        }
        let reason = "the host sees no such tracepoint; for that it must be able to read tracefs, \
                      mounted at /sys/kernel/tracing";
        let found = Tracepoint::find(&format!("{first}/{second}")).ok_or(reason.to_owned())?;
        Ok(Event::named(second, "tracepoint", found.id))
    }

    fn with_terms(&self, head: &str, terms: &str) -> Result<Event, Failure> {
        let mut kept = Vec::new();
        for term in terms.split(',').map(str::trim).filter(|it| !it.is_empty()) {
            match term.split_once('=') {
                Some(("cpu", cpus))
                    if !cpus.starts_with(char::is_numeric) && self.pmu(cpus)? == Pmu::Core => {}
                Some(("cpu", _)) => {
                    let reason = "`cpu=` can only name a kind of core here: events follow the workers, \
                                  or with `type system` cover all CPUs";
                    return Err(reason.to_owned().into());
                }
                Some(("event", name)) if is_a_name(name) => kept.push(name),
                _ if head == "tool" => return self.bare(term),
                _ => kept.extend((!changes_no_count(term)).then_some(term)),
            }
        }
        let is_pmu = self.device(head).is_some();
        let owner = (self.owner(head)).or_else(|| self.listing(head).filter(|_| !is_pmu));
        let is_generic =
            || generic::named(head).is_some() || raw(head).is_some() || head.contains(':');
        match (owner, &*kept.join(",")) {
            (_, "") if is_generic() => self.bare(head),
            (Some(pmu), terms) => self.encode(pmu, &format!("{head},{terms}")),
            (None, terms) if raw(head).is_some() => {
                self.encode(Pmu::Core, &format!("{head},{terms}"))
            }
            (None, _) if is_generic() => {
                Err(format!("the kernel's {head} takes no term that changes it").into())
            }
            (None, terms) => self.encode(self.pmu(head)?, terms),
        }
    }

    /// `list` holds terms, and perhaps the name of an event that they amend.
    fn encode(&self, pmu: Pmu, list: &str) -> Result<Event, Failure> {
        let source = self.source(&pmu);
        let is_name = |term: &&str| !term.contains('=') && !source.format.has(term);
        let items = list.split(',').map(str::trim).filter(|t| !t.is_empty());
        let (names, terms): (Vec<_>, Vec<_>) = items.partition(is_name);
        let mut counters = Counters::GENERAL;
        let named_terms = match names[..] {
            [] if terms.is_empty() => return Err("it names no event".to_string().into()),
            [] => String::new(),
            [name] => {
                let key = name.to_lowercase();
                let loaded = self.tables.events.get(&key);
                let listed = source.events.get(&key).zip(source.device);
                let stand_in = self.tables.stand_ins.get(&key).filter(|e| e.pmu == pmu);
                if let Some(entry) = loaded.filter(|entry| includes(&pmu_of(entry), &pmu)) {
                    counters = entry.counters;
                    check_caveat(entry, &terms)?;
                    entry.terms.clone()
                } else if let Some((file, device)) = listed {
                    device.file(&format!("events/{file}")).unwrap_or_default()
                } else if let Some(config) = stand_in.map(|e| e.config).or(raw(&key)) {
                    format!("config={config}")
                } else if let (Pmu::Named(family), None) = (&pmu, source.device) {
                    let remedy = "it takes bare metal and the PMU's driver";
                    return Err(format!("the kernel has no {family} PMU: {remedy}").into());
                } else {
                    let is_plain = |e: &Event| e.pmu.can_share_group(&pmu) && terms.is_empty();
                    let generic = generic::named(name).filter(is_plain);
                    return generic.ok_or(Failure::Unknown);
                }
            }
            _ => {
                let names = names.join("' or '");
                return Err(
                    format!("the PMU has no term '{names}'; only one can be an event").into(),
                );
            }
        };
        let moved = (source.device).and_then(|_| source.format.second_filter(&named_terms));
        let terms = named_terms.split(',').chain(moved.as_deref()).chain(terms);
        for (term, pmu) in [
            ("legacy-hardware-config=", Pmu::Generic),
            ("legacy-cache-config=", Pmu::Cache),
        ] {
            if let Some(config) = terms.clone().find_map(|it| number(it.strip_prefix(term)?)) {
                return Ok(generic::numbered(pmu, config));
            }
        }
        let [config, config1, config2] = source.format.encode(terms)?;
        if pmu == Pmu::Software {
            return Ok(generic::numbered(pmu, config));
        }
        let mut event = Event::new(list, pmu, config).config1(config1).on(counters);
        event.config2 = config2;
        Ok(event)
    }
}

/// As in `event=cpu-cycles`. `event=c2` is a number that lacks its `0x`.
fn is_a_name(value: &str) -> bool {
    value.starts_with(char::is_alphabetic) && !value.chars().all(|it| it.is_ascii_hexdigit())
}

/// `terms` are those that the user adds to it.
fn check_caveat(entry: &EventEntry, terms: &[&str]) -> Result<(), String> {
    let filters = ["config1", "config2", "filter", "match", "mask"];
    let has_filter = (terms.iter()).any(|term| filters.iter().any(|it| term.starts_with(it)));
    match &entry.caveat {
        Some(Caveat::Refused(reason)) => Err(reason.clone()),
        Some(Caveat::NeedsFilter(register)) if !has_filter => Err(format!(
            "it needs a value in {register}, which its file does not give: add the PMU's filter \
             terms or config1, as in {}/config1=VALUE/",
            entry.name
        )),
        _ => Ok(()),
    }
}

/// For what perf takes as an event, though no counter is behind it.
fn why_not_counted(name: &str) -> Option<&'static str> {
    Some(match name {
        "duration_time" => {
            "it is no counter: `start bundle runtime` gives times, and a formula may use it"
        }
        "user_time" | "system_time" => {
            "it is no counter: count task-clock, or use `start bundle idle`"
        }
        "dummy" | "bpf-output" => "it never counts anything",
        _ => return None,
    })
}

fn pmu_of(entry: &EventEntry) -> Pmu {
    match &entry.unit {
        Unit::Core(_) => Pmu::Core,
        Unit::Uncore(family) if family == "software" => Pmu::Software,
        Unit::Uncore(family) => Pmu::Named(family.clone()),
    }
}

/// Whether `pmu` is `family`, or one of its boxes.
fn includes(family: &Pmu, pmu: &Pmu) -> bool {
    match (family, pmu) {
        (Pmu::Named(family), Pmu::Named(name)) => (name.strip_prefix(family))
            .is_some_and(|rest| rest.chars().all(|c| c == '_' || c.is_ascii_digit())),
        _ => family == pmu,
    }
}

/// The code in `r01c2` or `r0x1c2`.
fn raw(name: &str) -> Option<u64> {
    let digits = name.strip_prefix('r')?;
    u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()
}
