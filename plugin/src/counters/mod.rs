//! Opens a plan's groups, and reads them.

mod check;
mod failure;
mod group;
mod hold;
mod locked;
mod pair;
mod permissions;
mod sampled;
mod stack;
mod totals;
mod traced;
mod trial;
mod watchpoint;

pub(crate) use failure::{Failure, descriptors_to_spare, reserve_descriptors};
pub(crate) use group::{Encoder, Group};
pub use hold::PmuHold;
pub(crate) use locked::{Lease, LockedMemory};
pub(crate) use pair::{DropReason, Pair};
pub use permissions::{Permissions, Privilege};
pub(crate) use permissions::{descriptors_open, locked_memory_to_spare};
pub(crate) use sampled::{
    SMALLEST_RING, SamplePlan, Sampled, SampledEvent, affordable_rate, cost_of_a_sample,
};
pub(crate) use stack::CopiedStack;
pub(crate) use totals::Totals;
pub(crate) use traced::{ThreadTrace, TracePlan, Traced, TracepointHold};
pub use trial::find_faults;
pub(crate) use trial::{Proven, prove};
pub use watchpoint::Watchpoint;
