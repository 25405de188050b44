//! `libperfmon_dpdk.so`, which measures a DPDK program that was not built for it.
//!
//! DPDK calls its drivers and nodes through pointers. While a bundle runs, each of those points to
//! a stub of ours instead. Each module uses only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | `layout` | Where each release keeps those pointers |
//! | `loader`, `eal` | What is loaded in the process; DPDK's own functions |
//! | `settings`, `output`, `report` | What `perfmon run` asked for; our lines on standard error; its JSON file |
//! | `bindings` | Which function each stub stands for |
//! | `ports`, `graphs` | Putting stubs in, and taking them out |
//! | `scanner` | Doing so again as ports and graphs come and go |
//! | `host` | The process's `Perfmon`, from its start to its report |
//! | `worker`, `stubs` | What a thread does around each call |
//! | `lcores` | Preparing each lcore, so that its first call is quick |
//! | `lifecycle` | Loading, EAL's start and cleanup, forks and the exit |
#![cfg(all(
    target_pointer_width = "64",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]

mod bindings;
mod eal;
mod graphs;
mod host;
mod layout;
mod lcores;
mod lifecycle;
mod loader;
mod output;
mod ports;
mod report;
mod scanner;
mod settings;
mod stubs;
mod worker;
