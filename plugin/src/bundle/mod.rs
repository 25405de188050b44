//! Bundles: the events to count, and the columns to derive from them.
//!
//! A bundle has one name and one list of columns. Its [`Variant`]s say what the names in the
//! columns' formulas stand for on each CPU. [`bundle!`](crate::bundle!) declares one.

mod column;
mod event;
mod kind;
mod registry;
mod size;
mod variable;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use column::{Column, Grouping};
pub use event::{Counters, Event, Mode, Pmu, Register, SocketFilter};
pub use kind::{Kind, Kinds};
pub(crate) use registry::key_for;
pub use registry::{CoreModel, Registry};
pub use variable::Variable;

use crate::machine::Cpu;

/// How a system bundle divides the machine into rows. A last row, `all`, sums the others.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rows {
    /// A row for each CPU.
    #[default]
    Cpu,
    /// A row for each socket.
    Socket,
    /// A row for each uncore box, with no `all`. The label `iMC` names box 2 of socket 0 `iMC0/2`.
    Box(&'static str),
    /// Only `all`.
    Machine,
}

/// What a name in a formula stands for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Binding {
    /// An event to count.
    Event(Event),
    /// Another formula.
    Formula(String),
    /// A number.
    Constant(f64),
    /// Nothing, for this reason. A column that needs it shows `-`.
    Missing(String),
}

impl From<Event> for Binding {
    fn from(event: Event) -> Self {
        Self::Event(event)
    }
}

impl From<&str> for Binding {
    fn from(formula: &str) -> Self {
        Self::Formula(formula.into())
    }
}

impl From<f64> for Binding {
    fn from(value: f64) -> Self {
        Self::Constant(value)
    }
}

/// The meaning of some names on some CPUs. For each name, the first variant that binds it wins.
#[derive(Clone)]
#[non_exhaustive]
pub struct Variant {
    /// The CPUs in words, for messages and the manual.
    pub cpus: String,
    /// Keyed by a [`Symbol`](crate::expr::Symbol)'s text, so `has_event(x)` can be bound too.
    pub bindings: Arc<BTreeMap<String, Binding>>,
    /// The types of run that it is for.
    pub kinds: Kinds,
    /// Whether it gives way to the later variants where one of its events cannot be counted.
    pub is_optional: bool,
    applies: Arc<dyn Fn(&Cpu) -> bool + Send + Sync>,
}

impl Variant {
    /// A variant with no names yet.
    pub fn new(cpus: &str, applies: impl Fn(&Cpu) -> bool + Send + Sync + 'static) -> Self {
        Self {
            cpus: cpus.into(),
            bindings: Arc::default(),
            kinds: Kinds::all(),
            is_optional: false,
            applies: Arc::new(applies),
        }
    }

    /// Gives `name` a meaning.
    pub fn bind(mut self, name: &str, binding: impl Into<Binding>) -> Self {
        Arc::make_mut(&mut self.bindings).insert(name.into(), binding.into());
        self
    }

    /// Lets it give way to the later variants where one of its events cannot be counted.
    pub fn optional(mut self) -> Self {
        self.is_optional = true;
        self
    }

    /// Whether it is for this CPU.
    pub fn applies_to(&self, cpu: &Cpu) -> bool {
        (self.applies)(cpu)
    }
}

/// A condition that sound counts never meet. A row that meets it is flagged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    /// A formula, which may name columns.
    pub when: String,
    /// What to tell the user.
    pub warning: String,
}

