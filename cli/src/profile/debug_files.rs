//! Finds the debug files that go with a binary, wherever gdb would look, and notes why any is not used.

use std::cell::RefCell;
use std::env;
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use super::binary::{Binary, hex};
use super::files::{HostFiles, open_own};

const SYSTEM_FOLDER: &str = "/usr/lib/debug";
const MOST_PROBLEMS: usize = 3;

/// Whose rights a file is opened with.
enum Place {
    Own(PathBuf),
    Hosts(PathBuf),
}

pub struct DebugFiles {
    host: HostFiles,
    /// Each is a sentence without its full stop.
    problems: RefCell<Vec<String>>,
}

/// Those that the user names, and this machine's own.
fn own_folders() -> Vec<PathBuf> {
    let named = env::var_os("PERFMON_DEBUG_DIR").unwrap_or_default();
    let named = env::split_paths(&named).filter(|path| path != Path::new(""));
    named.chain([SYSTEM_FOLDER.into()]).collect()
}

/// Wherever debuginfod's client may keep what it has fetched.
fn caches() -> impl Iterator<Item = PathBuf> {
    [
        ("DEBUGINFOD_CACHE_PATH", ""),
        ("XDG_CACHE_HOME", "debuginfod_client"),
        ("HOME", ".cache/debuginfod_client"),
        ("HOME", ".debuginfod_client_cache"),
    ]
    .into_iter()
    .filter_map(|(variable, folder)| Some(Path::new(&env::var_os(variable)?).join(folder)))
}

fn places_by_id(id: &str) -> Vec<Place> {
    let Some((first, rest)) = id
        .split_at_checked(2)
        .filter(|_| id.bytes().all(|digit| digit.is_ascii_hexdigit()))
    else {
        return Vec::new();
    };
    let name = format!(".build-id/{first}/{rest}.debug");
    let own = own_folders().into_iter().map(|folder| folder.join(&name));
    // The client leaves an empty file where a server had none.
    let cached = caches().map(|cache| cache.join(id).join("debuginfo"));
    let cached = cached.filter(|path| path.metadata().is_ok_and(|about| about.len() > 0));
    let hosts = Place::Hosts(Path::new(SYSTEM_FOLDER).join(&name));
    own.chain(cached).map(Place::Own).chain([hosts]).collect()
}

impl DebugFiles {
    pub fn new(host: HostFiles) -> Self {
        Self {
            host,
            problems: RefCell::default(),
        }
    }

    pub fn note(&self, problem: String) {
        let mut problems = self.problems.borrow_mut();
        if problems.len() < MOST_PROBLEMS && !problems.contains(&problem) {
            problems.push(problem);
        }
    }

    pub fn problems(&self) -> Vec<String> {
        self.problems.borrow().clone()
    }

    /// If there is none, it notes those that were there and would not do.
    fn first(
        &self,
        places: impl IntoIterator<Item = Place>,
        is_it: impl Fn(&Binary) -> bool,
    ) -> Option<Binary> {
        let mut problems = Vec::new();
        for place in places {
            let (file, path) = match &place {
                Place::Own(path) => (open_own(path), path),
                Place::Hosts(path) => (self.host.open(path), path),
            };
            match file.and_then(|file| Binary::map(&file, path)) {
                Ok(binary) if is_it(&binary) => return Some(binary),
                Ok(_) => problems.push(format!("{} is of another build", path.display())),
                Err(error)
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
                Err(error) => problems.push(format!("{} cannot be read: {error}", path.display())),
            }
        }
        problems.into_iter().for_each(|problem| self.note(problem));
        None
    }

