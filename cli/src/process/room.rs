//! How much more memory another process may take.

use std::fs;
use std::path::{Path, PathBuf};

use super::Process;

/// The bytes that one limit leaves, and how to get more.
pub struct Room {
    pub bytes: u64,
    pub remedy: &'static str,
}

const CAP_IPC_LOCK: u64 = 1 << 14;

/// The number after a line's beginning.
fn number_after(text: &str, beginning: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(beginning))?;
    rest.split_whitespace().next()?.parse().ok()
}

impl Process {
    /// Under the tightest of its limits, if it has any.
    pub fn room(&self) -> Option<Room> {
        let limits = self.read("limits").unwrap_or_default();
        let left = |limit, used| {
            Some(number_after(&limits, limit)?.saturating_sub(1024 * self.number(used)?))
        };
        let capabilities = self
            .field("CapEff")
            .and_then(|bits| u64::from_str_radix(bits, 16).ok());
        let is_locking = self.number("VmLck") > Some(0)
            && capabilities.is_some_and(|bits| bits & CAP_IPC_LOCK == 0);
        let machine = fs::read_to_string("/proc/meminfo")
            .ok()
            .and_then(|text| number_after(&text, "MemAvailable:"));
        let rooms = [
            (
                left("Max address space", "VmSize"),
                "raise its limit with `prlimit --as`",
            ),
            (
                left("Max data size", "VmData"),
                "raise its limit with `prlimit --data`",
            ),
            (
                left("Max locked memory", "VmLck").filter(|_| is_locking),
                "raise its limit with `prlimit --memlock`",
            ),
            (
                self.room_in_cgroups(),
                "raise the memory limit of its cgroup or container",
            ),
            (
                machine.map(|kilobytes| 1024 * kilobytes),
                "free some of the machine's",
            ),
        ];
        let rooms = rooms.into_iter().filter_map(|(bytes, remedy)| {
            Some(Room {
                bytes: bytes?,
                remedy,
            })
        });
        rooms.min_by_key(|room| room.bytes)
    }

    /// The kernel takes back cached files before it kills anything.
    fn room_in_cgroups(&self) -> Option<u64> {
        let groups = self.read("cgroup").ok()?;
        let rooms = groups.lines().filter_map(|line| {
            let [_, controllers, path] = Vec::from_iter(line.splitn(3, ':'))[..] else {
                return None;
            };
            let (root, [limit, used, cached]) = match controllers {
                "" => (
                    "/sys/fs/cgroup",
                    ["memory.max", "memory.current", "inactive_file "],
                ),
                "memory" => (
                    "/sys/fs/cgroup/memory",
                    [
                        "memory.limit_in_bytes",
                        "memory.usage_in_bytes",
                        "total_inactive_file ",
                    ],
                ),
                _ => return None,
            };
            let room = |folder: &Path| {
                let number = |file, beginning| {
                    number_after(&fs::read_to_string(folder.join(file)).ok()?, beginning)
                };
                let used =
                    number(used, "")?.saturating_sub(number("memory.stat", cached).unwrap_or(0));
                Some(number(limit, "")?.saturating_sub(used))
            };
            let own = PathBuf::from(format!("{root}{path}"));
            own.ancestors().filter_map(room).min()
        });
        rooms.min()
    }

    /// How many more it may open.
    pub fn spare_descriptors(&self) -> Option<u64> {
        let limit = number_after(&self.read("limits").ok()?, "Max open files")?;
        Some(limit.saturating_sub(self.descriptors().ok()?.count() as u64))
    }
}
