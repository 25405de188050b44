//! `perfmon demo`: a host to try the product on.

mod args;
mod pace;
mod worker;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use perfmon_cli::demo::forwarder::{Dataplane, Node, capture, traffic};
use perfmon_plugin::{Code, Perfmon};
use signal_hook::consts::{SIGINT, SIGTERM};

pub use args::Args;
use args::Limit;
use worker::{Outcome, Shared};

use crate::client::Host;
use crate::output;

/// How soon the main thread notices a signal or the end of the traffic.
const TICK: Duration = Duration::from_millis(20);

/// Runs the forwarder to its limit or until a signal, then prints the table.
pub fn run(args: &Args, host: &Host) -> Result<()> {
    args.check()?;
    let dataplane = Dataplane::new(match &args.pcap {
        Some(path) => capture::read(path)?,
        None => traffic::generated(),
    })?;
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&stop))?;
    }
    let perfmon = Perfmon::new(perfmon_bundles::registry()?);
    perfmon.name_dataplane("perfmon demo", Some(env!("CARGO_PKG_VERSION")))?;
    let shared = Shared {
        args,
        limit: args.limit(host.named().is_some()),
        dataplane,
        perfmon: &perfmon,
        nodes: Node::register_all(&perfmon)?,
        cpus: core_affinity::get_core_ids().unwrap_or_default(),
        go: OnceLock::new(),
        stop,
    };
    let outcomes = forward(&shared, host)?;
    let table = final_table(&perfmon, args.json)?;
    outcomes.iter().for_each(output::note);
    output::print(&table)
}

fn forward(shared: &Shared, host: &Host) -> Result<Vec<Outcome>> {
    thread::scope(|scope| {
        let mut workers = Vec::new();
        let mut supervise = || -> Result<()> {
            // Nothing is sent: a channel closes when every worker has passed that point, or failed.
            let (attaching, attached) = mpsc::channel();
            let (starting, started) = mpsc::channel();
            for index in 0..shared.args.workers() {
                let (attaching, starting) = (attaching.clone(), starting.clone());
                let worker = thread::Builder::new()
                    .name(worker::name(index))
                    .spawn_scoped(scope, move || shared.work(index, attaching, starting));
                workers.push(worker.context("cannot start a worker's thread")?);
            }
            drop((attaching, starting));
            let _ = attached.recv();
            if shared.stop.load(Relaxed) {
                return Ok(());
            }
            start_bundle(shared, host)?;
            shared.go.get_or_init(|| ());
            let began = Instant::now();
            let _ = started.recv();
            if let Some(path) = host.named() {
                shared.perfmon.listen(path)?;
                output::note(format_args!(
                    "Forwarding. Try `perfmon --socket {} show bundle`. Ctrl-C ends the demo.",
                    path.display()
                ));
            }
            while !shared.stop.load(Relaxed) && !workers.iter().all(|worker| worker.is_finished()) {
                match shared.limit {
                    Limit::Time(limit) if began.elapsed() >= limit => break,
                    _ => thread::sleep(TICK),
                }
            }
            Ok(())
        };
        let supervised = supervise();
        shared.stop.store(true, Relaxed);
        shared.go.get_or_init(|| ());
        let outcomes = (workers.into_iter())
            .map(|worker| worker.join().map_err(|_| anyhow!("a worker panicked"))?)
            .collect();
        supervised.and(outcomes)
    })
}

fn start_bundle(shared: &Shared, host: &Host) -> Result<()> {
    let start = |name| (shared.perfmon).command(&format!("perfmon start bundle {name}"));
    let answer = match shared.args.bundle.as_deref() {
        Some(name) => start(name)?,
        None if host.named().is_some() => return Ok(()),
        None => start("inst-and-clock").or_else(|why| {
            output::note(format_args!("Running `runtime` instead: {why}"));
            start("runtime")
        })?,
    };
    if !answer.is_empty() {
        output::note(answer.trim_end());
    }
    Ok(())
}

/// Empty when no bundle is selected: a client of the socket may have left any state, or
/// may still have the counters on loan.
fn final_table(perfmon: &Perfmon, as_json: bool) -> Result<String> {
    let unless_idle = |line: &str| match perfmon.command(line) {
        Err(error) if matches!(error.code(), Code::State | Code::Busy) => Ok(String::new()),
        answer => answer,
    };
    unless_idle("perfmon stop")?;
    let form = if as_json { "json" } else { "" };
    Ok(unless_idle(&format!("show perfmon statistics {form}"))?)
}
