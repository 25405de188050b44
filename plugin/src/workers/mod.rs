//! The host's nodes, workers and gauges, and the library's own threads, which keep clear of them.

mod facts;
mod gauges;
mod nodes;
mod place;
mod services;

use crate::error::{Code, Error};
use crate::probe::{CurrentSpan, Progress};

pub(crate) use facts::{Facts, Interest, Reading};
pub(crate) use gauges::Baseline;
pub use gauges::{DropCounter, QueueGauge};
pub(crate) use nodes::{NameList, NodeNames};
pub(crate) use place::place_of;
pub(crate) use services::Services;

/// The most nodes.
pub const MAX_NODES: usize = 65_536;
/// The most workers at one time.
pub const MAX_WORKERS: usize = 1024;
/// The longest name of a node or a worker, in bytes.
pub const MAX_NAME: usize = 255;

/// Who a worker is.
#[derive(Clone)]
pub(crate) struct WorkerInfo {
    /// New for each attach.
    pub id: u64,
    pub name: String,
    /// The number that tables show.
    pub index: u32,
    /// Whether the host gave that, and so tells its workers apart by it.
    pub has_own_index: bool,
    /// Whether another thread has made it a worker, so that it may never call the hook.
    pub was_added: bool,
    pub tid: i32,
    pub current_span: CurrentSpan,
    pub progress: Progress,
}

/// `of` says what it names.
pub(crate) fn check_name(name: &str, of: &str) -> Result<(), Error> {
    match name.len() {
        0 => Err(Error::new(Code::Invalid, format!("a {of} needs a name"))),
        1..=MAX_NAME => Ok(()),
        _ => Err(Error::new(
            Code::Limit,
            format!("a {of}'s name may have {MAX_NAME} bytes at most"),
        )),
    }
}
