//! The built-in bundles of perfmon: events and formulas for each CPU.
