//! `perfmon hosts`: the dataplanes on this machine.

use std::path::PathBuf;

use anyhow::Result;
use perfmon_plugin::internal::text::Align::{Left, Right};
use perfmon_plugin::internal::text::{Table, printable, wrap};
use serde::Serialize;

use crate::client::Host;
use crate::process::{Kind, Process};
use crate::{attach, output};

#[derive(clap::Args)]
#[command(
    after_help = "It loads nothing, and stops no thread. As root it sees into containers and other users' processes."
)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Fields may be added; none is renamed or removed.
#[derive(Serialize)]
struct Entry {
    pid: i32,
    name: String,
    kind: Option<Kind>,
    user: Option<u64>,
    is_in_container: Option<bool>,
    /// As the host itself sees it.
    socket: Option<String>,
    can_ask: bool,
    is_attached: bool,
    can_attach: bool,
    /// Why it can be neither, or what attaching takes.
    reason: Option<String>,
}

impl Entry {
    fn of(process: &Process) -> Self {
        let outcome = match process.is_listening() {
            true => Host::of_process(process.pid)
                .dial()
                .map(|_| None)
                .map_err(Into::into),
            false => attach::could_attach(process),
        };
        let socket = process
            .socket()
            .ok()
            .flatten()
            .map(|(_, own): (_, PathBuf)| own.to_string_lossy().into());
        Self {
            pid: process.pid,
            name: process.name.clone(),
            kind: process.kind(),
            user: process.number("Uid"),
            is_in_container: process.is_in_a_container(),
            socket,
            can_ask: process.is_listening() && outcome.is_ok(),
            is_attached: attach::is_attached(process),
            can_attach: !process.is_listening() && outcome.is_ok(),
            reason: outcome.map_or_else(
                |error| Some(format!("{error:#}")),
                |note| note.map(Into::into),
            ),
        }
    }

    fn cells(&self) -> [String; 7] {
        let state = match (self.can_ask, self.is_attached, self.can_attach) {
            (true, true, _) => "attached",
            (true, false, _) => "can be asked",
            (_, _, true) => "can be attached",
            _ => "out of reach",
        };
        [
            Some(self.pid.to_string()),
            Some(self.name.clone()),
            self.kind.map(|kind| kind.to_string()),
            self.user.map(|user| user.to_string()),
            self.is_in_container
                .map(|is_in| if is_in { "yes" } else { "no" }.into()),
            Some(state.into()),
            self.socket.clone(),
        ]
        .map(|cell| cell.unwrap_or("-".into()))
    }
}

pub fn run(args: &Args) -> Result<()> {
    let hosts = Vec::from_iter(Process::dataplanes().iter().map(Entry::of));
    if args.json {
        return output::print(&serde_json::json!({"format": 1, "hosts": hosts}).to_string());
    }
    if hosts.is_empty() {
        return output::print("No VPP, DPDK program or other host is running.");
    }
    let columns = [
        ("PID", Right),
        ("Program", Left),
        ("Kind", Left),
        ("User", Right),
        ("Container", Left),
        ("State", Left),
        ("Socket", Left),
    ];
    let mut out = Table::new(columns, hosts.iter().map(Entry::cells), usize::MAX).text();
    out.push('\n');
    for host in &hosts {
        if let Some(reason) = &host.reason {
            wrap(
                &mut out,
                &printable(&format!("{}: {reason}.", host.pid)),
                0,
                2,
            );
        }
    }
    output::print(out.trim_end())
}
