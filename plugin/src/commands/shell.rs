//! A command as it is typed after the program's name.

use super::{Command, parse};
use crate::error::{Code, Error};

impl Command {
    /// Reads the words after the program's name in a shell. Also gives the line to send to a host,
    /// in which a path is absolute, since the host has another working folder.
    pub fn from_shell_words(words: &[String]) -> Result<(Self, String), Error> {
        // One argument may hold the whole command.
        let quoted = words.iter().map(|word| match word.trim() {
            word if words.len() > 1 && word.contains(char::is_whitespace) => format!("\"{word}\""),
            word => word.into(),
        });
        let line = quoted.collect::<Vec<_>>().join(" ");
        let is = |word: Option<&str>, keyword, rivals: &[&'static str]| {
            word.is_some_and(|word| parse::matching(word, &[&[keyword], rivals].concat()) == Ok(0))
        };
        let mut typed = line.split_whitespace();
        let (first, second) = (typed.next(), typed.next());
        let line = if is(first, "perfmon", &[]) {
            line
        } else if !is(first, "show", &["start", "stop"]) {
            format!("perfmon {line}")
        } else if is(second, "perfmon", &[]) {
            line
        } else {
            let (_, topic) = line.split_once(char::is_whitespace).unwrap_or_default();
            format!("show perfmon {topic}")
        };
        match line.parse()? {
            Self::Load { path } => {
                let path = std::path::absolute(&path).map_err(|error| {
                    Error::new(
                        Code::Invalid,
                        format!("cannot resolve {}: {error}", path.display()),
                    )
                })?;
                let line = format!("perfmon load metrics \"{}\"", path.display());
                Ok((Self::Load { path }, line))
            }
            command => Ok((command, line)),
        }
    }
}
