//! Another process, as `/proc` shows it. Nothing here changes it.

pub mod image;
pub mod room;

use std::fmt;
use std::fs;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;

use perfmon_plugin::internal::attach::SOCKET_THREAD;
use perfmon_plugin::internal::maps::{self, Mapping};
use perfmon_plugin::internal::text::printable;
use serde::Serialize;

/// What DPDK has called the thread that waits for interrupts.
const INTERRUPT_THREADS: [&str; 2] = ["eal-intr-thread", "dpdk-intr"];

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Vpp,
    Dpdk,
    /// Any other that has linked the library.
    Own,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Vpp => "VPP",
            Self::Dpdk => "DPDK",
            Self::Own => "own",
        })
    }
}

pub struct Process {
    pub pid: i32,
    /// Its program's.
    pub name: String,
    /// Their ids and names.
    threads: Vec<(i32, String)>,
    status: String,
}

fn text(path: PathBuf) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned())
}

/// The entries of a folder that are numbers.
fn numbers(folder: PathBuf) -> io::Result<impl Iterator<Item = i32>> {
    Ok(fs::read_dir(folder)?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()))
}

impl Process {
    /// `id` may be that of any of its threads.
    pub fn open(id: i32) -> io::Result<Self> {
        let mut process = Self {
            pid: id,
            name: String::new(),
            threads: Vec::new(),
            status: String::new(),
        };
        process.status = process.read("status")?;
        process.pid = process.number("Tgid").map_or(id, |pid| pid as i32);
        let name_of = |tid| {
            Some((
                tid,
                process
                    .read(&format!("task/{tid}/comm"))
                    .ok()?
                    .trim_end_matches('\n')
                    .into(),
            ))
        };
        process.threads = numbers(process.path("task"))?.filter_map(name_of).collect();
        let arguments = process.read("cmdline")?;
        let program = arguments
            .split('\0')
            .next()
            .and_then(|path| path.rsplit('/').next());
        let name = program
            .filter(|name| !name.is_empty())
            .or(process.field("Name"));
        process.name = name.unwrap_or_default().into();
        Ok(process)
    }

    /// Every dataplane that this user can see, by its id.
    pub fn dataplanes() -> Vec<Self> {
        let all = numbers("/proc".into()).into_iter().flatten();
        // Each has a thread besides its first, or else is a VPP, whose first has a name of its own.
        let may_be_one = |pid: &i32| {
            fs::metadata(format!("/proc/{pid}/task")).is_ok_and(|tasks| tasks.nlink() > 3)
                || fs::read(format!("/proc/{pid}/comm"))
                    .is_ok_and(|name| name.ends_with(b"_main\n"))
        };
        let opened = all
            .filter(may_be_one)
            .filter_map(|pid| Self::open(pid).ok());
        let mut found = Vec::from_iter(opened.filter(|process| process.kind().is_some()));
        found.sort_by_key(|process| process.pid);
        found
    }

    pub fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid).into()
    }

    pub fn read(&self, name: &str) -> io::Result<String> {
        text(self.path(name))
    }

    /// One of its status, as that was at first.
    pub fn field(&self, name: &str) -> Option<&str> {
        let mut lines = self.status.lines();
        Some(
            lines
                .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?
                .trim(),
        )
    }

    /// The first number of such a field.
    pub fn number(&self, name: &str) -> Option<u64> {
        self.field(name)?.split_whitespace().next()?.parse().ok()
    }

    pub fn thread(&self, is_it: impl Fn(&str) -> bool) -> Option<i32> {
        self.threads
            .iter()
            .find(|(_, name)| is_it(name))
            .map(|(tid, _)| *tid)
    }

    pub fn thread_ids(&self) -> impl Iterator<Item = i32> {
        self.threads.iter().map(|(tid, _)| *tid)
    }

    pub fn interrupt_thread(&self) -> Option<i32> {
        self.thread(|name| INTERRUPT_THREADS.contains(&name))
    }

    /// By its threads' names, which anyone may read. None if it is no dataplane.
    pub fn kind(&self) -> Option<Kind> {
        let first = self.field("Name")?;
        if first == "vpp_main" || first.ends_with("_main") && self.name == "vpp" {
            Some(Kind::Vpp)
        } else if self.interrupt_thread().is_some() {
            Some(Kind::Dpdk)
        } else {
            self.is_listening().then_some(Kind::Own)
        }
    }

    pub fn is_listening(&self) -> bool {
        self.thread(|name| name == SOCKET_THREAD).is_some()
    }

    /// Whether it listens on a socket that this user can find.
    pub fn can_be_asked(&self) -> bool {
        self.is_listening() && self.socket().is_ok_and(|socket| socket.is_some())
    }

    /// Whether it has other files than this program has.
    pub fn is_in_a_container(&self) -> Option<bool> {
        let identity = |path| fs::metadata(path).ok().map(|root| (root.dev(), root.ino()));
        Some(identity(self.path("root"))? != identity("/".into())?)
    }

    /// Each descriptor's number, and what it says that it is open on.
    pub fn descriptors(&self) -> io::Result<impl Iterator<Item = (i32, PathBuf)>> {
        let target = |number| {
            Some((
                number,
                fs::read_link(self.path(&format!("fd/{number}"))).ok()?,
            ))
        };
        Ok(numbers(self.path("fd"))?.filter_map(target))
    }

    /// A path by which its socket can be reached from here, and the one that it has itself.
    ///
    /// The library keeps a descriptor of the socket's file, which is open neither to read nor to write.
    pub fn socket(&self) -> io::Result<Option<(PathBuf, PathBuf)>> {
        let mut files = self
            .descriptors()?
            .filter(|(_, target)| target.is_absolute());
        Ok(files.find_map(|(number, target)| {
            let link = self.path(&format!("fd/{number}"));
            let is_it = fs::symlink_metadata(&link).ok()?.mode() & 0o600 == 0
                && fs::metadata(&link).ok()?.file_type().is_socket();
            is_it.then_some((link, target))
        }))
    }

    pub fn mappings(&self) -> io::Result<Vec<Mapping>> {
        Ok(maps::of(self.pid)?.collect())
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", printable(&self.name), self.pid)
    }
}
