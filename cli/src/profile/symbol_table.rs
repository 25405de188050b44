//! The functions that a build's symbol tables name, and the stubs through which it calls other files.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use object::{
    Architecture, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget,
    SectionKind, SymbolKind,
};

use super::binary::Binary;

const LARGEST_PERF_MAP: u64 = 64 << 20;

pub struct Symbol {
    pub range: Range<u64>,
    linker_name: String,
    pub is_stub: bool,
}

impl Symbol {
    pub fn name(&self) -> String {
        // After `@` comes a version.
        let name = self.linker_name.split('@').next().unwrap_or_default();
        let name = addr2line::demangle_auto(name.into(), None);
        format!("{name}{}", if self.is_stub { "@plt" } else { "" })
    }

    /// With its namespace or class, and without a compiler's suffix. None for a name of C.
    pub fn qualified_name(&self) -> Option<String> {
        let name = self.linker_name.starts_with("_Z").then(|| self.name())?;
        name.split(" [clone").next().map(String::from)
    }
}

/// In order of their addresses.
#[derive(Default)]
pub struct SymbolTable {
    symbols: Vec<Symbol>,
    /// How many have each name.
    names: HashMap<String, usize>,
}

impl SymbolTable {
    /// Of some files of one build.
    pub fn read<'a>(binaries: impl Iterator<Item = &'a Binary> + Clone) -> Self {
        let table = Self::of(
            binaries
                .clone()
                .filter_map(Binary::elf)
                .flat_map(|elf| functions(&elf))
                .collect(),
        );
        let stubs = binaries
            .filter_map(Binary::elf)
            .flat_map(|elf| stubs(&elf, &table));
        Self::of(
            Vec::from_iter(stubs)
                .into_iter()
                .chain(table.symbols)
                .collect(),
        )
    }

    /// Each line has a start and a length in hexadecimal, and a name.
    pub fn read_perf_map(file: impl Read) -> Self {
        let lines = BufReader::new(file.take(LARGEST_PERF_MAP))
            .lines()
            .map_while(Result::ok);
        let mut symbols = Vec::from_iter(lines.filter_map(|line| {
            let mut fields = line.splitn(3, ' ');
            let mut number =
                || u64::from_str_radix(fields.next()?.trim_start_matches("0x"), 16).ok();
            let (start, length) = (number()?, number()?);
            Some(Symbol {
                range: start..start.saturating_add(length),
                linker_name: fields.next()?.into(),
                is_stub: false,
            })
        }));
        // Later code has taken the place of earlier.
        symbols.reverse();
        symbols.sort_by_key(|symbol| symbol.range.start);
        symbols.dedup_by_key(|symbol| symbol.range.start);
        Self::of(symbols)
    }

    fn of(mut symbols: Vec<Symbol>) -> Self {
        // Of a function's several names, the shortest is the one that its callers write.
        symbols.sort_by_key(|symbol| (symbol.range.start, symbol.linker_name.len()));
        symbols.dedup_by_key(|symbol| symbol.range.start);
        let mut names = HashMap::<_, usize>::new();
        for symbol in symbols.iter().filter(|symbol| !symbol.is_stub) {
            *names.entry(symbol.linker_name.clone()).or_default() += 1;
        }
        Self { symbols, names }
    }

    pub fn find(&self, address: u64) -> Option<&Symbol> {
        let before = self
            .symbols
            .partition_point(|symbol| symbol.range.start <= address);
        self.symbols[..before]
            .last()
            .filter(|symbol| symbol.range.contains(&address))
    }

    pub fn has_a_namesake(&self, symbol: &Symbol) -> bool {
        self.names
            .get(&symbol.linker_name)
            .is_some_and(|&count| count > 1)
    }
}

