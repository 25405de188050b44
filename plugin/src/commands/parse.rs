//! A line of text to a [`Command`]. Keywords may be in any case, and cut to a unique prefix.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use super::grammar::{
    BundleOption, JsonOption, Keyword, KindWord, ResetOption, SnapshotOption, SourceOption,
    StallsOption, StartOption, StatisticsOption, SubjectWord, Verb, WatchOption, verb_at,
    words_after,
};
use super::{Command, MAX_LINE, Start, Subject};
use crate::bundle::Kind;
use crate::error::{Code, Error};
use crate::report::{Format, Query};
use crate::snapshot::Sampling;
use crate::snapshot::samples::{HIGHEST_RATE, LARGEST_STACK};
use crate::snapshot::stalls::HIGHEST_THRESHOLD;
use crate::text::printable;

const BUDGETS: RangeInclusive<f64> = 0.01..=100.0;
const SECONDS: RangeInclusive<f64> = 0.001..=365.0 * 86_400.0;

/// The words of a line that have not been read yet.
#[derive(Clone)]
struct Words<'a> {
    rest: &'a str,
}

fn invalid(message: String) -> Error {
    Error::new(Code::Invalid, printable(&message))
}

fn given_twice(keyword: impl Keyword) -> Error {
    invalid(format!("`{}` is given twice", keyword.word()))
}

/// The place of the one of `keywords` that `word` is, or is the start of. Otherwise all that it is
/// the start of.
pub(super) fn matching(word: &str, keywords: &[&'static str]) -> Result<usize, Vec<&'static str>> {
    let word = word.to_lowercase();
    let mut starting = keywords.to_vec();
    starting.retain(|keyword| keyword.starts_with(&word));
    let meant = match starting[..] {
        [only] => only,
        // `show perfmon stat` is typed so often that `sta` is short for it too.
        ["statistics", "stalls"] => "statistics",
        _ => &word,
    };
    let place = keywords.iter().position(|keyword| *keyword == meant);
    place.ok_or(starting)
}

impl<'a> Words<'a> {
    fn is_empty(&self) -> bool {
        self.rest.trim().is_empty()
    }

    /// The next word. In quotes it may hold spaces.
    fn next(&mut self) -> Option<&'a str> {
        let rest = self.rest.trim_start();
        let quote = rest.chars().next().filter(|first| "\"'".contains(*first));
        let quoted = quote.and_then(|quote| rest[1..].split_once(quote));
        let word;
        (word, self.rest) = quoted
            .or(rest.split_once(char::is_whitespace))
            .unwrap_or((rest, ""));
        Some(word).filter(|word| !word.is_empty())
    }

    fn value(&mut self, keyword: &str, wanted: &str) -> Result<&'a str, Error> {
        (self.next()).ok_or_else(|| invalid(format!("`{keyword}` needs {wanted} after it")))
    }

    /// The place of the next word among `keywords`.
    fn one_of(&mut self, keywords: &[&'static str]) -> Result<usize, Error> {
        let choices = keywords.join(", ");
        let Some(word) = self.next() else {
            return Err(invalid(format!(
                "the command is incomplete; next comes one of: {choices}"
            )));
        };
        matching(word, keywords).map_err(|starting| match starting[..] {
            [] => invalid(format!(
                "unknown input '{word}'; expected one of: {choices}"
            )),
            _ => invalid(format!(
                "'{word}' is ambiguous: it could be {}",
                starting.join(" or ")
            )),
        })
    }

    fn keyword<K: Keyword>(&mut self) -> Result<K, Error> {
        Ok(K::ALL[self.one_of(K::WORDS)?])
    }

    /// Takes the next word if it is a `K`.
    fn optional<K: Keyword>(&mut self) -> Option<K> {
        let mut ahead = self.clone();
        let place = matching(ahead.next()?, K::WORDS).ok()?;
        *self = ahead;
        Some(K::ALL[place])
    }

    /// Reads the words that name a command.
    fn verb(&mut self) -> Result<Verb, Error> {
        let mut path = Vec::new();
        loop {
            let choices = words_after(&path.join(" "));
            path.push(choices[self.one_of(&choices)?]);
            if let Some(verb) = verb_at(&path.join(" ")) {
                return Ok(verb);
            }
        }
    }

    /// All that is left: flags, and at most one name among them.
    fn name_and_flags<K: Keyword>(
        &mut self,
        topic: &str,
    ) -> Result<(Option<String>, Vec<K>), Error> {
        let (mut name, mut flags) = (None, Vec::new());
        while !self.is_empty() {
            match self.optional() {
                Some(flag) => flags.push(flag),
                None if name.is_none() => name = Some(self.value(topic, "a name")?.into()),
                None => flags.push(self.keyword()?),
            }
        }
        Ok((name, flags))
    }

    /// A number within `range`, with or without its `unit`.
    fn number<T>(&mut self, keyword: &str, unit: &str, range: RangeInclusive<T>) -> Result<T, Error>
    where
        T: FromStr + PartialOrd + std::fmt::Display,
    {
        let wanted = format!("a number from {} to {}", range.start(), range.end());
        let word = self.value(keyword, &wanted)?;
        let lower = word.to_lowercase();
        let number = lower.strip_suffix(unit).unwrap_or(&lower).parse().ok();
        let number = number.filter(|number| range.contains(number));
        number.ok_or_else(|| invalid(format!("`{keyword}` needs {wanted}, not '{word}'")))
    }

    /// A list with commas, around which there may be spaces.
    fn list(&mut self, keyword: &str) -> Result<String, Error> {
        let mut list = self
            .value(keyword, "names with commas between them")?
            .to_string();
        let is_open = |list: &str| list.matches('{').count() > list.matches('}').count();
        while list.ends_with(',') || is_open(&list) || self.rest.trim_start().starts_with(',') {
            let Some(more) = self.next() else { break };
            list += more;
        }
        Ok(list)
    }

    /// All that is left, without quotes around it.
    fn remainder(&mut self, keyword: &str, wanted: &str) -> Result<&'a str, Error> {
        let rest = std::mem::take(&mut self.rest).trim();
        let unquoted = |quote| rest.strip_prefix(quote)?.strip_suffix(quote);
        match unquoted('"').or(unquoted('\'')).unwrap_or(rest) {
            "" => Err(invalid(format!("`{keyword}` needs {wanted} after it"))),
            value => Ok(value),
        }
    }
}

