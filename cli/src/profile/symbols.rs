//! Gives an address its function, its inlined frames and its line.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use blazesym::helper::ElfResolver;
use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};
use perfmon_cli::recording::profile::{Code, Frame, Profile, file_name, group};
use perfmon_plugin::internal::snapshot::samples::Module;

use super::binary::{Binary, debug_folders};

/// A file is told of if this share of the samples lacks names or lines in it.
const NOTABLE_SHARE: f64 = 0.02;
/// The kernel's own library has no file.
const VDSO: &str = "[vdso]";

/// The number of a module, and an address in that file or else in the process.
pub type Address = (Option<usize>, u64);

/// A program or a library of the host's.
struct File {
    module: Module,
    path: Arc<str>,
    /// None if no file of that build could be found.
    binary: Option<Binary>,
    /// Opened at the first address, the best first.
    readers: OnceCell<Vec<Reader>>,
}

struct Reader {
    symbolizer: Symbolizer,
    source: Source<'static>,
    /// The same file without its debug information.
    table: Source<'static>,
    _debug_file: Option<Binary>,
}

pub struct Symbols {
    /// The host's, as this program sees it.
    pub process: Option<i32>,
    files: Vec<File>,
    known: HashMap<Address, Arc<Code>>,
    tables: Symbolizer,
}

impl Symbols {
    pub fn new(process: Option<i32>) -> Self {
        Self {
            process,
            files: Vec::new(),
            known: HashMap::new(),
            tables: Symbolizer::new(),
        }
    }

    /// Returns its number.
    pub fn add_module(&mut self, module: Module) -> usize {
        let known = self.files.iter().position(|file| file.module == module);
        known.unwrap_or_else(|| {
            self.files.push(File {
                path: module.path.as_str().into(),
                binary: Binary::find(&module, self.process),
                module,
                readers: OnceCell::new(),
            });
            self.files.len() - 1
        })
    }

    pub fn binary(&self, module: usize) -> Option<&Binary> {
        self.files[module].binary.as_ref()
    }

    pub fn code(&mut self, address: Address) -> Arc<Code> {
        if let Some(code) = self.known.get(&address) {
            return code.clone();
        }
        let mut frames = self.find(address).map(|it| frames(&it)).unwrap_or_default();
        // Names that `dwz` has moved to a shared file are read as empty.
        if let Some(outer) = frames.first_mut().filter(|it| it.function.is_empty()) {
            outer.function = self.in_table(address).map(|it| it.0).unwrap_or_default();
        }
        let named = frames.iter().take_while(|it| !it.function.is_empty());
        frames.truncate(named.count());
        let module = address.0.map(|module| self.files[module].path.clone());
        let has_offset = frames.is_empty() && address.1 != 0 && module.as_deref() != Some(VDSO);
        let code = Code {
            frames,
            module,
            offset: has_offset.then_some(address.1),
        };
        self.known.entry(address).or_insert(code.into()).clone()
    }

    /// The addresses of the function that holds this one. The symbol table is asked first, since
    /// debug information gives no one range for a function whose cold part lies apart.
    pub fn extent(&self, address: Address) -> Option<Range<u64>> {
        let in_table = self.in_table(address).map(|it| it.1);
        in_table.or_else(|| extent(&self.find(address)?, address.1))
    }

    /// The name and the addresses of the symbol that holds it.
    fn in_table(&self, (module, address): Address) -> Option<(String, Range<u64>)> {
        let file = &self.files[module?];
        let mut readers = file.readers.get_or_init(|| self.open(file)).iter();
        readers.find_map(|reader| {
            let found = (self.tables).symbolize_single(&reader.table, Input::VirtOffset(address));
            let symbol = found.ok()?.into_sym()?;
            Some((symbol.name.to_string(), extent(&symbol, address)?))
        })
    }

