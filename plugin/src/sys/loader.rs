//! The program and the libraries that are loaded in this process.

use std::ffi::{c_int, c_void};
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
    /// As it is in memory, whatever has become of the file.
    pub build_id: Option<Vec<u8>>,
}

pub(crate) fn loaded() -> Vec<Loaded> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
        // SAFETY: the loader passes an object that stays loaded meanwhile, and the list below.
        unsafe { (*all.cast::<Vec<Loaded>>()).extend(describe(&*info)) };
        0
    }
    let (mut all, _no_fork) = (Vec::new(), NoFork::new());
    // SAFETY: the callback only uses the list, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut all).cast()) };
    all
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
    Some(Loaded {
        bias,
        code,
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
