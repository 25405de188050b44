//! Gives an address its function, its inlined frames and its line.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use perfmon_cli::recording::profile::{Code, Frame, Profile, file_name, group};
use perfmon_plugin::internal::snapshot::samples::Module;

use super::binary::Binary;
use super::debug_info::{DebugInfo, SymbolTable};
use super::files::HostFiles;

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
    /// Read at the first address.
    names: OnceCell<Names>,
}

struct Names {
    table: SymbolTable,
    debug: Option<DebugInfo>,
}

pub struct Symbols {
    pub host: HostFiles,
    files: Vec<File>,
    known: HashMap<Address, Arc<Code>>,
}

impl Symbols {
    pub fn new(host: HostFiles) -> Self {
        Self {
            host,
            files: Vec::new(),
            known: HashMap::new(),
        }
    }

    /// Returns its number.
    pub fn add_module(&mut self, module: Module) -> usize {
        let known = self.files.iter().position(|file| file.module == module);
        known.unwrap_or_else(|| {
            self.files.push(File {
                path: module.path.as_str().into(),
                binary: Binary::find(&module, &self.host),
                module,
                names: OnceCell::new(),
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
        let frames = self
            .names(address)
            .map(|names| names.frames(address.1))
            .unwrap_or_default();
        let module = address.0.map(|module| self.files[module].path.clone());
        let has_offset = frames.is_empty() && address.1 != 0 && module.as_deref() != Some(VDSO);
        let code = Code {
            frames,
            module,
            offset: has_offset.then_some(address.1),
        };
        self.known.entry(address).or_insert(code.into()).clone()
    }

    /// The addresses of the function that holds this one.
    pub fn extent(&self, address: Address) -> Option<Range<u64>> {
        Some(self.names(address)?.table.find(address.1)?.range.clone())
    }

    fn names(&self, (module, _): Address) -> Option<&Names> {
        let file = &self.files[module?];
        Some(file.names.get_or_init(|| Names::read(file, &self.host)))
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

impl Names {
    fn read(file: &File, host: &HostFiles) -> Self {
        let (path, binary) = (Path::new(&file.module.path), file.binary.as_ref());
        let by_id = file
            .module
            .build_id
            .as_ref()
            .and_then(|id| Binary::find_by_id(id, host));
        let separate = by_id.or_else(|| binary?.find_linked(path, host));
        let (all, package) = (
            separate.iter().chain(binary),
            Binary::find_package(path, host),
        );
        let read =
            |binary| DebugInfo::read(binary, binary.find_shared(path, host), package.as_ref());
        Self {
            table: SymbolTable::read(all.clone()),
            debug: all.clone().find_map(read),
        }
    }

    fn frames(&self, address: u64) -> Vec<Frame> {
        let mut frames = self
            .debug
            .as_ref()
            .map(|debug| debug.frames(address))
            .unwrap_or_default();
        if frames.is_empty() {
            frames.push(Frame {
                function: String::new(),
                path: None,
                line: None,
            });
        }
        // Assembly has lines and no functions.
        if frames[0].function.is_empty()
            && let Some(symbol) = self.table.find(address)
        {
            frames[0].function = symbol.name();
        }
        let named = frames.iter().take_while(|frame| !frame.function.is_empty());
        frames.truncate(named.count());
        frames
    }
}
