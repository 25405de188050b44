//! The hook: reads the counters before and after a dispatch, and adds the difference to its node.
//!
//! | How often | What | Where |
//! |---|---|---|
//! | Each dispatch | Count down to the next sample; add calls and packets | `hook`, in the host's code |
//! | Each sample | Read, check, record, and draw the next gap | `measure`, `meter`, `gaps` |
//! | Each dispatch, during a profile | Tie new samples of addresses to their node | `trace`, `samples` |
//! | Each dispatch, during a watch | Time it and the gap before it | `trace`, `stalls` |
//! | Every few milliseconds | Budget, rotation and calibration | `upkeep`, `sampler`, `empty` |
//! | Each command | Take up a new config | `attachment`, `mailbox` |
//!
//! The totals are in a `table` of `slot`s, which any thread may `gather`.

#[allow(unsafe_code)]
mod attachment;
#[allow(unsafe_code)]
mod branch;
mod calibration;
mod config;
#[allow(unsafe_code)]
mod empty;
#[allow(unsafe_code)]
mod gaps;
mod gather;
#[allow(unsafe_code)]
mod hook;
mod mailbox;
#[allow(unsafe_code)]
mod measure;
#[allow(unsafe_code)]
mod meter;
mod rotation;
mod sampler;
mod samples;
#[allow(unsafe_code)]
mod slot;
mod stalls;
mod sums;
mod sync;
mod table;
#[allow(unsafe_code)]
mod trace;
mod upkeep;

use std::io;
use std::sync::Arc;

pub(crate) use attachment::Attachment;
pub(crate) use calibration::Calibration;
pub(crate) use config::{Traces, WorkerConfig};
pub use hook::{Counts, Hook};
pub(crate) use rotation::Rotation;
pub(crate) use samples::{SampleLog, Span};
pub(crate) use slot::{FAST_EVENTS, Layout};
pub(crate) use stalls::{CONTEXT, Marks, Queued, StallLog};
pub(crate) use table::NodeStatsTable;

use attachment::SharedHook;
use mailbox::Mailbox;

/// The commands' end of a worker. A config of `None` tells it to measure nothing.
pub(crate) struct WorkerControl {
    hook: SharedHook,
    mailbox: Arc<Mailbox<Option<WorkerConfig>>>,
    /// Configs that the worker may still hold. Keeping them spares it the work of freeing them.
    sent: Vec<Arc<Option<WorkerConfig>>>,
    rest: Arc<Option<WorkerConfig>>,
}

/// A new hook for the calling thread.
pub(crate) fn attach() -> io::Result<(Attachment, WorkerControl)> {
    let (hook, mailbox) = (SharedHook::new()?, Arc::new(Mailbox::new()));
    let attachment = Attachment::new(hook.clone(), mailbox.clone());
    let control = WorkerControl {
        hook,
        mailbox,
        sent: Vec::new(),
        rest: Arc::new(None),
    };
    Ok((attachment, control))
}

impl WorkerControl {
    /// Every dispatch that begins after this returns follows the config.
    pub fn assign(&mut self, config: WorkerConfig) {
        let config = Arc::new(Some(config));
        self.sent.push(config.clone());
        self.mailbox.post(config, &self.hook.signals);
    }

    /// No dispatch that begins after this returns is counted.
    pub fn rest(&self) {
        self.mailbox.post(self.rest.clone(), &self.hook.signals);
    }

    /// Frees the configs that the worker is done with.
    pub fn take_back(&mut self) {
        self.sent.retain(|config| Arc::strong_count(config) > 1);
    }
}
