//! Compiles many formulas of one definition. A long one that they share is worked on only once.

use std::collections::{BTreeMap, VecDeque};

use super::definition::{Definition, Input, replacement};
use crate::bundle::{Binding, Column};
use crate::expr::{ExpandError, Expr, MAX_NESTING, Replacement, Symbol};
use crate::memory::Size;

/// A formula of at most so many bytes, with all that it refers to, is copied into its users.
const SHORT: usize = 512;
/// A row takes a value for its figure, and some more for its error bound.
const REMEMBERED: usize = 16;

impl Definition {
    /// What each column needs, or why it has no value here.
    #[doc(hidden)]
    pub fn column_inputs(&self) -> impl Iterator<Item = (&Column, Result<Vec<Input>, String>)> {
        let mut compiler = Compiler::new(self);
        (self.columns.iter()).map(move |column| (column, compiler.inputs(&column.formula)))
    }
}

/// A formula that may use [`Parts`].
pub(crate) struct Program {
    expr: Expr,
    /// For each symbol. Empty if those are just the inputs.
    operands: Vec<Operand>,
}

enum Operand {
    Input(usize),
    /// With the places of its inputs among the program's.
    Part(usize, Vec<usize>),
}

/// The long formulas that programs share.
#[derive(Default)]
pub(crate) struct Parts {
    programs: Vec<Program>,
    /// For each, its latest inputs and their values.
    latest: Vec<VecDeque<(Vec<f64>, Option<f64>)>>,
}

/// What stands for a formula that another names.
struct Reference {
    /// Written out, and the length of its longest chain of references.
    bytes: usize,
    depth: usize,
    form: Form,
}

enum Form {
    Copied,
    Constant(f64),
    /// With its inputs' names.
    Part(usize, Vec<String>),
}

pub(crate) struct Compiler<'a> {
    definition: &'a Definition,
    references: BTreeMap<&'a str, Reference>,
    pub parts: Parts,
}

impl<'a> Compiler<'a> {
    pub fn new(definition: &'a Definition) -> Self {
        Self {
            definition,
            references: BTreeMap::new(),
            parts: Parts::default(),
        }
    }

    /// As [`Definition::compile`].
    pub fn compile(&mut self, text: &str) -> Result<(Program, Vec<Input>), String> {
        let expr = text.parse::<Expr>().map_err(|error| error.to_string())?;
        let linked = self.refer_to_all(&expr).and_then(|()| self.link(&expr));
        let (program, names) = linked.map_err(|error| error.to_string())?;
        let inputs = names.iter().map(|name| self.definition.input(name));
        Ok((program, inputs.collect::<Result<_, _>>()?))
    }

    /// What a formula needs, or why it has no value here.
    pub fn inputs(&mut self, text: &str) -> Result<Vec<Input>, String> {
        Ok(self.compile(text)?.1)
    }

    /// The formulas that it names, each with its text.
    fn named_by(&self, expr: &Expr) -> Vec<(&'a str, &'a str)> {
        let bindings = &self.definition.bindings;
        let found =
            (expr.symbols().iter()).filter_map(|it| bindings.get_key_value(&it.to_string()));
        let formulas = found.filter_map(|(name, binding)| match binding {
            Binding::Formula(text) => Some((&**name, &**text)),
            _ => None,
        });
        formulas.collect()
    }

    /// Learns each formula that it leads to, the innermost first.
    fn refer_to_all(&mut self, expr: &Expr) -> Result<(), ExpandError> {
        // The open ones wait here, not on the stack, which is small in VPP.
        let (mut path, mut waiting) = (Vec::<(&str, &str, Vec<_>)>::new(), self.named_by(expr));
        loop {
            match waiting.pop() {
                Some((name, _)) if self.references.contains_key(name) => {}
                Some((name, text)) => {
                    if let Some(start) = path.iter().position(|outer| outer.0 == name) {
                        let cycle = path[start..].iter().map(|outer| outer.0).chain([name]);
                        return Err(ExpandError::Cycle(cycle.map(String::from).collect()));
                    }
                    if path.len() == MAX_NESTING {
                        return Err(ExpandError::TooLarge);
                    }
                    let own = self.named_by(&parse(name, text)?);
                    path.push((name, text, std::mem::replace(&mut waiting, own)));
                }
                None => {
                    let Some((name, text, outer)) = path.pop() else {
                        return Ok(());
                    };
                    self.refer_to(name, text)?;
                    waiting = outer;
                }
            }
        }
    }

