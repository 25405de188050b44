//! A PMU's folder in sysfs.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::files::{cpu_list, number, read};

const DEVICES: &str = "/sys/bus/event_source/devices";
pub(crate) const WORDS: [&str; 3] = ["config", "config1", "config2"];

/// A PMU that the kernel offers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Device {
    /// Its folder's name.
    pub name: String,
    /// `perf_event_attr.type`.
    pub type_id: u32,
    /// For one of several core PMUs, or Arm's: the CPUs that have it.
    pub cpus: Option<Vec<u32>>,
    /// For an uncore PMU: the CPUs to open it on, one for each socket or die.
    pub cpumask: Option<Vec<u32>>,
    /// For an Arm core: the architected events that it implements. Others open, and stay at 0.
    architected_events: BTreeSet<u64>,
}

impl Device {
    pub(super) fn all() -> Vec<Self> {
        let entries = std::fs::read_dir(DEVICES).into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let mut devices: Vec<_> = names.filter_map(Self::load).collect();
        devices.sort_by(|a, b| (a.name.len(), &a.name).cmp(&(b.name.len(), &b.name)));
        devices
    }

    fn load(name: String) -> Option<Self> {
        let file = |file: &str| read(format!("{DEVICES}/{name}/{file}"));
        let mut device = Self {
            type_id: file("type")?.parse().ok()?,
            cpus: file("cpus").as_deref().map(cpu_list),
            cpumask: file("cpumask").as_deref().map(cpu_list),
            architected_events: BTreeSet::new(),
            name,
        };
        if device.name.starts_with("armv") {
            device.architected_events = device.listed_codes();
        }
        Some(device)
    }

    /// Its folder.
    pub fn path(&self) -> PathBuf {
        [DEVICES, &self.name].iter().collect()
    }

    /// A file in its folder, such as `format/event`.
    pub fn file(&self, relative: &str) -> Option<String> {
        read(self.path().join(relative))
    }

    /// The codes of the events that it names with a lone `event=` term.
    pub(crate) fn listed_codes(&self) -> BTreeSet<u64> {
        let entries = std::fs::read_dir(self.path().join("events"));
        let terms = (entries.into_iter().flatten().flatten()).filter_map(|file| read(file.path()));
        (terms.filter_map(|terms| number(terms.strip_prefix("event=")?))).collect()
    }

    /// The `config` of an event in its `events` folder, unless that needs `config1` or `config2`.
    pub fn listed_config(&self, event: &str) -> Option<u64> {
        let mut words = [0; 3];
        for term in self.file(&format!("events/{event}"))?.split(',') {
            let (name, value) = term.split_once('=').unwrap_or((term, "1"));
            let field = self.file(&format!("format/{}", name.trim()))?;
            place(&field, number(value)?, &mut words)?;
        }
        (words[1..] == [0, 0]).then_some(words[0])
    }

    /// What a count of a listed event is multiplied by to give its unit.
    pub(crate) fn listed_scale(&self, event: &str) -> Option<f64> {
        let scale = self.file(&format!("events/{event}.scale"));
        scale.map_or(Some(1.0), |scale| scale.parse().ok())
    }

    /// Whether the kernel does not know this Intel core, and drives only what every core has.
    pub fn has_generic_driver(&self) -> bool {
        (self.file("caps/pmu_name")).is_some_and(|name| name.starts_with("generic_arch"))
    }

    /// Whether it is the PMU of a kind of core.
    pub fn is_core(&self) -> bool {
        self.name == "cpu" || self.cpus.as_ref().is_some_and(|cpus| !cpus.is_empty())
    }

    /// Whether a logical CPU has this core PMU.
    pub fn serves(&self, cpu: u32) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu))
    }

    /// Whether this core PMU says that it does not implement the event.
    pub(crate) fn disowns(&self, config: u64) -> bool {
        // The kernel leaves the software increment and the chain event off its list.
        matches!(config, 0x01..=0x1d | 0x1f..=0x3f)
            && !self.architected_events.is_empty()
            && !self.architected_events.contains(&config)
    }

    /// Its number among the boxes of `family`; 0 if it is the only one and has none.
    pub fn box_number(&self, family: &str) -> Option<u32> {
        match self.name.strip_prefix(family)? {
            "" => Some(0),
            // `uncore_cha_1` is one box, and `uncore_cha_10` is not among its own.
            digits if family.ends_with(char::is_numeric) && !digits.starts_with('_') => None,
            suffix => suffix.strip_prefix('_').unwrap_or(suffix).parse().ok(),
        }
    }
}

/// Spreads `value`, low bits first, over a field such as `config:0-7,32-35`.
pub(crate) fn place(field: &str, mut value: u64, words: &mut [u64; 3]) -> Option<()> {
    let (word, ranges) = field.split_once(':')?;
    let word = WORDS.iter().position(|name| *name == word)?;
    let mut mask = 0u64;
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        for bit in first.parse::<u32>().ok()?..=last.parse().ok()? {
            mask |= 1u64.checked_shl(bit)?;
        }
    }
    for bit in (0..64).filter(|bit| mask >> bit & 1 == 1) {
        words[word] |= (value & 1) << bit;
        value >>= 1;
    }
    (value == 0).then_some(())
}
