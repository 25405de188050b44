//! What the program says about itself: help on the host's commands, completions and the man page.

use std::ffi::OsString;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::{Arg, Command};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use perfmon_plugin::internal::{Audience, COMMANDS};

use crate::output;

/// The commands that need no host, and so can describe another CPU.
const WITHOUT_A_HOST: [&str; 2] = ["show perfmon bundle", "show perfmon source"];

/// Each of the host's commands as it is typed after the program's name, and what it does.
fn host_commands() -> impl Iterator<Item = (String, String)> {
    let for_people = COMMANDS.iter().filter(|c| c.audience == Audience::People);
    for_people.map(|command| {
        let syntax = command.usage().replacen("perfmon ", "", 1);
        match WITHOUT_A_HOST.contains(&command.path) {
            true => (
                syntax + " [--cpu ID]",
                format!("{}; needs no host", command.about),
            ),
            false => (syntax, command.about.into()),
        }
    })
}

/// The end of `--help`.
pub fn host_commands_help() -> String {
    let entries = host_commands().map(|(syntax, about)| format!("  {syntax}\n          {about}\n"));
    format!(
        "Commands for the host (a word may be cut to a unique prefix):\n{}",
        entries.collect::<String>()
    )
}

/// Whether a command for the host can begin with `word`.
pub fn begins_host_command(word: &str) -> bool {
    let word = word.to_lowercase();
    word == "perfmon" || host_commands().any(|(syntax, _)| syntax.starts_with(&word))
}

/// Lets the program's own commands be cut and in any case, as the host's are, and takes `--json`
/// and `--csv` for the words `json` and `csv` where those are words.
pub fn spelt_out(program: &Command, arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut arguments: Vec<_> = arguments.collect();
    let is_command = |&place: &usize| {
        let is_value = ["--socket", "--pid", "--cpu"]
            .iter()
            .any(|option| arguments[place - 1] == **option);
        !is_value && !arguments[place].as_encoded_bytes().starts_with(b"-")
    };
    let Some(place) = (1..arguments.len()).find(is_command) else {
        return arguments;
    };
    let typed = arguments[place].to_string_lossy().to_lowercase();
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
pub fn completions(program: Command, shell: Shell) -> Result<()> {
    let registry = perfmon_bundles::registry()?;
    let bundles: Vec<_> = (registry.bundles().map(|bundle| bundle.name.to_string())).collect();
    let mut program = program.disable_help_subcommand(true);
    for (syntax, about) in host_commands() {
        program = with_host_command(program, &syntax, &about, &bundles);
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
        command = command.arg(
            Arg::new("cpu")
                .long("cpu")
                .value_name("ID")
                .help("Describe this CPU"),
        );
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
pub fn man(program: Command) -> Result<()> {
    let mut program = program.disable_help_subcommand(true);
    program.build();
    let mut page = Vec::new();
    let whole = Man::new(program.clone());
    whole.render_title(&mut page)?;
    whole.render_name_section(&mut page)?;
    whole.render_synopsis_section(&mut page)?;
    whole.render_options_section(&mut page)?;

    let mut roff = Roff::new();
    roff.control("SH", ["COMMANDS FOR THE HOST"]);
    for (syntax, about) in host_commands() {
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
