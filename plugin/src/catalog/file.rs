//! Reads one file of perf's JSON into records, within limits.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::fs::OpenOptions;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use serde_json::value::RawValue;

use crate::error::{Code, Error};
use crate::expr::MAX_NESTING;
use crate::text;

/// The most bytes in a file.
const MAX_BYTES: u64 = 64 << 20;
/// The most values in a file. The largest of a kernel's tree has about 25,000.
const MAX_VALUES: usize = 4_000_000;

/// Where a record starts.
#[derive(Clone, Debug)]
pub(super) struct Origin {
    pub file: Arc<Path>,
    pub line: usize,
}

impl Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, line {}", self.file.display(), self.line)
    }
}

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
}

/// An error in the user's files, at `place`.
pub(super) fn fault(place: impl Display, problem: impl Display) -> Error {
    Error::new(
        Code::Invalid,
        text::printable(&format!("{place}: {problem}")),
    )
}

pub(super) fn unreadable(path: &Path, error: &std::io::Error) -> Error {
    let code = match error.kind() {
        std::io::ErrorKind::PermissionDenied => Code::Permission,
        _ => Code::Invalid,
    };
    let message = format!("cannot read {}: {error}", path.display());
    Error::new(code, text::printable(&message))
}

fn past_limit(place: impl Display, problem: impl Display) -> Error {
    Error::new(Code::Limit, fault(place, problem).to_string())
}

/// The text of a regular file, without a byte-order mark.
pub(super) fn read_text(path: &Path) -> Result<String, Error> {
    let failed = |error| unreadable(path, &error);
    let too_large = || past_limit(path.display(), "the file is over 64 MiB; split it");
    let metadata = path.metadata().map_err(failed)?;
    if !metadata.is_file() {
        let problem = "it is not a regular file; save its text as one, and load that";
        return Err(fault(path.display(), problem));
    }
    if metadata.len() > MAX_BYTES {
        return Err(too_large());
    }
    // A FIFO may take the file's place after that test, and the file may grow.
    let mut options = OpenOptions::new();
    let file = options.read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    let mut file = file.map_err(failed)?.take(MAX_BYTES + 1);
    if file.read_to_end(&mut bytes).map_err(failed)? as u64 > MAX_BYTES {
        return Err(too_large());
    }
    let mut text = String::from_utf8(bytes).map_err(|error| {
        let problem = format!("{}; save the file as UTF-8", error.utf8_error());
        fault(path.display(), problem)
    })?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}

/// Gives each record of a file to `take`. A file that is one object is one record.
pub(super) fn read_records(
    path: &Path,
    mut take: impl FnMut(Record) -> Result<(), Error>,
) -> Result<(), Error> {
    let text = read_text(path)?;
    check_size(&text, path)?;
    let broken = |error| fault(path.display(), format!("this is not perf's JSON: {error}"));
    let objects: Vec<&RawValue> = if text.trim_start().starts_with('{') {
        let mut whole: BTreeMap<String, &RawValue> = serde_json::from_str(&text).map_err(broken)?;
        // Intel's own lists wrap the array.
        match whole.remove("Events") {
            Some(events) if events.get().starts_with('[') => serde_json::from_str(events.get()),
            _ => serde_json::from_str(&text).map(|object| vec![object]),
        }
    } else {
        serde_json::from_str(&text)
    }
    .map_err(broken)?;

    let (file, mut line, mut counted) = (Arc::<Path>::from(path), 1, 0);
    for object in objects {
        let start = object.get().as_ptr().addr() - text.as_ptr().addr();
        line += text[counted..start].bytes().filter(|&b| b == b'\n').count();
        counted = start;
        let file = file.clone();
        take(record(object, Origin { file, line })?)?;
    }
    Ok(())
}

fn record(object: &RawValue, origin: Origin) -> Result<Record, Error> {
    let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(object.get()) else {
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

/// The JSON parser does not count the depth of what it only skips.
fn check_size(text: &str, path: &Path) -> Result<(), Error> {
    let (mut depth, mut values, mut line) = (0usize, 0, 1);
    let (mut in_string, mut escaped) = (false, false);
    for byte in text.bytes() {
        match byte {
            b'\n' => line += 1,
            _ if escaped => escaped = false,
            b'"' => in_string = !in_string,
            _ if in_string => escaped = byte == b'\\',
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            _ => {}
        }
        if depth > MAX_NESTING || values > MAX_VALUES {
            let problem = if depth > MAX_NESTING {
                format!("brackets nest deeper than {MAX_NESTING}")
            } else {
                format!("the file has over {MAX_VALUES} values; split it")
            };
            let file = path.into();
            return Err(past_limit(Origin { file, line }, problem));
        }
    }
    Ok(())
}
