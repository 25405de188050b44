//! Names the mapping of an address that faulted.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::machine;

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
        let mut made = self.0.iter().filter(|it| lately.contains(&it.0));
        made.find(|it| it.1.contains(&address))
            .map(|it| it.2.clone())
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
            let text = machine::read("/proc/self/maps").unwrap_or_default();
            self.all = text.lines().filter_map(parse).collect();
            self.read = Some(Instant::now());
        }
        let (range, name) = (self.all).get(self.all.partition_point(|it| it.0.end <= address))?;
        range.contains(&address).then(|| name.clone())
    }
}

fn parse(line: &str) -> Option<(Range<u64>, Arc<str>)> {
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let [start, end] = [start, end].map(|hex| u64::from_str_radix(hex, 16).ok());
    Some((start?..end?, shown(fields.nth(4).unwrap_or("").trim())))
}
