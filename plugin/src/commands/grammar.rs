//! The commands' words. The parser, the program's help, VPP's commands and the manual all come
//! from this one table.

use std::fmt::Write;

/// A keyword, and what follows it, if anything does.
type Keyword = (&'static str, &'static str);

/// One command.
#[derive(Debug)]
pub struct Syntax {
    /// The words that name it.
    pub path: &'static str,
    /// What follows those, if anything does.
    pub operand: &'static str,
    /// Each is optional, and lists its alternatives.
    pub options: &'static [&'static [Keyword]],
    /// What it does.
    pub about: &'static str,
    /// Who gives it.
    pub audience: Audience,
}

/// Who a command is meant for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// Anyone.
    People,
    /// Programs, by any route.
    Programs,
    /// Programs that keep a connection to the socket open.
    Connections,
}

const START: &[&[Keyword]] = &[
    &[("type", "node|thread|system")],
    &[("every", "N"), ("budget", "PERCENT")],
    &[("for", "SECONDS")],
    &[("kernel", "")],
    &[("sizes", "")],
];
const STATISTICS: &[&[Keyword]] = &[
    &[("node", "GLOB")],
    &[("worker", "GLOB")],
    &[("merged", "")],
    &[("sort", "METRIC")],
    &[("top", "N")],
    VERBOSE,
    &[("raw", "")],
    &[("json", ""), ("csv", "")],
];
const VERBOSE: &[Keyword] = &[("verbose", "")];

const fn command(
    audience: Audience,
    path: &'static str,
    operand: &'static str,
    options: &'static [&'static [Keyword]],
    about: &'static str,
) -> Syntax {
    Syntax {
        path,
        operand,
        options,
        about,
        audience,
    }
}

/// Every command.
#[rustfmt::skip]
pub const COMMANDS: &[Syntax] = {
    use Audience::*;
    &[
        command(People, "perfmon start bundle", "NAME", START, "Start measuring"),
        command(People, "perfmon start events", "NAME[,NAME...]", START, "Count these events for each packet"),
        command(People, "perfmon stop", "", &[], "Stop, and keep the totals"),
        command(People, "perfmon clear", "", &[], "Zero the totals"),
        command(People, "perfmon reset", "", &[&[("force", "")]], "Stop and drop the totals; with force, end every client's run too"),
        command(People, "perfmon load metrics", "PATH", &[], "Add bundles from perf's JSON metrics"),
        command(People, "perfmon watch stalls", "", &[&[("over", "MICROSECONDS")]], "Time every dispatch and gap, and keep the long ones with their causes"),
        command(People, "perfmon watch off", "", &[], "End the watch, and keep its stalls"),
        command(Connections, "perfmon observe", "NAME", &[], "Give this connection a run of its own, which borrows the counters if it needs them"),
        command(Connections, "perfmon monitor", "NAME", &[], "The same, but its run gives way to any other that needs the counters"),
        command(Connections, "perfmon borrow", "NAME", &[], "The same, but borrow the counters at once, and keep others from changing the host's run"),
        command(Connections, "perfmon give-back", "", &[], "End this connection's run and its loan, as closing it does"),
        command(Connections, "perfmon sample", "[rate N] [EVENT]", &[], "Make this connection's run a profile, as `perfmon profile` does"),
        command(People, "show perfmon statistics", "", STATISTICS, "Print the table"),
        command(People, "show perfmon stalls", "", &[&[("last", "N")], &[("after", "NUMBER")], &[("json", "")]], "List the watch's stalls"),
        command(People, "show perfmon bundle", "[NAME]", &[VERBOSE, &[("json", "")]], "List the bundles or describe one"),
        command(People, "show perfmon source", "[NAME]", &[VERBOSE], "List the sources of events or describe one"),
        command(People, "show perfmon active-bundle", "", &[], "Describe what runs, and who started it"),
        command(Programs, "show perfmon snapshot", "", &[&[("packed", "")], &[("summed", "")], &[("untimed", "")]], "The raw sums, with the formulas and the machine's identity, as JSON. The options make it smaller, as in a large recording"),
        command(Programs, "show perfmon permissions", "", &[], "What the host's process may count, as JSON"),
        command(Connections, "show perfmon samples", "", &[], "That profile's addresses since the last call, in JSON that may change with the version"),
        command(Connections, "show perfmon last-error", "", &[], "The causes of this connection's last error, as JSON"),
    ]
};

impl Syntax {
    /// All that follows its path, as in `NAME [every N | budget PERCENT]`.
    pub fn arguments(&self) -> String {
        let mut text = self.operand.to_owned();
        for alternatives in self.options {
            let spelt = alternatives
                .iter()
                .map(|(word, value)| format!("{word} {value}"));
            let spelt: Vec<_> = spelt.map(|text| text.trim_end().to_owned()).collect();
            let has_values = alternatives.iter().any(|(_, value)| !value.is_empty());
            let _ = write!(
                text,
                " [{}]",
                spelt.join(if has_values { " | " } else { "|" })
            );
        }
        text.trim_start().into()
    }

    /// Its path and its arguments.
    pub fn usage(&self) -> String {
        format!("{} {}", self.path, self.arguments())
            .trim_end()
            .into()
    }
}

fn under(path: &str) -> impl Iterator<Item = (&'static Syntax, &'static str)> {
    COMMANDS.iter().filter_map(move |syntax| {
        let rest = syntax.path.strip_prefix(path)?;
        (path.is_empty() || rest.is_empty() || rest.starts_with(' ')).then_some((syntax, rest))
    })
}

/// The words that can come next in a command that begins with `path`.
pub(super) fn words_after(path: &str) -> Vec<&'static str> {
    let mut words = Vec::new();
    for word in under(path).filter_map(|(_, rest)| rest.split_whitespace().next()) {
        if !words.contains(&word) {
            words.push(word);
        }
    }
    words
}

fn keywords_of(path: &str) -> impl Iterator<Item = Keyword> {
    let first = under(path).take(1);
    first.flat_map(|(syntax, _)| syntax.options.iter().copied().flatten().copied())
}

/// The options of the command that begins with `path`.
pub(super) fn options_of(path: &str) -> Vec<&'static str> {
    keywords_of(path).map(|(word, _)| word).collect()
}

/// The words that may follow one of those options.
pub(super) fn choices_of(path: &str, option: &str) -> Vec<&'static str> {
    let named = keywords_of(path).filter(|&(word, _)| word == option);
    named.flat_map(|(_, choices)| choices.split('|')).collect()
}
