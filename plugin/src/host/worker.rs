//! The handle that a worker's thread calls around each dispatch.

use std::sync::Arc;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

use crate::controller::Controller;
use crate::error::Error;
use crate::probe::{Attachment, Hook};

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
    /// Dropped after the attachment, whose tables are then free.
    controller: TidyOnDrop,
    id: u64,
}

struct TidyOnDrop(Arc<Controller>);

impl Drop for TidyOnDrop {
    fn drop(&mut self) {
        if !self.0.is_forked() {
            self.0.tidy();
        }
    }
}

impl Worker {
    pub(super) fn attach(
        controller: &Arc<Controller>,
        name: &str,
        index: Option<u32>,
    ) -> Result<Self, Error> {
        controller.refuse_if_forked()?;
        let (id, attachment) = controller.attach(name, index)?;
        Ok(Self {
            id,
            attachment,
            controller: TidyOnDrop(controller.clone()),
        })
    }

    pub(super) fn controller(&self) -> &Arc<Controller> {
        &self.controller.0
    }

    /// Call it just before a node's dispatch.
    #[inline(always)]
    pub fn begin(&mut self, node: NodeId) {
        self.attachment.hook.begin(node.0);
        compiler_fence(SeqCst);
    }

    /// Call it just after, with the packets that the node handled. 0 is an empty poll.
    #[inline(always)]
    pub fn end(&mut self, packets: u32) {
        self.attachment.hook.end(packets);
    }

    /// Does now what the next dispatch would: takes up a start, or lets go of a stopped run's
    /// counters. Only a worker that stops calling the hook needs it.
    pub fn sync(&mut self) {
        self.attachment.hook.sync();
    }

    /// Says that it has no work until its next dispatch, so that a watch takes this gap for no stall.
    pub fn idle(&mut self) {
        self.hook().excuse_gap();
    }

    /// Says that it begins to wait at the host's barrier. A watch gives a long wait that cause.
    pub fn enter_barrier(&mut self) {
        self.hook().enter_barrier();
    }

    /// Says that the wait is over.
    pub fn leave_barrier(&mut self) {
        self.hook().leave_barrier();
    }

    /// The worker as the C ABI knows it. After a detach it does nothing.
    #[doc(hidden)]
    pub fn hook(&self) -> &'static Hook {
        self.attachment.hook
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let TidyOnDrop(controller) = &self.controller;
        if controller.is_forked() {
            // The counters' pages are not mapped here, and their addresses may have been reused.
            return std::mem::forget(controller.clone());
        }
        controller.detach(self.id);
    }
}
