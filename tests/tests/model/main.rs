//! The shipped files on modelled x86 machines.
#![cfg(target_arch = "x86_64")]

mod faults;
mod guests;
mod hybrid;
mod loaded_metrics;
mod new_cpus;
mod rig;
mod sampling;
mod system;
mod topdown;
mod trust;
