//! Whether `perfmon attach` has loaded this library into a process that was already running.

use std::ffi::CStr;
use std::mem::MaybeUninit;

/// It loads the library from a descriptor, by this path and the number. Nobody else spells it so.
pub const PATH_PREFIX: &str = "/proc/self/fd/./";

#[used]
#[unsafe(link_section = ".init_array")]
pub(super) static ON_LOAD: extern "C" fn() = {
    extern "C" fn close_descriptor() {
        // SAFETY: it was opened only to load the library, which is mapped now.
        descriptor().inspect(|&descriptor| _ = unsafe { libc::close(descriptor) });
    }
    close_descriptor
};

fn descriptor() -> Option<i32> {
    let mut info = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: the address is not followed. The result is writable, and its name is null or ends with NUL.
    let path = unsafe {
        libc::dladdr((&raw const ON_LOAD).cast(), info.as_mut_ptr());
        let name = info.assume_init().dli_fname;
        (!name.is_null()).then(|| CStr::from_ptr(name))?
    };
    path.to_str().ok()?.strip_prefix(PATH_PREFIX)?.parse().ok()
}

/// Whether it was.
pub fn is_attached() -> bool {
    descriptor().is_some()
}
