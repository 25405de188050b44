//! The hook: takes t0 and t1 around a dispatch, and adds the difference to the node.
//!
//! A dispatch takes one of three paths. The *inline* path, in the host's own code, handles an idle
//! hook and dispatches that are only counted. The *fast* lane reads a fixed set of counters on
//! every dispatch. The *general* lane does the rest: sampling, rotation and system calls.

mod calibration;
#[allow(unsafe_code)]
mod entry;
#[allow(unsafe_code)]
mod fast;
mod gather;
#[allow(unsafe_code)]
mod hook;
mod mailbox;
mod rotation;
mod sampler;
mod sheet;
mod state;
mod sums;
mod sync;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

pub(crate) use calibration::Calibration;
pub(crate) use hook::Attachment;
pub use hook::Hook;
pub(crate) use rotation::Rotation;
pub(crate) use sheet::{Layout, Sheet};

use crate::plan::MAX_GROUP;
use crate::snapshot::Sampling;
use mailbox::Mailbox;

/// A group's events, the clock and the weights.
const MAX_VALUES: usize = MAX_GROUP + 1 + sheet::WEIGHTS;

/// What a worker is to do: measure, or nothing.
type Order = Option<Assignment>;

/// All that a worker needs for a run, made for it by the command.
pub(crate) struct Assignment {
    pub sheet: Arc<Sheet>,
    /// The groups that the hook reads, if any.
    pub rotation: Option<Arc<Rotation>>,
    /// None if the hook only counts calls and packets.
    pub sampling: Option<Sampling>,
    /// Whether counters follow the thread that attached, read by the hook or not.
    pub has_counters: bool,
    /// On a hybrid, a counter's number from one kind of core can fault on the other.
    pub is_hybrid: bool,
    pub node_count: Arc<AtomicU32>,
    pub ticks_per_second: f64,
}

/// The commands' end of a worker.
pub(crate) struct Post {
    hook: &'static Hook,
    mailbox: Arc<Mailbox<Order>>,
    /// Orders that the worker may still hold. Keeping them spares it the work of freeing them.
    sent: Vec<Arc<Order>>,
    rest: Arc<Order>,
}

/// A new hook for the calling thread.
pub(crate) fn attach() -> io::Result<(Attachment, Post)> {
    let mailbox = Arc::new(Mailbox::new());
    let attachment = Attachment::new(state::Probe::new(mailbox.clone()))?;
    let post = Post {
        hook: attachment.hook(),
        mailbox,
        sent: Vec::new(),
        rest: Arc::new(None),
    };
    Ok((attachment, post))
}

impl Post {
    /// Every dispatch that begins after this returns follows the assignment.
    pub fn assign(&mut self, assignment: Assignment) {
        let order = Arc::new(Some(assignment));
        self.sent.push(order.clone());
        self.mailbox.post(order, &self.hook.signals);
    }

    /// No dispatch that begins after this returns is counted.
    pub fn rest(&self) {
        self.mailbox.post(self.rest.clone(), &self.hook.signals);
    }

    /// Frees the orders that the worker is done with.
    pub fn take_back(&mut self) {
        self.sent.retain(|order| Arc::strong_count(order) > 1);
    }

    /// Frees those too, and leaves the worker to free any other on its next dispatch.
    pub fn let_go(&mut self) {
        self.sent.clear();
    }
}
