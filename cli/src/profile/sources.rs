//! The source files of one binary.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use perfmon_cli::recording::profile::Frame;

use super::files::{HostFiles, open_own};

const LARGEST_SOURCE: u64 = 16 << 20;

pub struct Sources<'a> {
    host: HostFiles,
    /// The user's own copy of the tree.
    folder: Option<&'a Path>,
    built: SystemTime,
    files: BTreeMap<String, Option<Vec<String>>>,
}

impl<'a> Sources<'a> {
    pub fn new(host: HostFiles, folder: Option<&'a Path>, built: SystemTime) -> Self {
        Self {
            host,
            folder,
            built,
            files: BTreeMap::new(),
        }
    }

    /// A frame's place, and its text if the file is at hand.
    pub fn line(&mut self, frame: &Frame) -> Option<String> {
        let (place, path) = (frame.place()?, frame.path.as_ref()?);
        if !self.files.contains_key(path) {
            let file = self
                .in_folder(Path::new(path))
                .or_else(|| self.in_host(Path::new(path)));
            self.files.insert(path.clone(), file.and_then(lines));
        }
        let text = self.files[path]
            .as_ref()
            .and_then(|lines| lines.get(frame.line? as usize - 1));
        Some(
            format!("{place}  {}", text.map_or("", String::as_str))
                .trim_end()
                .into(),
        )
    }

    pub fn missing(&self) -> impl Iterator<Item = &String> {
        let missing = self.files.iter().filter(|(_, lines)| lines.is_none());
        missing.map(|(path, _)| path)
    }

    /// By the longest end of its path that is there. No `..` leads out of the folder.
    fn in_folder(&self, path: &Path) -> Option<File> {
        let names = names(path);
        let folder = self.folder?;
        (0..names.len())
            .find_map(|first| open_own(&folder.join(PathBuf::from_iter(&names[first..]))).ok())
    }

    /// A file that has been edited since the build would put other text beside the samples.
    fn in_host(&self, path: &Path) -> Option<File> {
        let file = self.host.open(path).ok()?;
        (file.metadata().ok()?.modified().ok()? <= self.built).then_some(file)
    }
}

/// A path's folders and its file, with each `..` applied.
pub fn names(path: &Path) -> Vec<&OsStr> {
    let mut names = Vec::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => names.push(name),
            Component::ParentDir => _ = names.pop(),
            _ => {}
        }
    }
    names
}

fn lines(file: File) -> Option<Vec<String>> {
    let mut bytes = Vec::new();
    file.take(LARGEST_SOURCE).read_to_end(&mut bytes).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    Some(
        text.lines()
            .map(|line| line.trim().replace('\t', " "))
            .collect(),
    )
}
