//! Turns an address in this process into a file and an address in that.

use std::fmt::Write;
use std::fs::File;
use std::io::{BufRead, BufReader};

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
        let is_gone = |(it, _): &mut (Loaded, Module)| !loaded.contains(it);
        self.gone = self.present.extract_if(.., is_gone).collect();
        if loaded == self.loaded {
            return;
        }
        // Without a descriptor to spare, the next look tries again.
        let Ok(file) = File::open("/proc/self/maps") else {
            return;
        };
        for line in BufReader::new(file).split(b'\n').map_while(Result::ok) {
            let is_new = |it: &&Loaded| self.present.iter().all(|known| known.0 != **it);
            let found = parse(&String::from_utf8_lossy(&line), &loaded);
            let found = found.filter(|(it, _)| is_new(it));
            self.present
                .extend(found.map(|(it, module)| (it.clone(), module)));
        }
        self.loaded = loaded;
    }

    /// For a sample since the look before the last. None if it could be in either of two files.
    pub fn find(&self, address: u64) -> Option<(&Module, u64)> {
        let all = self.present.iter().chain(&self.gone);
        let mut holders = all.filter(|(it, _)| it.code.contains(&address));
        let (loaded, module) = holders.next().filter(|_| holders.next().is_none())?;
        Some((module, address.wrapping_sub(loaded.bias)))
    }
}

/// A line of `/proc/self/maps`, if it has the start of a loaded file's code.
fn parse<'a>(line: &str, loaded: &'a [Loaded]) -> Option<(&'a Loaded, Module)> {
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let [start, end] = [start, end].map(|hex| u64::from_str_radix(hex, 16).unwrap_or(0));
    let loaded = loaded
        .iter()
        .find(|it| (start..end).contains(&it.code.start))?;
    let hex = |id: &Vec<u8>| {
        id.iter().fold(String::new(), |mut text, byte| {
            let _ = write!(text, "{byte:02x}");
            text
        })
    };
    let inode = fields.nth(3)?.parse().ok()?;
    let path = fields.next()?.trim_start();
    let module = Module {
        path: path.strip_suffix(" (deleted)").unwrap_or(path).into(),
        build_id: loaded.build_id.as_ref().map(hex),
        inode,
        mapping: format!("{start:x}-{end:x}"),
    };
    Some((loaded, module))
}
