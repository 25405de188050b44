//! `perfmon export`: serves a host's totals to Prometheus.
//!
//! For each host one thread, a [`watcher`], talks to it and keeps the totals. A scrape asks it for a
//! fresh page, so no scraper can hold up the host, and a hung host holds up no scraper.

mod asker;
mod http;
mod machine;
mod profiles;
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
use http::{Answer, Request};
use profiles::Profiles;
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
    /// Also take a profile for each request of /debug/pprof/profile?seconds=N
    #[arg(long)]
    profiles: bool,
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
        let [served, profiled] = [hosts.clone(), hosts.clone()];
        serve(
            listener,
            args,
            move || served.page(),
            move || profiled.running(),
        )?;
        hosts.follow(&options)
    }
    let (mut watcher, (asker, questions)) =
        (Watcher::new(host.clone(), options, None), Asker::new());
    watcher.first_look()?;
    let (metrics, host) = (
        move || asker.ask().answer(Instant::now() + PATIENCE),
        host.clone(),
    );
    serve(listener, args, metrics, move || vec![(None, host.clone())])?;
    watcher.answer(&questions);
    bail!("the web server has stopped")
}

fn serve(
    listener: TcpListener,
    args: &Args,
    metrics: impl Fn() -> Arc<str> + Send + Sync + 'static,
    hosts: impl Fn() -> profiles::Hosts + Send + Sync + 'static,
) -> Result<()> {
    let address = listener.local_addr()?;
    if !address.ip().is_loopback() {
        let more = if args.profiles {
            ", and take profiles"
        } else {
            ""
        };
        output::note(format_args!(
            "Anyone who can reach this address can read the metrics{more}."
        ));
    }
    output::note(format_args!("Serving http://{address}/metrics"));
    let profiles = args.profiles.then(Profiles::default);
    let pages = move |request: Request| match (request.path, &profiles) {
        ("/metrics", _) => Answer::text("200 OK", metrics()),
        (profiles::PATH, None) => Answer::text(
            "404 Not Found",
            "Profiles are off: start the exporter with --profiles.\n",
        ),
        (profiles::PATH, Some(_)) if !request.wants_body => Answer::bytes(Vec::new()),
        (profiles::PATH, Some(profiles)) => {
            profiles.answer(request.query, hosts(), || request.has_left())
        }
        _ => Answer::text("404 Not Found", "The metrics are at /metrics.\n"),
    };
    let server = thread::Builder::new().spawn(move || http::serve(&listener, Arc::new(pages)));
    server.map(drop).context("cannot start a thread")
}
