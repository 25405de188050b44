//! Finds the host, and passes it a command typed in a shell.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, Once};

use anyhow::{Result, anyhow, ensure};
use clap::{Arg, ArgAction};
use perfmon_plugin::internal::commands::Command;
use perfmon_plugin::internal::text::some_of;
use perfmon_plugin::internal::{Client, Machine};
use perfmon_plugin::machine::CpuId;
use perfmon_plugin::socket::{self};
use perfmon_plugin::{Code, Error, Perfmon};

use crate::process::Process;
use crate::{filters, manual, output};

pub const MISPLACED_CPU: &str = "here --cpu goes only with `show bundle` and `show source`";

/// In the place of the id of a process that has ended.
pub const ENDED: i32 = 0;

/// The dataplane that the user means.
#[derive(Clone)]
pub enum Host {
    /// At `--socket`.
    Named(PathBuf),
    /// Its id changes if the exporter follows it through a restart.
    Process(Arc<AtomicI32>),
    /// At `PERFMON_SOCKET`; or else at the default socket; or else the only one that can be asked.
    Usual,
}

impl Host {
    /// From `--socket` and `--pid`.
    pub fn new(socket: Option<PathBuf>, pid: Option<i32>) -> Result<Self> {
        ensure!(
            socket.is_none() || pid.is_none(),
            "give one of --socket and --pid"
        );
        Ok(socket
            .map(Self::Named)
            .or(pid.map(Self::of_process))
            .unwrap_or(Self::Usual))
    }

    pub fn of_process(pid: i32) -> Self {
        Self::Process(Arc::new(pid.into()))
    }

    /// The path given with `--socket`.
    pub fn named(&self) -> Option<&Path> {
        match self {
            Self::Named(path) => Some(path),
            _ => None,
        }
    }

    /// A connection to a host of any version.
    pub fn dial(&self) -> Result<Client, Error> {
        match self {
            Self::Process(pid) => dial_process(pid.load(Relaxed)),
            Self::Named(path) => {
                Client::connect(path).map_err(|error| with_others(error, &Process::dataplanes()))
            }
            Self::Usual => Client::connect(&socket::default_path())
                .inspect(name_among_several)
                .or_else(|error| {
                    let dataplanes = Process::dataplanes();
                    match Vec::from_iter(dataplanes.iter().filter(|process| process.can_be_asked()))
                        [..]
                    {
                        [only] if !has_chosen_socket() => dial_process(only.pid),
                        _ => Err(with_others(error, &dataplanes)),
                    }
                }),
        }
    }

    /// A connection whose answers this program can parse: a host of another version is refused.
    pub fn connect(&self) -> Result<Client, Error> {
        let mut client = self.dial()?;
        client.check_version()?;
        filters::vouch_for(&mut client);
        Ok(client)
    }
}

fn has_chosen_socket() -> bool {
    std::env::var_os("PERFMON_SOCKET").is_some_and(|path| !path.is_empty())
}

/// The user may have meant another than the one that has the default socket.
fn name_among_several(client: &Client) {
    static ONCE: Once = Once::new();
    if has_chosen_socket() {
        return;
    }
    ONCE.call_once(|| {
        let all = Process::dataplanes()
            .into_iter()
            .filter(Process::can_be_asked);
        let (asked, others): (Vec<_>, Vec<_>) =
            all.partition(|process| Some(process.pid) == client.host_process());
        if let ([asked], [_, ..]) = (&asked[..], &others[..]) {
            let others = some_of(others);
            output::note(format_args!(
                "Asking {asked}, which has the default socket. With --pid PID you can ask {others}."
            ));
        }
    });
}

fn dial_process(pid: i32) -> Result<Client, Error> {
    if pid == ENDED {
        return Err(Error::new(Code::System, "no host: it has ended"));
    }
    let Ok(process) = Process::open(pid) else {
        return Err(Error::new(
            Code::System,
            format!("no host: there is no process {pid}. `perfmon hosts` lists the dataplanes"),
        ));
    };
    let message = match process.socket() {
        Ok(Some((path, _))) if process.is_listening() => return Client::connect(&path),
        Err(error) if process.is_listening() => {
            return Err(Error::new(
                Code::Permission,
                format!("cannot look into process {pid}: {error}. Run as root, or as its user"),
            ));
        }
        _ if process.is_listening() => {
            format!("{process} has an earlier version of perfmon: give its --socket")
        }
        _ if process.kind().is_some() => format!(
            "{process} does not listen: run `perfmon attach {}` first",
            process.pid
        ),
        _ => format!("{process} is no dataplane that perfmon knows. `perfmon hosts` lists those"),
    };
    Err(Error::new(Code::System, format!("no host: {message}")))
}

/// Adds the dataplanes that the user may have meant to the error of a socket with no host.
fn with_others(error: Error, dataplanes: &[Process]) -> Error {
    if error.code() != Code::System {
        return error;
    }
    let mut message = error.to_string();
    for (is_listening, advice) in [
        (true, "With --pid PID you can ask"),
        (false, "With `sudo perfmon attach PID` you can measure"),
    ] {
        let some = some_of(
            dataplanes
                .iter()
                .filter(|process| process.is_listening() == is_listening),
        );
        if !some.is_empty() {
            message += &format!(". {advice} {some}");
        }
    }
    Error::new(error.code(), message)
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
    (socket, pid): (Option<PathBuf>, Option<i32>),
    cpu: Option<CpuId>,
) -> Result<()> {
    let mut found = options_and_words(program).get_matches_from(words);
    let host = Host::new(
        found.remove_one("socket").or(socket),
        found.remove_one("pid").or(pid),
    )?;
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
    let answer = match host.dial() {
        Ok(mut client) => {
            filters::vouch_for(&mut client);
            client.command(&line)?
        }
        Err(_) if needs_no_host && matches!(host, Host::Usual) => {
            let path = socket::default_path();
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
