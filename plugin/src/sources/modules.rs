//! Turns an address in this process into a file and an address in that, as of the time of its record.

use std::ops::Range;

use crate::machine::maps::{self, Mapping};
use crate::snapshot::samples::{Address, Files, Module};
use crate::sys::loader::{self, Changes, Loaded};

/// A file that is loaded at yet another address after so many has no name.
const MOST_FILES: usize = 4096;
const DELETED: &str = " (deleted)";

/// The number of a look at the loader's list.
pub(super) type Look = u64;

struct File {
    loaded: Loaded,
    module: Module,
    /// The first look that found it in its latest stay, and the first that did not.
    seen: Range<Look>,
    /// Just before this look, a file that no look has seen may have been in its place.
    doubted: Look,
}

/// Every file that has been seen, by its number.
#[derive(Default)]
pub(super) struct Modules {
    files: Vec<File>,
    /// All their code, in order and with no overlap, with the numbers of those that have had a part.
    code: Vec<(Range<u64>, Vec<u16>)>,
    changes: Changes,
    look: Look,
    /// The latest look that has missed a file. One that is found later may have that file's place.
    missed: Look,
}

impl Modules {
    /// Looks again.
    pub fn refresh(&mut self) -> Look {
        self.look += 1;
        if let Some((changes, loaded)) = loader::loaded_since(self.changes) {
            self.add_unknown(&loaded, changes);
            let loads = changes.loads - self.changes.loads;
            self.update(&loaded, if self.look == 1 { 0 } else { loads });
            self.changes = changes;
        }
        self.look
    }

    /// `loads` have been made since the last look.
    fn update(&mut self, loaded: &[Loaded], loads: u64) {
        let (look, mut arrivals) = (self.look, 0);
        for file in &mut self.files {
            match (file.seen.contains(&look), loaded.contains(&file.loaded)) {
                (true, false) => file.seen.end = look,
                (false, true) => (file.seen, arrivals) = (look..Look::MAX, arrivals + 1),
                _ => {}
            }
        }
        if arrivals < loads {
            self.missed = look;
            let stayed = stayed(loaded, loads);
            let others = self
                .files
                .iter_mut()
                .filter(|file| !stayed.contains(&file.loaded));
            others.for_each(|file| file.doubted = look);
        }
    }

    /// Reading the mappings can hold up a page fault, so that waits for a new file.
    fn add_unknown(&mut self, loaded: &[Loaded], changes: Changes) {
        let is_unknown = |new: &&Loaded| self.files.iter().all(|file| file.loaded != **new);
        let room = MOST_FILES - self.files.len();
        let unknown = Vec::from_iter(loaded.iter().filter(is_unknown).take(room));
        if unknown.is_empty() {
            return;
        }
        // A host may have no /proc in its root.
        let mappings = Vec::from_iter(maps::own().into_iter().flatten());
        // Otherwise the mapping at a file's address may already be another's.
        let later = loader::loaded_since(changes);
        let has_stayed = |file: &&Loaded| {
            later
                .as_ref()
                .is_none_or(|(now, list)| stayed(list, now.loads - changes.loads).contains(file))
        };
        self.add(unknown.into_iter().filter(has_stayed), &mappings);
    }

    fn add<'a>(&mut self, new: impl Iterator<Item = &'a Loaded>, mappings: &[Mapping]) {
        self.files.extend(new.map(|loaded| File {
            module: describe(loaded, mappings),
            loaded: loaded.clone(),
            seen: 0..0,
            doubted: self.missed,
        }));
        let numbered = self.files.iter().zip(0..);
        self.code =
            Vec::from_iter(numbered.map(|(file, number)| (file.loaded.code.clone(), vec![number])));
        self.code.sort_by_key(|(range, _)| range.start);
        self.code.dedup_by(|(next, more), (range, numbers)| {
            let overlaps = next.start < range.end;
            if overlaps {
                range.end = range.end.max(next.end);
                numbers.append(more);
            }
            overlaps
        });
    }

    /// The files whose code has been at or near an address. It is asked of every word of every stack.
    #[inline]
    fn near(&self, address: u64) -> Option<&[u16]> {
        if address < self.code.first()?.0.start || address >= self.code.last()?.0.end {
            return None;
        }
        let (range, numbers) =
            &self.code[self.code.partition_point(|(range, _)| range.end <= address)];
        (range.start <= address).then_some(numbers)
    }

    #[inline]
    pub fn may_be_code(&self, address: u64) -> bool {
        self.near(address).is_some()
    }

    /// For a record that was made after this look. None if it could be in either of two files.
    pub fn find(&self, address: u64, since: Look) -> Option<Address> {
        let (file, found) = self.only(address, |file| file.seen.end > since)?;
        (file.doubted <= since).then_some(found)
    }

    /// In the file that was there from one look to another. Both may have seen it although another
    /// had its place between them.
    pub fn find_throughout(&self, address: u64, [first, last]: [Look; 2]) -> Option<Address> {
        let was_there = |file: &File| {
            file.seen.contains(&first) && file.seen.contains(&last) && file.doubted <= first
        };
        Some(self.only(address, was_there)?.1)
    }

    /// In the file whose code the kernel says it has mapped there.
    pub fn find_mapped(&self, address: u64, range: &Range<u64>, inode: u64) -> Option<Address> {
        let is_it = |file: &File| {
            let code = &file.loaded.code;
            file.module.inode == inode && range.start <= code.start && code.end <= range.end
        };
        Some(self.only(address, is_it)?.1)
    }

    fn only(&self, address: u64, test: impl Fn(&File) -> bool) -> Option<(&File, Address)> {
        let all = self
            .near(address)?
            .iter()
            .map(|&number| (&self.files[usize::from(number)], number));
        let mut holders = all.filter(|(file, _)| file.loaded.code.contains(&address) && test(file));
        let (file, number) = holders.next()?;
        let found = Address::new(Some(number), address.wrapping_sub(file.loaded.bias));
        holders.next().is_none().then_some((file, found))
    }

    pub fn module(&self, number: u16) -> &Module {
        &self.files[usize::from(number)].module
    }

    /// Those with these numbers.
    pub fn files(&self, numbers: impl IntoIterator<Item = u16>) -> Files {
        let mut files = Files::new();
        for number in numbers {
            files
                .entry(number)
                .or_insert_with(|| self.module(number).clone());
        }
        files
    }
}

