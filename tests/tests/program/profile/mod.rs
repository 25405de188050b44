//! `perfmon profile`, on hosts whose time and events are at known places.

mod beside;
#[cfg(target_arch = "x86_64")]
mod callers;
mod debug_files;
mod events;
mod rights;
mod shares;
mod support;
mod symbols;
mod views;
