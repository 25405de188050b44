//! The library that a dataplane links to measure its graph nodes with hardware counters.
#![allow(dead_code)]

pub mod bundle;
pub mod catalog;
pub mod clock;
mod error;
pub mod expr;
pub mod machine;
pub mod plan;
mod sys;
pub mod text;

pub use error::{Code, Error};
