//! Finds the very file that a host has loaded, and the debug files that go with it.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use object::Object;
use perfmon_plugin::internal::snapshot::samples::Module;

use super::files::{HostFiles, open_own};

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

/// An open file. Whatever becomes of its name, it stays the same build.
pub struct Binary {
    pub file: File,
    bytes: Mmap,
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Those that the user names, and this machine's own.
fn own_debug_folders() -> Vec<PathBuf> {
    let named = std::env::var_os("PERFMON_DEBUG_DIR").unwrap_or_default();
    let named = std::env::split_paths(&named).filter(|path| path != Path::new(""));
    named.chain([SYSTEM_FOLDER.into()]).collect()
}

impl Binary {
    fn map(file: File) -> Option<Self> {
        // SAFETY: it is only read. If it is cut short meanwhile, this program ends with a fault.
        let bytes = unsafe { Mmap::map(&file) }.ok()?;
        Some(Self { file, bytes })
    }

    pub fn elf(&self) -> Option<object::File<'_>> {
        object::File::parse(&*self.bytes).ok()
    }

    fn build_id(&self) -> Option<String> {
        Some(hex(self.elf()?.build_id().ok()??))
    }

    fn has_id(&self, id: &str) -> bool {
        self.build_id().is_some_and(|own| own == id)
    }

    pub fn find(module: &Module, host: &HostFiles) -> Option<Self> {
        let files = host
            .open(Path::new(&module.path))
            .into_iter()
            .chain(host.loaded(&module.mapping));
        files
            .filter_map(Self::map)
            .find(|binary| match &module.build_id {
                Some(id) => binary.has_id(id),
                // While a file is mapped, no other on its file system can have its inode.
                None => binary
                    .file
                    .metadata()
                    .is_ok_and(|file| file.ino() == module.inode),
            })
    }

    /// The separate file of debug information that has this build id.
    pub fn find_by_id(id: &str, host: &HostFiles) -> Option<Self> {
        if !id.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return None;
        }
        let (first, rest) = id.split_at_checked(2)?;
        let name = format!(".build-id/{first}/{rest}.debug");
        let cache = std::env::home_dir()
            .map(|home| home.join(format!(".cache/debuginfod_client/{id}/debuginfo")));
        let own = own_debug_folders()
            .into_iter()
            .map(|folder| folder.join(&name))
            .chain(cache);
        let hosts = host.open(&Path::new(SYSTEM_FOLDER).join(&name));
        let files = own.filter_map(|path| open_own(&path)).chain(hosts);
        files.filter_map(Self::map).find(|binary| binary.has_id(id))
    }

    /// The one that its debug link names. `path` is its own, as the host has it.
    pub fn find_linked(&self, path: &Path, host: &HostFiles) -> Option<Self> {
        let (name, checksum) = self.elf()?.gnu_debuglink().ok()??;
        let (name, folder) = (
            Path::new(OsStr::from_bytes(name)).file_name()?,
            path.parent()?,
        );
        let mirror = Path::new(SYSTEM_FOLDER).join(folder.strip_prefix("/").ok()?);
        let hosts = [folder.into(), folder.join(".debug"), mirror].into_iter();
        let hosts = hosts.filter_map(|folder| host.open(&folder.join(name)));
        let own = own_debug_folders()
            .into_iter()
            .filter_map(|folder| open_own(&folder.join(name)));
        let id = self.build_id();
        hosts
            .chain(own)
            .filter_map(Self::map)
            .find(|linked| match &id {
                Some(id) => linked.has_id(id),
                None => linked.elf().is_some() && crc32fast::hash(&linked.bytes) == checksum,
            })
    }

    /// The one to which `dwz` has moved what several files have in common.
    pub fn find_shared(&self, path: &Path, host: &HostFiles) -> Option<Self> {
        let (name, id) = self.elf()?.gnu_debugaltlink().ok()??;
        let named = host
            .open(&path.parent()?.join(OsStr::from_bytes(name)))
            .and_then(Self::map);
        named
            .filter(|shared| shared.has_id(&hex(id)))
            .or_else(|| Self::find_by_id(&hex(id), host))
    }

    /// The package of split debug information beside a file.
    pub fn find_package(path: &Path, host: &HostFiles) -> Option<Self> {
        Self::map(host.open(&path.with_added_extension("dwp"))?)
    }
}
