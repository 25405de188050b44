//! The handle that a worker's thread calls around each dispatch.

use std::sync::Arc;

use super::Host;
use crate::error::{Code, Error};
use crate::probe::{self, Attachment, Hook};

/// A registered node. Ids count up from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(u32);

impl From<u32> for NodeId {
    fn from(id: u32) -> Self {
        Self(id)
    }
}

impl From<NodeId> for u32 {
    fn from(node: NodeId) -> Self {
        node.0
    }
}

/// One thread's hook. Dropping it detaches the worker; its totals stay in the run.
///
/// A counter read on another thread would be that thread's, so the handle cannot be sent:
///
/// ```compile_fail
/// fn send(_: impl Send) {}
/// let perfmon = perfmon_plugin::Perfmon::new(Default::default());
/// send(perfmon.attach_worker("w0").unwrap());
/// ```
pub struct Worker {
    attachment: Attachment,
    host: Arc<Host>,
    seat: u64,
}

impl Worker {
    pub(super) fn attach(host: &Arc<Host>, name: &str, index: Option<u32>) -> Result<Self, Error> {
        host.refuse_if_forked()?;
        let (attachment, post) = probe::attach().map_err(|error| {
            Error::new(Code::System, format!("cannot map a worker's page: {error}"))
        })?;
        let mut state = host.state();
        let seat = state.attach(name, index, post)?;
        (host.services).set_workers(state.seats.iter().map(|seat| seat.tid).collect());
        Ok(Self {
            attachment,
            host: host.clone(),
            seat,
        })
    }

    /// Call it just before a node's dispatch.
    #[inline(always)]
    pub fn begin(&mut self, node: NodeId) {
        self.attachment.begin(node.0);
    }

    /// Call it just after, with the packets that the node handled. 0 is an empty poll.
    #[inline(always)]
    pub fn end(&mut self, packets: u32) {
        self.attachment.end(packets);
    }

    /// Does now what the next dispatch would: takes up a start, or lets go of a stopped run's
    /// counters. Only a worker that stops calling the hook needs it.
    pub fn sync(&mut self) {
        self.attachment.sync();
    }

    /// The worker as the C ABI knows it. After a detach it does nothing, until it is given to another.
    #[doc(hidden)]
    pub fn hook(&self) -> &'static Hook {
        self.attachment.hook()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if self.host.is_forked() {
            // The counters' pages are not mapped here, and their addresses may have been reused.
            self.attachment.leak();
            return std::mem::forget(self.host.clone());
        }
        let mut state = self.host.state();
        state.detach(self.seat);
        (self.host.services).set_workers(state.seats.iter().map(|seat| seat.tid).collect());
    }
}
