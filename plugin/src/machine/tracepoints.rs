//! The kernel's tracepoints, as tracefs describes them.

use super::{number, read};

const ROOTS: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];

/// A tracepoint's id, and the layout of its records.
pub(crate) struct Tracepoint {
    pub id: u64,
    format: String,
}

impl Tracepoint {
    /// `name` is like `sched/sched_switch`. None if tracefs is not mounted, or is closed to us.
    pub fn find(name: &str) -> Option<Self> {
        let format =
            (ROOTS.iter()).find_map(|root| read(format!("{root}/events/{name}/format")))?;
        let id = format.lines().find_map(|line| line.strip_prefix("ID:"));
        Some(Self {
            id: number(id?)?,
            format,
        })
    }

    /// Where a field is in a record. `declaration` is like `char next_comm[16]`.
    pub fn offset_of(&self, declaration: &str) -> Option<usize> {
        let (_, rest) = self.format.split_once(&format!("field:{declaration};"))?;
        let (offset, _) = rest.trim_start().strip_prefix("offset:")?.split_once(';')?;
        offset.parse().ok()
    }
}
