//! The `perfmon` program.

fn main() {}
