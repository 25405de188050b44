//! The `perfmon` program.
//!
//! A subcommand is a module with an `Args` and a `run`, a variant of [`Action`] and an arm of
//! [`run`]. Any other words are a command for the host.
// Much of what looks at other processes only serves `attach`.
#![cfg_attr(
    not(any(target_arch = "x86_64", target_arch = "aarch64")),
    allow(dead_code)
)]

#[cfg_attr(
    not(any(target_arch = "x86_64", target_arch = "aarch64")),
    path = "attach/elsewhere.rs"
)]
mod attach;
mod capacity;
mod catalog;
mod client;
mod demo;
mod diagnose;
mod diff;
mod doctor;
mod drops;
mod eval;
mod export;
mod filters;
mod hosts;
mod html;
mod installed;
mod launch;
mod live;
mod manual;
mod output;
mod process;
mod profile;
mod ptrace;
mod record;
mod report;
mod stalls;
mod top;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{CommandFactory, Parser, Subcommand};
use perfmon_plugin::machine::CpuId;

use client::Host;

/// Shows which graph node of a dataplane is slow, and why
#[derive(Parser)]
#[command(name = "perfmon", version, after_help = manual::host_commands_help())]
struct Cli {
    /// The host's socket [default: $PERFMON_SOCKET, or one for each user]
    #[arg(long, global = true, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// The host's process instead, even in a container
    #[arg(long, global = true, value_name = "PID", value_parser = pid)]
    pid: Option<i32>,
    /// Describe bundles for this CPU, with no host: GenuineIntel-6-8F-8, a MIDR or a PVR
    #[arg(long, value_name = "ID")]
    cpu: Option<CpuId>,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Run a small IPv4 forwarder and measure its nodes
    Demo(demo::Args),
    /// Start an unmodified DPDK program, and measure it
    Run(launch::Args),
    /// List the dataplanes on this machine, and which can be asked or attached
    Hosts(hosts::Args),
    /// Load perfmon into a VPP or a DPDK program that is running
    Attach {
        #[command(flatten)]
        process: Target,
        /// The VPP plugin, if none of the installed ones fits
        #[arg(long, value_name = "FILE")]
        plugin: Option<PathBuf>,
        /// Even if the thread that is borrowed forwards packets
        #[arg(long)]
        force: bool,
    },
    /// Undo an attach
    Detach(Target),
    /// Search events and metrics, with no host
    Catalog(catalog::Args),
    /// Print the value of a formula, as perf would give it
    Eval(eval::Args),
    /// Save a host's raw counts in a file, every 100 ms
    Record(record::Args),
    /// Show a recording as a table or a web page
    Report(report::Args),
    /// Compare recordings, as a whole and node by node, and fail on a regression
    Diff(diff::Args),
    /// Serve a host's counters to Prometheus
    Export(export::Args),
    /// Say what can be measured on this machine, and what would allow more
    Doctor(doctor::Args),
    /// Rank a host's nodes, and say what stands out and what to try
    Diagnose(diagnose::Args),
    /// Show the functions and source lines that each node spends its time or its events in
    Profile(profile::Args),
    /// Show which packets are lost, where and why, and how full the queues are
    Drops(drops::Args),
    /// Estimate how many packets each worker could take, and which node limits it
    Capacity(capacity::Args),
    /// Show when a worker stopped for a moment, in which node, and why
    Stalls(stalls::Args),
    /// Watch a host's nodes live
    Top(top::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the manual page, in roff
    Man,
    #[command(external_subcommand)]
    ForHost(Vec<String>),
}

#[derive(clap::Args)]
struct Target {
    /// The dataplane's process; `perfmon hosts` lists them
    #[arg(value_name = "PID", value_parser = pid)]
    process: Vec<i32>,
}

impl Target {
    /// `pidof` may have given several, or none.
    fn one(mut self, option: Option<i32>) -> Result<i32> {
        self.process.extend(option);
        ensure!(self.process.len() == 1, ONE_PROCESS);
        Ok(self.process[0])
    }
}

const ONE_PROCESS: &str = "give the id of one process; `perfmon hosts` lists them";

fn pid(text: &str) -> Result<i32, &'static str> {
    (text.trim().parse().ok().filter(|&pid| pid > 0)).ok_or(ONE_PROCESS)
}

fn run(cli: Cli) -> Result<ExitCode> {
    ensure!(
        cli.cpu.is_none() || matches!(cli.action, Action::ForHost(_) | Action::Catalog(_)),
        client::MISPLACED_CPU
    );
    let host = Host::new(cli.socket.clone(), cli.pid)?;
    match cli.action {
        Action::Demo(args) => demo::run(&args, &host)?,
        Action::Run(args) => return launch::run(&args, &host),
        Action::Hosts(_) if cli.socket.is_some() || cli.pid.is_some() => {
            anyhow::bail!("this lists every host, so leave out --socket and --pid")
        }
        Action::Attach { .. } | Action::Detach(_) if cli.socket.is_some() => {
            anyhow::bail!("an attached host chooses its own socket, so leave out --socket")
        }
        Action::Hosts(args) => hosts::run(&args)?,
        Action::Attach {
            process,
            plugin,
            force,
        } => attach::attach(process.one(cli.pid)?, plugin.as_deref(), force)?,
        Action::Detach(process) => attach::detach(process.one(cli.pid)?)?,
        Action::Catalog(args) => catalog::run(args, cli.cpu)?,
        Action::Eval(args) => eval::run(&args)?,
        Action::Record(args) => record::run(&args, &host)?,
        Action::Report(args) => report::run(&args)?,
        Action::Diff(args) => return Ok(diff::run(&args)),
        Action::Export(args) => export::run(&args, &host)?,
        Action::Doctor(args) => return doctor::run(&args, &host),
        Action::Diagnose(args) => diagnose::run(&args, &host)?,
        Action::Profile(args) => profile::run(&args, &host)?,
        Action::Drops(args) => drops::run(&args, &host)?,
        Action::Capacity(args) => capacity::run(&args, &host)?,
        Action::Stalls(args) => stalls::run(&args, &host)?,
        Action::Top(args) => top::run(&args, &host)?,
        Action::Completions { shell } => manual::completions(Cli::command(), shell)?,
        Action::Man => manual::man(Cli::command())?,
        Action::ForHost(words) => {
            client::run(&Cli::command(), words, (cli.socket, cli.pid), cli.cpu)?
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    let arguments = manual::spelt_out(&Cli::command(), std::env::args_os());
    run(Cli::parse_from(arguments)).unwrap_or_else(|error| {
        output::note(format_args!("perfmon: {error:#}"));
        ExitCode::FAILURE
    })
}
