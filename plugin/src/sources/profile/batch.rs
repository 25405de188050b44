//! One drain of a ring: its samples, each with the files that were mapped at its time.

use std::ops::Range;

use crate::counters::CopiedStack;
use crate::probe::Span;
use crate::snapshot::samples::{Address, Stack};
use crate::sources::modules::{Look, Modules};

/// What samples must have in common to be summed.
pub(super) type Place = (Span, Address, Option<Stack>);

pub(super) struct Sample {
    pub span: Span,
    pub address: u64,
    pub period: u64,
    pub stack: Option<CopiedStack>,
}

/// Code that the worker has mapped itself.
struct Mapped {
    samples_before: usize,
    range: Range<u64>,
    inode: u64,
}

#[derive(Default)]
pub(super) struct Batch {
    pub samples: Vec<Sample>,
    mapped: Vec<Mapped>,
}

impl Batch {
    pub fn note_mapping(&mut self, range: Range<u64>, inode: u64) {
        let samples_before = self.samples.len();
        self.mapped.push(Mapped {
            samples_before,
            range,
            inode,
        });
    }

    /// Each with its period. `looks` were just before and just after the drain before this one.
    pub fn places(self, modules: &Modules, looks: [Look; 2]) -> impl Iterator<Item = (Place, u64)> {
        self.samples
            .into_iter()
            .enumerate()
            .map(move |(number, sample)| {
                let find = |address| {
                    let there = self
                        .mapped
                        .iter()
                        .filter(|mapped| mapped.range.contains(&address));
                    match there
                        .clone()
                        .rfind(|mapped| mapped.samples_before <= number)
                    {
                        Some(latest) => modules.find_mapped(address, &latest.range, latest.inode),
                        None if there.count() > 0 => modules.find_throughout(address, looks),
                        None => modules.find(address, looks[0]),
                    }
                };
                let address = find(sample.address).unwrap_or(Address::new(None, sample.address));
                let stack = sample.stack.map(|stack| stack.with_files(find));
                ((sample.span, address, stack), sample.period)
            })
    }
}
