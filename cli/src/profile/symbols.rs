//! Gives an address its function, its inlined frames and its line, and a stack its callers.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use perfmon_cli::recording::profile::{Call, Code, Frame, Profile, group};
use perfmon_plugin::internal::snapshot::samples::{Address, Files, Module, Stack};

use super::binary::VDSO;
use super::files::HostFiles;
use super::host_file::HostFile;
use super::symbol_table::SymbolTable;
use super::unwind::{self, Callers};
use super::unwind_table::Rule;

/// A file is told of if this share of the samples lacks names or lines in it.
const NOTABLE_SHARE: f64 = 0.02;

/// Its addresses have numbers of its own for their files.
pub struct Symbols {
    pub host: HostFiles,
    files: Vec<HostFile>,
    /// For code that is in no file.
    compiled: OnceCell<SymbolTable>,
    codes: HashMap<Address, Arc<Code>>,
    rules: HashMap<Address, Option<Rc<Rule>>>,
}

/// Its numbers for the files of one answer of the host's.
pub struct Numbers(BTreeMap<u16, u16>);

impl Numbers {
    pub fn own(&self, address: Address) -> Address {
        let number = address.module().and_then(|number| self.0.get(&number));
        Address::new(number.copied(), address.offset())
    }
}

impl Symbols {
    pub fn new(host: HostFiles) -> Self {
        Self {
            host,
            files: Vec::new(),
            compiled: OnceCell::new(),
            codes: HashMap::new(),
            rules: HashMap::new(),
        }
    }

    /// Returns its number. A build has one, wherever it is loaded.
    pub fn add_module(&mut self, module: &Module) -> Option<u16> {
        let is_it = |known: &Module| {
            (&known.path, &known.build_id, known.inode)
                == (&module.path, &module.build_id, module.inode)
        };
        let place = self
            .files
            .iter()
            .position(|file| is_it(&file.module))
            .unwrap_or(self.files.len());
        let number = u16::try_from(place)
            .ok()
            .filter(|&number| number < u16::MAX)?;
        if place == self.files.len() {
            self.files.push(HostFile::open(module.clone(), &self.host));
        }
        Some(number)
    }

    pub fn add_files(&mut self, files: &Files) -> Numbers {
        Numbers(
            files
                .iter()
                .filter_map(|(&number, module)| Some((number, self.add_module(module)?)))
                .collect(),
        )
    }

    pub fn file(&self, address: Address) -> Option<&HostFile> {
        self.files.get(usize::from(address.module()?))
    }

    pub fn code(&mut self, address: Address) -> Arc<Code> {
        if let Some(code) = self.codes.get(&address) {
            return code.clone();
        }
        let code = match self.file(address) {
            Some(file) => file.code(address.offset()),
            None => self.compiled_code(address.offset()),
        };
        self.codes.entry(address).or_insert(code.into()).clone()
    }

    /// A compiler in the host may have made more.
    pub fn forget_compiled(&mut self) {
        self.compiled.take();
        self.codes.retain(|address, _| address.module().is_some());
    }

    fn compiled_code(&self, address: u64) -> Code {
        let table = self.compiled.get_or_init(|| {
            self.host
                .perf_map()
                .map(SymbolTable::read_perf_map)
                .unwrap_or_default()
        });
        let frame = table.find(address).map(|symbol| Frame {
            function: symbol.name(),
            ..Frame::default()
        });
        Code {
            offset: (frame.is_none() && address != 0).then_some(address),
            frames: Vec::from_iter(frame),
            module: None,
        }
    }

    /// The addresses of the function that holds this one, in its file.
    pub fn extent(&self, address: Address) -> Option<Range<u64>> {
        self.file(address)?.function(address.offset())
    }

    /// The start of that function.
    pub fn function(&self, address: Address) -> Address {
        self.extent(address)
            .map_or(address, |range| Address::new(address.module(), range.start))
    }

    pub fn callers(&mut self, stack: &Stack, numbers: &Numbers) -> Callers {
        let callers = unwind::callers(stack, |address| {
            let (address, files) = (numbers.own(address), &self.files);
            let file = files.get(usize::from(address.module()?))?;
            self.rules
                .entry(address)
                .or_insert_with(|| file.rule(address.offset()).map(Rc::new))
                .clone()
        });
        Callers {
            calls: callers
                .calls
                .iter()
                .map(|&call| numbers.own(call))
                .collect(),
            ..callers
        }
    }

    /// The innermost function on a stack that is the host's own.
    pub fn hosts_caller(&mut self, files: &Files, stack: &Stack) -> Option<Frame> {
        let numbers = self.add_files(files);
        let callers = self.callers(stack, &numbers);
        let calls = callers
            .calls
            .iter()
            .flat_map(|&call| self.code(call).calls().into_iter().rev());
        calls
            .into_iter()
            .find(Call::is_the_hosts)
            .map(|call| call.frame)
    }

    /// For each file that lacks much: what, and how to get it.
    pub fn notes(&self, profile: &Profile) -> Vec<String> {
        let least = NOTABLE_SHARE * profile.samples() as f64;
        let modules = group(&profile.sites, |site| site.code.module.clone());
        let notable = modules
            .into_iter()
            .filter(|module| module.sums.samples as f64 > least);
        let notes = notable.filter_map(|module| {
            let lacks = |what: fn(&Code) -> bool| {
                let sites = module.sites.iter().filter(|site| what(&site.code));
                let samples = sites.map(|site| site.sums.samples).sum::<u64>();
                samples as f64 > least && 2 * samples > module.sums.samples
            };
            let Some(path) = module.key.as_deref() else {
                let note = "A bare address is code that is in no file, or in one that was being swapped for another \
                            just then. A compiler in the host can name its code in /tmp/perf-PID.map.";
                return lacks(|code| code.offset.is_some()).then(|| note.into());
            };
            // The user has no need of our own lines.
            let file = self.files.iter().rfind(|file| &*file.path == path).filter(|file| !file.is_own() && path != VDSO)?;
            let lacking = if lacks(|code| code.frames.is_empty()) {
                "has no symbols"
            } else if lacks(|code| code.frames.iter().all(|frame| frame.line.is_none())) {
                "has no source lines"
            } else {
                ""
            };
            note_on(file, lacking)
        });
        notes.collect()
    }
}

fn note_on(file: &HostFile, lacking: &str) -> Option<String> {
    let (path, problems) = (&file.path, file.debug_files.problems().join("; "));
    Some(match (&file.binary, &file.module.build_id) {
        (Err(reason), _) if !lacking.is_empty() => {
            format!(
                "{path} {reason}, so it has no symbols here. If it was replaced, restart the host, or run this as root."
            )
        }
        _ if lacking.is_empty() && problems.is_empty() => return None,
        _ if lacking.is_empty() => format!("{path} may lack inlined functions: {problems}."),
        _ if !problems.is_empty() => format!("{path} {lacking}: {problems}."),
        (_, Some(id)) => format!(
            "{path} {lacking}: build it with -g and do not strip it, or install its debug package: the file \
             for build id {id} goes under /usr/lib/debug/.build-id or $PERFMON_DEBUG_DIR/.build-id."
        ),
        (_, None) => format!("{path} {lacking}: build it with -g, and do not strip it."),
    })
}
