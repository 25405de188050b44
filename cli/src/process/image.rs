//! The program and the libraries of another process, read from its memory. Their files may have been
//! replaced since, or be out of reach.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use elf::abi::{DT_GNU_HASH, DT_STRTAB, DT_SYMTAB, PF_X, PT_DYNAMIC, PT_LOAD, PT_NOTE};
use elf::dynamic::DynamicTable;
use elf::endian::NativeEndian;
use elf::file::{Class, FileHeader};
use elf::hash::GnuHashTable;
use elf::segment::{ProgramHeader, SegmentTable};
use elf::string_table::StringTable;
use elf::symbol::SymbolTable;
use perfmon_plugin::internal::maps::Mapping;

use super::Process;

/// No table or segment that is read is longer.
const MOST_BYTES: u64 = 64 << 20;

pub struct Image {
    pub memory: File,
    pub modules: Vec<Module>,
}

pub struct Module {
    pub path: String,
    /// What was added to the file's own addresses.
    bias: u64,
    segments: Vec<ProgramHeader>,
    /// Of its exported symbols.
    hashes: Vec<u8>,
    symbols: Vec<u8>,
    pub names: Vec<u8>,
}

fn read(memory: &File, range: Range<u64>) -> Option<Vec<u8>> {
    let mut bytes = vec![0; range.end.checked_sub(range.start)?.min(MOST_BYTES) as usize];
    memory.read_exact_at(&mut bytes, range.start).ok()?;
    Some(bytes)
}

impl Image {
    /// It takes a debugger's permission.
    pub fn of(process: &Process) -> io::Result<Self> {
        let memory = File::options()
            .read(true)
            .write(true)
            .open(process.path("mem"))?;
        let mappings = process.mappings()?;
        // Only files with code are looked at. Another may be a device's registers.
        let code = HashSet::<_>::from_iter(
            mappings
                .iter()
                .filter(|mapping| mapping.is_executable)
                .map(|mapping| &mapping.name),
        );
        let starts = mappings.iter().filter(|mapping| {
            mapping.offset == 0
                && code.contains(&mapping.name)
                && (mapping.name.starts_with('/') || mapping.name == "[vdso]")
        });
        let modules = starts
            .filter_map(|start| Module::read(&memory, start))
            .collect();
        Ok(Self { memory, modules })
    }

    pub fn read(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        read(&self.memory, address..address.checked_add(length)?)
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        Some(u64::from_ne_bytes(self.read(address, 8)?.try_into().ok()?))
    }

    /// Up to its NUL, or to so many bytes.
    pub fn text(&self, address: u64, most: usize) -> Option<String> {
        let mut bytes = vec![0; most];
        self.memory.read_at(&mut bytes, address).ok()?;
        Some(String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?).into())
    }

    /// The addresses of all that export it.
    pub fn symbols(&self, name: &str) -> impl Iterator<Item = u64> {
        self.modules
            .iter()
            .filter_map(move |module| module.symbol(name))
    }

    /// The place of these bytes in a module's code.
    pub fn find_code(&self, module: &Module, code: &[u8]) -> Option<u64> {
        let mut segments = module
            .segments
            .iter()
            .filter(|segment| segment.p_type == PT_LOAD && segment.p_flags & PF_X != 0);
        segments.find_map(|segment| {
            let range = module.range(segment);
            let place = read(&self.memory, range.clone())?
                .windows(code.len())
                .position(|window| window == code)?;
            Some(range.start + place as u64)
        })
    }

    /// Whether perfmon's library is linked into a module, by the note that it leaves there.
    pub fn has_perfmon(&self, module: &Module) -> bool {
        const NOTE: &[u8] = b"\x08\0\0\0\0\0\0\0\x01\0\0\0perfmon\0";
        let notes = module
            .segments
            .iter()
            .filter(|segment| segment.p_type == PT_NOTE);
        let mut notes = notes.filter_map(|segment| read(&self.memory, module.range(segment)));
        notes.any(|bytes| bytes.windows(NOTE.len()).any(|window| window == NOTE))
    }
}

impl Module {
    fn read(memory: &File, start: &Mapping) -> Option<Self> {
        let first = read(memory, start.range.start..start.range.start + 4096)?;
        let ident = elf::file::parse_ident::<NativeEndian>(&first)
            .ok()
            .filter(|ident| ident.1 == Class::ELF64)?;
        let header = FileHeader::parse_tail(ident, &first[elf::abi::EI_NIDENT..]).ok()?;
        let table = SegmentTable::new(
            NativeEndian,
            Class::ELF64,
            first.get(header.e_phoff as usize..)?,
        );
        let segments = Vec::from_iter(table.iter().take(header.e_phnum.into()));
        let first_load = segments.iter().find(|segment| segment.p_type == PT_LOAD)?;
        let mut module = Self {
            path: start.name.clone(),
            bias: start.range.start.wrapping_sub(first_load.p_vaddr),
            segments,
            hashes: Vec::new(),
            symbols: Vec::new(),
            names: Vec::new(),
        };
        [module.hashes, module.symbols, module.names] =
            module.read_tables(memory).unwrap_or_default();
        Some(module)
    }

    fn read_tables(&self, memory: &File) -> Option<[Vec<u8>; 3]> {
        let dynamic = self
            .segments
            .iter()
            .find(|segment| segment.p_type == PT_DYNAMIC)?;
        let dynamic = read(memory, self.range(dynamic))?;
        let start_of = |tag| {
            let entry = DynamicTable::new(NativeEndian, Class::ELF64, &dynamic)
                .iter()
                .find(|entry| entry.d_tag == tag)?;
            // The C library makes these absolute, unless the section is read-only.
            let address = entry.d_ptr();
            Some(if address < self.bias {
                address.wrapping_add(self.bias)
            } else {
                address
            })
        };
        let starts = [
            start_of(DT_GNU_HASH)?,
            start_of(DT_SYMTAB)?,
            start_of(DT_STRTAB)?,
        ];
        let names = DynamicTable::new(NativeEndian, Class::ELF64, &dynamic)
            .iter()
            .find(|entry| entry.d_tag == elf::abi::DT_STRSZ)?;
        // The others have no length of their own, and end where the next table or their segment does.
        let table = |start: u64| {
            let loads = self
                .segments
                .iter()
                .filter(|segment| segment.p_type == PT_LOAD);
            let ends = loads.map(|segment| self.range(segment).end).chain(starts);
            read(memory, start..ends.filter(|&end| end > start).min()?)
        };
        Some([
            table(starts[0])?,
            table(starts[1])?,
            read(memory, starts[2]..starts[2].saturating_add(names.d_val()))?,
        ])
    }

    fn range(&self, segment: &ProgramHeader) -> Range<u64> {
        let start = self.bias.wrapping_add(segment.p_vaddr);
        start..start.saturating_add(segment.p_filesz)
    }

    /// The last part of its path.
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// The address of one that it exports.
    pub fn symbol(&self, name: &str) -> Option<u64> {
        let hashes = GnuHashTable::new(NativeEndian, Class::ELF64, &self.hashes).ok()?;
        let symbols = SymbolTable::new(NativeEndian, Class::ELF64, &self.symbols);
        let (_, symbol) = hashes
            .find(name.as_bytes(), &symbols, &StringTable::new(&self.names))
            .ok()??;
        (!symbol.is_undefined()).then(|| self.bias.wrapping_add(symbol.st_value))
    }
}
