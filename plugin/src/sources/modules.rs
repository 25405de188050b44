//! Turns an address in this process into a file and an address in that.

use crate::machine::maps;
use crate::snapshot::samples::Module;
use crate::sys::loader::{self, Loaded};

/// The files that are loaded, and those that were at the look before.
#[derive(Default)]
pub(super) struct Modules {
    loaded: Vec<Loaded>,
    present: Vec<(Loaded, Module)>,
    gone: Vec<(Loaded, Module)>,
}

impl Modules {
    /// Looks again. Reading the mappings can hold up a page fault, so that waits for a change.
    pub fn refresh(&mut self) {
        let loaded = loader::loaded();
        let is_gone = |(file, _): &mut (Loaded, Module)| !loaded.contains(file);
        self.gone = self.present.extract_if(.., is_gone).collect();
        if loaded == self.loaded {
            return;
        }
        // Without a descriptor to spare, the next look tries again.
        let Ok(mappings) = maps::own() else {
            return;
        };
        for mapping in mappings {
            let Some(file) = loaded
                .iter()
                .find(|file| mapping.range.contains(&file.code.start))
            else {
                continue;
            };
            if self.present.iter().all(|(known, _)| known != file) {
                let hex = |id: &Vec<u8>| id.iter().map(|byte| format!("{byte:02x}")).collect();
                let module = Module {
                    path: mapping
                        .name
                        .strip_suffix(" (deleted)")
                        .unwrap_or(&mapping.name)
                        .into(),
                    build_id: file.build_id.as_ref().map(hex),
                    inode: mapping.inode,
                    mapping: format!("{:x}-{:x}", mapping.range.start, mapping.range.end),
                };
                self.present.push((file.clone(), module));
            }
        }
        self.loaded = loaded;
    }

    /// For a sample since the look before the last. None if it could be in either of two files.
    pub fn find(&self, address: u64) -> Option<(&Module, u64)> {
        let all = self.present.iter().chain(&self.gone);
        let mut holders = all.filter(|(file, _)| file.code.contains(&address));
        match (holders.next(), holders.next()) {
            (Some((file, module)), None) => Some((module, address.wrapping_sub(file.bias))),
            _ => None,
        }
    }
}
