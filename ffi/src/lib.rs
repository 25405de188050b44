//! The C ABI of perfmon.
