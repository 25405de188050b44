//! A program or a library of the host's, with all that can be learnt of it. Each part is read when
//! it is first needed.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::sync::Arc;

use object::{Object, ObjectSymbol};
use perfmon_cli::recording::profile::{Code, Frame, file_name};
use perfmon_plugin::internal::snapshot::samples::Module;

use super::binary::{Binary, VDSO};
use super::debug_files::DebugFiles;
use super::debug_info::DebugInfo;
use super::files::HostFiles;
use super::symbol_table::SymbolTable;
use super::unwind_table::{Rule, UnwindTable};
use crate::installed;

pub struct HostFile {
    pub module: Module,
    pub path: Arc<str>,
    /// Or why no file of that build could be found.
    pub binary: Result<Binary, String>,
    pub debug_files: DebugFiles,
    has_stubs: OnceCell<bool>,
    separate: OnceCell<Option<Binary>>,
    table: OnceCell<SymbolTable>,
    debug: OnceCell<Option<RefCell<DebugInfo>>>,
    unwind_tables: [OnceCell<Option<UnwindTable>>; 2],
}

impl HostFile {
    /// The file is opened at once, before anything can replace it.
    pub fn open(module: Module, host: &HostFiles) -> Self {
        let found = Binary::find(&module, host);
        Self {
            path: module.path.as_str().into(),
            debug_files: DebugFiles::new(found.as_ref().map_or(host, |(_, beside)| beside).clone()),
            binary: found.map(|(binary, _)| binary),
            module,
            has_stubs: OnceCell::new(),
            separate: OnceCell::new(),
            table: OnceCell::new(),
            debug: OnceCell::new(),
            unwind_tables: Default::default(),
        }
    }

    /// Whether it is one of perfmon's libraries.
    pub fn is_own(&self) -> bool {
        let name = file_name(&self.path).trim_start_matches("memfd:");
        ["libperfmon", installed::VPP_PLUGIN, installed::COPY]
            .iter()
            .any(|own| name.starts_with(own))
    }

    /// Whether it is the one for DPDK, whose stubs a node's own code may call too.
    pub fn has_stubs(&self) -> bool {
        let wraps_eal = |elf: object::File| {
            elf.dynamic_symbols()
                .any(|symbol| symbol.is_definition() && symbol.name() == Ok("rte_eal_init"))
        };
        let find = || self.is_own() && self.binary.iter().filter_map(Binary::elf).any(wraps_eal);
        *self.has_stubs.get_or_init(find)
    }

    /// Its separate debug file, and then itself.
    fn binaries(&self) -> impl Iterator<Item = &Binary> + Clone {
        let find = || {
            self.debug_files
                .separate(self.module.build_id.as_deref(), self.binary.as_ref().ok())
        };
        self.separate.get_or_init(find).iter().chain(&self.binary)
    }

    fn table(&self) -> &SymbolTable {
        self.table.get_or_init(|| {
            let packed = self
                .binary
                .as_ref()
                .map_or(Ok(None), Binary::mini_debug_info);
            let packed = packed.map_err(|error| {
                self.debug_files
                    .note(format!("its MiniDebugInfo cannot be read: {error}"))
            });
            SymbolTable::read(self.binaries().chain(packed.iter().flatten()))
        })
    }

    fn unwind_table(&self, address: u64) -> Option<&UnwindTable> {
        let [loaded, debug] = &self.unwind_tables;
        let has_it = |table: &&UnwindTable| table.function(address).is_some();
        let loaded = loaded.get_or_init(|| UnwindTable::read(self.binary.as_ref().ok()?));
        loaded.iter().find(has_it).or_else(|| {
            debug
                .get_or_init(|| self.binaries().find_map(UnwindTable::read_debug))
                .iter()
                .find(has_it)
        })
    }

    pub fn rule(&self, address: u64) -> Option<Rule> {
        self.unwind_table(address)?.rule(address)
    }

    /// The addresses of the function that holds this one.
    pub fn function(&self, address: u64) -> Option<Range<u64>> {
        let by_table = || self.unwind_table(address)?.function(address);
        self.table()
            .find(address)
            .map(|symbol| symbol.range.clone())
            .or_else(by_table)
    }

    pub fn code(&self, address: u64) -> Code {
        let frames = self.frames(address);
        let has_offset = frames.is_empty() && &*self.path != VDSO;
        Code {
            offset: has_offset.then(|| self.function(address).map_or(address, |range| range.start)),
            module: Some(self.path.clone()),
            frames,
        }
    }

    fn frames(&self, address: u64) -> Vec<Frame> {
        let debug = self.debug.get_or_init(|| {
            let read = |binary| {
                DebugInfo::read(
                    binary,
                    self.binary.as_ref().unwrap_or(binary),
                    &self.debug_files,
                )
            };
            self.binaries().find_map(read).map(RefCell::new)
        });
        let frames = debug
            .as_ref()
            .map(|debug| debug.borrow_mut().frames(address, &self.debug_files));
        let mut frames = frames
            .filter(|frames| !frames.is_empty())
            .unwrap_or_else(|| vec![Frame::default()]);
        if let (Some(symbol), outer) = (self.table().find(address), &mut frames[0]) {
            // Assembly has lines and no functions.
            if outer.function.is_empty() {
                outer.function = symbol.name();
                outer.origin =
                    (!symbol.is_stub).then(|| match self.table().has_a_namesake(symbol) {
                        true => format!("{}:{:#x}", file_name(&self.path), symbol.range.start),
                        false => file_name(&self.path).into(),
                    });
            } else if let Some(name) = symbol
                .qualified_name()
                .filter(|name| name.contains(&*outer.function))
            {
                // For a function with no outside linkage, only the symbol has the parameters.
                outer.function = name;
            }
        }
        let named = frames.iter().take_while(|frame| !frame.function.is_empty());
        frames.truncate(named.count());
        frames
    }
}
