//! Opens the files that a host names: in its root, and with no more than its rights.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use perfmon_plugin::internal::snapshot::samples::Module;
use perfmon_plugin::internal::{Client, maps};
use rustix::fs::{Gid, Mode, OFlags, ResolveFlags, Uid};
use rustix::io::Errno;
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

const LARGEST_FILE: u64 = 4 << 30;
/// A host may have mounted a file system that never answers.
const PATIENCE: Duration = Duration::from_secs(5);
/// Finds a file without opening it, which a device might act on.
const LOCATE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

#[derive(Clone)]
pub struct HostFiles {
    /// The host's, as this program sees it.
    process: Option<i32>,
    rights: Option<Arc<Rights>>,
    root: Option<Arc<OwnedFd>>,
}

struct Rights {
    user: Uid,
    group: Gid,
    groups: Vec<Gid>,
    capabilities: CapabilitySet,
}

impl HostFiles {
    pub fn of(client: &Client) -> Self {
        let process = client.host_process();
        Self {
            process,
            rights: client
                .host_user()
                .map(|user| Rights::read(process, user))
                .map(Arc::new),
            // A host that this program cannot look into has this program's root.
            root: process
                .and_then(|process| locate(&format!("/proc/{process}/root")))
                .or_else(|| locate("/")),
        }
    }

    /// A regular file, by the host's name for it.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        let (rights, root) = self
            .rights
            .clone()
            .zip(self.root.clone())
            .ok_or(ErrorKind::PermissionDenied)?;
        let (path, (sender, receiver)) = (path.to_owned(), mpsc::channel());
        // Rights belong to a thread, and this one cannot take its own back.
        let open = move || sender.send(rights.assume().and_then(|()| open_within(&root, &path)));
        thread::Builder::new().spawn(open)?;
        receiver
            .recv_timeout(PATIENCE)
            .map_err(|_| ErrorKind::TimedOut)?
    }

    /// What the kernel says is mapped where the host has this file.
    pub fn mapped(&self, module: &Module) -> Option<Mapped> {
        let (start, _) = module.mapping.split_once('-')?;
        let (process, address) = (self.process?, u64::from_str_radix(start, 16).ok()?);
        let mapping = maps::of(process)
            .ok()?
            .find(|mapping| mapping.range.contains(&address))?;
        let Range { start, end } = mapping.range;
        Some(Mapped {
            inode: mapping.inode,
            path: mapping.name.into(),
            files: Self {
                root: locate("/"),
                ..self.clone()
            },
            links: [
                format!("/proc/{process}/exe"),
                format!("/proc/{process}/map_files/{start:x}-{end:x}"),
            ],
        })
    }

    /// The names that a compiler in the host has given to its code, in perf's format.
    pub fn perf_map(&self) -> Option<File> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process?)).ok()?;
        let ids = status
            .lines()
            .find_map(|line| line.strip_prefix("NSpid:"))?;
        self.open(Path::new(&format!(
            "/tmp/perf-{}.map",
            ids.split_whitespace().next_back()?
        )))
        .ok()
    }
}

/// A file that the host has mapped. It may be outside the host's root, or have no name any more.
pub struct Mapped {
    pub inode: u64,
    /// From this program's root, which is that of `files`.
    pub path: PathBuf,
    pub files: HostFiles,
    /// The kernel's links to the host's program and to this file.
    pub links: [String; 2],
}

fn locate(path: &str) -> Option<Arc<OwnedFd>> {
    rustix::fs::open(path, LOCATE, Mode::empty())
        .ok()
        .map(Arc::new)
}

/// A regular file, with this program's own rights.
pub fn open_own(path: &Path) -> io::Result<File> {
    open_if_regular(&rustix::fs::open(path, LOCATE, Mode::empty())?)
}

fn open_within(root: &OwnedFd, path: &Path) -> io::Result<File> {
    let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    let located = match rustix::fs::openat2(root, path, LOCATE, Mode::empty(), within) {
        // Before Linux 5.6 a link may lead out of the root, though only with the host's rights.
        Err(Errno::NOSYS) => {
            let relative = path.strip_prefix("/").unwrap_or(path);
            rustix::fs::openat(root, relative, LOCATE, Mode::empty())
        }
        located => located,
    };
    open_if_regular(&located?)
}

/// The kernel's own files look regular, but have no size.
fn open_if_regular(located: &OwnedFd) -> io::Result<File> {
    let path = PathBuf::from(format!("/proc/self/fd/{}", located.as_raw_fd()));
    let about = path.metadata()?;
    if !about.is_file() || !(1..=LARGEST_FILE).contains(&about.len()) {
        return Err(io::Error::other("it is no regular file of 1 byte to 4 GiB"));
    }
    File::open(path)
}

impl Rights {
    /// A host that this program cannot look into has the ids of its socket.
    fn read(process: Option<i32>, (user, group): (u32, u32)) -> Self {
        let folder = process.map(|process| PathBuf::from(format!("/proc/{process}")));
        let own = |name| folder.as_ref().map(|folder| folder.join(name));
        let status = own("status")
            .and_then(|path| fs::read(path).ok())
            .unwrap_or_default();
        let status = String::from_utf8_lossy(&status);
        let field = |name| {
            status
                .lines()
                .find_map(|line| line.strip_prefix(name))
                .unwrap_or("")
        };
        let numbers = |name| {
            field(name)
                .split_whitespace()
                .filter_map(|id| id.parse::<u32>().ok())
        };
        let namespace = |path: PathBuf| path.metadata().ok().map(|link| link.ino());
        let is_in_own_namespace =
            own("ns/user").and_then(namespace) == namespace("/proc/self/ns/user".into());
        let capabilities = match u64::from_str_radix(field("CapEff:").trim(), 16) {
            Ok(bits) if is_in_own_namespace => CapabilitySet::from_bits_retain(bits),
            _ => CapabilitySet::empty(),
        };
        Self {
            // The last of each is the one for files.
            user: Uid::from_raw(numbers("Uid:").next_back().unwrap_or(user)),
            group: Gid::from_raw(numbers("Gid:").next_back().unwrap_or(group)),
            groups: numbers("Groups:").map(Gid::from_raw).collect(),
            capabilities,
        }
    }

    /// For the calling thread alone.
    fn assume(&self) -> io::Result<()> {
        if rustix::process::geteuid() != self.user {
            rustix::thread::set_thread_groups(&self.groups)?;
            rustix::thread::set_thread_res_gid(self.group, self.group, self.group)?;
            rustix::thread::set_thread_res_uid(self.user, self.user, self.user)?;
        }
        let mut own = capabilities(None)?;
        own.effective &= self.capabilities;
        Ok(set_capabilities(None, own)?)
    }
}