impl FromStr for Command {
    type Err = Error;

    fn from_str(line: &str) -> Result<Self, Error> {
        if line.len() > MAX_LINE {
            let message = format!("the command is longer than the limit of {MAX_LINE} bytes");
            return Err(Error::new(Code::Limit, message));
        }
        let words = &mut Words {
            rest: line.trim_start_matches('\u{feff}'),
        };
        let command = command(words)?;
        match words.next() {
            None => Ok(command),
            Some(word) => Err(invalid(format!(
                "unknown input '{word}' after the command's end"
            ))),
        }
    }
}

fn command(words: &mut Words) -> Result<Command, Error> {
    Ok(match words.verb()? {
        Verb::Start => Command::Start(start(words)?),
        Verb::Stop => Command::Stop,
        Verb::Clear => Command::Clear,
        Verb::Reset => match words.optional() {
            Some(ResetOption::Force) => Command::ResetForce,
            None => Command::Reset,
        },
        Verb::Load => Command::Load {
            path: words.remainder("metrics", "a path")?.into(),
        },
        Verb::Watch => watch(words)?,
        Verb::WatchOff => Command::WatchOff,
        Verb::Observe => Command::Observe {
            name: words.remainder("observe", "the client's name")?.into(),
        },
        Verb::Monitor => Command::Monitor {
            name: words.remainder("monitor", "the client's name")?.into(),
        },
        Verb::Borrow => Command::Borrow {
            holder: words.remainder("borrow", "the borrower's name")?.into(),
        },
        Verb::GiveBack => Command::GiveBack,
        Verb::Vouch => Command::Vouch {
            filters: words.number("vouch", "", 1..=u32::MAX - 1)?,
            calls: words.number("vouch", "", 0..=u32::MAX)?,
        },
        Verb::Sample => sample(words)?,
        Verb::Leave => Command::Leave,
        Verb::Count => Command::CountDrops,
        Verb::ShowDrops => Command::ShowDrops {
            json: words.optional::<JsonOption>().is_some(),
        },
        Verb::ShowCapacity => Command::ShowCapacity {
            json: words.optional::<JsonOption>().is_some(),
        },
        Verb::ShowStatistics => Command::ShowStatistics(query(words)?),
        Verb::ShowStalls => stalls(words)?,
        Verb::ShowBundle => bundle(words)?,
        Verb::ShowSource => source(words)?,
        Verb::ShowActiveBundle => Command::ShowActiveBundle,
        Verb::ShowSnapshot => snapshot(words),
        Verb::ShowPermissions => Command::ShowPermissions,
        Verb::ShowVersion => Command::ShowVersion,
        Verb::ShowSamples => Command::ShowSamples,
        Verb::ShowLastError => Command::ShowLastError,
    })
}