    fn find(&self, (module, address): Address) -> Option<Sym<'_>> {
        let file = &self.files[module?];
        let mut readers = file.readers.get_or_init(|| self.open(file)).iter();
        readers.find_map(|reader| {
            let found =
                (reader.symbolizer).symbolize_single(&reader.source, Input::VirtOffset(address));
            // A stripped file's nearest exported symbol may be any distance before the address.
            let is_within = |it: &Sym| it.code_info.is_some() || it.offset < it.size.unwrap_or(0);
            found.ok()?.into_sym().filter(is_within)
        })
    }

    fn open(&self, file: &File) -> Vec<Reader> {
        let folders = debug_folders(self.process);
        let reader = |binary: &Binary| {
            let (path, mut symbolizer) = (binary.path(), Symbolizer::new());
            let (mut source, mut table) = (Elf::new(&path), Elf::new(&path));
            table.debug_syms = false;
            match ElfResolver::open_with_debug_dirs(&path, &folders) {
                Ok(resolver) => symbolizer
                    .register_elf_resolver(&path, Rc::new(resolver))
                    .ok()?,
                // Its debug link names another build's file, say. Its own symbols still hold.
                Err(_) => source.debug_syms = false,
            }
            Some(Reader {
                symbolizer,
                source: Source::Elf(source),
                table: Source::Elf(table),
                _debug_file: None,
            })
        };
        let debug = Binary::find_debug_file(&file.module, self.process).and_then(|debug_file| {
            let reader = reader(&debug_file)?;
            Some(Reader {
                _debug_file: Some(debug_file),
                ..reader
            })
        });
        debug
            .into_iter()
            .chain(file.binary.as_ref().and_then(reader))
            .collect()
    }

    /// For each file that lacks much: what, and how to get it.
    pub fn notes(&self, profile: &Profile) -> Vec<String> {
        let least = NOTABLE_SHARE * profile.samples() as f64;
        let modules = group(&profile.sites, |site| site.code.module.clone());
        let notes = modules.into_iter().filter_map(|module| {
            let lacks = |what: fn(&Code) -> bool| {
                let sites = module.sites.iter().filter(|site| what(&site.code));
                let samples = sites.map(|site| site.sums.samples).sum::<u64>();
                samples as f64 > least && 2 * samples > module.sums.samples
            };
            let path = module.key.as_deref().filter(|&path| path != VDSO)?;
            // The user has no need of our own lines.
            (!file_name(path).starts_with("libperfmon")).then_some(())?;
            let file = self.files.iter().rfind(|file| &*file.path == path)?;
            let remedy = match &file.module.build_id {
                Some(id) => format!(
                    "build it with -g and do not strip it, or install its debug package: the file \
                     for build id {id} goes under /usr/lib/debug/.build-id or $PERFMON_DEBUG_DIR/.build-id"
                ),
                None => "build it with -g, and do not strip it".into(),
            };
            match (lacks(|code| code.frames.is_empty()), &file.binary) {
                (true, None) => Some(format!(
                    "{path} is not the file that the host loaded, or cannot be read, so it has no \
                     symbols here. If it was replaced, restart the host, or run this as root."
                )),
                (true, Some(_)) => Some(format!("{path} has no symbols: {remedy}.")),
                _ => lacks(|code| code.frames.iter().all(|frame| frame.line.is_none()))
                    .then(|| format!("{path} has no source lines: {remedy}.")),
            }
        });
        notes.collect()
    }
}

fn extent(symbol: &Sym, address: u64) -> Option<Range<u64>> {
    let range = symbol.addr..symbol.addr + symbol.size? as u64;
    range.contains(&address).then_some(range)
}

fn frames(symbol: &Sym) -> Vec<Frame> {
    let frame = |function: &str, info: Option<&CodeInfo>| Frame {
        function: function.into(),
        path: info.map(|info| info.to_path().to_string_lossy().into_owned()),
        line: info.and_then(|info| info.line).filter(|&line| line > 0),
    };
    let inlined = (symbol.inlined.iter()).map(|it| frame(&it.name, it.code_info.as_ref()));
    let outer = frame(&symbol.name, symbol.code_info.as_deref());
    [outer].into_iter().chain(inlined).collect()
}
