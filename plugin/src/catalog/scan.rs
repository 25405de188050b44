//! Checks a file's encoding and limits in one pass, before any of it is kept.

use std::io::Read;
use std::path::Path;

use super::fault::{Origin, fault, past_limit, unreadable};
use crate::error::Error;
use crate::expr::MAX_NESTING;

/// The most values in a file. The largest of a kernel's tree has about 25,000.
const MAX_VALUES: usize = 4_000_000;
pub(super) const BYTE_ORDER_MARK: &str = "\u{feff}";

/// What reading a file will take.
#[derive(Default)]
pub(super) struct Shape {
    pub bytes: usize,
    pub has_byte_order_mark: bool,
    /// Whether it is one object, and not a list.
    pub is_object: bool,
    /// The commas directly within that.
    pub outer_values: usize,
    /// The bytes of the longest item of the list, or of any list directly within the object.
    pub longest_record: usize,
}

#[derive(Default)]
struct Scanner {
    shape: Shape,
    depth: usize,
    values: usize,
    newlines: u32,
    record: usize,
    in_string: bool,
    is_escaped: bool,
}

pub(super) fn shape(mut file: impl Read, path: &Path) -> Result<Shape, Error> {
    const CHUNK: u64 = 16 << 10;
    let (mut scanner, mut chunk) = (Scanner::default(), Vec::with_capacity(CHUNK as usize + 4));
    loop {
        let read = (&mut file).take(CHUNK).read_to_end(&mut chunk);
        let is_last = read.map_err(|error| unreadable(path, &error))? == 0;
        let start = scanner.shape.bytes;
        // The bytes of a character that the chunk cuts wait for the next one.
        let whole = match str::from_utf8(&chunk) {
            Ok(text) => text.len(),
            Err(error) if error.error_len().is_none() && !is_last => error.valid_up_to(),
            Err(error) => return Err(not_utf8(path, start, error)),
        };
        scanner.shape.has_byte_order_mark |=
            start == 0 && chunk.starts_with(BYTE_ORDER_MARK.as_bytes());
        scanner.shape.bytes += whole;
        for byte in chunk.drain(..whole) {
            scanner
                .take(byte)
                .map_err(|problem| past_limit(Origin::new(path, scanner.newlines + 1), problem))?;
        }
        if is_last {
            return Ok(scanner.shape);
        }
    }
}

/// `error` is about the text from the byte `start` on.
pub(super) fn not_utf8(path: &Path, start: usize, error: std::str::Utf8Error) -> Error {
    let what = match error.error_len() {
        Some(length) => format!("invalid utf-8 sequence of {length} bytes"),
        None => "incomplete utf-8 byte sequence".into(),
    };
    let index = start + error.valid_up_to();
    let problem = format!("{what} from index {index}; save the file as UTF-8");
    fault(path.display(), problem)
}

impl Scanner {
    /// The JSON parser does not count the depth of what it only skips.
    #[inline]
    fn take(&mut self, byte: u8) -> Result<(), String> {
        let is_between_records = self.depth <= 1 + usize::from(self.shape.is_object);
        match byte {
            b'\n' => self.newlines += 1,
            _ if self.is_escaped => self.is_escaped = false,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => self.is_escaped = byte == b'\\',
            b'[' | b'{' => {
                self.shape.is_object |= self.depth == 0 && self.values == 0 && byte == b'{';
                self.depth += 1;
            }
            b']' | b'}' => self.depth = self.depth.saturating_sub(1),
            b',' => {
                self.values += 1;
                self.shape.outer_values += usize::from(self.depth == 1);
                self.record *= usize::from(!is_between_records);
            }
            _ => {}
        }
        if self.in_string || !is_between_records || !byte.is_ascii_whitespace() {
            self.record += 1;
            self.shape.longest_record = self.shape.longest_record.max(self.record);
        }
        if self.depth > MAX_NESTING {
            return Err(format!("brackets nest deeper than {MAX_NESTING}"));
        }
        if self.values > MAX_VALUES {
            return Err(format!("the file has over {MAX_VALUES} values; split it"));
        }
        Ok(())
    }
}
