//! Bundles for AMD CPUs.

pub mod swpf;
