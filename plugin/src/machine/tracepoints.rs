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

    /// Where a field is in a record. `start` begins its declaration, like `char next_comm[`.
    pub fn offset_of(&self, start: &str) -> Option<usize> {
        let (_, rest) = self.format.split_once(&format!("field:{start}"))?;
        let (_, rest) = rest.split_once("offset:")?;
        rest.split_once(';')?.0.parse().ok()
    }
}
