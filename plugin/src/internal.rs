//! What the project's own crates share with the library. It may change in any release.

pub use crate::commands::grammar::{Audience, COMMANDS, Syntax};
pub use crate::counters::{Permissions, PmuHold, Privilege, Watchpoint, find_faults};
pub use crate::error::{Cause, Reason};
pub use crate::machine::hypervisor::Hypervisor;
pub use crate::machine::isolation::isolated_cpus;
pub use crate::machine::topology::Processor;
pub use crate::machine::whole::Machine;
pub use crate::probe::{Hook, Outcome, Switch, Tracing};
pub use crate::report::bundle_info::{BundleInfo, BundleList};
pub use crate::socket::client::Client;
pub use crate::socket::server::MAX_CLIENTS;
pub use crate::sys::seccomp::{calls_that_survive, try_filters};

macro_rules! share_modules {
    ($($name:ident),*) => {$(
        #[doc = concat!("The items of `", stringify!($name), "`.")]
        pub mod $name {
            pub use crate::$name::*;
        }
    )*};
}

share_modules!(
    catalog, clock, commands, expr, metrics, plan, report, snapshot, text
);

/// The threads of this process.
pub mod thread {
    pub use crate::sys::thread::{FAULTS, cpu_time, id, spawn};
}

/// The mappings of a process.
pub mod maps {
    pub use crate::machine::maps::*;
}

/// The PCI devices of this machine.
pub mod pci {
    pub use crate::machine::pci::*;
}

/// The variables of the environment by which `perfmon run` tells the library that it preloads.
pub mod preload {
    pub const BUNDLE: &str = "PERFMON_BUNDLE";
    pub const JSON: &str = "PERFMON_JSON";
    /// The socket and the secret of the process that writes that file.
    pub const KEEPER: &str = "PERFMON_KEEPER";
    /// What `JSON` is for the program's own standard output and error.
    pub const STREAMS: [&str; 2] = ["/dev/stdout", "/dev/stderr"];
    /// The library sets it, so that a program's children need not say that they have no DPDK.
    pub const LOADED: &str = "PERFMON_LOADED";
}

/// What `perfmon attach` and the libraries that it loads agree on.
pub mod attach {
    pub use crate::sys::attached::{PATH_PREFIX, is_attached};

    /// Each exports a function of this name, which takes nothing, starts it, and returns at once.
    pub const START: &str = "perfmon_attach";
    /// And an array of so many bytes, in which a start that fails leaves its reason.
    pub const ERROR: &str = "perfmon_attach_error";
    pub const ERROR_BYTES: usize = 512;
    /// And a word of 32 bits, which is 0 except from a start to the end of its detach.
    pub const STATE: &str = "perfmon_attach_state";
    /// The library's thread that serves a socket.
    pub const SOCKET_THREAD: &str = crate::socket::server::THREAD;
    /// The releases of DPDK whose layout is known.
    pub const DPDK_RELEASES: [&str; 12] = [
        "22.11", "23.03", "23.07", "23.11", "24.03", "24.07", "24.11", "25.03", "25.07", "25.11",
        "26.03", "26.07",
    ];
}
