//! The watch for stalls, on hosts that stall at known times for known causes.

mod causes;
mod hangs;
mod losses;
mod sharing;
mod views;
