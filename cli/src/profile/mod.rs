//! `perfmon profile`: from the slow node to the slow line.
//!
//! The host samples its workers' addresses, and ties each to its node. The [`sampler`] collects
//! them, [`binary`] finds the files that they are in, and [`symbols`] names them.

mod annotate;
mod binary;
mod debug_info;
pub mod files;
pub mod flame;
pub mod json;
pub mod sampler;
mod sources;
pub mod symbols;
pub mod text;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use perfmon_cli::recording::Destination;
use perfmon_cli::recording::profile::Profile;
use perfmon_plugin::internal::snapshot::samples::HIGHEST_RATE;
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::client::Host;
use crate::{html, output};
use sampler::Sampler;

#[derive(clap::Args)]
#[command(
    after_help = "It runs beside whatever the host measures. Ctrl-C ends the sampling early. \
    PERFMON_DEBUG_DIR names more folders of debug files, with colons between them."
)]
pub struct Args {
    /// How long to sample
    #[arg(long, value_name = "S", default_value = "10", value_parser = crate::live::seconds)]
    seconds: Duration,
    /// Any one event that `start events` takes [default: cycles where they count, else cpu-clock]
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
    /// Samples a second on each worker [default: 1999, or fewer where samples are expensive]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=HIGHEST_RATE.into()))]
    rate: Option<u32>,
    /// Only the nodes whose names match
    #[arg(long, value_name = "GLOB")]
    node: Option<String>,
    /// Only the workers whose names match
    #[arg(long, value_name = "GLOB")]
    worker: Option<String>,
    /// Add each function's source lines
    #[arg(long)]
    lines: bool,
    /// Show this function's source and instructions, with the samples beside them
    #[arg(long, value_name = "FUNCTION", group = "view")]
    annotate: Option<String>,
    /// Look for the source files under this folder first, with your own rights
    #[arg(long, value_name = "FOLDER", requires = "annotate")]
    source: Option<PathBuf>,
    /// Print JSON, with a row for each source line in each node
    #[arg(long, group = "view")]
    json: bool,
    /// Print stacks for flame-graph tools, with the node as the root
    #[arg(long, group = "view")]
    folded: bool,
    /// Write one self-contained web page with a flame graph
    #[arg(long, value_name = "PAGE", group = "view")]
    html: Option<PathBuf>,
    /// Overwrite PAGE even if it is not an earlier page
    #[arg(long, requires = "html")]
    force: bool,
}

pub fn run(args: &Args, host: &Host) -> Result<()> {
    if let Some(folder) = &args.source {
        ensure!(
            folder.is_dir(),
            "{folder:?} is not a folder: give --source the top of the source tree"
        );
    }
    let page = args
        .html
        .as_ref()
        .map(|path| html::destination(path, args.force));
    let (page, stop) = (page.transpose()?, Arc::new(AtomicBool::new(false)));
    for signal in [SIGINT, SIGTERM] {
        // The second one ends the program, as while a large binary's symbols are read.
        signal_hook::flag::register_conditional_default(signal, Arc::clone(&stop))?;
        signal_hook::flag::register(signal, Arc::clone(&stop))?;
    }
    let mut sampler = Sampler::start(host, "perfmon profile", args.event.as_deref(), args.rate)?;
    args.worker
        .iter()
        .for_each(|glob| sampler.keep_workers(glob));
    let sampled = sampler.sample_for(args.seconds, &stop);
    // From now on the first signal ends the program.
    stop.store(true, Relaxed);
    let mut profile = sampler.profile();
    if sampled.is_err() && profile.sites.is_empty() {
        return sampled;
    }
    args.node.iter().for_each(|glob| profile.keep_nodes(glob));
    show(args, page, &mut sampler, &profile)?;
    sampled.context("the profile ended early")
}

fn show(
    args: &Args,
    page: Option<Destination>,
    sampler: &mut Sampler,
    profile: &Profile,
) -> Result<()> {
    if let Some(function) = &args.annotate {
        return output::print(&annotate::render(
            sampler,
            profile,
            function,
            args.source.as_deref(),
        )?);
    }
    match page {
        Some(page) => drop(page.create(flame::page(profile)?.as_bytes())?),
        None if args.json => return output::print(&json::document(profile).to_string()),
        None if args.folded => output::print(&flame::folded(profile, args.lines))?,
        None => return output::print(&text::render(profile, args.lines)),
    }
    text::notes(profile).into_iter().for_each(output::note);
    Ok(())
}
