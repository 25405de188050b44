//! The hook: reads the counters before and after a dispatch, and adds the difference to its node.
//!
//! | How often | What | Where |
//! |---|---|---|
//! | Each dispatch | Count down to the next sample; add calls and packets | `hook`, in the host's code |
//! | Each dispatch, if a source needs it | Tie the kernel's records to the node; notice a stall | `tracer`, `spans`, `recent`, `stretches`, `stalls` |
//! | Each burst or round, in an adapter | Join the parts of a call; add up the busy time | `parts`, `rounds` |
//! | Each sample | Read, check, record, and draw the next gap | `measure`, `meter`, `gaps` |
//! | Every few milliseconds | Budget, rotation and calibration | `upkeep`, `sampler`, `empty` |
//! | Each command | Take up a new config | `control`, `mailbox`, `attachment` |
//!
//! The totals are in a `table` of `slot`s, which any thread may `gather`.

#[allow(unsafe_code)]
mod attachment;
#[allow(unsafe_code)]
mod branch;
mod calibration;
mod config;
mod control;
#[allow(unsafe_code)]
mod dispatcher;
#[allow(unsafe_code)]
mod empty;
#[allow(unsafe_code)]
mod gaps;
mod gather;
mod habits;
#[allow(unsafe_code)]
mod hook;
mod mailbox;
#[allow(unsafe_code)]
mod measure;
#[allow(unsafe_code)]
mod meter;
#[allow(unsafe_code)]
mod parts;
mod progress;
mod recent;
mod ring;
mod rotation;
mod round_log;
mod rounds;
mod sampler;
#[allow(unsafe_code)]
mod slot;
mod spans;
mod stalls;
#[allow(unsafe_code)]
mod stretches;
mod sums;
mod suspended;
mod sync;
mod table;
#[allow(unsafe_code)]
mod tracer;
mod upkeep;
mod usual;

pub(crate) use attachment::{Attachment, Unclaimed};
pub(crate) use config::{Needs, WorkerConfig};
pub(crate) use control::{SentConfig, WorkerControl};
pub use hook::Hook;
pub use parts::Switch;
pub(crate) use progress::{Position, Progress};
pub(crate) use rotation::{Reads, Rotation};
pub use slot::Outcome;
pub(crate) use spans::{CurrentSpan, Span, SpanLog};
pub(crate) use stalls::{BARRIER, CONTEXT, Marks, Queued, StallLog};
pub(crate) use table::NodeStatsTable;
pub use tracer::Tracing;