fn start(words: &mut Words) -> Result<Start, Error> {
    let (mut subject, mut kind, mut sampling, mut duration) = (None, None, None, None);
    let (mut includes_kernel, mut keeps_batch_sizes) = (false, false);
    while !words.is_empty() {
        if subject.is_none() {
            // Until the bundle is named, `b` and `e` can only be meant to name it.
            if let Some(keyword) = words.optional() {
                subject = Some(subject_after(keyword, words)?);
                continue;
            }
            // The error for an unknown word must offer those two as well.
            let choices = [SubjectWord::WORDS, StartOption::WORDS].concat();
            words.clone().one_of(&choices)?;
        }
        let option: StartOption = words.keyword()?;
        let word = option.word();
        match option {
            StartOption::Type => {
                if kind.replace(kind_of(words.keyword()?)).is_some() {
                    return Err(given_twice(option));
                }
            }
            StartOption::Every => {
                let mean = words.number(word, "", 1..=Sampling::MAX_EVERY)?;
                choose_sampling(&mut sampling, Sampling::Every(mean))?;
            }
            StartOption::Budget => {
                let percent = words.number(word, "%", BUDGETS)?;
                choose_sampling(&mut sampling, Sampling::Budget(percent))?;
            }
            StartOption::For => {
                let seconds = words.number(word, "s", SECONDS)?;
                if duration.replace(Duration::from_secs_f64(seconds)).is_some() {
                    return Err(given_twice(option));
                }
            }
            StartOption::Kernel => includes_kernel = true,
            StartOption::Sizes => keeps_batch_sizes = true,
        }
    }
    let unnamed =
        "please specify a bundle: `perfmon start bundle NAME`; `show perfmon bundle` lists them";
    Ok(Start {
        subject: subject.ok_or_else(|| invalid(unnamed.into()))?,
        kind,
        sampling,
        duration,
        includes_kernel,
        keeps_batch_sizes,
    })
}

fn subject_after(keyword: SubjectWord, words: &mut Words) -> Result<Subject, Error> {
    Ok(match keyword {
        SubjectWord::Bundle => Subject::Bundle(words.value(keyword.word(), "a name")?.into()),
        SubjectWord::Events => Subject::Events(words.list(keyword.word())?),
    })
}

fn kind_of(word: KindWord) -> Kind {
    match word {
        KindWord::Node => Kind::Node,
        KindWord::Thread => Kind::Thread,
        KindWord::System => Kind::System,
    }
}

fn choose_sampling(chosen: &mut Option<Sampling>, sampling: Sampling) -> Result<(), Error> {
    if chosen.replace(sampling).is_some() {
        return Err(invalid("give one of `every` and `budget`, once".into()));
    }
    Ok(())
}

fn bundle(words: &mut Words) -> Result<Command, Error> {
    let (name, flags) = words.name_and_flags("bundle")?;
    let (mut verbose, mut json) = (false, false);
    for flag in flags {
        match flag {
            BundleOption::Verbose => verbose = true,
            BundleOption::Json => json = true,
        }
    }
    Ok(Command::ShowBundle {
        name,
        verbose,
        json,
    })
}

