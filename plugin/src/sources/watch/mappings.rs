//! Names the mapping of an address that faulted.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::machine::maps;

const MOST_MADE: usize = 256;
/// Another thread may have put something else there since, so an older record is not used.
const LONGEST_NANOSECONDS: u64 = 1_000_000_000;
/// Reading the process's mappings can hold up a worker's `mmap`, so it is done no more often.
const REST: Duration = Duration::from_millis(250);

fn shown(name: &str) -> Arc<str> {
    match name {
        "" | "//anon" => "[anonymous]".into(),
        name => name.into(),
    }
}

/// The latest that one worker has made. They may be gone again before the stall has ended.
#[derive(Default)]
pub(super) struct Made(VecDeque<(u64, Range<u64>, Arc<str>)>);

impl Made {
    pub fn add(&mut self, time: u64, range: Range<u64>, name: &str) {
        self.0.truncate(MOST_MADE - 1);
        self.0.push_front((time, range, shown(name)));
    }

    pub fn find(&self, time: u64, address: u64) -> Option<Arc<str>> {
        let lately = time.saturating_sub(LONGEST_NANOSECONDS)..=time;
        let mut made = self.0.iter().filter(|(made, ..)| lately.contains(made));
        made.find(|(_, range, _)| range.contains(&address))
            .map(|(.., name)| name.clone())
    }
}

/// The whole process's.
#[derive(Default)]
pub(super) struct Mappings {
    /// In order of their addresses.
    all: Vec<(Range<u64>, Arc<str>)>,
    read: Option<Instant>,
}

impl Mappings {
    pub fn find(&mut self, address: u64) -> Option<Arc<str>> {
        if self.read.is_none_or(|read| read.elapsed() > REST) {
            let all = maps::own().into_iter().flatten();
            self.all = all
                .map(|mapping| (mapping.range, shown(&mapping.name)))
                .collect();
            self.read = Some(Instant::now());
        }
        let (range, name) =
            (self.all).get(self.all.partition_point(|(range, _)| range.end <= address))?;
        range.contains(&address).then(|| name.clone())
    }
}
