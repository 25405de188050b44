//! `perfmon drops`: which packets are lost, where and why.

use std::time::Duration;

use anyhow::{Context, Result};
use perfmon_plugin::internal::report::drops::render;
use perfmon_plugin::internal::snapshot::drops::Losses;

use crate::client::Host;
use crate::live::{self, OwnRun};
use crate::output;

#[derive(clap::Args)]
#[command(
    after_help = "Ctrl-C ends it early. `perfmon show drops` gives those of the host's own run so far."
)]
pub struct Args {
    /// How long to count
    #[arg(long, value_name = "S", default_value = "5", value_parser = live::seconds)]
    seconds: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, host: &Host) -> Result<()> {
    let run = OwnRun::new(host, "perfmon drops")?;
    let mut counter = live::start_and_sleep(|| Counter::start(run), args.seconds)?;
    let losses = counter.read()?;
    drop(counter);
    output::print(&match args.json {
        true => serde_json::to_string(&losses)?,
        false => render(&losses),
    })
}

/// A connection whose run counts only drops.
pub struct Counter(OwnRun);

impl Counter {
    pub fn start(mut run: OwnRun) -> Result<Self> {
        run.command("perfmon count drops")?;
        Ok(Self(run))
    }

    /// Since the start.
    pub fn read(&mut self) -> Result<Losses> {
        let json = self.0.command("show perfmon drops json")?;
        serde_json::from_str(&json).context("cannot read the host's drops")
    }
}