/// A named set of columns, with the events behind them on each CPU.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Bundle {
    /// What users type, in any letter case.
    pub name: String,
    /// The first line of its table.
    pub title: String,
    /// The first is the default.
    pub types: Vec<Kind>,
    /// For a bundle of one vendor's core events: that vendor's [`CoreModel::source`].
    pub core_source: Option<&'static str>,
    /// Text under the table.
    pub legend: String,
    /// The rows of a system bundle.
    pub rows: Rows,
    /// Whether the footer lists each Ethernet device with its row, from
    /// [`nic_stacks`](crate::machine::pci::nic_stacks).
    pub lists_nics: bool,
    /// In the table's order.
    pub columns: Vec<Column>,
    /// Tests of each row.
    pub checks: Vec<Check>,
    /// Sums of events that every dispatch moves, though each of their events may be 0.
    pub never_zero: Vec<String>,
    /// In order of precedence.
    pub variants: Vec<Variant>,
}

impl Bundle {
    /// Sets the name.
    pub fn name(mut self, name: &str) -> Self {
        self.name = name.into();
        self
    }

    /// Sets the title.
    pub fn title(mut self, title: &str) -> Self {
        self.title = title.into();
        self
    }

    /// Sets the types.
    pub fn types(mut self, types: impl IntoIterator<Item = Kind>) -> Self {
        self.types = types.into_iter().collect();
        self
    }

    /// Says whose core events it counts, so that lists can tell on another vendor's CPU.
    pub fn core_source(mut self, source: &'static str) -> Self {
        self.core_source = Some(source);
        self
    }

    /// Sets the text under the table.
    pub fn legend(mut self, legend: &str) -> Self {
        self.legend = legend.into();
        self
    }

    /// Sets the rows of a system bundle.
    pub fn rows(mut self, rows: Rows) -> Self {
        self.rows = rows;
        self
    }

    /// Sets whether the footer lists the Ethernet devices.
    pub fn lists_nics(mut self, lists_nics: bool) -> Self {
        self.lists_nics = lists_nics;
        self
    }

    /// Adds columns.
    pub fn columns(mut self, columns: impl IntoIterator<Item = Column>) -> Self {
        self.columns.extend(columns);
        self
    }

    /// Adds a [`Check`], as its formula and its warning.
    pub fn check(mut self, (when, warning): (&str, &str)) -> Self {
        self.checks.push(Check {
            when: when.into(),
            warning: warning.into(),
        });
        self
    }

    /// Adds a sum of events that every dispatch moves. If it is 0, they were not counted.
    pub fn never_zero(mut self, sum: &str) -> Self {
        self.never_zero.push(sum.into());
        self
    }

    /// Adds variants, after those that it has.
    pub fn variants(mut self, variants: impl IntoIterator<Item = Variant>) -> Self {
        self.variants.extend(variants);
        self
    }
}

/// Declares a function that returns a [`Bundle`], to be given to [`Registry::add`].
///
/// Each `key: value` calls the [`Bundle`] method of that name. Each `on` block is a [`Variant`]:
/// its CPUs in words, a test of the [`Cpu`], and names bound to events, formulas or numbers.
///
/// ```
/// use perfmon_plugin::bundle::{Column, Event, Kind, Registry};
///
/// perfmon_plugin::bundle! {
///     fn faults() {
///         name: "faults",
///         title: "page faults of any kind",
///         types: [Kind::Node, Kind::Thread],
///         columns: [Column::new("faults_per_packet", "Faults/Packet", "faults / packets")],
///     }
///     on "any CPU" if |_| true => {
///         faults = Event::software("page-faults", 2),
///     }
/// }
///
/// Registry::default().add(faults())?;
/// # Ok::<(), perfmon_plugin::Error>(())
/// ```
#[macro_export]
macro_rules! bundle {
    (
        $(#[$attribute:meta])*
        $visibility:vis fn $function:ident() { $($key:ident: $value:expr),* $(,)? }
        $(on $cpus:literal if $applies:expr => { $($name:ident = $binding:expr),* $(,)? })*
    ) => {
        $(#[$attribute])*
        $visibility fn $function() -> $crate::bundle::Bundle {
            $crate::bundle::Bundle::default()
                $(.$key($value))*
                $(.variants([
                    $crate::bundle::Variant::new($cpus, $applies)
                        $(.bind(stringify!($name), $binding))*
                ]))*
        }
    };
}
