//! What the program says about itself: help on the host's commands, completions and the man page.

use std::ffi::OsString;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::{Arg, Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use crate::{Cli, output};

/// Each command's syntax, and what it does.
const HOST_COMMANDS: [(&str, &str); 10] = [
    (
        "start bundle NAME [type node|thread|system] [every N | budget PERCENT] [for SECONDS] [kernel] [sizes]",
        "Start measuring",
    ),
    (
        "start events NAME[,NAME...]",
        "Count these events for each packet; takes the same options",
    ),
    ("stop", "Stop, and keep the totals"),
    ("clear", "Zero the totals"),
    ("reset", "Stop, drop the totals and deselect the bundle"),
    ("load metrics PATH", "Add bundles from perf's JSON metrics"),
    (
        "show statistics [node GLOB] [worker GLOB] [merged] [sort METRIC] [top N] [verbose] [raw] [json|csv]",
        "Print the table",
    ),
    (
        "show bundle [NAME] [verbose] [--cpu ID]",
        "List the bundles or describe one; needs no host",
    ),
    (
        "show source [NAME] [verbose] [--cpu ID]",
        "List the sources of events or describe one; needs no host",
    ),
    ("show active-bundle", "Describe the selected bundle"),
];

/// The end of `--help`.
pub fn host_commands_help() -> String {
    let entries = HOST_COMMANDS.map(|(syntax, about)| format!("  {syntax}\n          {about}\n"));
    format!(
        "Commands for the host (a word may be cut to a unique prefix):\n{}",
        entries.concat()
    )
}

/// Whether a command for the host can begin with `word`.
pub fn begins_host_command(word: &str) -> bool {
    let word = word.to_lowercase();
    word == "perfmon" || (HOST_COMMANDS.iter()).any(|(syntax, _)| syntax.starts_with(&word))
}

/// Lets the program's own commands be cut and in any case, as the host's are, and takes `--json`
/// and `--csv` for the words `json` and `csv` where those are words.
pub fn spelt_out(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut arguments: Vec<_> = arguments.collect();
    let is_command = |&place: &usize| {
        let is_value = ["--socket", "--cpu"]
            .iter()
            .any(|option| arguments[place - 1] == **option);
        !is_value && !arguments[place].as_encoded_bytes().starts_with(b"-")
    };
    let Some(place) = (1..arguments.len()).find(is_command) else {
        return arguments;
    };
    let (typed, program) = (
        arguments[place].to_string_lossy().to_lowercase(),
        Cli::command(),
    );
    let own = program.get_subcommands().map(Command::get_name);
    let own: Vec<_> = own.filter(|name| name.starts_with(&typed)).collect();
    let is_for_host = begins_host_command(&typed);
    if let ([name], false) = (&own[..], is_for_host) {
        arguments[place] = name.into();
    }
    if is_for_host || own == ["report"] {
        for argument in &mut arguments[place..] {
            if let Some(word @ ("json" | "csv")) =
                argument.to_str().and_then(|a| a.strip_prefix("--"))
            {
                *argument = word.into();
            }
        }
    }
    arguments
}

/// Prints a completion script that knows the host's words and the built-in bundles.
pub fn completions(shell: Shell) -> Result<()> {
    let registry = perfmon_bundles::registry()?;
    let bundles: Vec<_> = (registry.bundles().map(|bundle| bundle.name.to_string())).collect();
    let mut program = Cli::command().disable_help_subcommand(true);
    for (syntax, about) in HOST_COMMANDS {
        program = with_host_command(program, syntax, about, &bundles);
    }
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut program, "perfmon", &mut script);
    output::print(&String::from_utf8(script)?)
}

/// Adds the leading words of `syntax` as nested subcommands, and its other keywords as values.
fn with_host_command(parent: Command, syntax: &str, about: &str, bundles: &[String]) -> Command {
    let is_keyword = |word: &&str| word.starts_with(|c: char| c.is_ascii_lowercase());
    let (first, rest) = syntax.split_once(' ').unwrap_or((syntax, ""));
    if is_keyword(&first) {
        let parent = match parent.find_subcommand(first) {
            Some(_) => parent,
            None => parent.subcommand(Command::new(first.to_owned())),
        };
        return parent.mut_subcommand(first, |word| with_host_command(word, rest, about, bundles));
    }
    let mut words: Vec<_> = (syntax.split([' ', '[', ']', '|']).filter(is_keyword))
        .map(str::to_owned)
        .collect();
    if parent.get_name() == "bundle" {
        words.extend_from_slice(bundles);
    }
    let mut command = parent.about(about.to_owned());
    if syntax.contains("--cpu") {
        let options = Cli::command();
        command = command.args(options.get_arguments().filter(|arg| arg.get_id() == "cpu"));
    }
    if syntax == "PATH" {
        command.arg(Arg::new("PATH").value_hint(clap::ValueHint::FilePath))
    } else if words.is_empty() {
        command
    } else {
        let words = PossibleValuesParser::new(words);
        command.arg(Arg::new("WORD").num_args(0..).value_parser(words))
    }
}

/// Prints one page for the program, the host's commands and every subcommand.
pub fn man() -> Result<()> {
    let mut program = Cli::command().disable_help_subcommand(true);
    program.build();
    let mut page = Vec::new();
    let whole = Man::new(program.clone());
    whole.render_title(&mut page)?;
    whole.render_name_section(&mut page)?;
    whole.render_synopsis_section(&mut page)?;
    whole.render_options_section(&mut page)?;

    let mut roff = Roff::new();
    roff.control("SH", ["COMMANDS FOR THE HOST"]);
    for (syntax, about) in HOST_COMMANDS {
        roff.control("TP", [])
            .text([bold(format!("perfmon {syntax}"))])
            .text([roman(about)]);
    }
    roff.to_writer(&mut page)?;

    for subcommand in program.get_subcommands() {
        let title = format!("PERFMON {}", subcommand.get_name().to_uppercase());
        Roff::new()
            .control("SH", [title.as_str()])
            .to_writer(&mut page)?;
        let (part, mut sections) = (Man::new(subcommand.clone()), Vec::new());
        part.render_description_section(&mut sections)?;
        part.render_synopsis_section(&mut sections)?;
        part.render_options_section(&mut sections)?;
        page.extend(String::from_utf8(sections)?.replace(".SH ", ".SS ").bytes());
    }
    output::print(&String::from_utf8(page)?)
}
