//! What a bundle may know of the CPU that it picks its events for.

mod cpu;
mod cpu_id;
mod cpuinfo;
pub(crate) mod device;
mod files;
pub(crate) mod hypervisor;
pub(crate) mod isolation;
pub(crate) mod maps;
pub(crate) mod pci;
pub(crate) mod topology;
pub(crate) mod tracepoints;
pub(crate) mod whole;

pub use cpu::{CoreKind, Cpu};
pub use cpu_id::CpuId;
pub use device::Device;
pub(crate) use files::{number, read};
pub(crate) use topology::Processor;
pub(crate) use whole::Machine;
