//! `perfmon export`: serves a host's totals to Prometheus.
//!
//! For each host one thread, a [`watcher`], talks to it and keeps the totals. A scrape asks it for a
//! fresh page, so no scraper can hold up the host, and a hung host holds up no scraper.

mod asker;
mod http;
mod machine;
mod watcher;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};

use crate::client::Host;
use crate::output;
use crate::stalls::watch;
use asker::{Asker, PATIENCE};
use watcher::{Options, Wanted, Watcher};

#[derive(clap::Args)]
#[command(after_help = "It runs until it is stopped, and waits for a host that is not there.")]
pub struct Args {
    /// Where to serve /metrics. A port alone is on the loopback address
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:9793")]
    #[arg(value_parser = address)]
    listen: SocketAddr,
    /// Serve every host on the machine, each with a label `host`, as they come and go
    #[arg(long)]
    all: bool,
    /// Start this bundle, again after each restart of the host, unless another is running. Any
    /// options of `start` go in the same argument; without `every` or `budget` it is `budget 1`
    /// [default: export whatever runs]
    #[arg(long, value_name = "NAME")]
    bundle: Option<String>,
    /// Keep a watch on for stalls over this time, 100 by default
    #[arg(long, value_name = "MICROSECONDS", num_args = 0..=1, require_equals = true, value_parser = watch::threshold)]
    stalls: Option<Option<u32>>,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim().to_lowercase();
    let port = text.trim_start_matches("localhost").trim_start_matches(':');
    (port.parse().map(|port| (Ipv4Addr::LOCALHOST, port).into()))
        .or(text.parse())
        .map_err(|_| "give a numeric address and a port, such as 127.0.0.1:9793 or [::]:9793")
}

pub fn run(args: &Args, host: &Host) -> Result<()> {
    ensure!(
        !args.all || matches!(host, Host::Usual),
        "--all takes no --socket or --pid"
    );
    let options = Options {
        wanted: args.bundle.as_deref().map(Wanted::new).transpose()?,
        watch: args.stalls,
    };
    let listener = TcpListener::bind(args.listen)
        .with_context(|| format!("cannot listen on {}; --listen picks another", args.listen))?;
    if args.all {
        let hosts = Arc::new(machine::Hosts::default());
        hosts.look(&options);
        let served = hosts.clone();
        serve(listener, move || served.page())?;
        hosts.follow(&options)
    }
    let (mut watcher, (asker, questions)) =
        (Watcher::new(host.clone(), options, None), Asker::new());
    watcher.first_look()?;
    serve(listener, move || {
        asker.ask().answer(Instant::now() + PATIENCE)
    })?;
    watcher.answer(&questions);
    bail!("the web server has stopped")
}

fn serve(
    listener: TcpListener,
    metrics: impl Fn() -> Arc<str> + Send + Sync + 'static,
) -> Result<()> {
    let address = listener.local_addr()?;
    if !address.ip().is_loopback() {
        output::note("Anyone who can reach this address can read the metrics.");
    }
    output::note(format_args!("Serving http://{address}/metrics"));
    let server = thread::Builder::new().spawn(move || http::serve(&listener, Arc::new(metrics)));
    server.map(drop).context("cannot start a thread")
}
