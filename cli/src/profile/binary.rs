//! An ELF file, and how to find the very one that a host has loaded.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Deref;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use gimli::{EndianRcSlice, RunTimeEndian};
use memmap2::Mmap;
use object::{Object, ObjectSection, ObjectSegment};
use perfmon_plugin::internal::maps;
use perfmon_plugin::internal::snapshot::samples::Module;

use super::files::{HostFiles, open_own};
use crate::installed;

/// The kernel's own library has no file.
pub const VDSO: &str = "[vdso]";
/// Unpacked. The largest programs have a few hundred megabytes in one.
const LARGEST_SECTION: u64 = 1 << 30;

pub type Section = EndianRcSlice<RunTimeEndian>;

/// Whatever becomes of its name, it stays the same build.
pub struct Binary {
    pub path: PathBuf,
    pub modified: SystemTime,
    inode: u64,
    bytes: Box<dyn Deref<Target = [u8]>>,
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Binary {
    pub fn map(file: &File, path: &Path) -> io::Result<Self> {
        // SAFETY: it is only read. If it is cut short meanwhile, this program ends with a fault.
        let (bytes, about) = (unsafe { Mmap::map(file) }?, file.metadata()?);
        object::File::parse(&*bytes)
            .map_err(|_| io::Error::other("it is damaged, or no ELF file"))?;
        Ok(Self {
            path: path.into(),
            modified: about.modified()?,
            inode: about.ino(),
            bytes: Box::new(bytes),
        })
    }

    fn of_bytes(bytes: Vec<u8>) -> Self {
        Self {
            path: PathBuf::new(),
            modified: SystemTime::now(),
            inode: 0,
            bytes: Box::new(bytes),
        }
    }

    /// With the way to the files beside it. The error says why there is none.
    pub fn find(module: &Module, host: &HostFiles) -> Result<(Self, HostFiles), String> {
        let is_it = |binary: &Self, inode| match &module.build_id {
            Some(id) => binary.has_id(id),
            // While a file is mapped, no other on its file system can have its inode.
            None => binary.inode == inode,
        };
        let path = Path::new(&module.path);
        let named = match module.path == VDSO {
            true => Self::own_vdso(),
            false => host.open(path).and_then(|file| Self::map(&file, path)),
        };
        let reason = match named {
            Ok(binary) if is_it(&binary, module.inode) => return Ok((binary, host.clone())),
            Ok(_) => "is not the file that the host loaded".into(),
            Err(error) => format!("cannot be read: {error}"),
        };
        if let Some(mapped) = host.mapped(module) {
            // A host that has changed its root may have loaded it before.
            let outside = mapped
                .files
                .open(&mapped.path)
                .and_then(|file| Self::map(&file, &mapped.path));
            if let Some(binary) = outside
                .ok()
                .filter(|binary| binary.inode == mapped.inode && is_it(binary, mapped.inode))
            {
                return Ok((binary, mapped.files));
            }
            let linked = mapped
                .links
                .iter()
                .flat_map(|link| Self::map(&open_own(link.as_ref())?, path));
            if let Some(binary) = linked
                .into_iter()
                .find(|binary| is_it(binary, module.inode.max(mapped.inode)))
            {
                return Ok((binary, host.clone()));
            }
        }
        // `attach` loads a copy that has no name.
        let own = installed::dpdk_library()
            .into_iter()
            .chain(installed::vpp_plugins().unwrap_or_default());
        let mut own = own.flat_map(|path| Self::map(&open_own(&path)?, &path));
        own.find(|binary| is_it(binary, 0))
            .map(|binary| (binary, host.clone()))
            .ok_or(reason)
    }

    /// Every process has the same.
    fn own_vdso() -> io::Result<Self> {
        let mapping = maps::own()?.find(|mapping| mapping.name == VDSO);
        let range = mapping.ok_or(io::ErrorKind::NotFound)?.range;
        let mut bytes = vec![0; (range.end - range.start) as usize];
        File::open("/proc/self/mem")?.read_exact_at(&mut bytes, range.start)?;
        Ok(Self::of_bytes(bytes))
    }

    pub fn elf(&self) -> Option<object::File<'_>> {
        object::File::parse(&**self.bytes).ok()
    }

    pub fn has_id(&self, id: &str) -> bool {
        let own = self.elf().and_then(|elf| elf.build_id().ok()?);
        own.is_some_and(|own| hex(own) == id)
    }

    pub fn checksum(&self) -> u32 {
        crc32fast::hash(&self.bytes)
    }

    /// So many bytes at one of its own addresses.
    pub fn code(&self, address: u64, length: u64) -> Option<&[u8]> {
        self.elf()?
            .segments()
            .find_map(|segment| segment.data_range(address, length).ok()?)
    }

    pub fn address_of(&self, section: &str) -> Option<u64> {
        Some(self.elf()?.section_by_name(section)?.address())
    }

    /// Unpacked, and empty if there is none.
    pub fn section(&self, name: &str) -> Result<Section> {
        let elf = self.elf();
        let bytes = match elf.as_ref().and_then(|elf| elf.section_by_name(name)) {
            Some(section) => {
                let packed = section.compressed_data()?;
                ensure!(
                    packed.uncompressed_size <= LARGEST_SECTION,
                    "{name} is over 1 GiB"
                );
                packed.decompress()?
            }
            None => Default::default(),
        };
        Ok(Section::new(Rc::from(bytes), RunTimeEndian::default()))
    }

    /// The small file of symbols that Fedora and RHEL pack into a stripped one.
    pub fn mini_debug_info(&self) -> Result<Option<Self>> {
        let (packed, mut bytes) = (self.section(".gnu_debugdata")?, Vec::new());
        if packed.is_empty() {
            return Ok(None);
        }
        lzma_rust2::XzReader::new(packed.bytes(), true)
            .take(LARGEST_SECTION)
            .read_to_end(&mut bytes)?;
        Ok(Some(Self::of_bytes(bytes)))
    }
}
