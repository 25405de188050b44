//! The fields that events and metrics share: their unit, names and descriptions.

use super::file::Record;
use crate::machine::CoreKind;
use crate::text;

/// Whether sysfs has a PMU under this very name, and not after `uncore_`.
pub(super) fn is_whole_name(pmu: &str) -> bool {
    let starts = "uncore_ amd_ arm_ ali_ cstate_ hisi_ hv_ imx nest_";
    ["msr", "power", "software", "tracepoint"].contains(&pmu)
        || starts.split(' ').any(|s| pmu.starts_with(s))
}

/// The PMUs of Intel's kinds of core.
pub(super) const CORE_UNITS: [&str; 3] = ["cpu_core", "cpu_atom", "cpu_lowpower"];

/// Whose event or metric it is.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Unit {
    /// Every core's, or those of one kind.
    Core(Option<CoreKind>),
    /// A family of PMUs in sysfs.
    Uncore(String),
}

impl Unit {
    pub fn named(unit: Option<&str>) -> Self {
        let unit = unit.unwrap_or("cpu").to_lowercase();
        let family = match unit.as_str() {
            "cpu" | "core" | "default_core" => return Self::Core(None),
            "cpu_core" => return Self::Core(Some(CoreKind::Performance)),
            "cpu_atom" => return Self::Core(Some(CoreKind::Efficient)),
            "cpu_lowpower" => return Self::Core(Some(CoreKind::Other(unit))),
            "cbo" => "uncore_cbox",
            "sbo" => "uncore_sbox",
            "qpi ll" => "uncore_qpi",
            "upi ll" => "uncore_upi",
            "imph-u" => "uncore_arb",
            "l3pmc" => "amd_l3",
            "dfpmc" => "amd_df",
            "umcpmc" => "amd_umc",
            whole if is_whole_name(whole) => whole,
            other => return Self::Uncore(format!("uncore_{other}")),
        };
        Self::Uncore(family.into())
    }

    /// A hybrid CPU with its small cores turned off is uniform, and has the big cores' events.
    pub fn serves(&self, kind: &CoreKind) -> bool {
        match self {
            Self::Core(Some(CoreKind::Performance)) if *kind == CoreKind::Uniform => true,
            Self::Core(Some(own)) => own == kind,
            _ => true,
        }
    }
}

pub(super) fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for word in text.split_whitespace() {
        line.extend([
            if line.is_empty() { "" } else { " " },
            &text::printable(word),
        ]);
    }
    line
}

/// A bundle's name is one word of a command.
pub(super) fn one_word(text: &str) -> String {
    one_line(text).replace(' ', "_")
}

pub(super) fn about(record: &Record) -> String {
    let text = (record.get("briefdescription")).or(record.get("publicdescription"));
    one_line(text.unwrap_or_default())
}
