//! A process's mappings.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;

/// A line of `/proc/PID/maps`.
pub struct Mapping {
    /// Its addresses.
    pub range: Range<u64>,
    /// Whether it may hold code.
    pub is_executable: bool,
    /// Its place in its file.
    pub offset: u64,
    /// Its file's, or else 0.
    pub inode: u64,
    /// A file's path, a name in brackets, or nothing.
    pub name: String,
}

/// This process's, in the order of their addresses. Reading them can hold up a worker's page fault or `mmap`.
pub fn own() -> io::Result<impl Iterator<Item = Mapping>> {
    File::open("/proc/self/maps").map(read)
}

/// Another's, likewise.
pub fn of(process: i32) -> io::Result<impl Iterator<Item = Mapping>> {
    File::open(format!("/proc/{process}/maps")).map(read)
}

fn read(file: File) -> impl Iterator<Item = Mapping> {
    let lines = BufReader::new(file).split(b'\n').map_while(Result::ok);
    lines.filter_map(|line| parse(&String::from_utf8_lossy(&line)))
}

fn parse(line: &str) -> Option<Mapping> {
    let hex = |number| u64::from_str_radix(number, 16).ok();
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    Some(Mapping {
        range: hex(start)?..hex(end)?,
        is_executable: fields.next()?.contains('x'),
        offset: hex(fields.next()?)?,
        inode: fields.nth(1)?.parse().ok()?,
        name: fields.next().unwrap_or("").trim_start().into(),
    })
}
