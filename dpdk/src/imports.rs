//! The words in which a program keeps the addresses of a shared library's functions.

use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::bindings::replace;
use crate::loader::{self, File};

const DT_PLTRELSZ: u64 = 2;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_JMPREL: u64 = 23;

/// `GLOB_DAT` and `JUMP_SLOT`.
const IMPORT_KINDS: [u64; 2] = if cfg!(target_arch = "x86_64") {
    [6, 7]
} else {
    [1025, 1026]
};

#[repr(C)]
struct Relocation {
    offset: usize,
    symbol_and_kind: u64,
    _addend: i64,
}

/// A word of a file's global offset table. The file stays loaded.
pub struct Import {
    address: usize,
    /// The page that the loader has made read-only, if it is in one.
    protected_page: Option<usize>,
}

fn page_size() -> usize {
    // SAFETY: it takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

impl Import {
    /// Those for this function, in every loaded file that passes the test of its path.
    pub fn find(name: &CStr, is_wanted: impl Fn(&CStr) -> bool) -> Vec<Self> {
        let mut found = Vec::new();
        loader::each_file(|file| {
            if is_wanted(file.path) {
                // SAFETY: the loader describes a file that is mapped, and has relocated it.
                let imports = unsafe { Self::in_file(&file, name) };
                found.extend(
                    imports
                        .into_iter()
                        .map(|import| (file.path.to_owned(), import)),
                );
            }
        });
        let kept = found
            .into_iter()
            .filter(|(path, _)| loader::keep_loaded(path));
        kept.map(|(_, import)| import).collect()
    }

    unsafe fn in_file(file: &File, name: &CStr) -> Vec<Self> {
        let Some(dynamic) = file.ranges(libc::PT_DYNAMIC).next() else {
            return Vec::new();
        };
        // SAFETY: passed on from the caller. Each table is where the dynamic section says.
        unsafe {
            let entries = dynamic.start as *const [u64; 2];
            let entries =
                std::slice::from_raw_parts(entries, dynamic.len() / size_of::<[u64; 2]>());
            let value = |tag| {
                let mut entries = entries.iter().take_while(|entry| entry[0] != 0);
                entries
                    .find(|entry| entry[0] == tag)
                    .map(|entry| entry[1] as usize)
            };
            // The C library makes these absolute, unless the section is read-only.
            let address =
                |tag| value(tag).map(|at| if at < file.base { at + file.base } else { at });
            let Some((symbols, names)) = address(DT_SYMTAB).zip(address(DT_STRTAB)) else {
                return Vec::new();
            };
            let tables = [(DT_JMPREL, DT_PLTRELSZ), (DT_RELA, DT_RELASZ)].into_iter();
            let tables = tables.filter_map(|(start, size)| {
                let (start, count) = (address(start)?, value(size)? / size_of::<Relocation>());
                Some(std::slice::from_raw_parts(
                    start as *const Relocation,
                    count,
                ))
            });
            let is_it = |relocation: &&Relocation| {
                let (symbol, kind) = (
                    relocation.symbol_and_kind >> 32,
                    relocation.symbol_and_kind as u32,
                );
                IMPORT_KINDS.contains(&kind.into()) && {
                    let symbol = &*(symbols as *const libc::Elf64_Sym).add(symbol as usize);
                    CStr::from_ptr((names + symbol.st_name as usize) as *const c_char) == name
                }
            };
            let relocations = tables.flatten().filter(is_it);
            relocations
                .map(|relocation| Self::at(file, file.base + relocation.offset))
                .collect()
        }
    }

    /// The loader protects only the whole pages of the range that asks for it.
    fn at(file: &File, address: usize) -> Self {
        let page_of = |address: usize| address / page_size() * page_size();
        let mut protected = file.ranges(libc::PT_GNU_RELRO);
        let is_protected =
            protected.any(|range| (page_of(range.start)..page_of(range.end)).contains(&address));
        Self {
            address,
            protected_page: is_protected.then(|| page_of(address)),
        }
    }

    fn word(&self) -> &AtomicUsize {
        // SAFETY: it is an aligned word of a file that stays loaded.
        unsafe { &*std::ptr::with_exposed_provenance(self.address) }
    }

    pub fn get(&self) -> usize {
        self.word().load(Relaxed)
    }

    /// Returns false if its page cannot be made writable. It neither locks nor allocates.
    pub fn set(&self, function: usize) -> bool {
        let protect = |access| {
            // SAFETY: the page holds only data, and stays readable.
            let protect =
                |page| unsafe { libc::mprotect(page as *mut _, page_size(), access) } == 0;
            self.protected_page.is_none_or(protect)
        };
        let old = self.get();
        if old != function {
            if !protect(libc::PROT_READ | libc::PROT_WRITE) {
                return false;
            }
            replace(self.word(), old, function);
            protect(libc::PROT_READ);
        }
        true
    }
}
