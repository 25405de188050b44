//! Where a worker runs.

use crate::machine::{self, Machine};
use crate::snapshot::Place;
use crate::sys::thread;

/// The field of a task's `stat` that has its last CPU, counted from the end of its name.
const PROCESSOR: usize = 36;

pub(crate) fn place_of(tid: i32, machine: &Machine) -> Option<Place> {
    let allowed = thread::affinity(tid).ok()?;
    let is_pinned = allowed.len() == 1;
    let cpu = if is_pinned {
        *allowed.first()?
    } else {
        let stat = machine::read(format!("/proc/self/task/{tid}/stat"))?;
        let (_, fields) = stat.rsplit_once(')')?;
        fields.split_whitespace().nth(PROCESSOR)?.parse().ok()?
    };
    Some(Place {
        cpu,
        is_pinned,
        numa_node: machine.numa_node(cpu),
        smt_siblings: machine.siblings(cpu),
    })
}
