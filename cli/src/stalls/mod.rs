//! `perfmon stalls`: when a worker stopped, in which node, and why.

pub mod trace;
pub mod watch;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use perfmon_plugin::internal::report::stalls::render;
use perfmon_plugin::internal::snapshot::stalls::{Stalls, Sum};

use crate::client::Host;
use crate::live::{self, OwnRun};
use crate::output;

#[derive(clap::Args)]
#[command(
    after_help = "If a watch is on, as after `perfmon watch stalls`, this shows at once what that \
    has kept. Otherwise it watches by itself, and Ctrl-C ends that early."
)]
pub struct Args {
    /// A dispatch or a gap that takes longer is a stall [default: that of the watch that is on; or else 100,
    /// beyond twice what a call's node usually takes]
    #[arg(long, value_name = "MICROSECONDS", value_parser = watch::threshold)]
    over: Option<u32>,
    /// How long to watch, if no watch is on
    #[arg(long, value_name = "S", default_value = "10", value_parser = live::seconds)]
    seconds: Duration,
    /// Print JSON, with every stall that was kept
    #[arg(long)]
    json: bool,
    /// Also write a trace that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Overwrite FILE even if it is not an earlier trace
    #[arg(long, requires = "trace")]
    force: bool,
}

pub fn run(args: &Args, host: &Host) -> Result<()> {
    let file = args.trace.as_ref();
    let file = (file.map(|path| trace::destination(path, args.force))).transpose()?;
    let mut run = OwnRun::new(host, "perfmon stalls")?;
    let mut stalls = match watch::ask(&mut run, "")?.filter(|it| it.is_on) {
        Some(kept) => kept,
        None => watch_for(&mut run, args)?,
    };
    watch::name_code(&mut stalls, &run);
    drop(run);
    args.over
        .into_iter()
        .for_each(|over| raise(&mut stalls, over));
    if let Some(file) = file {
        file.create(&trace::encode(&stalls))?;
    }
    output::print(&match args.json {
        true => serde_json::to_string(&stalls)?,
        false => render(&stalls),
    })
}

fn watch_for(run: &mut OwnRun, args: &Args) -> Result<Stalls> {
    live::start_and_sleep(|| watch::start(run, args.over), args.seconds)?;
    let ended = "`perfmon reset force` has ended the watch";
    let mut stalls = watch::ask(run, "")?.context(ended)?;
    stalls.is_on = false;
    Ok(stalls)
}

/// Applies `--over` to a watch that has another threshold, as far as what it has kept allows.
fn raise(stalls: &mut Stalls, over: u32) {
    let own = stalls.over;
    if over < own {
        stalls.notes.push(format!(
            "The watch that is on keeps only stalls over {own} µs. `perfmon watch stalls over {over}` \
             replaces it."
        ));
    } else if over > own {
        let has_all = stalls.stalls.len() as u64 == stalls.total;
        (stalls.stalls).retain(|stall| stall.microseconds > over.into() || !stall.is_over);
        if has_all {
            let sums = stalls
                .stalls
                .iter()
                .filter(|stall| stall.is_over)
                .map(|stall| {
                    let mut sum = Sum::for_those_like(stall);
                    sum.add(stall);
                    sum
                });
            stalls.sums = Sum::merge(sums, |sum| (sum.worker.clone(), sum.worker_index));
            (stalls.over, stalls.total) = (over, stalls.count());
        } else {
            stalls.notes.push(format!(
                "Only stalls over {over} µs are listed, but the total and the sums are of all over \
                 {own} µs, since the watch has not kept each of them."
            ));
        }
    }
}
