//! The library that a dataplane links to measure its graph nodes with hardware counters.
