//! `perfmon diff`: did a change cost packets or capacity, and which nodes explain that?
//!
//! [`delivery`] finds what a recording's dataplane delivered, and [`throughput`] compares that.
//! [`curve`] turns a recording into each node's cost by batch size, and [`runs`] joins those of a
//! side. [`change`] compares two such curves where they overlap, [`path`] adds the nodes up, and
//! [`verdict`] decides. With one recording a side, [`drift`] allows for the machine, and with
//! several, [`disturbed`] leaves out those that it spoilt.

mod change;
mod comparison;
mod curve;
mod delivery;
mod disturbed;
mod drift;
mod functions;
mod inputs;
mod path;
mod runs;
mod statistics;
mod tail;
mod text;
mod throughput;
mod times;
mod unpriced;
mod verdict;
mod warnings;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::output;
use comparison::Comparison;

const FAILED: u8 = 1;
const ERROR: u8 = 2;

#[derive(clap::Args)]
#[command(
    override_usage = "perfmon diff [OPTIONS] <A> <B>\n       \
                      perfmon diff [OPTIONS] --before <FILE>... --after <FILE>...",
    after_help = "The exit status is 0 for no regression, 1 for one, and 2 if the comparison could not be made."
)]
pub struct Args {
    /// The recording from before the change
    #[arg(required_unless_present_any = ["before", "after"])]
    a: Option<PathBuf>,
    /// The recording from after it
    #[arg(required_unless_present_any = ["before", "after"])]
    b: Option<PathBuf>,
    /// Instead of A: several recordings, so that the spread between runs is measured
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "after", conflicts_with = "a")]
    before: Vec<PathBuf>,
    /// Instead of B: the same from after the change
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "before", conflicts_with = "a")]
    after: Vec<PathBuf>,
    /// A regression is a clear fall in capacity, or rise in a cost, of more than this
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = percent)]
    fail_above: f64,
    /// Also fail, with status 1, where a regression can be neither shown nor ruled out
    #[arg(long)]
    strict: bool,
    /// The cost to compare, such as instructions_per_packet [default: clocks, time or slots]
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    (text.trim().trim_end_matches('%').parse().ok())
        .filter(|percent| (0.0..=1e6).contains(percent))
        .ok_or("give a percentage of 0 or more")
}

pub fn run(args: &Args) -> ExitCode {
    match compare(args) {
        Ok(result) if result.obstacle.is_some() => ERROR.into(),
        Ok(result) if result.regression || (args.strict && result.unclear) => FAILED.into(),
        Ok(_) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format_args!("perfmon: {error:#}"));
            ERROR.into()
        }
    }
}

/// Prints the comparison too.
fn compare(args: &Args) -> Result<Comparison> {
    let sides = match args.a {
        Some(_) => [args.a.as_slice(), args.b.as_slice()],
        None => [&args.before[..], &args.after[..]],
    };
    let mut inputs = inputs::read(sides, args.metric.as_deref())?;
    disturbed::leave_out(&mut inputs, sides);
    let column = inputs.column.clone();
    let comparison = Comparison::new(inputs, args.fail_above);
    output::print(&match args.json {
        true => serde_json::to_string(&comparison)?,
        false => text::render(&comparison, &column, sides, args.strict)?,
    })?;
    Ok(comparison)
}
