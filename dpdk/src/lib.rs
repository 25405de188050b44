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
//! | `queue`, `imports` | Which queue a burst is for; a program's pointers to shared functions |
//! | `tallies`, `control` | What threads count for the drops; guards around the program's control calls |
//! | `devices`, `vhost`, `graphs`, `dpdk` | Putting stubs in, and taking them out |
//! | `scanner` | Doing so again as devices and graphs come and go |
//! | `pollers`, `driver_queues`, `ring_search`, `rings` | The threads and the traffic that no stub sees |
//! | `ports`, `pools`, `drop_nodes`, `ring_losses`, `looks` | What is lost, and how full things are |
//! | `host` | The process's `Perfmon`, from its start to its report |
//! | `rounds`, `worker`, `local` | When a thread works; its queues; how it finds those |
//! | `burst`, `bursts`, `nodes`, `stubs` | What a thread does around each call |
//! | `lcores` | Preparing each lcore, so that its first call is quick |
//! | `lifecycle` | Loading, EAL's start and cleanup, forks and the exit |
//! | `attach` | Joining a program that is already running, and leaving it |
#![cfg(all(
    target_pointer_width = "64",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]

mod attach;
mod bindings;
mod burst;
mod bursts;
mod control;
mod devices;
mod dpdk;
mod driver_queues;
mod drop_nodes;
mod eal;
mod graphs;
mod host;
mod imports;
mod layout;
mod lcores;
mod lifecycle;
mod loader;
mod local;
mod looks;
mod nodes;
mod output;
mod pollers;
mod pools;
mod ports;
mod queue;
mod queue_cache;
mod report;
mod ring_losses;
mod ring_search;
mod rings;
mod rounds;
mod scanner;
mod settings;
mod stubs;
mod tallies;
mod vhost;
mod worker;
