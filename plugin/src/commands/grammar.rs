//! The commands' words. The parser, the program's help, VPP's commands and the manual all come
//! from these tables.
//!
//! Each command and each option is a variant of an enum, which the parser matches in full. So a
//! word that is added here does not compile until `parse.rs` gives it a meaning.

use std::fmt::Write;

/// A keyword, and what follows it, if anything does.
type Usage = (&'static str, &'static str);

/// One command.
#[derive(Debug)]
pub struct Syntax {
    /// The words that name it.
    pub path: &'static str,
    /// What follows those, if anything does.
    pub operand: &'static str,
    /// Each is optional, and lists its alternatives.
    pub options: &'static [&'static [Usage]],
    /// What it does.
    pub about: &'static str,
    /// Who gives it.
    pub audience: Audience,
    pub(super) verb: Verb,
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

/// The words that may stand at one place in a command.
pub(super) trait Keyword: Copy + 'static {
    const ALL: &[Self];
    /// The spelling of each of [`Self::ALL`].
    const WORDS: &[&str];
    /// The same, with the alternatives together.
    const USAGE: &[&[Usage]];

    fn word(self) -> &'static str;
}

/// Declares [`Keyword`]s. Each has its spelling, and then what follows it. `|` joins alternatives.
macro_rules! keywords {
    ($($name:ident { $($($variant:ident = $word:literal $($value:literal)?)|+),+ $(,)? })+) => {$(
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub(super) enum $name {
            $($($variant,)+)+
        }

        impl Keyword for $name {
            const ALL: &[Self] = &[$($(Self::$variant,)+)+];
            const WORDS: &[&str] = &[$($($word,)+)+];
            const USAGE: &[&[Usage]] = &[$(&[$(($word, concat!($($value)?)),)+],)+];

            fn word(self) -> &'static str {
                Self::WORDS[self as usize]
            }
        }
    )+};
}

/// Declares [`Verb`] and [`COMMANDS`]. `|` joins the forms of one verb.
macro_rules! commands {
    ($($verb:ident => $(($audience:ident, $path:literal, $operand:literal, $options:expr, $about:literal))|+,)+) => {
        /// Which command a line is.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Verb {
            $($verb,)+
        }

        /// Every command.
        pub const COMMANDS: &[Syntax] = &[$($(Syntax {
            path: $path,
            operand: $operand,
            options: $options,
            about: $about,
            audience: Audience::$audience,
            verb: Verb::$verb,
        },)+)+];
    };
}

commands! {
    Start => (People, "perfmon start bundle", "NAME", StartOption::USAGE, "Start measuring")
        | (People, "perfmon start events", "NAME[,NAME...]", StartOption::USAGE, "Count these events for each packet"),
    Stop => (People, "perfmon stop", "", &[], "Stop, and keep the totals"),
    Clear => (People, "perfmon clear", "", &[], "Zero the totals"),
    Reset => (People, "perfmon reset", "", ResetOption::USAGE, "Stop and drop the totals; with force, end every client's run too"),
    Load => (People, "perfmon load metrics", "PATH", &[], "Add bundles from perf's JSON metrics"),
    Watch => (People, "perfmon watch stalls", "", WatchOption::USAGE, "Time every dispatch and gap, and keep the long ones with their causes"),
    WatchOff => (People, "perfmon watch off", "", &[], "End the watch, and keep its stalls"),
    Observe => (Connections, "perfmon observe", "NAME", &[], "Give this connection a run of its own, which borrows the counters if it needs them"),
    Monitor => (Connections, "perfmon monitor", "NAME", &[], "The same, but its run gives way to any other that needs the counters"),
    Borrow => (Connections, "perfmon borrow", "NAME", &[], "The same, but borrow the counters at once, and keep others from changing the host's run"),
    GiveBack => (Connections, "perfmon give-back", "", &[], "End this connection's run and its loan, as closing it does"),
    Sample => (Connections, "perfmon sample", "[rate N] [stack KIB] [EVENT]", &[], "Make this connection's run a profile, as `perfmon profile` does"),
    Count => (Connections, "perfmon count drops", "", &[], "Make this connection's run count only drops, as `perfmon drops` does"),
    Vouch => (Connections, "perfmon vouch", "FILTERS CALLS", &[], "Say what the host's seccomp filters allow, as the program does when it has read them"),
    Leave => (Connections, "perfmon leave", "", &[], "Have a library that was attached take itself out, as `perfmon detach` does"),
    ShowStatistics => (People, "show perfmon statistics", "", StatisticsOption::USAGE, "Print the table"),
    ShowStalls => (People, "show perfmon stalls", "", StallsOption::USAGE, "List the watch's stalls"),
    ShowDrops => (People, "show perfmon drops", "", JsonOption::USAGE, "List the packets that were lost in the run, and how full the queues were"),
    ShowCapacity => (People, "show perfmon capacity", "", JsonOption::USAGE, "Estimate how many packets each worker could take, from the run so far"),
    ShowBundle => (People, "show perfmon bundle", "[NAME]", BundleOption::USAGE, "List the bundles or describe one"),
    ShowSource => (People, "show perfmon source", "[NAME]", SourceOption::USAGE, "List the sources of events or describe one"),
    ShowActiveBundle => (People, "show perfmon active-bundle", "", &[], "Describe what runs, and who started it"),
    ShowSnapshot => (Programs, "show perfmon snapshot", "", SnapshotOption::USAGE, "The raw sums, with the formulas and the machine's identity, as JSON. The options make it smaller, as in a large recording"),
    ShowPermissions => (Programs, "show perfmon permissions", "", &[], "What the host's process may count, as JSON"),
    ShowVersion => (Programs, "show perfmon version", "", &[], "The library's `release`, and the number of its `protocol`, as JSON"),
    ShowSamples => (Connections, "show perfmon samples", "", &[], "That profile's addresses since the last call, in JSON that may change with the version"),
    ShowLastError => (Connections, "show perfmon last-error", "", &[], "The causes of this connection's last error, as JSON"),
}

keywords! {
    SubjectWord { Bundle = "bundle" | Events = "events" }
    KindWord { Node = "node" | Thread = "thread" | System = "system" }
    StartOption {
        Type = "type" "node|thread|system",
        Every = "every" "N" | Budget = "budget" "PERCENT",
        For = "for" "SECONDS",
        Kernel = "kernel",
        Sizes = "sizes",
    }
    ResetOption { Force = "force" }
    WatchOption { Over = "over" "MICROSECONDS", Light = "light" }
    StatisticsOption {
        Node = "node" "GLOB",
        Worker = "worker" "GLOB",
        Merged = "merged",
        Sort = "sort" "METRIC",
        Top = "top" "N",
        Verbose = "verbose",
        Raw = "raw",
        Json = "json" | Csv = "csv",
    }
    StallsOption { Last = "last" "N", After = "after" "NUMBER", Json = "json" }
    JsonOption { Json = "json" }
    BundleOption { Verbose = "verbose", Json = "json" }
    SourceOption { Verbose = "verbose" }
    SnapshotOption { Packed = "packed", Summed = "summed", Untimed = "untimed" }
}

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

/// The verb that `path` names, if it needs no more words to.
///
/// A verb with several forms is named by the words that they share. Its parser reads the rest, so
/// the options of a start may come before `bundle`.
pub(super) fn verb_at(path: &str) -> Option<Verb> {
    let forms: Vec<_> = under(path).collect();
    match forms[..] {
        [(only, "")] => Some(only.verb),
        [(first, _), _, ..] if forms.iter().all(|(form, _)| form.verb == first.verb) => {
            Some(first.verb)
        }
        _ => None,
    }
}
