//! Opens the files that a host names: in its root, and with no more than its rights.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use perfmon_plugin::internal::Client;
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
}

struct Rights {
    root: OwnedFd,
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
                .and_then(|user| Rights::read(process, user))
                .map(Arc::new),
        }
    }

    /// A regular file, by the host's name for it.
    pub fn open(&self, path: &Path) -> Option<File> {
        let (rights, path) = (self.rights.clone()?, path.to_owned());
        let (sender, receiver) = mpsc::channel();
        // Rights belong to a thread, and this one cannot take its own back.
        let open = move || sender.send(rights.assume().ok().and_then(|()| rights.open(&path)));
        thread::Builder::new().spawn(open).ok()?;
        receiver.recv_timeout(PATIENCE).ok()?
    }

    /// The host's program, and the file behind one of its mappings. They may have no name any more.
    pub fn loaded(&self, mapping: &str) -> impl Iterator<Item = File> + use<> {
        let is_a_range = mapping
            .chars()
            .all(|letter| letter.is_ascii_hexdigit() || letter == '-');
        let names = [
            Some("exe".into()),
            is_a_range.then(|| format!("map_files/{mapping}")),
        ];
        let process = self.process;
        let paths = names
            .into_iter()
            .filter_map(move |name| Some(format!("/proc/{}/{}", process?, name?)));
        paths.filter_map(|path| open_own(Path::new(&path)))
    }
}

/// A regular file, with this program's own rights.
pub fn open_own(path: &Path) -> Option<File> {
    open_if_regular(&rustix::fs::open(path, LOCATE, Mode::empty()).ok()?)
}

/// The kernel's own files look regular, but have no size.
fn open_if_regular(located: &OwnedFd) -> Option<File> {
    let path = PathBuf::from(format!("/proc/self/fd/{}", located.as_raw_fd()));
    let about = path.metadata().ok()?;
    if !about.is_file() || !(1..=LARGEST_FILE).contains(&about.len()) {
        return None;
    }
    File::open(path).ok()
}

impl Rights {
    /// A host that this program cannot look into has the ids of its socket, and this program's root.
    fn read(process: Option<i32>, (user, group): (u32, u32)) -> Option<Self> {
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
        let mut roots = own("root").into_iter().chain(["/".into()]);
        Some(Self {
            root: roots.find_map(|root| rustix::fs::open(root, LOCATE, Mode::empty()).ok())?,
            // The last of each is the one for files.
            user: Uid::from_raw(numbers("Uid:").next_back().unwrap_or(user)),
            group: Gid::from_raw(numbers("Gid:").next_back().unwrap_or(group)),
            groups: numbers("Groups:").map(Gid::from_raw).collect(),
            capabilities,
        })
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

    fn open(&self, path: &Path) -> Option<File> {
        let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let located = match rustix::fs::openat2(&self.root, path, LOCATE, Mode::empty(), within) {
            // Before Linux 5.6 a link may lead out of the root, though only with the host's rights.
            Err(Errno::NOSYS) => {
                let relative = path.strip_prefix("/").unwrap_or(path);
                rustix::fs::openat(&self.root, relative, LOCATE, Mode::empty())
            }
            located => located,
        };
        open_if_regular(&located.ok()?)
    }
}
