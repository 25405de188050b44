//! What the program's pages share: their start, their files, their tables, and text that cannot become markup.

use std::fmt::{self, Display, Write};
use std::path::Path;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use perfmon_cli::recording::Destination;
use perfmon_plugin::internal::text::{Align, Table, printable};
use sha2::{Digest, Sha256};

/// How every page begins.
const OPENING: &str = "<!doctype html>\n<!-- perfmon report -->\n";

/// The only script that a page may run.
pub const FLAME_SCRIPT: &str = include_str!("flame.js");

/// The start of a page that has nothing to fetch.
pub fn head(title: &str) -> String {
    format!(
        "{OPENING}<html lang=en>\n<meta charset=utf-8>\n\
         <meta name=viewport content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=Content-Security-Policy \
         content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{}'\">\n\
         <title>perfmon: {}</title>\n<style>\n{}</style>\n",
        BASE64_STANDARD.encode(Sha256::digest(FLAME_SCRIPT)),
        Text(title),
        include_str!("page.css"),
    )
}

/// An earlier page can be made again, so it needs no protection.
pub fn destination(path: &Path, may_replace: bool) -> Result<Destination> {
    Destination::replacing_its_like(path, OPENING.as_bytes(), may_replace)
}

/// An empty one is left out.
pub fn write_table(out: &mut String, table: &Table) -> fmt::Result {
    if table.is_empty() {
        return Ok(());
    }
    out.push_str("<div class=scroll><table>");
    for (number, line) in table.lines.iter().enumerate() {
        out.push_str("\n<tr>");
        for (cell, align) in line.iter().zip(&table.alignment) {
            let tag = if number == 0 { "th scope=col" } else { "td" };
            let class = if *align == Align::Left {
                " class=words"
            } else {
                ""
            };
            write!(out, "<{tag}{class}>{}", Text(cell))?;
        }
    }
    out.push_str("\n</table></div>\n");
    match table.left_out {
        0 => Ok(()),
        more => writeln!(
            out,
            "<p class=facts>And {more} more, which <code>perfmon report FILE json</code> lists.</p>"
        ),
    }
}

pub fn write_notes(out: &mut String, notes: impl IntoIterator<Item = String>) -> fmt::Result {
    out.push_str("<ul class=notes>");
    for note in notes {
        writeln!(out, "<li>{}</li>", Prose(&note))?;
    }
    out.write_str("</ul>\n")
}

/// A sentence for a terminal, which has commands between backticks.
pub struct Prose<'a>(pub &'a str);

impl Display for Prose<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.0;
        while let Some((before, (code, after))) = rest
            .split_once('`')
            .and_then(|(before, rest)| Some((before, rest.split_once('`')?)))
        {
            write!(f, "{}<code>{}</code>", Text(before), Text(code))?;
            rest = after;
        }
        Text(rest).fmt(f)
    }
}

/// Someone else's text, safe between tags and in an attribute in double quotes.
pub struct Text<'a>(pub &'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        printable(self.0).chars().try_for_each(|c| match c {
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '&' => f.write_str("&amp;"),
            '"' => f.write_str("&quot;"),
            c => f.write_char(c),
        })
    }
}
