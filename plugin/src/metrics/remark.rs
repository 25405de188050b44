//! The reasons for a `-`, and the flags on a value.

use std::sync::Arc;

/// Why a value is missing, or why it deserves care.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Remark {
    /// Missing, because the plan cannot have it.
    Unavailable(Arc<str>),
    /// Missing, because the column is for another kind of row.
    NotForThisRow,
    /// Missing, because no dispatch with packets was measured.
    NoSamples,
    /// Missing, because the kernel never ran the group.
    NeverRan,
    /// Missing, because an event that any code moves stood still.
    Stuck,
    /// Missing, because its divisor is zero.
    ZeroDivisor,
    /// It rests on too few dispatches.
    FewSamples,
    /// An event was below the hook's own count, and was taken as 0.
    BelowOwnCost,
    /// An event counts the hook's system calls too, and is not much more than those.
    NearOwnCost,
    /// A share is outside 0 to 100.
    OutOfRange,
    /// It is past its threshold.
    PastThreshold,
    /// Missing, because it rests on a count of 0 from a PMU that leaves some events at 0.
    Filtered,
    /// Missing, because the row has only empty polls.
    NoPackets,
    /// Missing from a sum, because one of its workers lost all its samples.
    WorkerNotCounted,
    /// So many samples were dropped that those could change it.
    DroppedSamples,
    /// A worker or a time that was not measured is given the cost of the rest.
    Extrapolated,
    /// It rests on the longest call that was measured, and not all were.
    NotEveryCall,
    /// It rests on the longest call, and an empty poll took far longer.
    LongerEmptyPoll,
}

impl Remark {
    /// A short name for programs.
    pub fn key(&self) -> &'static str {
        match self {
            Self::Unavailable(_) => "unavailable",
            Self::NotForThisRow => "not_for_this_row",
            Self::NoSamples => "no_samples",
            Self::NeverRan => "never_ran",
            Self::Stuck => "stuck",
            Self::Filtered => "filtered",
            Self::ZeroDivisor => "zero_divisor",
            Self::FewSamples => "few_samples",
            Self::BelowOwnCost => "below_own_cost",
            Self::NearOwnCost => "near_own_cost",
            Self::OutOfRange => "out_of_range",
            Self::PastThreshold => "past_threshold",
            Self::NoPackets => "no_packets",
            Self::WorkerNotCounted => "worker_not_counted",
            Self::DroppedSamples => "dropped_samples",
            Self::Extrapolated => "extrapolated",
            Self::NotEveryCall => "not_every_call",
            Self::LongerEmptyPoll => "longer_empty_poll",
        }
    }

    /// A sentence for people.
    pub fn text(&self) -> &str {
        match self {
            Self::Unavailable(reason) => reason,
            Self::NotForThisRow => "it is for the other kind of row",
            Self::NoSamples => "not counted: no dispatch with packets was measured for it",
            Self::NeverRan => "not counted: its group never got on the PMU",
            Self::Stuck => {
                "not counted: the PMU claims to run, but shows next to no cycles or instructions \
                 for busy code. The likely cause is a hypervisor that is out of counters"
            }
            Self::Filtered => {
                "not counted: this PMU gives 0 for events that busy code cannot be without, so its \
                 zeros mean nothing. The likely cause is a hypervisor that filters events"
            }
            Self::NearOwnCost => {
                "probably too high: it also counts the hook's system calls, whose cost varies by \
                 more than these calls take. For time, use the bundle `runtime`"
            }
            Self::ZeroDivisor => "its formula divides by zero here",
            Self::FewSamples => "rests on too few measured dispatches: run for longer",
            Self::BelowOwnCost => "less than the hook's own counts, so taken as 0; see `raw`",
            Self::OutOfRange => {
                "outside 0 to 100: its counts disagree, or one sample weighs too much; see `raw`"
            }
            Self::PastThreshold => "past its threshold",
            Self::NoPackets => "no dispatch returned a packet",
            Self::WorkerNotCounted => {
                "not counted: one of the workers lost all its samples; leave out `merged` to see \
                 the others"
            }
            Self::DroppedSamples => {
                "may be too low, since long calls are the likeliest to have their samples dropped"
            }
            Self::Extrapolated => {
                "some packets are of a worker or a time that was not measured, and are given the \
                 cost of the rest"
            }
            Self::NotEveryCall => {
                "a longer call may have gone unmeasured; `every 1` measures them all"
            }
            Self::LongerEmptyPoll => "leaves out empty polls, and one of those took far longer",
        }
    }
}
