//! What the dynamic loader knows of this process.

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::{NonNull, null_mut};

/// A symbol that the program or one of its libraries exports.
pub fn symbol(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the name ends with NUL. `dlerror` keeps a failure from being left for the program.
    NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }).or_else(|| unsafe {
        libc::dlerror();
        None
    })
}

/// # Safety
/// `F` is the type of a pointer to the function of this name.
pub unsafe fn function<F: Copy>(name: &CStr) -> Option<F> {
    const { assert!(size_of::<F>() == size_of::<usize>()) };
    // SAFETY: the caller vouches for the type.
    symbol(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
}

/// The bytes of the exported variable at this address.
pub fn size_of_symbol(address: NonNull<c_void>) -> Option<usize> {
    const RTLD_DL_SYMENT: c_int = 1;
    let (mut info, mut entry) = (MaybeUninit::uninit(), null_mut());
    // SAFETY: both results are writable, and with this flag the second is a symbol's entry or null.
    unsafe {
        libc::dladdr1(
            address.as_ptr(),
            info.as_mut_ptr(),
            &mut entry,
            RTLD_DL_SYMENT,
        );
        Some(entry.cast::<libc::Elf64_Sym>().as_ref()?.st_size as usize)
    }
}

/// Whether the address is in the program or one of its libraries.
pub fn is_loaded(address: usize) -> bool {
    let mut info = MaybeUninit::uninit();
    // SAFETY: the address is not followed, and the result is writable.
    unsafe { libc::dladdr(address as *const c_void, info.as_mut_ptr()) != 0 }
}

/// Maps all of this library, so that no worker takes a page fault for its first use of our code.
pub fn touch_own_pages() {
    unsafe extern "C" fn touch(file: *mut libc::dl_phdr_info, _: usize, own: *mut c_void) -> c_int {
        // SAFETY: the loader describes a file that is mapped, and each of ours can be read.
        unsafe {
            let file = &*file;
            let segments = std::slice::from_raw_parts(file.dlpi_phdr, file.dlpi_phnum.into());
            let loaded = segments
                .iter()
                .filter(|segment| segment.p_type == libc::PT_LOAD);
            let ranges = loaded.map(|segment| {
                let start = file.dlpi_addr.wrapping_add(segment.p_vaddr) as usize;
                start..start + segment.p_filesz as usize
            });
            if !ranges.clone().any(|range| range.contains(&own.addr())) {
                return 0;
            }
            for address in ranges.flat_map(|range| range.step_by(4096)) {
                (address as *const u8).read_volatile();
            }
        }
        1
    }
    // SAFETY: the callback only compares its last argument.
    unsafe { libc::dl_iterate_phdr(Some(touch), touch as *mut c_void) };
}

/// Whether another file than this one has perfmon in it.
pub fn has_perfmon() -> bool {
    unsafe extern "C" fn count(file: *mut libc::dl_phdr_info, _: usize, sum: *mut c_void) -> c_int {
        // SAFETY: the loader describes a file that is mapped, with its notes, and `sum` is ours.
        unsafe {
            let file = &*file;
            let segments = std::slice::from_raw_parts(file.dlpi_phdr, file.dlpi_phnum.into());
            let mut notes = segments
                .iter()
                .filter(|segment| segment.p_type == libc::PT_NOTE);
            let has_note = notes.any(|segment| {
                let start = file.dlpi_addr.wrapping_add(segment.p_vaddr) as *const u8;
                let bytes = std::slice::from_raw_parts(start, segment.p_memsz as usize);
                // The sizes of its name and its content, its type, and its name.
                let note = b"\x08\0\0\0\0\0\0\0\x01\0\0\0perfmon\0";
                bytes.windows(note.len()).any(|window| window == note)
            });
            *sum.cast::<u32>() += u32::from(has_note);
        }
        0
    }
    let mut files_with_note = 0u32;
    // SAFETY: the callback takes its last argument for just such a number.
    unsafe { libc::dl_iterate_phdr(Some(count), (&raw mut files_with_note).cast()) };
    files_with_note > 1
}
