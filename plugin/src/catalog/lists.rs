//! Joins lists.

use crate::error::Error;
use crate::memory::Reservation;

pub(super) fn append(
    notes: &mut Vec<String>,
    more: Vec<String>,
    memory: &Reservation,
) -> Result<(), Error> {
    (more.into_iter()).try_for_each(|note| memory.grow(notes).map(|()| notes.push(note)))
}

/// Two lists of keys and names, each in the order of its keys, as one. The first wins a tie.
pub(super) fn merged<'a>(
    first: impl Iterator<Item = (&'a str, &'a str)>,
    second: impl Iterator<Item = (&'a str, &'a str)>,
) -> impl Iterator<Item = (&'a str, &'a str)> {
    let (mut first, mut second) = (first.peekable(), second.peekable());
    std::iter::from_fn(move || {
        let Some(&(key, _)) = first.peek() else {
            return second.next();
        };
        second.next_if(|other| other.0 == key);
        second
            .next_if(|other| other.0 < key)
            .or_else(|| first.next())
    })
}
