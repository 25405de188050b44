//! A metric as a file defines it. A file may hold a million, so each is one small text.

use std::collections::BTreeMap;

use super::fault::Origin;
use super::fields::{CORE_UNITS, Unit, about, one_line, one_word};
use super::file::Record;
use crate::expr::{self, Expr};
use crate::machine::CoreKind;
use crate::memory::Size;
use crate::text;

/// When a metric's events may not share a group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ungrouped {
    Never,
    Always,
    WithWatchdog,
    WithSmt,
}

/// The lines of [`MetricEntry::text`], in order.
#[derive(Clone, Copy)]
enum Line {
    Key,
    /// Empty if it is the key.
    Name,
    /// Empty if it is 1.
    Scale,
    ScaleUnit,
    Formula,
    Threshold,
    /// With semicolons between them.
    Groups,
    About,
}

#[derive(Clone, Debug)]
pub(super) struct MetricEntry {
    text: Box<str>,
    pub origin: Origin,
    /// Its place among the metrics of its load.
    pub number: u32,
    pub ungrouped: Ungrouped,
    /// If so, the user cannot mend it, and its faults cost only itself.
    pub is_a_vendors: bool,
    /// Set if it is for one kind of core: its place in [`CORE_UNITS`].
    core: Option<u8>,
}

/// The field and the character where each name first stands in a metric's formulas.
pub(super) type Positions = BTreeMap<String, (&'static str, usize)>;

impl MetricEntry {
    pub fn new(name: &str, record: &Record, number: u32) -> Result<Self, String> {
        let check = |field: &str, text: &str| {
            (text.parse::<Expr>()).map_err(|error| format!("in its {field}: {error}"))
        };
        // A space for a space keeps positions true, and lets a formula print on one line.
        let flat = |text: &str| text.replace(char::is_whitespace, " ");
        let formula = record.get("metricexpr").ok_or("it has no MetricExpr")?;
        let threshold = record.get("metricthreshold");
        if let Some(text) = threshold {
            check("MetricThreshold", text)?;
        }
        let (scale, scale_unit) = scale_and_unit(record.get("scaleunit").unwrap_or_default())?;
        check("MetricExpr", formula)?;
        let groups = record.get("metricgroup").unwrap_or_default().split(';');
        let constraint = record.get("metricconstraint").map(str::to_uppercase);
        let name = one_word(name);
        let key = name.to_lowercase();
        let name = if name == key { String::new() } else { name };
        let scale = (scale != 1.0).then(|| format!("{scale:e}"));
        let lines = [
            key,
            name,
            scale.unwrap_or_default(),
            one_line(scale_unit),
            flat(formula),
            flat(threshold.unwrap_or_default()),
            groups.map(|group| one_word(group) + ";").collect(),
            about(record),
        ];
        Ok(Self {
            text: lines.join("\n").trim_end_matches(['\n']).into(),
            origin: record.origin.clone(),
            number,
            is_a_vendors: false,
            ungrouped: match constraint.as_deref() {
                Some("NO_GROUP_EVENTS") => Ungrouped::Always,
                Some("NO_GROUP_EVENTS_NMI" | "NO_NMI_WATCHDOG") => Ungrouped::WithWatchdog,
                Some("NO_GROUP_EVENTS_SMT") => Ungrouped::WithSmt,
                // The planner splits a group that does not open, so a newer constraint does no harm.
                _ => Ungrouped::Never,
            },
            core: record.get("unit").and_then(|unit| {
                (0..)
                    .zip(CORE_UNITS)
                    .find_map(|(at, it)| it.eq_ignore_ascii_case(unit).then_some(at))
            }),
        })
    }

    fn line(&self, line: Line) -> &str {
        self.text.split('\n').nth(line as usize).unwrap_or_default()
    }

    /// Its name in lower case.
    pub fn key(&self) -> &str {
        self.line(Line::Key)
    }

    pub fn name(&self) -> &str {
        match self.line(Line::Name) {
            "" => self.key(),
            name => name,
        }
    }

    pub fn scale(&self) -> f64 {
        self.line(Line::Scale).parse().unwrap_or(1.0)
    }

    pub fn scale_unit(&self) -> &str {
        self.line(Line::ScaleUnit)
    }

    pub fn formula(&self) -> &str {
        self.line(Line::Formula)
    }

    /// Parsed anew, since that form is up to 64 times as large.
    pub fn expr(&self) -> Expr {
        self.formula().parse().unwrap_or_default()
    }

    pub fn threshold(&self) -> Option<&str> {
        Some(self.line(Line::Threshold)).filter(|text| !text.is_empty())
    }

    pub fn groups(&self) -> impl Iterator<Item = &str> {
        (self.line(Line::Groups).split(';')).filter(|group| !group.is_empty())
    }

    pub fn about(&self) -> &str {
        self.line(Line::About)
    }

    pub fn serves(&self, kind: &CoreKind) -> bool {
        Unit::named(self.core.map(|place| CORE_UNITS[usize::from(place)])).serves(kind)
    }

    /// Of a copy, with its counts of references.
    pub fn size(&self) -> Size {
        Size::new(16 + size_of::<Self>() + self.text.len(), 2)
    }

    /// The same metric, in the groups of `other` too.
    pub fn with_groups_of(&self, other: &Self) -> Self {
        let groups: std::collections::BTreeSet<_> = self.groups().chain(other.groups()).collect();
        let groups = Vec::from_iter(groups).join(";");
        let mut lines: Vec<_> = self.text.split('\n').collect();
        lines.resize(Line::About as usize + 1, "");
        lines[Line::Groups as usize] = &groups;
        Self {
            text: lines.join("\n").into(),
            origin: self.origin.clone(),
            ..*self
        }
    }

    /// The start of a message about it.
    pub fn place(&self) -> String {
        text::printable(&format!("{}, metric {}", self.origin, self.name())).into()
    }

    pub fn positions(&self) -> Positions {
        let fields = [
            ("MetricThreshold", self.line(Line::Threshold)),
            ("MetricExpr", self.formula()),
        ];
        let mut positions = Positions::new();
        for (field, text) in fields {
            let names = expr::names(text).into_iter().rev();
            positions.extend(names.map(|(span, name)| (name, (field, span.start + 1))));
        }
        positions
    }

    /// The start of a message about a name in its formulas.
    pub fn place_of(&self, name: &str, positions: &Positions) -> String {
        match positions.get(name) {
            Some((field, at)) => format!("{}, at character {at} of its {field}", self.place()),
            None => self.place(),
        }
    }
}

/// Splits `6.1e-5MiB` after its longest start that is a number.
fn scale_and_unit(text: &str) -> Result<(f64, &str), String> {
    let numeric = (text.bytes().take(64)).take_while(|byte| b"0123456789.eE+-".contains(byte));
    let mut ends = (1..=numeric.count()).rev();
    let split = ends.find_map(|end| Some((text[..end].parse::<f64>().ok()?, &text[end..])));
    match split.unwrap_or((1.0, text)) {
        (scale, unit) if scale.is_normal() && !unit.starts_with(',') => Ok((scale, unit)),
        _ => Err(format!(
            "its ScaleUnit is '{text}'; write a factor and a unit, such as 100% or 0.5MB"
        )),
    }
}
