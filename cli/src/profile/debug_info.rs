//! Reads one file's symbol table and debug information. It opens nothing itself.

use std::ops::Range;
use std::rc::Rc;

use addr2line::{Context, LookupContinuation, LookupResult};
use gimli::{Dwarf, DwarfPackage, EndianRcSlice, RunTimeEndian, SectionId};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use perfmon_cli::recording::profile::Frame;

use super::binary::Binary;

/// Unpacked. The largest programs have a few hundred megabytes in one.
const LARGEST_SECTION: u64 = 1 << 30;

type Section = EndianRcSlice<RunTimeEndian>;

pub struct Symbol {
    pub range: Range<u64>,
    linker_name: String,
}

impl Symbol {
    pub fn name(&self) -> String {
        addr2line::demangle_auto(self.linker_name.as_str().into(), None).into_owned()
    }
}

/// The functions of some files of one build, in order of their addresses.
pub struct SymbolTable(Vec<Symbol>);

impl SymbolTable {
    pub fn read<'a>(binaries: impl Iterator<Item = &'a Binary>) -> Self {
        let mut all = Vec::new();
        for elf in binaries.filter_map(Binary::elf) {
            let symbols = elf.symbols().chain(elf.dynamic_symbols());
            for symbol in
                symbols.filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0)
            {
                let range = symbol.address()..symbol.address().saturating_add(symbol.size());
                let linker_name =
                    String::from_utf8_lossy(symbol.name_bytes().unwrap_or_default()).into_owned();
                all.push(Symbol { range, linker_name });
            }
        }
        // Of a function's several names, the shortest is the one that its callers write.
        all.sort_by_key(|symbol| (symbol.range.start, symbol.linker_name.len()));
        all.dedup_by_key(|symbol| symbol.range.start);
        Self(all)
    }

    pub fn find(&self, address: u64) -> Option<&Symbol> {
        let before = self
            .0
            .partition_point(|symbol| symbol.range.start <= address);
        self.0[..before]
            .last()
            .filter(|symbol| symbol.range.contains(&address))
    }
}

pub struct DebugInfo {
    context: Context<Section>,
    package: Option<DwarfPackage<Section>>,
}

fn section(elf: &object::File, id: SectionId, name: Option<&str>) -> Result<Section, gimli::Error> {
    use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro};
    let unpack = || {
        let packed = elf.section_by_name(name?)?.compressed_data().ok()?;
        let is_needed = !matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro);
        (is_needed && packed.uncompressed_size <= LARGEST_SECTION)
            .then(|| packed.decompress().ok())?
    };
    let endian = if elf.is_little_endian() {
        RunTimeEndian::Little
    } else {
        RunTimeEndian::Big
    };
    Ok(Section::new(Rc::from(unpack().unwrap_or_default()), endian))
}

fn dwarf(binary: &Binary) -> Option<Dwarf<Section>> {
    let elf = binary.elf()?;
    elf.section_by_name(".debug_info")
        .or(elf.section_by_name(".debug_str"))?;
    Dwarf::load(|id| section(&elf, id, Some(id.name()))).ok()
}

impl DebugInfo {
    /// None if the file has none. `shared` is from `dwz`, and `package` from `dwp`.
    pub fn read(binary: &Binary, shared: Option<Binary>, package: Option<&Binary>) -> Option<Self> {
        let mut own = dwarf(binary)?;
        if let Some(shared) = shared.as_ref().and_then(dwarf) {
            own.set_sup(shared);
        }
        let package = package.and_then(Binary::elf).and_then(|elf| {
            let empty = section(&elf, SectionId::DebugInfo, None).ok()?;
            DwarfPackage::load(|id| section(&elf, id, id.dwo_name()), empty).ok()
        });
        let context = Context::from_dwarf(own).ok()?;
        Some(Self { context, package })
    }

    /// The function that holds an address, and then those inlined in it. A name may be empty.
    pub fn frames(&self, address: u64) -> Vec<Frame> {
        let mut lookup = self.context.find_frames(address);
        let mut found = loop {
            match lookup {
                LookupResult::Output(Ok(found)) => break found,
                LookupResult::Output(Err(_)) => return Vec::new(),
                LookupResult::Load { load, continuation } => {
                    let package = self.package.as_ref();
                    let unit = package
                        .and_then(|package| package.find_cu(load.dwo_id, &load.parent).ok()?);
                    lookup = continuation.resume(unit.map(Into::into));
                }
            }
        };
        let mut frames = Vec::new();
        while let Ok(Some(frame)) = found.next() {
            let name = frame
                .function
                .as_ref()
                .and_then(|name| name.demangle().ok());
            let place = frame.location.as_ref();
            frames.push(Frame {
                function: name.unwrap_or_default().into_owned(),
                path: place.and_then(|place| place.file).map(String::from),
                line: place.and_then(|place| place.line).filter(|&line| line > 0),
            });
        }
        frames.reverse();
        frames
    }
}
