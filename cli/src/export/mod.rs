//! `perfmon export`: serves a host's totals to Prometheus.
//!
//! One thread, the [`watcher`], talks to the host and keeps the totals. A scrape asks it for a
//! fresh page, so no scraper can hold up the host, and a hung host holds up no scraper.

mod http;
mod watcher;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use perfmon_cli::prometheus::page;

use crate::client::Host;
use crate::output;
use crate::stalls::watch;
use watcher::{Wanted, Watcher};

/// How long a scrape waits for the host. Prometheus gives up after 10 seconds.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(after_help = "It runs until it is stopped, and waits for a host that is not there.")]
pub struct Args {
    /// Where to serve /metrics. A port alone is on the loopback address
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:9793")]
    #[arg(value_parser = address)]
    listen: SocketAddr,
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
    let start = args.bundle.as_deref().map(Wanted::new).transpose()?;
    let listener = TcpListener::bind(args.listen)
        .with_context(|| format!("cannot listen on {}; --listen picks another", args.listen))?;
    let mut watcher = Watcher::new(host.clone(), start, args.stalls)?;
    let address = listener.local_addr()?;
    if !address.ip().is_loopback() {
        output::note("Anyone who can reach this address can read the metrics.");
    }
    output::note(format_args!("Serving http://{address}/metrics"));

    let (ask, requests) = mpsc::sync_channel(http::MAX_CONNECTIONS);
    let metrics = move || {
        let (reply, answer) = mpsc::channel();
        let asked = ask.try_send(reply).ok();
        let page = asked.and_then(|()| answer.recv_timeout(PATIENCE).ok());
        page.unwrap_or_else(|| page::host_is_silent().into())
    };
    thread::Builder::new()
        .spawn(move || http::serve(&listener, Arc::new(metrics)))
        .context("cannot start a thread")?;
    watcher.answer(&requests)
}
