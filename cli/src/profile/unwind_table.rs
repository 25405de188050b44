//! A file's unwind table: where each function starts and ends, and how to get from it to its caller.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, Encoding, Expression, Register,
    RegisterRule, UnwindContext, UnwindSection, Vendor,
};

use super::binary::{Binary, Section};

/// How to work out a value from the registers and the frame's address.
pub enum Value {
    Unknown,
    Register(u16, i64),
    Frame(i64),
    Expression(Expression<Section>),
    /// The word on the stack at that address.
    At(Box<Value>),
}

/// The way from one instruction to its caller.
pub struct Rule {
    /// The caller's stack pointer.
    pub frame: Value,
    /// Those that the function has changed.
    pub registers: Vec<(u16, Value)>,
    pub return_register: u16,
    /// Whether the caller was interrupted by a signal, and made no call.
    pub is_signal: bool,
    pub encoding: Encoding,
}

enum Kind {
    Eh(EhFrame<Section>),
    Debug(DebugFrame<Section>),
}

pub struct UnwindTable {
    section: Kind,
    bases: BaseAddresses,
    /// In order, each with its entry's place in the section.
    functions: Vec<(Range<u64>, usize)>,
}

impl UnwindTable {
    /// The one that is loaded with the code.
    pub fn read(binary: &Binary) -> Option<Self> {
        let bases = BaseAddresses::default().set_eh_frame(binary.address_of(".eh_frame")?);
        let bases = bases.set_text(binary.address_of(".text").unwrap_or(0));
        let mut section = EhFrame::from(binary.section(".eh_frame").ok()?);
        section.set_vendor(Vendor::AArch64);
        Some(Self {
            functions: functions(&section, &bases),
            section: Kind::Eh(section),
            bases,
        })
    }

    /// The one in its debug information, for code that was built without the other.
    pub fn read_debug(binary: &Binary) -> Option<Self> {
        binary.address_of(".debug_frame")?;
        let (mut section, bases) = (
            DebugFrame::from(binary.section(".debug_frame").ok()?),
            BaseAddresses::default(),
        );
        section.set_vendor(Vendor::AArch64);
        Some(Self {
            functions: functions(&section, &bases),
            section: Kind::Debug(section),
            bases,
        })
    }

    fn entry(&self, address: u64) -> Option<&(Range<u64>, usize)> {
        let before = self
            .functions
            .partition_point(|(range, _)| range.start <= address);
        self.functions[..before]
            .last()
            .filter(|(range, _)| range.contains(&address))
    }

    pub fn function(&self, address: u64) -> Option<Range<u64>> {
        Some(self.entry(address)?.0.clone())
    }

    pub fn rule(&self, address: u64) -> Option<Rule> {
        let &(_, place) = self.entry(address)?;
        match &self.section {
            Kind::Eh(section) => rule(section, &self.bases, place, address),
            Kind::Debug(section) => rule(section, &self.bases, place, address),
        }
    }
}

fn functions<S: UnwindSection<Section>>(
    section: &S,
    bases: &BaseAddresses,
) -> Vec<(Range<u64>, usize)> {
    let (mut all, mut entries) = (Vec::new(), section.entries(bases));
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(S::cie_from_offset)
        {
            all.push((entry.initial_address()..entry.end_address(), entry.offset()));
        }
    }
    all.sort_by_key(|(range, _)| (range.start, range.end));
    all
}

fn rule<S: UnwindSection<Section>>(
    section: &S,
    bases: &BaseAddresses,
    place: usize,
    address: u64,
) -> Option<Rule> {
    let entry = section
        .fde_from_offset(bases, place.into(), S::cie_from_offset)
        .ok()?;
    let mut context = UnwindContext::new();
    let row = entry
        .unwind_info_for_address(section, bases, &mut context, address)
        .ok()?;
    let computed = |expression: &gimli::UnwindExpression<usize>| {
        expression
            .get(section)
            .map_or(Value::Unknown, Value::Expression)
    };
    let registers = row.registers().map(|(Register(number), rule)| {
        let value = match rule {
            RegisterRule::SameValue => Value::Register(*number, 0),
            RegisterRule::Register(other) => Value::Register(other.0, 0),
            RegisterRule::Offset(offset) => Value::At(Value::Frame(*offset).into()),
            RegisterRule::ValOffset(offset) => Value::Frame(*offset),
            RegisterRule::Expression(expression) => Value::At(computed(expression).into()),
            RegisterRule::ValExpression(expression) => computed(expression),
            _ => Value::Unknown,
        };
        (*number, value)
    });
    Some(Rule {
        frame: match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => Value::Register(register.0, *offset),
            CfaRule::Expression(expression) => computed(expression),
        },
        registers: registers.collect(),
        return_register: entry.cie().return_address_register().0,
        is_signal: entry.is_signal_trampoline(),
        encoding: entry.cie().encoding(),
    })
}
