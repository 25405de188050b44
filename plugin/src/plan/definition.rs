//! A bundle's columns on one CPU, complete enough to be stored and evaluated anywhere.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::bundle::{Binding, Check, Column, Event, Variable};
use crate::expr::{self, Expr, Replacement, Symbol};
use crate::memory::Size;

/// Columns, and the meaning of every symbol that their formulas reach.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Definition {
    /// In the table's order.
    pub columns: Vec<Column>,
    /// Tests of each row.
    pub checks: Vec<Check>,
    /// Sums of events that every dispatch moves.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub never_zero: Vec<String>,
    /// By the symbol's text.
    pub bindings: BTreeMap<String, Binding>,
}

/// What a formula needs to be given.
#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    /// An event's total.
    Event(Event),
    /// A figure from the hook or the clock.
    Variable(Variable),
}

/// A formula with only events and variables left in it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Formula {
    /// The expression.
    pub expr: Expr,
    /// What each of its symbols is.
    pub inputs: Vec<Input>,
}

impl Formula {
    /// The events among its inputs.
    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.inputs.iter().filter_map(Input::event)
    }
}

impl Input {
    pub(crate) fn event(&self) -> Option<&Event> {
        match self {
            Self::Event(event) => Some(event),
            Self::Variable(_) => None,
        }
    }

    fn is_measured(&self) -> bool {
        !matches!(self, Self::Variable(variable) if !variable.needs_clock())
    }
}

impl Definition {
    /// `text` in terms of events and variables, or the reason why it has no value here.
    pub fn compile(&self, text: &str) -> Result<Formula, String> {
        let binding = |symbol: &Symbol| self.bindings.get(&symbol.to_string());
        let expr = expand(text, |symbol| replacement(binding(symbol)))?;
        let inputs = expr.symbols().iter().map(|it| self.input(&it.to_string()));
        let inputs = inputs.collect::<Result<_, _>>()?;
        Ok(Formula { expr, inputs })
    }

    /// What a name that is no formula or constant stands for.
    pub(super) fn input(&self, name: &str) -> Result<Input, String> {
        match self.bindings.get(name) {
            Some(Binding::Event(event)) => Ok(Input::Event(event.clone())),
            Some(Binding::Missing(reason)) => Err(reason.clone()),
            _ => (Variable::named(name).map(Input::Variable))
                .ok_or_else(|| format!("nothing defines {name}")),
        }
    }

    /// The most that compiling any one of its formulas takes.
    pub(crate) fn compiling_size(&self) -> Size {
        let own = (self.columns.iter()).flat_map(|c| [&c.formula].into_iter().chain(&c.threshold));
        let own = (own.chain(self.checks.iter().map(|check| &check.when))).chain(&self.never_zero);
        let referred = self.bindings.values().filter_map(|binding| match binding {
            Binding::Formula(text) => Some(text),
            _ => None,
        });
        expr::expansion_size(own, referred)
    }

    /// The first reason, if some columns are missing and the rest only count calls and packets.
    pub(super) fn why_nothing_is_measured(&self) -> Option<String> {
        let mut first_reason = None;
        for (_, inputs) in self.column_inputs() {
            match inputs {
                Ok(inputs) if inputs.iter().any(Input::is_measured) => return None,
                Ok(_) => {}
                Err(reason) => first_reason = first_reason.or(Some(reason)),
            }
        }
        first_reason
    }
}

fn expand(text: &str, replacement: impl FnMut(&Symbol) -> Replacement) -> Result<Expr, String> {
    let expr = text.parse::<Expr>().map_err(|error| error.to_string())?;
    expr.expand(replacement).map_err(|error| error.to_string())
}

pub(super) fn replacement(binding: Option<&Binding>) -> Replacement {
    match binding {
        Some(Binding::Formula(text)) => Replacement::Formula(text.clone()),
        Some(Binding::Constant(value)) => Replacement::Constant(*value),
        _ => Replacement::Keep,
    }
}