fn functions(elf: &object::File) -> Vec<Symbol> {
    let (mut sized, mut labels) = (Vec::new(), Vec::new());
    for symbol in elf.symbols().chain(elf.dynamic_symbols()) {
        let section = symbol
            .section_index()
            .and_then(|index| elf.section_by_index(index).ok());
        let name = String::from_utf8_lossy(symbol.name_bytes().unwrap_or_default());
        let (start, is_function) = (symbol.address(), symbol.kind() == SymbolKind::Text);
        let new = |end| Symbol {
            range: start..end,
            linker_name: name.clone().into_owned(),
            is_stub: false,
        };
        match section {
            _ if is_function && symbol.size() > 0 => {
                sized.push(new(start.saturating_add(symbol.size())))
            }
            // Assembly often has no size, and no type. With `$`, Arm marks code and data.
            Some(section)
                if (is_function || section.kind() == SectionKind::Text)
                    && !name.is_empty()
                    && !name.starts_with(['$', '.']) =>
            {
                labels.push(new(section.address().saturating_add(section.size())));
            }
            _ => {}
        }
    }
    // Only a whole table shows where a label's code ends: at the next symbol.
    if elf.symbol_table().is_some() {
        let known = SymbolTable::of(sized);
        labels.retain(|label| known.find(label.range.start).is_none());
        sized = known.symbols;
        sized.append(&mut labels);
    }
    sized
}

/// Each jumps through a slot, whose relocation names the function.
fn stubs(elf: &object::File, table: &SymbolTable) -> Vec<Symbol> {
    let names = elf
        .dynamic_relocations()
        .into_iter()
        .flatten()
        .filter_map(|(slot, relocation)| {
            let name = match relocation.target() {
                RelocationTarget::Symbol(index) => elf
                    .dynamic_symbol_table()?
                    .symbol_by_index(index)
                    .ok()?
                    .name()
                    .ok()?,
                // A function of the same file, which chooses its code for the CPU.
                _ => &table.find(relocation.addend() as u64)?.linker_name,
            };
            Some((slot, name))
        });
    let (names, mut stubs) = (HashMap::<_, _>::from_iter(names), Vec::new());
    for section in [".plt", ".plt.sec", ".plt.got", ".iplt"]
        .into_iter()
        .filter_map(|name| elf.section_by_name(name))
    {
        let (code, start) = (section.data().unwrap_or_default(), section.address());
        let jumps = match elf.architecture() {
            Architecture::X86_64 => x86_jumps(code, start),
            Architecture::Aarch64 => arm_jumps(code, start),
            _ => Vec::new(),
        };
        let ends = jumps
            .iter()
            .skip(1)
            .map(|&(next, _)| next)
            .chain([start.saturating_add(code.len() as u64)]);
        stubs.extend(jumps.iter().zip(ends).filter_map(|(&(stub, slot), end)| {
            Some(Symbol {
                range: stub..end,
                linker_name: (*names.get(&slot)?).into(),
                is_stub: true,
            })
        }));
    }
    stubs
}

/// Where each stub starts, and its slot.
fn x86_jumps(code: &[u8], start: u64) -> Vec<(u64, u64)> {
    let jumps = Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter();
    let jumps =
        jumps.filter(|jump| jump.mnemonic() == Mnemonic::Jmp && jump.is_ip_rel_memory_operand());
    // An `endbr64` may come first.
    Vec::from_iter(jumps.map(|jump| (jump.ip() & !7, jump.ip_rel_memory_address())))
}

/// A stub has `adrp x16, PAGE` and then `ldr x17, [x16, OFFSET]`, perhaps after a `bti c`.
fn arm_jumps(code: &[u8], start: u64) -> Vec<(u64, u64)> {
    let words = Vec::from_iter(
        code.as_chunks()
            .0
            .iter()
            .map(|&word| u32::from_le_bytes(word)),
    );
    let jumps = words.windows(2).enumerate().filter_map(|(place, pair)| {
        if pair[0] & 0x9f00_001f != 0x9000_0010 || pair[1] & 0xffc0_03ff != 0xf940_0211 {
            return None;
        }
        let address = start.wrapping_add(4 * place as u64);
        let pages = ((pair[0] >> 5 << 13 | (pair[0] >> 29 & 3) << 11) as i32) >> 11;
        let slot = (address & !0xfff).wrapping_add_signed(i64::from(pages) << 12)
            + u64::from(pair[1] >> 10 & 0xfff) * 8;
        let has_landing = place > 0 && words[place - 1] == 0xd503_245f;
        Some((address - 4 * u64::from(has_landing), slot))
    });
    jumps.collect()
}
