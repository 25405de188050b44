//! POWER10's metrics, under the names that Linux perf gave them, misspelt ones too.

pub mod cpi;
pub mod dl1_reloads;
mod events;
pub mod general;
mod hints;
pub mod instruction_misses;
pub mod others;
pub mod translation;

use perfmon_plugin::bundle::{Column, Event, Variant};

use crate::cpu::{Core::*, cores};

const INSTRUCTIONS: &str = "PM_RUN_INST_CMPL";

fn events() -> Variant {
    let variant = Variant::new("POWER10 and Power11", cores(Power10..=Power11));
    (events::EVENTS.iter()).fold(variant, |variant, &(name, code)| {
        variant.bind(name, Event::core(name, code))
    })
}

fn ratio(name: &str, dividend: &str, divisor: &str) -> Column {
    Column::new(name, name, &format!("{dividend} / {divisor}")).decimals(4)
}

fn percent(name: &str, dividend: &str, divisor: &str) -> Column {
    Column::new(name, name, &format!("{dividend} / {divisor} * 100")).unit("%")
}
