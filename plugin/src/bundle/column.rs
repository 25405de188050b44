//! One metric: its name, header, unit and formula, written together.

use serde::{Deserialize, Serialize};

use super::Kinds;

/// Whether a metric's events may share a group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Grouping {
    /// In one group where they fit, so that they see the same dispatches.
    #[default]
    Together,
    /// Wherever there is room.
    Anywhere,
}

/// A column of a bundle's table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Column {
    /// The metric's name in JSON and CSV. Other formulas may use it, and get the unscaled value.
    pub name: String,
    /// Its heading in a table.
    pub header: String,
    /// In perf's expression language.
    pub formula: String,
    /// Multiplies the formula's value for display.
    pub scale: f64,
    /// The unit after scaling.
    pub unit: String,
    /// Decimal places in a table.
    pub decimals: u8,
    /// Whether a table shortens it with K, M or G.
    pub abbreviated: bool,
    /// Whether it is part of a whole, and so flagged outside 0 to 100.
    pub is_share: bool,
    /// What it means.
    pub about: String,
    /// What a high value suggests.
    pub high: String,
    /// The heading that it is listed under.
    pub section: Option<String>,
    /// The column above it in a tree.
    pub parent: Option<String>,
    /// A formula that is not zero when the value deserves a look.
    pub threshold: Option<String>,
    /// The types of run that show it.
    #[serde(skip)]
    pub kinds: Kinds,
    /// Whether it is left out, not shown as `-`, on a CPU that lacks its events.
    #[serde(skip)]
    pub is_optional: bool,
    /// How the planner treats its events.
    #[serde(skip)]
    pub grouping: Grouping,
}

impl Column {
    /// A column with no unit and two decimal places.
    pub fn new(name: &str, header: &str, formula: &str) -> Self {
        Self {
            name: name.into(),
            header: header.into(),
            formula: formula.into(),
            scale: 1.0,
            decimals: 2,
            ..Self::default()
        }
    }

    /// Sets the unit.
    pub fn unit(mut self, unit: &str) -> Self {
        self.unit = unit.into();
        self
    }

    /// Sets the factor for display.
    pub fn scale(mut self, scale: f64) -> Self {
        self.scale = scale;
        self
    }

    /// Makes it a percentage of a whole. The scaled formula must give 0 to 100.
    pub fn share(mut self) -> Self {
        self.is_share = true;
        self.unit("%")
    }

    /// Sets the decimal places.
    pub fn decimals(mut self, decimals: u8) -> Self {
        self.decimals = decimals;
        self
    }

    /// Shortens it with K, M or G in a table.
    pub fn abbreviated(mut self) -> Self {
        self.abbreviated = true;
        self
    }

    /// Says what it means.
    pub fn about(mut self, about: &str) -> Self {
        self.about = about.into();
        self
    }

    /// Says what a high value suggests.
    pub fn high(mut self, high: &str) -> Self {
        self.high = high.into();
        self
    }

    /// Lists it under a heading. A bundle with sections or parents prints a metric a line.
    pub fn section(mut self, section: &str) -> Self {
        self.section = Some(section.into());
        self
    }

    /// Puts it under another column in a tree.
    pub fn parent(mut self, parent: &str) -> Self {
        self.parent = Some(parent.into());
        self
    }

    /// Marks the value when `formula` is not zero.
    pub fn threshold(mut self, formula: &str) -> Self {
        self.threshold = Some(formula.into());
        self
    }

    /// Shows it only in these types of run.
    pub fn only(mut self, kinds: impl Into<Kinds>) -> Self {
        self.kinds = kinds.into();
        self
    }

    /// Leaves it out on a CPU that lacks its events.
    pub fn optional(mut self) -> Self {
        self.is_optional = true;
        self
    }

    /// Sets how the planner treats its events.
    pub fn grouping(mut self, grouping: Grouping) -> Self {
        self.grouping = grouping;
        self
    }
}