    /// The one to which a build's debug information was moved: by its build id, or its debug link.
    pub fn separate(&self, id: Option<&str>, binary: Option<&Binary>) -> Option<Binary> {
        let mut places = id.map(places_by_id).unwrap_or_default();
        let link = binary.and_then(|binary| {
            let (name, checksum) = binary.elf()?.gnu_debuglink().ok()??;
            Some((
                Path::new(OsStr::from_bytes(name)).file_name()?,
                binary.path.parent()?,
                checksum,
            ))
        });
        if let Some((name, folder, _)) = link {
            let mirror = folder.strip_prefix("/").unwrap_or(folder).join(name);
            let hosts = [
                folder.join(name),
                folder.join(".debug").join(name),
                Path::new(SYSTEM_FOLDER).join(&mirror),
            ];
            places.extend(
                hosts
                    .into_iter()
                    .filter(|path| binary.is_none_or(|own| own.path != *path))
                    .map(Place::Hosts),
            );
            // The host's own names must not lead out of the user's folders.
            let names = [Path::new(name), &mirror]
                .into_iter()
                .filter(|path| path.iter().all(|part| part != ".."));
            places.extend(names.flat_map(|name| {
                own_folders()
                    .into_iter()
                    .map(move |folder| Place::Own(folder.join(name)))
            }));
        }
        self.first(places, |found| match id {
            Some(id) => found.has_id(id),
            None => link.is_some_and(|(.., checksum)| found.checksum() == checksum),
        })
    }

    /// The one to which `dwz` has moved what several files have in common.
    pub fn shared(&self, binary: &Binary) -> Option<Binary> {
        let standard = binary.section(".debug_sup").ok()?;
        let (name, id) = match binary.elf()?.gnu_debugaltlink().ok()? {
            Some(link) => link,
            None => supplement(standard.bytes()).filter(|(name, _)| !name.is_empty())?,
        };
        let name = Path::new(OsStr::from_bytes(name));
        let mut places = vec![Place::Hosts(binary.path.parent()?.join(name))];
        // Packages put it under the system's folder, or link to it from elsewhere in that.
        let inside = name.iter().skip_while(|part| *part != ".dwz");
        if inside.clone().count() > 0 && inside.clone().all(|part| part != "..") {
            places.extend(
                own_folders()
                    .into_iter()
                    .map(|folder| Place::Own(folder.join(PathBuf::from_iter(inside.clone())))),
            );
        }
        places.extend(places_by_id(&hex(id)));
        let has_the_checksum = |found: &Binary| {
            found
                .section(".debug_sup")
                .is_ok_and(|own| supplement(own.bytes()).is_some_and(|(_, own)| own == id))
        };
        let found = self.first(places, |found| {
            found.has_id(&hex(id)) || has_the_checksum(found)
        });
        if found.is_none() {
            self.note(format!(
                "{}, to which dwz moved a part of its debug information, is missing",
                name.display()
            ));
        }
        found
    }

    /// The package of split debug information beside a file.
    pub fn package(&self, binary: &Binary) -> Option<Binary> {
        let path = binary.path.with_added_extension("dwp");
        let own = own_folders()
            .into_iter()
            .filter_map(|folder| Some(Place::Own(folder.join(path.file_name()?))));
        self.first([Place::Hosts(path.clone())].into_iter().chain(own), |_| {
            true
        })
    }

    /// The first of some files of one unit's split debug information that is of this build.
    pub fn split(&self, paths: [PathBuf; 2], is_it: impl Fn(&Binary) -> bool) -> Option<Binary> {
        let missing = format!(
            "{}, which has a part of its debug information, is missing",
            paths[0].display()
        );
        let known = self.problems.borrow().len();
        let found = self.first(paths.map(Place::Hosts), is_it);
        if found.is_none() && self.problems.borrow().len() == known {
            self.note(missing);
        }
        found
    }
}

/// DWARF 5's link to a shared file: a version, a flag, a name, and a checksum after its length.
fn supplement(section: &[u8]) -> Option<(&[u8], &[u8])> {
    let rest = section.get(3..)?;
    let end = rest.iter().position(|&byte| byte == 0)?;
    Some((&rest[..end], rest.get(end + 2..)?))
}
