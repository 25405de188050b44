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
    /// For each loss of records, the samples and the mappings that came before it.
    losses: Vec<(usize, usize)>,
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

    /// The records that the kernel has lost may have told of mappings.
    pub fn note_loss(&mut self) {
        self.losses.push((self.samples.len(), self.mapped.len()));
    }

    /// Each with its period. `looks` were just before and just after the drain before this one.
    pub fn places(
        mut self,
        modules: &Modules,
        looks: [Look; 2],
    ) -> impl Iterator<Item = (Place, u64)> {
        std::mem::take(&mut self.samples)
            .into_iter()
            .enumerate()
            .map(move |(number, sample)| {
                let find = |address| self.find(address, number, modules, looks);
                let address = find(sample.address).unwrap_or(Address::new(None, sample.address));
                let stack = sample.stack.map(|stack| stack.with_files(find));
                ((sample.span, address, stack), sample.period)
            })
    }

    /// `sample` is the number of the one that has this address.
    fn find(
        &self,
        address: u64,
        sample: usize,
        modules: &Modules,
        looks: [Look; 2],
    ) -> Option<Address> {
        let is_there = |mapped: &&Mapped| mapped.range.contains(&address);
        let loss = self.losses.iter().rfind(|(samples, _)| *samples <= sample);
        let trusted = &self.mapped[loss.map_or(0, |&(_, mappings)| mappings)..];
        let mut earlier = trusted
            .iter()
            .filter(|mapped| mapped.samples_before <= sample);
        if let Some(latest) = earlier.rfind(is_there) {
            modules.find_mapped(address, &latest.range, latest.inode)
        } else if loss.is_none() && trusted.iter().any(|mapped| is_there(&mapped)) {
            modules.find_throughout(address, looks)
        } else {
            modules.find(address, looks[0])
        }
    }
}
