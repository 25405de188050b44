//! Every view of a run shows the truth about known work, or says why it may not.

mod churn;
mod clock;
#[cfg(target_arch = "x86_64")]
mod counters;
mod simulation;
mod views;
