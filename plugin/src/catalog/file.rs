//! Reads one file of perf's JSON into records, within limits.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt::{self};
use std::fs::{File, OpenOptions};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use serde::de::{Deserializer, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::fault::{Origin, fault, past_limit, unreadable};
use super::scan::{self, BYTE_ORDER_MARK};
use crate::error::Error;
use crate::expr;
use crate::memory::{Reservation, Size};

/// The most bytes in a file.
const MAX_BYTES: u64 = 64 << 20;

/// One JSON object: its fields that have a value, by their keys in lower case.
#[derive(Clone, Debug)]
pub(super) struct Record {
    pub origin: Origin,
    pub fields: BTreeMap<String, String>,
}

impl Record {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.fields.get(key).map(String::as_str)
    }

    /// Of a copy.
    pub fn size(&self) -> Size {
        let texts = self.fields.iter().flat_map(|(key, value)| [key, value]);
        Size::new(1024, 2)
            + Size::of_entry::<[String; 2]>() * self.fields.len()
            + Size::of_texts(texts)
    }
}

fn open(path: &Path) -> Result<File, Error> {
    let failed = |error| unreadable(path, &error);
    let metadata = path.metadata().map_err(failed)?;
    if !metadata.is_file() {
        let problem = "it is not a regular file; save its text as one, and load that";
        return Err(fault(path.display(), problem));
    }
    check_length(metadata.len(), path)?;
    // A FIFO may take the file's place after that test, and the file may grow.
    let mut options = OpenOptions::new();
    let file = options.read(true).custom_flags(libc::O_NONBLOCK).open(path);
    file.map_err(failed)
}

fn check_length(bytes: u64, path: &Path) -> Result<(), Error> {
    match bytes > MAX_BYTES {
        true => Err(past_limit(
            path.display(),
            "the file is over 64 MiB; split it",
        )),
        false => Ok(()),
    }
}

/// The text of a regular file, without a byte-order mark.
pub(super) fn read_text(path: &Path, memory: &Reservation) -> Result<String, Error> {
    let failed = |error| unreadable(path, &error);
    let file = open(path)?;
    let length = file.metadata().map_err(failed)?.len().min(MAX_BYTES);
    memory.take(Size::block(length as usize))?;
    let mut bytes = Vec::with_capacity(length as usize);
    file.take(length).read_to_end(&mut bytes).map_err(failed)?;
    let mut text =
        String::from_utf8(bytes).map_err(|error| scan::not_utf8(path, 0, error.utf8_error()))?;
    if text.starts_with(BYTE_ORDER_MARK) {
        text.remove(0);
    }
    Ok(text)
}

/// Gives each record of a file to `take`. A file that is one object is one record.
pub(super) fn read_records(
    path: &Path,
    memory: &Reservation,
    mut take: impl FnMut(Record) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut file = open(path)?;
    let shape = scan::shape((&file).take(MAX_BYTES + 1), path)?;
    check_length(shape.bytes as u64, path)?;
    // For the parser's copy of a record, which grows by doubling, and for its buffer.
    memory.keep_free(Size::new(3 * shape.longest_record + (32 << 10), 4))?;
    let origin = Origin::new(path, 1);
    let mut take = |object: &str, line| {
        let values = 1 + object.bytes().filter(|&byte| byte == b',').count();
        let size = Size::new(8 * object.len(), 16) + Size::new(256, 3) * values;
        memory.keep_free(size)?;
        let record = record(
            object,
            Origin {
                line,
                ..origin.clone()
            },
        )?;
        for formula in ["metricexpr", "metricthreshold"].map(|key| record.get(key)) {
            memory.keep_free(size + expr::working_size(formula.unwrap_or_default()))?;
        }
        take(record)
    };
    if !shape.is_object {
        let start = BYTE_ORDER_MARK.len() * usize::from(shape.has_byte_order_mark);
        (file.seek(SeekFrom::Start(start as u64))).map_err(|error| unreadable(path, &error))?;
        return read_list(file.take((shape.bytes - start) as u64), 1, path, &mut take);
    }
    let text = read_text(path, memory)?;
    let line_of =
        |part: &str| 1 + newlines(&text.as_bytes()[..part.as_ptr().addr() - text.as_ptr().addr()]);
    memory.take(Size::new(shape.longest_record, 0) + Size::new(256, 2) * shape.outer_values)?;
    let members = serde_json::from_str::<BTreeMap<String, &RawValue>>(&text);
    // Intel's own lists wrap the array.
    let events = members
        .map_err(|error| broken(path, error))?
        .remove("Events");
    match events
        .map(RawValue::get)
        .filter(|list| list.starts_with('['))
    {
        Some(list) => read_list(list.as_bytes(), line_of(list), path, &mut take),
        None => take(text.trim(), line_of(text.trim())),
    }
}

fn broken(path: &Path, error: serde_json::Error) -> Error {
    fault(path.display(), format!("this is not perf's JSON: {error}"))
}

fn newlines(bytes: &[u8]) -> u32 {
    bytes.iter().filter(|&&byte| byte == b'\n').count() as u32
}

/// Takes the text of a record, and the line where it starts.
type Take<'a> = &'a mut dyn FnMut(&str, u32) -> Result<(), Error>;

/// Holds one item of the list at a time.
fn read_list(source: impl Read, first_line: u32, path: &Path, take: Take) -> Result<(), Error> {
    let line = &Cell::new(first_line);
    let bytes = BufReader::new(source).bytes();
    let mut parser = serde_json::Deserializer::from_reader(LineCounter { bytes, line });
    let taken = parser.deserialize_seq(Items { take, line });
    let whole = taken.and_then(|taken| parser.end().map(|()| taken));
    whole.map_err(|error| broken(path, error))?
}

/// Gives the parser a byte at a time, so that `line` is never ahead of it.
struct LineCounter<'a, R> {
    bytes: io::Bytes<R>,
    line: &'a Cell<u32>,
}

impl<R: Read> Read for LineCounter<'_, R> {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(first) = buffer.first_mut() else {
            return Ok(0);
        };
        let Some(byte) = self.bytes.next() else {
            return Ok(0);
        };
        *first = byte?;
        self.line.set(self.line.get() + u32::from(*first == b'\n'));
        Ok(1)
    }
}

struct Items<'a> {
    take: Take<'a>,
    line: &'a Cell<u32>,
}

impl<'de> Visitor<'de> for Items<'_> {
    type Value = Result<(), Error>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a sequence")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        // Broken JSON further on is the better explanation of a record that makes no sense.
        let mut taken = Ok(());
        while let Some(item) = items.next_element::<Box<RawValue>>()? {
            let line = self.line.get() - newlines(item.get().as_bytes());
            taken = taken.and_then(|()| (self.take)(item.get(), line));
        }
        Ok(taken)
    }
}

fn record(object: &str, origin: Origin) -> Result<Record, Error> {
    let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(object) else {
        let problem = "expected an event or a metric, as an object in braces";
        return Err(fault(origin, problem));
    };
    let mut fields = BTreeMap::new();
    for (mut key, value) in members {
        let value = match value.get() {
            "null" => continue,
            quoted if quoted.starts_with('"') => serde_json::from_str::<String>(quoted)
                .map_err(|_| fault(&origin, format!("{key} has a broken \\u escape")))?,
            other => other.into(),
        };
        key.make_ascii_lowercase();
        match value.trim() {
            "" => None,
            trimmed if trimmed.len() < value.len() => fields.insert(key, trimmed.into()),
            _ => fields.insert(key, value),
        };
    }
    Ok(Record { origin, fields })
}