fn source(words: &mut Words) -> Result<Command, Error> {
    let (name, flags) = words.name_and_flags("source")?;
    let mut verbose = false;
    for flag in flags {
        match flag {
            SourceOption::Verbose => verbose = true,
        }
    }
    Ok(Command::ShowSource { name, verbose })
}

fn query(words: &mut Words) -> Result<Query, Error> {
    let mut query = Query::default();
    let mut seen = Vec::new();
    while !words.is_empty() {
        let option: StatisticsOption = words.keyword()?;
        let word = option.word();
        match option {
            StatisticsOption::Node => query.node = Some(words.value(word, "a glob")?.into()),
            StatisticsOption::Worker => query.worker = Some(words.value(word, "a glob")?.into()),
            StatisticsOption::Merged => query.merged = true,
            StatisticsOption::Sort => query.sort = Some(words.value(word, "a metric")?.into()),
            StatisticsOption::Top => {
                query.top = Some(words.number(word, "", 1..=u32::MAX)? as usize)
            }
            StatisticsOption::Verbose => query.verbose = true,
            StatisticsOption::Raw => query.raw = true,
            StatisticsOption::Json => choose_format(&mut query.format, Format::Json)?,
            StatisticsOption::Csv => choose_format(&mut query.format, Format::Csv)?,
        }
        if seen.contains(&option) {
            return Err(given_twice(option));
        }
        seen.push(option);
    }
    Ok(query)
}

fn choose_format(chosen: &mut Format, format: Format) -> Result<(), Error> {
    if *chosen != Format::Text {
        return Err(invalid("give one of `json` and `csv`, once".into()));
    }
    *chosen = format;
    Ok(())
}

impl FromStr for Query {
    type Err = Error;

    /// The words that follow `show perfmon statistics`.
    fn from_str(options: &str) -> Result<Self, Error> {
        query(&mut Words { rest: options })
    }
}

fn snapshot(words: &mut Words) -> Command {
    let (mut is_packed, mut sums_replicates, mut omits_histograms) = (false, false, false);
    while let Some(option) = words.optional() {
        match option {
            SnapshotOption::Packed => is_packed = true,
            SnapshotOption::Summed => sums_replicates = true,
            SnapshotOption::Untimed => omits_histograms = true,
        }
    }
    Command::ShowSnapshot {
        is_packed,
        sums_replicates,
        omits_histograms,
    }
}

fn watch(words: &mut Words) -> Result<Command, Error> {
    let (mut over, mut is_light) = (None, false);
    while !words.is_empty() {
        let option: WatchOption = words.keyword()?;
        let unit = if words.rest.contains('µ') {
            "µs"
        } else {
            "us"
        };
        match option {
            WatchOption::Light => is_light = true,
            WatchOption::Over if over.is_some() => return Err(given_twice(option)),
            WatchOption::Over => {
                over = Some(words.number(option.word(), unit, 1..=HIGHEST_THRESHOLD)?)
            }
        }
    }
    Ok(Command::Watch { over, is_light })
}

fn sample(words: &mut Words) -> Result<Command, Error> {
    // Neither word can be cut short, since its first letters may begin an event.
    let mut option = |name: &str, range| {
        if !words
            .rest
            .trim_start()
            .to_lowercase()
            .starts_with(&format!("{name} "))
        {
            return Ok(None);
        }
        words.next();
        words.number(name, "", range).map(Some)
    };
    let (rate, stack) = (
        option("rate", 1..=HIGHEST_RATE)?,
        option("stack", 0..=LARGEST_STACK)?,
    );
    let event = words.remainder("sample", "an event").ok().map(String::from);
    Ok(Command::Sample { event, rate, stack })
}

fn stalls(words: &mut Words) -> Result<Command, Error> {
    let (mut last, mut after, mut json) = (None, 0, false);
    while !words.is_empty() {
        let option: StallsOption = words.keyword()?;
        let word = option.word();
        match option {
            StallsOption::Last => last = Some(words.number(word, "", 0..=u32::MAX)? as usize),
            StallsOption::After => after = words.number(word, "", 0..=u64::MAX)?,
            StallsOption::Json => json = true,
        }
    }
    Ok(Command::ShowStalls { last, after, json })
}
