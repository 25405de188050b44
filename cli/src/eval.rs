//! `perfmon eval`: the value of one formula.

use std::cell::RefCell;
use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use perfmon_plugin::internal::Machine;
use perfmon_plugin::internal::expr::{Expr, Replacement, Symbol};
use perfmon_plugin::internal::text::printable;

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// A formula in the language of perf's metrics
    #[arg(value_name = "EXPR", allow_hyphen_values = true)]
    formula: String,
    /// A name, #literal or source_count(name), without backslashes, and a number or a formula
    #[arg(value_name = "NAME=VALUE")]
    values: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let expr: Expr = args.formula.parse().context("the formula is broken")?;
    let pairs = args.values.iter().map(|text| pair(text));
    let inputs = Inputs {
        pairs: pairs.collect::<Result<_>>()?,
        unknown: RefCell::default(),
    };
    let mut values = Vec::new();
    for symbol in expr.symbols() {
        values.push(inputs.value(symbol)?);
    }
    let mut values = values.into_iter();
    match evaluate(&expr, |_| values.next().unwrap_or(f64::NAN))? {
        value if value.is_nan() => {
            for name in inputs.unknown.take() {
                output::note(format_args!("{name} has no value, which makes it NaN."));
            }
            output::print("nan")
        }
        value => output::print(&value.to_string()),
    }
}

fn evaluate(expr: &Expr, value_of: impl FnMut(&Symbol) -> f64) -> Result<f64> {
    (expr.evaluate(value_of)).context("it takes a remainder by zero, for which perf has no value")
}

/// Splits at the last plain `=`, since a name may hold others, and a formula escaped ones.
fn pair(text: &str) -> Result<(&str, &str)> {
    let mut signs = text.rmatch_indices('=').map(|(at, _)| at);
    let sign = signs.find(|&at| !text[..at].ends_with('\\'));
    let at = sign.ok_or_else(|| anyhow!("'{}' is not of the form NAME=VALUE", printable(text)))?;
    let (name, value) = (text[..at].trim(), text[at + 1..].trim());
    ensure!(!name.is_empty(), "'{}' has no name", printable(text));
    if value.parse::<f64>().is_err() {
        let broken = || format!("the value in '{}' is no number or formula", printable(text));
        value.parse::<Expr>().with_context(broken)?;
    }
    Ok((name, value))
}

struct Inputs<'a> {
    /// Each name with its value, as typed.
    pairs: Vec<(&'a str, &'a str)>,
    /// The names that were looked for in vain. A mistyped number, such as `12x`, is one.
    unknown: RefCell<BTreeSet<String>>,
}

impl Inputs<'_> {
    /// The last value for `name`, if need be in another letter case.
    fn given(&self, name: &str) -> Option<&str> {
        let find = |is_it: fn(&str, &str) -> bool| {
            let mut pairs = self.pairs.iter().rev();
            pairs.find(|(typed, _)| is_it(&typed.replace('\\', ""), name))
        };
        let found = find(|a, b| a == b).or_else(|| find(str::eq_ignore_ascii_case));
        found.map(|&(_, value)| value)
    }

    fn replacement(&self, symbol: &Symbol) -> Replacement {
        if let Some(text) = self.given(&symbol.to_string()) {
            let formula = |_| Replacement::Formula(text.into());
            return text.parse().map_or_else(formula, Replacement::Constant);
        }
        let value = match symbol {
            Symbol::Name(name)
                if Symbol::aggregated_event(name).is_some_and(|it| self.given(it).is_some()) =>
            {
                Some(1.0)
            }
            Symbol::Name(name) => {
                self.unknown.borrow_mut().insert(name.clone());
                Some(f64::NAN)
            }
            Symbol::SourceCount(name) => Some(self.given(name).map_or(f64::NAN, |_| 1.0)),
            Symbol::HasEvent(name) => {
                let list = perfmon_plugin::internal::catalog::events_bundle;
                let is_here = || list(name, None, &Machine::detect()).is_ok();
                Some(f64::from(self.given(name).is_some() || is_here()))
            }
            Symbol::CpuIdIs(id) => {
                let own = &Machine::detect().cpus[0].id;
                Some(f64::from(
                    perfmon_plugin::internal::catalog::cpu_id_matches(id, own),
                ))
            }
            Symbol::Literal(name) => {
                let machine = Machine::detect();
                machine.literal(name, &machine.cpus[0], false)
            }
        };
        value.map_or(Replacement::Keep, Replacement::Constant)
    }

    fn value(&self, symbol: &Symbol) -> Result<f64> {
        let expr = Expr::from(symbol.clone()).expand(|symbol| self.replacement(symbol))?;
        if let Some(unknown) = expr.symbols().first() {
            bail!("{unknown} is not known on this machine; give it as '{unknown}=VALUE'");
        }
        evaluate(&expr, |_| f64::NAN)
    }
}
