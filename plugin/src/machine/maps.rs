//! This process's mappings.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;

pub(crate) struct Mapping {
    pub range: Range<u64>,
    pub inode: u64,
    /// A file's path, a name in brackets, or nothing.
    pub name: String,
}

/// In the order of their addresses. Reading them can hold up a worker's page fault or `mmap`.
pub(crate) fn own() -> io::Result<impl Iterator<Item = Mapping>> {
    let lines = BufReader::new(File::open("/proc/self/maps")?).split(b'\n');
    Ok((lines.map_while(Result::ok)).filter_map(|line| parse(&String::from_utf8_lossy(&line))))
}

fn parse(line: &str) -> Option<Mapping> {
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let [start, end] = [start, end].map(|hex| u64::from_str_radix(hex, 16).ok());
    Some(Mapping {
        range: start?..end?,
        inode: fields.nth(3)?.parse().ok()?,
        name: fields.next().unwrap_or("").trim_start().into(),
    })
}