/// Those of a list that no load of the latest so many can have brought. Each goes to the end, and
/// the program, the loader, the C library and this one are never loaded again.
fn stayed(list: &[Loaded], loads: u64) -> &[Loaded] {
    let own = [describe as *const (), libc::getpid as *const ()].map(|code| code.addr() as u64);
    let is_lasting = |file: &Loaded| {
        file.path.contains("/ld-linux") || own.iter().any(|code| file.code.contains(code))
    };
    let lasting = list
        .iter()
        .rposition(is_lasting)
        .map_or(1, |place| place + 1);
    &list[..list
        .len()
        .saturating_sub(loads as usize)
        .max(lasting)
        .min(list.len())]
}

/// The kernel's name for a file comes from its last segment that still has one, since the code
/// may have been moved to huge pages.
fn describe(loaded: &Loaded, mappings: &[Mapping]) -> Module {
    let named = loaded.segments.iter().rev().filter_map(|segment| {
        let after = mappings.partition_point(|mapping| mapping.range.end <= segment.start);
        let mapping = mappings.get(after)?;
        let has_name = mapping.inode != 0 || mapping.name == "[vdso]";
        (mapping.range.start <= segment.start && has_name).then_some(mapping)
    });
    let (path, inode, range) = match named.min_by_key(|mapping| mapping.name.ends_with(DELETED)) {
        Some(Mapping {
            name, inode, range, ..
        }) => (name.strip_suffix(DELETED).unwrap_or(name), *inode, range),
        None if loaded.path.starts_with("linux-vdso") => ("[vdso]", 0, &loaded.code),
        None => (
            &*loaded.path,
            0,
            loaded.segments.last().unwrap_or(&loaded.code),
        ),
    };
    let hex = |id: &Vec<u8>| id.iter().map(|byte| format!("{byte:02x}")).collect();
    Module {
        path: path.into(),
        build_id: loaded.build_id.as_ref().map(hex),
        inode,
        mapping: format!("{:x}-{:x}", range.start, range.end),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One look for each list, with the loads that were made before it. A file is a name and a page.
    fn after(lists: &[(&[(&str, u64)], u64)]) -> Modules {
        let mut modules = Modules::default();
        for (list, loads) in lists {
            let loaded = list.iter().map(|&(path, page)| Loaded {
                bias: page << 12,
                code: page << 12..(page + 1) << 12,
                segments: Vec::new(),
                path: path.into(),
                build_id: None,
            });
            modules.look += 1;
            let loaded = Vec::from_iter(loaded);
            let new = Vec::from_iter(
                loaded
                    .iter()
                    .filter(|new| modules.files.iter().all(|file| file.loaded != **new)),
            );
            modules.add(new.into_iter(), &[]);
            modules.update(&loaded, *loads);
        }
        modules
    }

    fn name(modules: &Modules, page: u64, since: Look) -> Option<&str> {
        let number = modules.find(page << 12, since)?.module()?;
        Some(&modules.module(number).path)
    }

    #[test]
    fn an_address_that_two_files_have_had_is_named_only_between_the_changes() {
        let modules = after(&[(&[("main", 1), ("a", 2)], 0), (&[("main", 1), ("b", 2)], 1)]);
        assert_eq!(name(&modules, 1, 1), Some("main"));
        assert_eq!(
            [name(&modules, 2, 1), name(&modules, 2, 2)],
            [None, Some("b")]
        );
    }

    #[test]
    fn a_file_that_came_and_went_unseen_leaves_no_name_to_another() {
        let list = [("main", 1), ("libc", 2), ("a", 3), ("b", 4)];
        let modules = after(&[(&list, 0), (&list, 2)]);
        assert_eq!(
            [name(&modules, 2, 1), name(&modules, 4, 1)],
            [Some("libc"), None]
        );
        assert_eq!(name(&modules, 4, 2), Some("b"));
    }

    #[test]
    fn a_new_file_does_not_name_what_an_unseen_one_ran_before_it() {
        let main = ("main", 1);
        let modules = after(&[(&[main], 0), (&[main], 1), (&[main, ("a", 2)], 1)]);
        assert_eq!(
            [name(&modules, 2, 1), name(&modules, 2, 2)],
            [None, Some("a")]
        );
    }

    #[test]
    fn a_file_that_left_and_came_back_was_not_there_throughout() {
        let list = [("main", 1), ("a", 2)];
        let modules = after(&[(&list, 0), (&list, 2), (&list, 0)]);
        let is_named = |looks| modules.find_throughout(2 << 12, looks).is_some();
        assert_eq!([is_named([1, 2]), is_named([2, 3])], [false, true]);
    }
}
