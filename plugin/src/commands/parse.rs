//! A line of text to a [`Command`]. Keywords may be in any case, and cut to a unique prefix.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use super::grammar::{choices_of, options_of, words_after};
use super::{Command, MAX_LINE, Start, Subject};
use crate::bundle::Kind;
use crate::error::{Code, Error};
use crate::report::{Format, Query};
use crate::snapshot::Sampling;
use crate::snapshot::samples::HIGHEST_RATE;
use crate::snapshot::stalls::HIGHEST_THRESHOLD;
use crate::text::printable;

const BUDGETS: RangeInclusive<f64> = 0.01..=100.0;
const SECONDS: RangeInclusive<f64> = 0.001..=365.0 * 86_400.0;

/// The words of a line that have not been read yet.
struct Words<'a> {
    rest: &'a str,
}

fn invalid(message: String) -> Error {
    Error::new(Code::Invalid, printable(&message))
}

/// The one of `keywords` that `word` is, or is the start of.
pub(super) fn matching(
    word: &str,
    keywords: &[&'static str],
) -> Result<&'static str, Vec<&'static str>> {
    let word = word.to_lowercase();
    let starting: Vec<_> = (keywords.iter().copied())
        .filter(|k| k.starts_with(&word))
        .collect();
    match starting[..] {
        [only] => Ok(only),
        // `sta` has always been short for the first.
        ["statistics", "stalls"] => Ok(starting[0]),
        _ => starting
            .iter()
            .copied()
            .find(|k| *k == word)
            .ok_or(starting),
    }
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

    fn keyword(&mut self, keywords: &[&'static str]) -> Result<&'static str, Error> {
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

    /// Takes the next word if it is one of `keywords`.
    fn optional(&mut self, keywords: &[&'static str]) -> Option<&'static str> {
        let mut ahead = Self { rest: self.rest };
        let keyword = matching(ahead.next()?, keywords).ok()?;
        self.rest = ahead.rest;
        Some(keyword)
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
        let command = match words.keyword(&words_after(""))? {
            "show" => show(words)?,
            _ => control(words)?,
        };
        match words.next() {
            None => Ok(command),
            Some(word) => Err(invalid(format!(
                "unknown input '{word}' after the command's end"
            ))),
        }
    }
}

fn control(words: &mut Words) -> Result<Command, Error> {
    Ok(match words.keyword(&words_after("perfmon"))? {
        "start" => Command::Start(start(words)?),
        "stop" => Command::Stop,
        "clear" => Command::Clear,
        "reset" => match words.optional(&options_of("perfmon reset")) {
            Some(_) => Command::ResetForce,
            None => Command::Reset,
        },
        "load" => {
            words.keyword(&words_after("perfmon load"))?;
            let path = words.remainder("metrics", "a path")?.into();
            Command::Load { path }
        }
        "watch" => watch(words)?,
        "sample" => sample(words)?,
        "borrow" => Command::Borrow {
            holder: words.remainder("borrow", "the borrower's name")?.into(),
        },
        "observe" => Command::Observe {
            name: words.remainder("observe", "the client's name")?.into(),
        },
        "monitor" => Command::Monitor {
            name: words.remainder("monitor", "the client's name")?.into(),
        },
        _ => Command::GiveBack,
    })
}

fn start(words: &mut Words) -> Result<Start, Error> {
    let (mut subject, mut kind, mut sampling, mut duration) = (None, None, None, None);
    let (mut includes_kernel, mut keeps_batch_sizes) = (false, false);
    let subjects = words_after("perfmon start");
    let options = [subjects.clone(), options_of("perfmon start")].concat();
    while !words.is_empty() {
        // Until the bundle is named, `b` and `e` can only be meant to name it.
        let naming = subject.is_none().then(|| words.optional(&subjects));
        let options = &options[if subject.is_some() { subjects.len() } else { 0 }..];
        let keyword = naming
            .flatten()
            .map_or_else(|| words.keyword(options), Ok)?;
        let is_repeated = match keyword {
            "bundle" => subject
                .replace(Subject::Bundle(words.value(keyword, "a name")?.into()))
                .is_some(),
            "events" => subject
                .replace(Subject::Events(words.list(keyword)?))
                .is_some(),
            "type" => kind
                .replace(
                    match words.keyword(&choices_of("perfmon start", keyword))? {
                        "node" => Kind::Node,
                        "thread" => Kind::Thread,
                        _ => Kind::System,
                    },
                )
                .is_some(),
            "every" => {
                let mean = words.number(keyword, "", 1..=Sampling::MAX_EVERY)?;
                sampling.replace(Sampling::Every(mean)).is_some()
            }
            "budget" => sampling
                .replace(Sampling::Budget(words.number(keyword, "%", BUDGETS)?))
                .is_some(),
            "for" => duration
                .replace(Duration::from_secs_f64(
                    words.number(keyword, "s", SECONDS)?,
                ))
                .is_some(),
            "kernel" => {
                includes_kernel = true;
                false
            }
            _ => {
                keeps_batch_sizes = true;
                false
            }
        };
        if is_repeated {
            return Err(invalid(match keyword {
                "every" | "budget" => "give one of `every` and `budget`, once".into(),
                _ => format!("`{keyword}` is given twice"),
            }));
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

fn show(words: &mut Words) -> Result<Command, Error> {
    words.keyword(&words_after("show"))?;
    Ok(match words.keyword(&words_after("show perfmon"))? {
        "statistics" => Command::ShowStatistics(Query::from_words(words)?),
        "active-bundle" => Command::ShowActiveBundle,
        "stalls" => stalls(words)?,
        "samples" => Command::ShowSamples,
        "snapshot" => snapshot(words),
        "permissions" => Command::ShowPermissions,
        "last-error" => Command::ShowLastError,
        topic => {
            let (mut name, mut verbose, mut json) = (None, false, false);
            let flags = &options_of(&format!("show perfmon {topic}"));
            while !words.is_empty() {
                match words.optional(flags) {
                    Some("verbose") => verbose = true,
                    Some(_) => json = true,
                    None if name.is_none() => name = Some(words.value(topic, "a name")?.into()),
                    None => drop(words.keyword(flags)?),
                }
            }
            match topic {
                "bundle" => Command::ShowBundle {
                    name,
                    verbose,
                    json,
                },
                _ => Command::ShowSource { name, verbose },
            }
        }
    })
}

impl Query {
    fn from_words(words: &mut Words) -> Result<Self, Error> {
        let mut query = Self::default();
        let options = options_of("show perfmon statistics");
        let mut seen = Vec::new();
        while !words.is_empty() {
            let keyword = words.keyword(&options)?;
            match keyword {
                "node" => query.node = Some(words.value(keyword, "a glob")?.into()),
                "worker" => query.worker = Some(words.value(keyword, "a glob")?.into()),
                "merged" => query.merged = true,
                "sort" => query.sort = Some(words.value(keyword, "a metric")?.into()),
                "top" => query.top = Some(words.number(keyword, "", 1..=u32::MAX)? as usize),
                "verbose" => query.verbose = true,
                "raw" => query.raw = true,
                _ if query.format != Format::Text => {
                    return Err(invalid("give one of `json` and `csv`, once".into()));
                }
                "json" => query.format = Format::Json,
                _ => query.format = Format::Csv,
            }
            if seen.contains(&keyword) {
                return Err(invalid(format!("`{keyword}` is given twice")));
            }
            seen.push(keyword);
        }
        Ok(query)
    }
}

impl FromStr for Query {
    type Err = Error;

    /// The words that follow `show perfmon statistics`.
    fn from_str(options: &str) -> Result<Self, Error> {
        Self::from_words(&mut Words { rest: options })
    }
}

fn snapshot(words: &mut Words) -> Command {
    let options = options_of("show perfmon snapshot");
    let given: Vec<_> = std::iter::from_fn(|| words.optional(&options)).collect();
    match given[..] {
        [] => Command::ShowSnapshot,
        _ => Command::ShowSmallerSnapshot {
            is_packed: given.contains(&"packed"),
            sums_replicates: given.contains(&"summed"),
            omits_histograms: given.contains(&"untimed"),
        },
    }
}

fn watch(words: &mut Words) -> Result<Command, Error> {
    if words.keyword(&words_after("perfmon watch"))? == "off" {
        return Ok(Command::WatchOff);
    }
    let mut over = None;
    if !words.is_empty() {
        let keyword = words.keyword(&options_of("perfmon watch stalls"))?;
        let unit = if words.rest.contains('µ') {
            "µs"
        } else {
            "us"
        };
        over = Some(words.number(keyword, unit, 1..=HIGHEST_THRESHOLD)?);
    }
    Ok(Command::Watch { over })
}

fn sample(words: &mut Words) -> Result<Command, Error> {
    let mut rate = None;
    if words.rest.trim_start().to_lowercase().starts_with("rate ") {
        let keyword = words.keyword(&["rate"])?;
        rate = Some(words.number(keyword, "", 1..=HIGHEST_RATE)?);
    }
    let event = words.remainder("sample", "an event").ok().map(String::from);
    Ok(Command::Sample { event, rate })
}

fn stalls(words: &mut Words) -> Result<Command, Error> {
    let (mut last, mut after, mut json) = (None, 0, false);
    while !words.is_empty() {
        match words.keyword(&options_of("show perfmon stalls"))? {
            "last" => last = Some(words.number("last", "", 0..=u32::MAX)? as usize),
            "after" => after = words.number("after", "", 0..=u64::MAX)?,
            _ => json = true,
        }
    }
    Ok(Command::ShowStalls { last, after, json })
}
