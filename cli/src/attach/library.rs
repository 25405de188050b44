//! The file that is to be loaded, and what it needs.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use elf::ElfBytes;
use elf::endian::NativeEndian;
use object::{Object, ObjectSection, ObjectSymbol};
use perfmon_plugin::internal::attach::START;

use crate::installed::COPY;

pub const COPY_FLAGS: u32 = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;

pub struct Library {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    /// The libraries that it needs, and the versions of the C library's symbols.
    pub libraries: Vec<String>,
    pub versions: Vec<String>,
    /// What a plugin was built for.
    pub vpp_version: Option<String>,
}

impl Library {
    pub fn open(path: &Path) -> Result<Self> {
        let bytes = fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
        let library = Self::parse(path, bytes);
        library.with_context(|| format!("{path:?} is no library of this perfmon that can be attached: build it from the same source"))
    }

    fn parse(path: &Path, bytes: Vec<u8>) -> Option<Self> {
        let file = object::File::parse(&*bytes).ok()?;
        let exported = |name| {
            file.dynamic_symbols()
                .find(|symbol| symbol.name() == Ok(name) && symbol.is_definition())
        };
        exported(START)?;
        let vpp_version = exported("perfmon_vpp_version").and_then(|symbol| {
            let section = file.section_by_index(symbol.section_index()?).ok()?;
            let text = section.data_range(symbol.address(), symbol.size()).ok()??;
            Some(String::from_utf8_lossy(text).trim_end_matches('\0').into())
        });
        let elf = ElfBytes::<NativeEndian>::minimal_parse(&bytes).ok()?;
        let (_, names) = elf.dynamic_symbol_table().ok()??;
        let needed = elf
            .dynamic()
            .ok()??
            .iter()
            .filter(|entry| entry.d_tag == elf::abi::DT_NEEDED);
        let libraries = needed
            .filter_map(|entry| Some(names.get(entry.d_val() as usize).ok()?.into()))
            .collect();
        let texts = file
            .section_by_name(".dynstr")?
            .data()
            .ok()?
            .split(|&byte| byte == 0);
        let versions = texts
            .filter(|text| text.starts_with(b"GLIBC_"))
            .map(|text| String::from_utf8_lossy(text).into())
            .collect();
        Some(Self {
            path: path.into(),
            libraries,
            versions,
            vpp_version,
            bytes,
        })
    }

    /// That of its copy, which tells it from any other build.
    pub fn name(&self) -> String {
        format!("{COPY}{:08x}", crc32fast::hash(&self.bytes))
    }
}
