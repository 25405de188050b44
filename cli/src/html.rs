//! What the program's pages share: their start, their files, and text that cannot become markup.

use std::fmt::{self, Display, Write};
use std::path::Path;

use anyhow::Result;
use perfmon_cli::recording::Destination;
use perfmon_plugin::internal::text::printable;

/// How every page begins.
const OPENING: &str = "<!doctype html>\n<!-- perfmon report -->\n";

/// The start of a page that has no script and nothing to fetch.
pub fn head(title: &str) -> String {
    format!(
        "{OPENING}<html lang=en>\n<meta charset=utf-8>\n\
         <meta name=viewport content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=Content-Security-Policy \
         content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>perfmon: {}</title>\n<style>\n{}</style>\n",
        Text(title),
        include_str!("page.css"),
    )
}

/// An earlier page can be made again, so it needs no protection.
pub fn destination(path: &Path, may_replace: bool) -> Result<Destination> {
    Destination::replacing_its_like(path, OPENING.as_bytes(), may_replace)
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
