//! What the whole-product tests share: the built product, and the rigs that stand in for a PMU.

pub mod browser;
pub mod c_host;
pub mod demo;
pub mod dpdk;
pub mod guest;
pub mod local;
#[cfg(target_arch = "x86_64")]
pub mod model;
pub mod preloaded;
pub mod product;
pub mod scenarios;
pub mod scripted;
pub mod stalling;
pub mod terminal;
pub mod vpp;
