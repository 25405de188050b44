//! The system calls, the mapped page and the assembly, behind a safe interface.

pub(crate) mod cpu;
