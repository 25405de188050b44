//! `perfmon profile`: from the slow node to the slow line.
//!
//! The host samples its workers' addresses and stacks, and ties each to its node. The [`sampler`]
//! collects them, [`unwind`] finds their callers, and [`symbols`] names them all.

mod annotate;
mod binary;
mod debug_files;
mod debug_info;
mod declarations;
pub mod files;
pub mod flame;
mod host_file;
pub mod json;
pub mod namesakes;
pub mod pprof;
pub mod sampler;
mod sources;
mod stacks;
mod symbol_table;
pub mod symbols;
pub mod text;
pub mod tree;
mod unwind;
mod unwind_table;
mod worker;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use perfmon_cli::recording::Destination;
use perfmon_cli::recording::profile::Profile;
use perfmon_plugin::internal::snapshot::samples::{HIGHEST_RATE, LARGEST_STACK};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::client::Host;
use crate::{html, output};
use sampler::{Options, Sampler};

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
    /// The KiB of its stack that each sample copies, for its callers [default: as many as the host's stacks need]
    #[arg(long, value_name = "KIB", value_parser = clap::value_parser!(u32).range(0..=LARGEST_STACK.into()))]
    stack: Option<u32>,
    #[command(flatten)]
    layout: text::Layout,
    /// Show this function's source and instructions, with the samples beside them
    #[arg(long, value_name = "FUNCTION", group = "view")]
    annotate: Option<String>,
    /// Look for the source files under this folder first, with your own rights
    #[arg(long, value_name = "FOLDER", requires = "annotate")]
    source: Option<PathBuf>,
    /// Print JSON, with a row for each source line and each stack in each node
    #[arg(long, group = "view")]
    json: bool,
    /// Print stacks for flame-graph tools, with the node as the root
    #[arg(long, group = "view")]
    folded: bool,
    /// Write one self-contained web page with a flame graph
    #[arg(long, value_name = "PAGE", groups = ["view", "file"])]
    html: Option<PathBuf>,
    /// Write a profile that `go tool pprof` opens
    #[arg(long, value_name = "FILE", groups = ["view", "file"])]
    pprof: Option<PathBuf>,
    /// Overwrite PAGE or FILE even if it is not an earlier one
    #[arg(long, requires = "file")]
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
    let file = page.or(args
        .pprof
        .as_ref()
        .map(|path| pprof::destination(path, args.force)));
    let (file, stop) = (file.transpose()?, Arc::new(AtomicBool::new(false)));
    for signal in [SIGINT, SIGTERM] {
        // The second one ends the program, as while a large binary's symbols are read.
        signal_hook::flag::register_conditional_default(signal, Arc::clone(&stop))?;
        signal_hook::flag::register(signal, Arc::clone(&stop))?;
    }
    let mut sampler = Sampler::start(
        host,
        "perfmon profile",
        Options {
            event: args.event.as_deref(),
            rate: args.rate,
            // Instructions need no callers, and a sample without them can be precise.
            stack: args.stack.or(args.annotate.as_ref().map(|_| 0)),
        },
    )?;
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
    show(args, file, &mut sampler, &profile)?;
    sampled.context("the profile ended early")
}

fn show(
    args: &Args,
    file: Option<Destination>,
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
    match file {
        Some(file) if args.pprof.is_some() => {
            drop(file.create(&pprof::encode(profile, sampler.began_at)?)?)
        }
        Some(page) => drop(page.create(flame::page(profile)?.as_bytes())?),
        None if args.json => return output::print(&json::document(profile).to_string()),
        None if args.folded => output::print(&flame::folded(profile, args.layout.lines))?,
        None => return output::print(&text::render(profile, args.layout)),
    }
    text::notes(profile).into_iter().for_each(output::note);
    Ok(())
}
