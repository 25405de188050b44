//! What the dynamic loader knows of this process.

use std::ffi::{CStr, CString, c_int, c_void};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

/// The plugin that has brought DPDK, whose symbols may be hidden from the rest of the program.
static PLUGIN: AtomicPtr<c_void> = AtomicPtr::new(libc::RTLD_DEFAULT);

/// The program or one of its libraries.
pub struct File<'a> {
    /// Empty for the program.
    pub path: &'a CStr,
    pub base: usize,
    segments: &'a [libc::Elf64_Phdr],
}

impl File<'_> {
    /// The addresses of its segments of one kind.
    pub fn ranges(&self, kind: u32) -> impl Iterator<Item = Range<usize>> + Clone {
        let segments = (self.segments.iter()).filter(move |segment| segment.p_type == kind);
        segments.map(|segment| {
            let start = self.base.wrapping_add(segment.p_vaddr as usize);
            // What lies beyond a loaded segment's part of the file is only zeros.
            match segment.p_type {
                libc::PT_LOAD => start..start + segment.p_filesz as usize,
                _ => start..start + segment.p_memsz as usize,
            }
        })
    }

    fn is_this_library(&self) -> bool {
        let own = (is_loaded as *const ()).addr();
        self.ranges(libc::PT_LOAD).any(|range| range.contains(&own))
    }
}

/// It holds a lock of the loader's meanwhile, so `visit` must not load anything.
pub fn each_file<F: FnMut(File)>(mut visit: F) {
    unsafe extern "C" fn call<F: FnMut(File)>(
        file: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes a file that is mapped, and passes on our closure.
        unsafe {
            let file = &*file;
            (*visit.cast::<F>())(File {
                path: CStr::from_ptr(file.dlpi_name),
                base: file.dlpi_addr as usize,
                segments: std::slice::from_raw_parts(file.dlpi_phdr, file.dlpi_phnum.into()),
            });
        }
        0
    }
    // SAFETY: the callback takes its last argument for just such a closure.
    unsafe { libc::dl_iterate_phdr(Some(call::<F>), (&raw mut visit).cast()) };
}

/// Keeps a failure from being left for the program's own `dlerror`.
fn or_forget_error(result: *mut c_void) -> Option<NonNull<c_void>> {
    NonNull::new(result).or_else(|| {
        // SAFETY: it takes no pointer.
        unsafe { libc::dlerror() };
        None
    })
}

fn symbol_in(scope: *mut c_void, name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the scope is a handle that is open, or one of the loader's own. The name ends with NUL.
    or_forget_error(unsafe { libc::dlsym(scope, name.as_ptr()) })
}

fn open_again(path: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: with this flag it loads nothing.
    or_forget_error(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) })
}

/// Whether it is the path of one of DPDK's shared libraries.
pub fn is_dpdks(path: &CStr) -> bool {
    let name = path.to_bytes().rsplit(|&byte| byte == b'/').next();
    name.is_some_and(|name| name.starts_with(b"librte_"))
}

/// Keeps a file from being unloaded. Returns false if it is gone already.
pub fn keep_loaded(path: &CStr) -> bool {
    path.is_empty() || open_again(path).is_some()
}

/// A symbol that the program, one of its libraries, or the plugin with DPDK exports.
pub fn symbol(name: &CStr) -> Option<NonNull<c_void>> {
    symbol_in(libc::RTLD_DEFAULT, name).or_else(|| symbol_in(PLUGIN.load(Relaxed), name))
}

/// A function of DPDK's that this library exports too. If only a plugin has it, that plugin stays
/// loaded, and [`symbol`] looks there from now on.
pub fn function_behind_ours(name: &CStr) -> Option<NonNull<c_void>> {
    symbol_in(libc::RTLD_NEXT, name).or_else(|| find_plugin_with(name))
}

/// Finds the first library that has this symbol, itself or in those that it needs.
pub fn find_plugin_with(name: &CStr) -> Option<NonNull<c_void>> {
    let mut paths = Vec::new();
    each_file(|file| {
        if !file.path.is_empty() && !file.is_this_library() {
            paths.push(file.path.to_owned());
        }
    });
    paths.iter().find_map(|path| {
        let handle = open_again(path)?.as_ptr();
        let found = symbol_in(handle, name);
        match found {
            Some(_) => PLUGIN.store(handle, Relaxed),
            // SAFETY: it only undoes the opening above.
            None => _ = unsafe { libc::dlclose(handle) },
        }
        found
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

/// The program or the library that has this address.
pub fn path_of(address: usize) -> Option<CString> {
    let mut info = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: the address is not followed. On success the result is filled, with a name.
    unsafe {
        (libc::dladdr(address as *const c_void, info.as_mut_ptr()) != 0)
            .then(|| CStr::from_ptr(info.assume_init().dli_fname).to_owned())
    }
}

/// Whether the address is in the program or one of its libraries.
pub fn is_loaded(address: usize) -> bool {
    path_of(address).is_some()
}

/// Maps all of this library, so that no worker takes a page fault for its first use of our code.
pub fn touch_own_pages() {
    each_file(|file| {
        if file.is_this_library() {
            for address in file
                .ranges(libc::PT_LOAD)
                .flat_map(|range| range.step_by(4096))
            {
                // SAFETY: each of our segments can be read.
                unsafe { (address as *const u8).read_volatile() };
            }
        }
    });
}

/// Whether another file than this one has perfmon in it.
pub fn has_perfmon() -> bool {
    // The sizes of its name and its content, its type, and its name.
    const NOTE: &[u8] = b"\x08\0\0\0\0\0\0\0\x01\0\0\0perfmon\0";
    let mut is_found = false;
    each_file(|file| {
        for range in file
            .ranges(libc::PT_NOTE)
            .filter(|_| !file.is_this_library())
        {
            // SAFETY: a file's notes are mapped with it.
            let bytes =
                unsafe { std::slice::from_raw_parts(range.start as *const u8, range.len()) };
            is_found |= bytes.windows(NOTE.len()).any(|window| window == NOTE);
        }
    });
    is_found
}
