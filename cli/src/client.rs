//! Finds the host, and passes it a command typed in a shell.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use clap::{CommandFactory, Parser};
use perfmon_plugin::commands::Command;
use perfmon_plugin::machine::{CpuId, Machine};
use perfmon_plugin::socket::{self, Client};
use perfmon_plugin::{Error, Perfmon};

use crate::{Cli, manual, output};

/// The dataplane that the user means.
#[derive(Clone)]
pub struct Host {
    named: Option<PathBuf>,
}

impl Host {
    /// The host at `--socket`, if that was given.
    pub fn new(named: Option<PathBuf>) -> Self {
        Self { named }
    }

    /// The path given with `--socket`.
    pub fn named(&self) -> Option<&Path> {
        self.named.as_deref()
    }

    /// `--socket`, or else `PERFMON_SOCKET`, or else the user's default.
    pub fn path(&self) -> PathBuf {
        self.named.clone().unwrap_or_else(socket::default_path)
    }

    /// A connection for any number of commands.
    pub fn connect(&self) -> Result<Client, Error> {
        Client::connect(&self.path())
    }
}

/// Send a command to the host
#[derive(Parser)]
#[command(name = "perfmon", no_binary_name = true, after_help = manual::host_commands_help())]
pub struct Args {
    /// The command
    #[arg(required = true, allow_negative_numbers = true)]
    words: Vec<String>,
    /// The host's socket [default: $PERFMON_SOCKET, or one for each user]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Describe bundles for this CPU, with no host: GenuineIntel-6-8F-8, a MIDR or a PVR
    #[arg(long, value_name = "ID")]
    cpu: Option<CpuId>,
}

/// Runs the command in `words`, which may have options among them.
pub fn run(words: Vec<String>, host: Host) -> Result<()> {
    let args = Args::parse_from(words);
    let host = Host::new(args.socket.or(host.named));
    let (command, line) =
        Command::from_shell_words(&args.words).map_err(|error| with_hint(error, &args.words))?;
    let needs_no_host = matches!(
        command,
        Command::ShowBundle { .. } | Command::ShowSource { .. }
    );
    if let Some(id) = args.cpu {
        ensure!(
            needs_no_host,
            "--cpu goes with `show bundle` and `show source`; a host counts on its own CPU"
        );
        let registry = perfmon_bundles::registry()?;
        let machine = Machine::described(id, &registry);
        return output::print(&Perfmon::for_machine(registry, machine).command(&line)?);
    }
    let answer = match host.connect() {
        Ok(mut client) => client.command(&line)?,
        Err(_) if needs_no_host && host.named.is_none() => {
            let path = host.path();
            output::note(format_args!(
                "No host answers at {path:?}, so this describes this machine."
            ));
            Perfmon::new(perfmon_bundles::registry()?).command(&line)?
        }
        Err(error) => return Err(error.into()),
    };
    output::print(&answer)
}

/// The host's grammar knows nothing of the program's own subcommands, which may have been meant.
fn with_hint(error: Error, words: &[String]) -> anyhow::Error {
    if words.first().is_some_and(|word| manual::begins_host_command(word)) {
        return error.into();
    }
    let program = Cli::command();
    let own: Vec<_> = program.get_subcommands().map(|own| own.get_name()).collect();
    anyhow!(
        "{error}\nThe program's own commands are {}; see `perfmon --help`.",
        own.join(", ")
    )
}
