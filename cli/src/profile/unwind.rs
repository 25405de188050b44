//! Finds a sample's callers in the copy of its stack.
//!
//! It follows the unwind tables and nothing else. A guess by frame pointers, as unwinding crates make
//! where a table fails them, gives code that has none a wrong caller and no sign of it.

use std::rc::Rc;

use gimli::{EvaluationResult, Expression, Location};
use perfmon_plugin::internal::snapshot::samples::{Address, Stack};

use super::binary::Section;
use super::unwind_table::{Rule, Value};

const MOST_CALLERS: usize = 128;
const MOST_STEPS: u32 = 256;
/// The stack pointer's number in DWARF.
const POINTER: usize = if cfg!(target_arch = "aarch64") { 31 } else { 7 };
/// And the instruction pointer's, which only x86 has.
const CODE: usize = if cfg!(target_arch = "aarch64") {
    32
} else {
    16
};

/// Why there are no more callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum End {
    /// The outermost is where the thread began.
    ThreadStart,
    /// The sample has no stack.
    NoStack,
    /// They lie beyond the bytes that were copied.
    NotCopied,
    /// The same, since the copy ended at a page that was never used.
    UnusedPage,
    /// The outermost has no unwind table, or is in no known file.
    NoTable,
    /// The stack is of a later moment than the sample, and of another function.
    MovedOn,
    /// There were too many to keep.
    TooMany,
}

/// The calls that led to a sample, from the innermost on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Callers {
    pub calls: Rc<[Address]>,
    pub end: End,
}

impl Callers {
    pub fn none(end: End) -> Self {
        Self {
            calls: Rc::new([]),
            end,
        }
    }
}

type Registers = [Option<u64>; 33];

struct Unwinder<'a> {
    stack: &'a Stack,
    registers: Registers,
}

/// `rule_at` has the unwind tables.
pub fn callers(stack: &Stack, mut rule_at: impl FnMut(Address) -> Option<Rc<Rule>>) -> Callers {
    let mut unwinder = Unwinder {
        stack,
        registers: [None; _],
    };
    for &(number, value) in &stack.registers {
        unwinder
            .registers
            .get_mut(usize::from(number))
            .into_iter()
            .for_each(|own| *own = Some(value));
    }
    (unwinder.registers[POINTER], unwinder.registers[CODE]) =
        (Some(stack.pointer), Some(stack.code.0));
    let (mut calls, mut code) = (Vec::new(), stack.code);
    let end = loop {
        match rule_at(code)
            .ok_or(End::NoTable)
            .and_then(|rule| unwinder.step(&rule))
        {
            Ok(_) if calls.len() == MOST_CALLERS => break End::TooMany,
            Ok(caller) => code = caller,
            Err(end) => break end,
        }
        calls.push(code);
    };
    Callers {
        calls: calls.into(),
        end,
    }
}

impl Unwinder<'_> {
    /// Gives the registers the caller's values, and returns its call.
    fn step(&mut self, rule: &Rule) -> Result<Address, End> {
        let return_register = usize::from(rule.return_register);
        let way_back = rule
            .registers
            .iter()
            .find(|(number, _)| *number == rule.return_register);
        if matches!(way_back, Some((_, Value::Unknown))) {
            return Err(End::ThreadStart);
        }
        let (frame, mut callers) = (self.value(&rule.frame, rule, None)?, self.registers);
        callers[POINTER] = Some(frame);
        for (number, value) in &rule.registers {
            let is_restored = |address: &Value| {
                self.value(address, rule, Some(frame))
                    .is_ok_and(|address| address < self.stack.pointer)
            };
            match (callers.get_mut(usize::from(*number)), value) {
                // A function that is returning has popped it, and the table does not say so.
                (_, Value::At(address)) if is_restored(address) => {}
                (Some(own), _) => *own = self.value(value, rule, Some(frame)).ok(),
                (None, _) => {}
            }
        }
        if let Some((_, value)) = way_back {
            self.value(value, rule, Some(frame))?;
        }
        let next = callers
            .get(return_register)
            .copied()
            .flatten()
            .filter(|&next| Address(next).module().is_some());
        let is_stuck = next == self.registers[CODE] && callers[POINTER] == self.registers[POINTER];
        let next = next.filter(|_| !is_stuck).ok_or(End::NoTable)?;
        callers[CODE] = Some(next);
        self.registers = callers;
        // What follows a call may be of the next line, or even the next function.
        Ok(Address(next - u64::from(!rule.is_signal)))
    }

    fn register(&self, number: u16) -> Result<u64, End> {
        self.registers
            .get(usize::from(number))
            .copied()
            .flatten()
            .ok_or(End::NoTable)
    }

    fn word(&self, address: u64) -> Result<u64, End> {
        let offset = address
            .checked_sub(self.stack.pointer)
            .ok_or(End::NoTable)?;
        if offset >= self.stack.bytes.into() {
            return Err(End::NotCopied);
        }
        let found = self
            .stack
            .words
            .binary_search_by_key(&(offset / 8), |&(place, _)| place.into());
        found
            .map(|place| self.stack.words[place].1)
            .map_err(|_| End::NoTable)
    }

    fn value(&self, value: &Value, rule: &Rule, frame: Option<u64>) -> Result<u64, End> {
        match value {
            Value::Unknown => Err(End::NoTable),
            Value::Register(number, offset) => {
                Ok(self.register(*number)?.wrapping_add_signed(*offset))
            }
            Value::Frame(offset) => Ok(frame.ok_or(End::NoTable)?.wrapping_add_signed(*offset)),
            Value::Expression(expression) => self.evaluate(expression, rule, frame),
            Value::At(address) => self.word(self.value(address, rule, frame)?),
        }
    }

    /// Stubs, signals and functions that align their stack for vectors need this.
    fn evaluate(
        &self,
        expression: &Expression<Section>,
        rule: &Rule,
        frame: Option<u64>,
    ) -> Result<u64, End> {
        let mut evaluation = expression.clone().evaluation(rule.encoding);
        evaluation.set_max_iterations(MOST_STEPS);
        if let Some(frame) = frame {
            evaluation.set_initial_value(frame);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.map_err(|_| End::NoTable)? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => evaluation
                    .resume_with_register(gimli::Value::Generic(self.register(register.0)?)),
                EvaluationResult::RequiresMemory { address, .. } => {
                    evaluation.resume_with_memory(gimli::Value::Generic(self.word(address)?))
                }
                _ => return Err(End::NoTable),
            };
        }
        match evaluation.as_result().first().map(|piece| &piece.location) {
            Some(Location::Address { address }) => Ok(*address),
            _ => Err(End::NoTable),
        }
    }
}
