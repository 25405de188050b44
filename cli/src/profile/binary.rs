//! Finds the very file that a host has loaded, and the debug file that goes with it.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use blazesym::helper::read_elf_build_id;
use perfmon_plugin::internal::snapshot::samples::Module;

/// An open file. Whatever becomes of its name, it stays the same build.
pub struct Binary(pub File);

impl Binary {
    /// A name that opens this very file again.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// `process` is the host's, as this program sees it.
    pub fn find(module: &Module, process: Option<i32>) -> Option<Self> {
        let in_host = ["exe".into(), format!("map_files/{}", module.mapping)];
        let in_host = in_host
            .iter()
            .filter_map(|name| Some(format!("/proc/{}/{name}", process?).into()));
        let names = in_both_roots(Path::new(&module.path), process).chain(in_host);
        names
            .filter_map(|name| Self::open(&name))
            .find(|it| it.is(module))
    }

    /// A separate file of debug information with the same build id.
    pub fn find_debug_file(module: &Module, process: Option<i32>) -> Option<Self> {
        let (first, rest) = module.build_id.as_ref()?.split_at_checked(2)?;
        let folders = debug_folders(process).into_iter();
        let names = folders.map(|it| it.join(format!(".build-id/{first}/{rest}.debug")));
        let cache = std::env::home_dir()
            .map(|home| home.join(format!(".cache/debuginfod_client/{first}{rest}/debuginfo")));
        (names.chain(cache).filter_map(|name| Self::open(&name))).find(|it| it.is(module))
    }

    /// The host names the path, so it may be a pipe or a device.
    pub fn open(path: &Path) -> Option<Self> {
        path.is_file().then_some(())?;
        let file = File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(path);
        file.ok().map(Self)
    }

    fn is(&self, module: &Module) -> bool {
        match &module.build_id {
            Some(wanted) => read_elf_build_id(&self.path())
                .ok()
                .flatten()
                .is_some_and(|id| {
                    id.iter()
                        .map(|byte| format!("{byte:02x}"))
                        .collect::<String>()
                        == *wanted
                }),
            // While a file is mapped, no other on its file system can have its inode.
            None => self.0.metadata().is_ok_and(|it| it.ino() == module.inode),
        }
    }
}

/// An absolute path as the host sees it, and then as this program does.
pub fn in_both_roots(path: &Path, process: Option<i32>) -> impl Iterator<Item = PathBuf> + use<> {
    let in_host = process.zip(path.strip_prefix("/").ok());
    let in_host =
        in_host.map(|(process, path)| Path::new(&format!("/proc/{process}/root")).join(path));
    in_host.into_iter().chain([path.into()])
}

pub fn debug_folders(process: Option<i32>) -> Vec<PathBuf> {
    let named = std::env::var_os("PERFMON_DEBUG_DIR").unwrap_or_default();
    let named = std::env::split_paths(&named).filter(|path| path != Path::new(""));
    (named.chain(in_both_roots(Path::new("/usr/lib/debug"), process))).collect()
}
