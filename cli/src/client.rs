//! Finds the host, and passes it a command typed in a shell.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use clap::{Arg, ArgAction};
use perfmon_plugin::internal::commands::Command;
use perfmon_plugin::internal::{Client, Machine};
use perfmon_plugin::machine::CpuId;
use perfmon_plugin::socket::{self};
use perfmon_plugin::{Error, Perfmon};

use crate::{filters, manual, output};

pub const MISPLACED_CPU: &str = "here --cpu goes only with `show bundle` and `show source`";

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

    /// A connection whose answers this program can parse: a host of another version is refused.
    pub fn connect(&self) -> Result<Client, Error> {
        let mut client = Client::connect(&self.path())?;
        client.check_version()?;
        filters::vouch_for(&mut client);
        Ok(client)
    }
}

/// The program's own options, to be found among the words of a command for the host.
fn options_and_words(program: &clap::Command) -> clap::Command {
    let words = Arg::new("words").value_name("WORD").help("The command");
    clap::Command::new("perfmon")
        .no_binary_name(true)
        .after_help(manual::host_commands_help())
        .args(program.get_arguments())
        .arg((words.num_args(1..).action(ArgAction::Append)).allow_negative_numbers(true))
}

/// Runs the command in `words`, which may have options among them.
pub fn run(
    program: &clap::Command,
    words: Vec<String>,
    host: Host,
    cpu: Option<CpuId>,
) -> Result<()> {
    let mut found = options_and_words(program).get_matches_from(words);
    let host = Host::new(found.remove_one("socket").or(host.named));
    let cpu = found.remove_one("cpu").or(cpu);
    let words: Vec<String> = found.remove_many("words").into_iter().flatten().collect();
    let (command, line) =
        Command::from_shell_words(&words).map_err(|error| with_hint(program, error, &words))?;
    ensure!(
        !command.needs_a_connection(),
        "this lasts as long as its connection, so it is only for programs such as `perfmon top`"
    );
    let needs_no_host = matches!(
        command,
        Command::ShowBundle { .. } | Command::ShowSource { .. }
    );
    if let Some(id) = cpu {
        ensure!(needs_no_host, MISPLACED_CPU);
        let registry = perfmon_bundles::registry()?;
        let machine = Machine::described(id, &registry);
        return output::print(&Perfmon::for_machine(registry, machine).command(&line)?);
    }
    // The answer is only printed, so the host may be of any version.
    let answer = match Client::connect(&host.path()) {
        Ok(mut client) => {
            filters::vouch_for(&mut client);
            client.command(&line)?
        }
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
fn with_hint(program: &clap::Command, error: Error, words: &[String]) -> anyhow::Error {
    if words
        .first()
        .is_some_and(|word| manual::begins_host_command(word))
    {
        return error.into();
    }
    let own: Vec<_> = program
        .get_subcommands()
        .map(|own| own.get_name())
        .collect();
    anyhow!(
        "{error}\nThere is also `show`, and the program's own commands are {}; see `perfmon --help`.",
        own.join(", ")
    )
}
