//! Reads one file's debug information: an address's function, those inlined in it, and its line.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use anyhow::Result;
use gimli::{Dwarf, DwarfPackage, SectionId};
use perfmon_cli::recording::profile::Frame;

use super::binary::{Binary, Section};
use super::debug_files::DebugFiles;
use super::declarations::{Declaration, Declarations, text};

pub struct DebugInfo {
    context: Context<Section>,
    split: SplitUnits,
    declarations: Declarations,
    /// By the unit's identity and the function's place in it.
    known: HashMap<(usize, usize), Declaration>,
}

/// Where to find what `-gsplit-dwarf` has left out.
struct SplitUnits {
    package: Option<DwarfPackage<Section>>,
    /// The binary's.
    folder: PathBuf,
}

fn section(binary: &Binary, id: SectionId, name: Option<&str>) -> Result<Section> {
    use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro};
    let is_needed = !matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro);
    binary.section(name.filter(|_| is_needed).unwrap_or("(none)"))
}

fn dwarf(binary: &Binary) -> Result<Dwarf<Section>> {
    Dwarf::load(|id| section(binary, id, Some(id.name())))
}

fn package(binary: &Binary) -> Result<DwarfPackage<Section>> {
    // Its index is checked against every section, so none can be left out.
    DwarfPackage::load(
        |id| binary.section(id.dwo_name().unwrap_or("(none)")),
        section(binary, SectionId::DebugInfo, None)?,
    )
}

impl DebugInfo {
    /// None if the file has none. `loaded` is the one that the host runs.
    pub fn read(binary: &Binary, loaded: &Binary, files: &DebugFiles) -> Option<Self> {
        binary.address_of(".debug_info")?;
        let complain = |binary: &Binary, error: anyhow::Error| {
            files.note(format!(
                "the debug information in {} cannot be read: {error}",
                binary.path.display()
            ));
        };
        let mut own = dwarf(binary)
            .map_err(|error| complain(binary, error))
            .ok()?;
        if let Some(shared) = files.shared(binary) {
            dwarf(&shared).map_or_else(
                |error| complain(&shared, error),
                |shared| own.set_sup(shared),
            );
        }
        let package = files
            .package(loaded)
            .and_then(|file| package(&file).map_err(|error| complain(&file, error)).ok());
        Some(Self {
            context: Context::from_dwarf(own)
                .map_err(|error| complain(binary, error.into()))
                .ok()?,
            split: SplitUnits {
                package,
                folder: loaded.path.parent().unwrap_or(Path::new("/")).into(),
            },
            declarations: Declarations::default(),
            known: HashMap::new(),
        })
    }

    /// The function that holds an address, and then those inlined in it. A name may be empty.
    pub fn frames(&mut self, address: u64, files: &DebugFiles) -> Vec<Frame> {
        let mut found = match self
            .split
            .complete(self.context.find_frames(address), files)
        {
            Ok(found) => found,
            Err(error) => {
                files.note(format!("its debug information cannot be read: {error}"));
                return Vec::new();
            }
        };
        let (unit, mut frames) = (
            self.split
                .complete(self.context.find_dwarf_and_unit(address), files),
            Vec::new(),
        );
        while let Ok(Some(frame)) = found.next() {
            let name = frame
                .function
                .as_ref()
                .and_then(|name| name.demangle().ok());
            let declaration = unit.zip(frame.dw_die_offset).map(|(unit, offset)| {
                let known = self
                    .known
                    .entry((std::ptr::from_ref(unit.unit).addr(), offset.0));
                known
                    .or_insert_with(|| self.declarations.of(unit, offset))
                    .clone()
            });
            let (place, Declaration { origin, scope }) =
                (frame.location.as_ref(), declaration.unwrap_or_default());
            frames.push(Frame {
                function: name.map(|name| scope + &name).unwrap_or_default(),
                path: place.and_then(|place| place.file).map(String::from),
                line: place.and_then(|place| place.line).filter(|&line| line > 0),
                origin,
            });
        }
        frames.reverse();
        frames
    }
}

impl SplitUnits {
    fn complete<L: LookupContinuation<Buf = Section>>(
        &self,
        mut lookup: LookupResult<L>,
        files: &DebugFiles,
    ) -> L::Output {
        loop {
            lookup = match lookup {
                LookupResult::Output(found) => return found,
                LookupResult::Load { load, continuation } => {
                    continuation.resume(self.find(&load, files).map(Arc::new))
                }
            };
        }
    }

    fn find(&self, load: &SplitDwarfLoad<Section>, files: &DebugFiles) -> Option<Dwarf<Section>> {
        let packed = self
            .package
            .as_ref()
            .and_then(|package| package.find_cu(load.dwo_id, &load.parent).ok()?);
        if packed.is_some() {
            return packed;
        }
        let read = |binary: &Binary| {
            let mut dwarf = Dwarf::load(|id| section(binary, id, id.dwo_name())).ok()?;
            dwarf.make_dwo(&load.parent);
            let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
            (unit.dwo_id == Some(load.dwo_id)).then_some(dwarf)
        };
        let name = PathBuf::from(text(load.path.as_ref()?));
        let built_in = self
            .folder
            .join(load.comp_dir.as_ref().map(text).unwrap_or_default());
        read(&files.split(
            [built_in.join(&name), self.folder.join(name.file_name()?)],
            |binary| read(binary).is_some(),
        )?)
    }
}
