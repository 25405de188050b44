//! The words of a formula, and edits that leave the rest of its text alone.

use std::ops::Range;

use winnow::ascii::{digit0, digit1};
use winnow::combinator::{alt, opt, peek, preceded, repeat};
use winnow::error::EmptyError;
use winnow::prelude::*;
use winnow::token::{any, one_of, take_while};

const QUERIES: [&str; 4] = ["source_count", "aggr_nr", "has_event", "strcmp_cpuid_str"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Token<'a> {
    Number(&'a str),
    Word(&'a str),
    Literal(&'a str),
    Sign(char),
    End,
}

fn number<'a>(input: &mut &'a str) -> Result<&'a str, EmptyError> {
    let digits = alt(((digit1, opt(('.', digit0))).void(), ('.', digit1).void()));
    (digits, opt(('e', opt('-'), digit1)))
        .take()
        .parse_next(input)
}

fn word<'a>(input: &mut &'a str) -> Result<&'a str, EmptyError> {
    let plain = one_of(|c: char| c.is_ascii_alphanumeric() || "_.:@?".contains(c));
    let escaped = preceded('\\', one_of(['-', ',', '=']));
    // perf's build adds the backslashes that a file lacks between two `@`.
    let is_in_terms = |c: char| c.is_ascii_alphanumeric() || "_.:?-,=".contains(c);
    let in_terms = alt((one_of(is_in_terms), preceded('\\', one_of(['-', ',', '=']))));
    let terms = ('@', repeat::<_, _, (), _, _>(0.., in_terms), '@').value('@');
    repeat::<_, _, (), _, _>(1.., alt((terms, plain, escaped)))
        .take()
        .parse_next(input)
}

fn token<'a>(input: &mut &'a str) -> Result<Token<'a>, EmptyError> {
    // The longest match wins, and a number wins a tie: `1e3` is a number, `1e3x` a name.
    let word_length = opt(peek(word)).parse_next(input)?.map_or(0, str::len);
    let literal = take_while(1.., |c: char| {
        c.is_ascii_alphanumeric() || "_.-".contains(c)
    });
    alt((
        number
            .verify(|text: &str| text.len() >= word_length)
            .map(Token::Number),
        word.map(Token::Word),
        preceded('#', literal).map(Token::Literal),
        any.map(Token::Sign),
    ))
    .parse_next(input)
}

/// Takes the token at the very start of `input`.
pub(super) fn next<'a>(input: &mut &'a str) -> Token<'a> {
    token(input).unwrap_or(Token::End)
}

pub(super) fn is_keyword(word: &str) -> bool {
    QUERIES.contains(&word) || ["if", "else", "min", "max", "d_ratio", "NaN"].contains(&word)
}

pub(super) fn unescape(name: &str) -> String {
    name.replace('\\', "")
}

/// A name as a formula spells it.
pub(crate) fn escape(name: &str) -> String {
    (name.replace('-', "\\-").replace(',', "\\,")).replace('=', "\\=")
}

/// Each name that stands for a value, with its place in `formula`.
pub(crate) fn names(formula: &str) -> Vec<(Range<usize>, String)> {
    let (mut rest, mut names, mut is_argument) = (formula, Vec::new(), false);
    loop {
        rest = rest.trim_start();
        let start = formula.len() - rest.len();
        match next(&mut rest) {
            Token::End => return names,
            Token::Word(word) if is_keyword(word) => is_argument = QUERIES.contains(&word),
            Token::Word(_) if is_argument => is_argument = false,
            Token::Word(word) => names.push((start..start + word.len(), unescape(word))),
            _ => {}
        }
    }
}

/// `formula` with new text in the place of some of its names.
pub(crate) fn rename(formula: &str, mut text_for: impl FnMut(&str) -> Option<String>) -> String {
    let (mut renamed, mut copied) = (String::new(), 0);
    for (place, name) in names(formula) {
        if let Some(text) = text_for(&name) {
            renamed.extend([&formula[copied..place.start], &text]);
            copied = place.end;
        }
    }
    renamed + &formula[copied..]
}
