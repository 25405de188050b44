//! The expression language of Linux perf's metrics, which every formula here is written in.
//!
//! ```
//! use perfmon_plugin::internal::expr::{Expr, Symbol};
//!
//! let ipc: Expr = "instructions / cycles".parse()?;
//! let value = ipc.evaluate(|symbol| match symbol {
//!     Symbol::Name(name) if name == "instructions" => 300.0,
//!     _ => 100.0,
//! });
//! assert_eq!(value, Some(3.0));
//! # Ok::<(), perfmon_plugin::internal::expr::SyntaxError>(())
//! ```

mod expand;
mod operator;
mod parse;
mod size;
mod token;

use std::fmt;

pub use expand::{ExpandError, Replacement};
use operator::Operator;
pub use parse::SyntaxError;
pub(crate) use size::{expansion_size, working_size};
pub(crate) use token::{escape, names, rename};

/// The deepest nesting of parentheses, or of formulas that refer to formulas.
pub const MAX_NESTING: usize = 128;

/// Something in a formula whose value comes from outside it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Symbol {
    /// An event, a variable or another formula, without its backslashes. Also `aggr_nr(event)`.
    Name(String),
    /// A fact about the machine, such as `#smt_on`, without the `#`.
    Literal(String),
    /// `source_count(event)`.
    SourceCount(String),
    /// `has_event(event)`.
    HasEvent(String),
    /// `strcmp_cpuid_str(id)`.
    CpuIdIs(String),
}

impl Symbol {
    /// The event, if this is the name `aggr_nr(event)`.
    #[doc(hidden)]
    pub fn aggregated_event(name: &str) -> Option<&str> {
        name.strip_prefix("aggr_nr(")?.strip_suffix(')')
    }
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => write!(f, "{name}"),
            Self::Literal(name) => write!(f, "#{name}"),
            Self::SourceCount(name) => write!(f, "source_count({name})"),
            Self::HasEvent(name) => write!(f, "has_event({name})"),
            Self::CpuIdIs(id) => write!(f, "strcmp_cpuid_str({id})"),
        }
    }
}

/// Operands are indexes of earlier steps, so nothing that walks an expression needs to recurse.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Number(f64),
    Symbol(usize),
    Negate(usize),
    Binary(Operator, usize, usize),
    If {
        then: usize,
        condition: usize,
        otherwise: usize,
    },
}

/// A parsed formula.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Expr {
    /// The last step is the result.
    steps: Vec<Step>,
    symbols: Vec<Symbol>,
}

impl Expr {
    /// Each symbol that the formula uses, once.
    pub fn symbols(&self) -> &[Symbol] {
        &self.symbols
    }

    /// The value that perf gives: NaN for a division by zero, and none for a remainder by zero.
    pub fn evaluate(&self, value_of: impl FnMut(&Symbol) -> f64) -> Option<f64> {
        let inputs: Vec<f64> = self.symbols.iter().map(value_of).collect();
        self.evaluate_with(&inputs, &mut Vec::new())
    }

    /// As [`Self::evaluate`], with a value for each of [`Self::symbols`] and a buffer to reuse.
    #[inline]
    pub(crate) fn evaluate_with(&self, inputs: &[f64], values: &mut Vec<f64>) -> Option<f64> {
        values.clear();
        for step in &self.steps {
            values.push(match *step {
                Step::Number(number) => number,
                Step::Symbol(symbol) => inputs[symbol],
                Step::Negate(operand) => -values[operand],
                Step::Binary(operator, left, right) => {
                    operator.apply(values[left], values[right])?
                }
                Step::If {
                    then,
                    condition,
                    otherwise,
                } => {
                    if values[condition] == 0.0 {
                        values[otherwise]
                    } else {
                        values[then]
                    }
                }
            });
        }
        values.last().copied()
    }
}

impl From<Symbol> for Expr {
    fn from(symbol: Symbol) -> Self {
        Self {
            steps: vec![Step::Symbol(0)],
            symbols: vec![symbol],
        }
    }
}

/// Appends steps to an expression, and keeps its symbols unique.
#[derive(Default)]
struct Builder {
    expr: Expr,
    known: std::collections::BTreeMap<Symbol, usize>,
}

impl Builder {
    fn push(&mut self, step: Step) -> usize {
        self.expr.steps.push(step);
        self.expr.steps.len() - 1
    }

    fn push_symbol(&mut self, symbol: Symbol) -> usize {
        let symbols = &mut self.expr.symbols;
        let index = *self.known.entry(symbol).or_insert_with_key(|symbol| {
            symbols.push(symbol.clone());
            symbols.len() - 1
        });
        self.push(Step::Symbol(index))
    }
}
