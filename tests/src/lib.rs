//! What the whole-product tests share: the built product, and the rigs that stand in for a PMU.

pub mod guest;
pub mod product;
