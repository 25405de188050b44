//! The library in hosts on this kernel, and the rules that its source keeps.

mod c_hosts;
mod commands;
mod drops;
mod estimates;
mod event_names;
mod hook_cost;
mod layers;
mod measuring;
mod memory;
mod tables;
mod threads;
