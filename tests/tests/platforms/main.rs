//! The shipped files in DPDK, on other architectures, and installed.

mod attach;
mod dpdk;
mod guest_counters;
mod guest_rigs;
mod guest_tickless;
mod hosts;
mod install;
mod profiles;
mod run_drops;
mod run_lifecycle;
mod run_programs;
mod run_threads;
mod scenarios;
mod vpp_drops;