    /// All that it names is known by now.
    fn refer_to(&mut self, name: &'a str, text: &str) -> Result<(), ExpandError> {
        let expr = parse(name, text)?;
        let (mut bytes, mut depth) = (text.len(), 1);
        for (inner, _) in self.named_by(&expr) {
            bytes = bytes.saturating_add(self.references[inner].bytes);
            depth = depth.max(self.references[inner].depth + 1);
        }
        if depth > MAX_NESTING {
            return Err(ExpandError::TooLarge);
        }
        let form = match bytes <= SHORT {
            true => Form::Copied,
            false => self.add_part(&expr)?,
        };
        self.references
            .insert(name, Reference { bytes, depth, form });
        Ok(())
    }

    fn add_part(&mut self, expr: &Expr) -> Result<Form, ExpandError> {
        let (program, names) = self.link(expr)?;
        let is_constant = program.expr.symbols().is_empty();
        if let Some(value) = is_constant
            .then(|| program.expr.evaluate(|_| 0.0))
            .flatten()
        {
            return Ok(Form::Constant(value));
        }
        self.parts.programs.push(program);
        self.parts.latest.push(VecDeque::new());
        Ok(Form::Part(self.parts.programs.len() - 1, names))
    }

    /// Gives the names of its inputs too. All that it refers to is known by now.
    fn link(&self, expr: &Expr) -> Result<(Program, Vec<String>), ExpandError> {
        let form = |name: &str| self.references.get(name).map(|it| &it.form);
        let expr = expr.expand(|symbol| match form(&symbol.to_string()) {
            Some(Form::Constant(value)) => Replacement::Constant(*value),
            Some(Form::Part(..)) => Replacement::Keep,
            _ => replacement(self.definition.bindings.get(&symbol.to_string())),
        })?;
        let (mut names, mut places) = (Vec::new(), BTreeMap::new());
        let mut place_of = |name: &String| {
            *places.entry(name.clone()).or_insert_with(|| {
                names.push(name.clone());
                names.len() - 1
            })
        };
        let operands = expr.symbols().iter().map(Symbol::to_string);
        let operands = operands.map(|name| match form(&name) {
            Some(Form::Part(part, own)) => {
                Operand::Part(*part, own.iter().map(&mut place_of).collect())
            }
            _ => Operand::Input(place_of(&name)),
        });
        let mut operands: Vec<_> = operands.collect();
        if operands.iter().all(|it| matches!(it, Operand::Input(_))) {
            operands = Vec::new();
        }
        Ok((Program { expr, operands }, names))
    }
}

fn parse(name: &str, text: &str) -> Result<Expr, ExpandError> {
    (text.parse()).map_err(|error| ExpandError::Syntax(name.into(), error))
}

impl Program {
    pub fn size(&self) -> Size {
        let places = self.operands.iter().map(|operand| match operand {
            Operand::Part(_, places) => Size::of_list(places),
            Operand::Input(_) => Size::default(),
        });
        self.expr.size() + Size::of_list(&self.operands) + places.sum()
    }

    /// As [`Expr::evaluate`], with a value for each input and a buffer to reuse.
    #[inline]
    pub fn evaluate(&self, inputs: &[f64], parts: &mut Parts, steps: &mut Vec<f64>) -> Option<f64> {
        match self.operands.is_empty() {
            true => self.expr.evaluate_with(inputs, steps),
            false => self.evaluate_parts(inputs, &parts.programs, &mut parts.latest, steps),
        }
    }

    fn evaluate_parts(
        &self,
        inputs: &[f64],
        programs: &[Self],
        latest: &mut [VecDeque<(Vec<f64>, Option<f64>)>],
        steps: &mut Vec<f64>,
    ) -> Option<f64> {
        let mut values = Vec::new();
        for operand in &self.operands {
            let (part, own) = match operand {
                Operand::Input(place) => {
                    values.push(inputs[*place]);
                    continue;
                }
                Operand::Part(part, places) => {
                    (*part, Vec::from_iter(places.iter().map(|&it| inputs[it])))
                }
            };
            let is_the_same = |old: &[f64]| {
                old.iter()
                    .zip(&own)
                    .all(|(a, b)| a.to_bits() == b.to_bits())
            };
            let known = latest[part]
                .iter()
                .find(|it| is_the_same(&it.0))
                .map(|it| it.1);
            values.push(known.unwrap_or_else(|| {
                let value = programs[part].evaluate_parts(&own, programs, latest, steps);
                latest[part].truncate(REMEMBERED - 1);
                latest[part].push_front((own, value));
                value
            })?);
        }
        (self.expr).evaluate_with(if values.is_empty() { inputs } else { &values }, steps)
    }
}
