//! `perfmon capacity`: how much more each worker can take.

use std::time::Duration;

use anyhow::Result;
use perfmon_plugin::internal::report::capacity::Capacities;

use crate::client::Host;
use crate::live::{self, OwnRun};
use crate::output;

#[derive(clap::Args)]
#[command(
    after_help = "It only observes. Ctrl-C ends it early. `perfmon show capacity` answers from the host's own run so far."
)]
pub struct Args {
    /// How long to measure
    #[arg(long, value_name = "S", default_value = "5", value_parser = live::seconds)]
    seconds: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, host: &Host) -> Result<()> {
    let mut run = OwnRun::new(host, "perfmon capacity")?;
    live::start_and_sleep(|| Ok(run.start("runtime sizes")?), args.seconds)?;
    let capacities = Capacities::of(&run.snapshot()?);
    drop(run);
    output::print(&match args.json {
        true => serde_json::to_string(&capacities)?,
        false => capacities.render(),
    })
}
