//! The program and the libraries that are loaded in this process.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;

use super::fork::NoFork;

const NT_GNU_BUILD_ID: u32 = 3;

/// A file as the loader has mapped it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Loaded {
    /// What was added to the file's own addresses.
    pub bias: u64,
    /// From its first executable segment to the end of its last.
    pub code: Range<u64>,
    /// What each segment has from the file.
    pub segments: Vec<Range<u64>>,
    /// As it was asked for, and so perhaps a relative one.
    pub path: String,
    /// As it is in memory, whatever has become of the file.
    pub build_id: Option<Vec<u8>>,
}

/// How many files have ever been loaded, and how many unloaded.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Changes {
    pub loads: u64,
    unloads: u64,
}

/// The files in the order of their loading. None if nothing has changed, which is quick to tell.
pub(crate) fn loaded_since(known: Changes) -> Option<(Changes, Vec<Loaded>)> {
    type List = (Changes, Changes, Vec<Loaded>);
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, list: *mut c_void) -> c_int {
        // SAFETY: the loader passes an object that stays loaded meanwhile, and the list below.
        let (info, (known, now, files)) = unsafe { (&*info, &mut *list.cast::<List>()) };
        (now.loads, now.unloads) = (info.dlpi_adds, info.dlpi_subs);
        if now == known {
            return 1;
        }
        // SAFETY: as above.
        files.extend(unsafe { describe(info) });
        0
    }
    let (mut list, _no_fork): (List, _) = ((known, known, Vec::new()), NoFork::new());
    // SAFETY: the callback only uses the list, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut list).cast()) };
    let (_, now, files) = list;
    (now != known).then_some((now, files))
}

/// # Safety
/// It is null, or a string.
unsafe fn text(start: *const c_char) -> String {
    if start.is_null() {
        return String::new();
    }
    // SAFETY: passed on from the caller.
    unsafe { CStr::from_ptr(start) }
        .to_string_lossy()
        .into_owned()
}

/// The loader has no name for the program.
fn program() -> String {
    // SAFETY: the kernel has left a string there.
    unsafe {
        text(std::ptr::with_exposed_provenance(
            libc::getauxval(libc::AT_EXECFN) as usize,
        ))
    }
}

/// # Safety
/// The object stays loaded meanwhile.
unsafe fn describe(info: &libc::dl_phdr_info) -> Option<Loaded> {
    if info.dlpi_phdr.is_null() {
        return None;
    }
    // SAFETY: these are its program headers.
    let headers = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
    let bias = info.dlpi_addr;
    let segments = |kind, flags| {
        let found =
            (headers.iter()).filter(move |it| it.p_type == kind && it.p_flags & flags == flags);
        found.map(move |it| {
            let start = bias.wrapping_add(it.p_vaddr);
            (start..start.wrapping_add(it.p_filesz), it.p_align)
        })
    };
    let code = segments(libc::PT_LOAD, libc::PF_X).map(|(range, _)| range);
    let code = code.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))?;
    let is_mapped = |notes: &Range<u64>| {
        segments(libc::PT_LOAD, libc::PF_R)
            .any(|(it, _)| it.start <= notes.start && notes.end <= it.end)
    };
    let mut notes = segments(libc::PT_NOTE, 0).filter(|(it, _)| !it.is_empty() && is_mapped(it));
    let build_id = notes.find_map(|(notes, alignment)| {
        let start = std::ptr::with_exposed_provenance(notes.start as usize);
        // SAFETY: they lie within a segment that is mapped and readable.
        let notes =
            unsafe { std::slice::from_raw_parts(start, (notes.end - notes.start) as usize) };
        find_build_id(notes, if alignment == 8 { 8 } else { 4 })
    });
    // SAFETY: it is the object's name.
    let path = unsafe { text(info.dlpi_name) };
    Some(Loaded {
        bias,
        code,
        segments: segments(libc::PT_LOAD, 0).map(|(range, _)| range).collect(),
        path: if path.is_empty() { program() } else { path },
        build_id,
    })
}

/// A note is three numbers, a name and its contents.
fn find_build_id(mut notes: &[u8], alignment: usize) -> Option<Vec<u8>> {
    loop {
        let number = |at: usize| Some(u32::from_ne_bytes(*notes.get(4 * at..)?.first_chunk()?));
        let (name_end, size, kind) = (12 + number(0)? as usize, number(1)? as usize, number(2)?);
        let start = name_end.next_multiple_of(alignment);
        if kind == NT_GNU_BUILD_ID && notes.get(12..name_end)? == b"GNU\0" {
            return Some(notes.get(start..start + size)?.into());
        }
        notes = notes.get((start + size).next_multiple_of(alignment)..)?;
    }
}
