//! Keeps other people's text harmless, and helps messages to name things.

use std::borrow::Cow;
use std::fmt::Display;

use unicode_width::UnicodeWidthStr;

/// `text` with whatever could move a terminal's cursor or reorder a line spelt out as an escape.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| {
        c.is_control()
            || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
    };
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) || !text.contains(is_unsafe) {
        return text.into();
    }
    let mut safe = String::new();
    for c in text.chars() {
        if is_unsafe(c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe.into()
}

/// Up to three of `names` that look most like `typed`: the nearest, and those almost as near.
pub fn nearest<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let typed: String = typed.to_lowercase().chars().take(128).collect();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        strsim::jaro_winkler(&typed, &name) + f64::from(name.contains(&typed))
    };
    let mut ranked = Vec::new();
    for name in names {
        let likeness = likeness(name);
        let place = ranked.partition_point(|other: &(f64, _)| other.0 >= likeness);
        ranked.insert(place, (likeness, name));
        ranked.truncate(3);
    }
    let least = ranked.first().map_or(0.0, |best| best.0.min(1.0) - 0.15);
    let near = ranked
        .into_iter()
        .take_while(|&(likeness, _)| likeness >= least);
    near.map(|(_, name)| name).collect()
}

/// Smaller than any count of events over any count of packets, and so a float's rounding error.
const ROUNDING_ERROR: f64 = 1e-12;

/// `decimals`, or as many as show two digits of a value that would otherwise look like 0.
pub(crate) fn decimals_for(value: f64, decimals: usize) -> usize {
    let size = value.abs();
    match (ROUNDING_ERROR..=0.5).contains(&size) && size * 10f64.powi(decimals as i32) <= 0.5 {
        true => (1.0 - size.log10().floor()) as usize,
        false => decimals,
    }
}

/// A number with this many decimals, or more if it would look like 0 and is not.
#[doc(hidden)]
pub fn decimal(value: f64, decimals: usize) -> String {
    format!("{value:.*}", decimals_for(value, decimals))
}

/// How many items [`some_of`] names.
pub(crate) const SOME: usize = 12;

/// The first few items, and the number of the rest.
#[doc(hidden)]
pub fn some_of(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(SOME).map(|i| i.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The columns that prose is wrapped to.
const WIDTH: usize = 100;

/// Appends `text` as lines that fit a terminal: the first at `indent`, the rest `hang` further in.
pub fn wrap(out: &mut String, text: &str, indent: usize, hang: usize) {
    let mut used = indent;
    out.extend(std::iter::repeat_n(' ', indent));
    for (number, word) in text.trim_end().split(' ').enumerate() {
        let length = word.chars().count();
        if number > 0 && used + 1 + length > WIDTH {
            used = indent + hang;
            out.push('\n');
            out.extend(std::iter::repeat_n(' ', used));
        } else if number > 0 {
            used += 1;
            out.push(' ');
        }
        used += length;
        out.push_str(word);
    }
    out.push('\n');
}

/// Which side of its column a cell keeps to.
#[doc(hidden)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Align {
    Left,
    Right,
}

/// Lines whose cells are made printable, and padded to their column's width. An empty column is left out.
#[doc(hidden)]
pub fn table<Line: AsRef<[String]>>(lines: &[Line], alignment: &[Align]) -> String {
    let widths = Vec::from_iter((0..alignment.len()).map(|column| {
        let widths = lines
            .iter()
            .map(|line| printable(&line.as_ref()[column]).width());
        widths.max().unwrap_or(0)
    }));
    let mut out = String::new();
    for cells in lines {
        for ((cell, &width), align) in cells.as_ref().iter().zip(&widths).zip(alignment) {
            if width == 0 {
                continue;
            }
            let cell = printable(cell);
            let padding = " ".repeat(width - cell.width());
            match align {
                Align::Left => out.extend([&cell, &*padding, "  "]),
                Align::Right => out.extend([&*padding, &cell, "  "]),
            }
        }
        out.truncate(out.trim_end_matches(' ').len());
        out.push('\n');
    }
    out
}

/// Cells that a terminal and a page can both show.
#[doc(hidden)]
pub struct Table {
    /// The first is the heading.
    pub lines: Vec<Vec<String>>,
    /// For each column.
    pub alignment: Vec<Align>,
    /// The rows that there were no room for.
    pub left_out: usize,
}

impl Table {
    /// It keeps the first `most` rows.
    pub fn new<const N: usize>(
        columns: [(&str, Align); N],
        rows: impl ExactSizeIterator<Item = [String; N]>,
        most: usize,
    ) -> Self {
        let heading = Vec::from(columns.map(|(title, _)| title.to_owned()));
        Self {
            left_out: rows.len().saturating_sub(most),
            lines: Vec::from_iter([heading].into_iter().chain(rows.take(most).map(Vec::from))),
            alignment: columns.map(|(_, align)| align).into(),
        }
    }

    /// Whether it has only its heading.
    pub fn is_empty(&self) -> bool {
        self.lines.len() == 1
    }

    /// Takes out the column of this title, if it has only dashes.
    pub fn without_unknown(mut self, title: &str) -> Self {
        let column = self.lines[0].iter().position(|own| own == title);
        if let Some(column) =
            column.filter(|&column| self.lines[1..].iter().all(|line| line[column] == "-"))
        {
            self.alignment.remove(column);
            self.lines
                .iter_mut()
                .for_each(|line| drop(line.remove(column)));
        }
        self
    }

    /// For a terminal.
    pub fn text(&self) -> String {
        table(&self.lines, &self.alignment)
    }
}
