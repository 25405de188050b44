//! The x86 rig: a model of the kernel's PMU drivers (`tests/model/`), on a machine described here.
//!
//! The shipped binaries run unchanged, `rdpmc` included. A mount namespace shows them the
//! machine's `/proc/cpuinfo` and sysfs, and test nodes say how much each event counts.
//!
//! ```no_run
//! use perfmon_tests::model::{Cpu, Machine, Node};
//!
//! let mut host = Machine::new(Cpu::Zen4).watchdog().host();
//! host.node(Node::new("lookup").per_packet(&[(0xc0, 120.0), (0x76, 60.0)]));
//! host.worker("w0");
//! host.ok("perfmon start bundle inst-and-clock");
//! host.run(100);
//! assert_eq!(host.statistics("").row("w0", "lookup").metric("ipc"), 2.0);
//! ```

mod cpu;
mod host;
mod machine;
mod node;
mod pipeline;
mod pmu;
mod rig;
mod statistics;
mod uncore;

pub use cpu::Cpu;
pub use host::{Disturbance, Host};
pub use machine::Machine;
pub use node::{Node, Truth};
pub use pipeline::Mix;
pub use rig::{Rig, build_with_model};
pub use statistics::{Row, Statistics, assert_within_percent, assert_within_points};

/// The config of retired instructions, on Intel and AMD alike.
pub const INSTRUCTIONS: u64 = 0xc0;
