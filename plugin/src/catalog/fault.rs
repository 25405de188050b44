//! A place in the user's files, and the errors that name one.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{Code, Error};
use crate::text;

/// Where a record starts.
#[derive(Clone, Debug)]
pub(super) struct Origin {
    pub file: Arc<PathBuf>,
    pub line: u32,
}

impl Origin {
    pub fn new(path: &Path, line: u32) -> Self {
        let file = Arc::new(path.into());
        Self { file, line }
    }
}

impl Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, line {}", self.file.display(), self.line)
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

pub(super) fn past_limit(place: impl Display, problem: impl Display) -> Error {
    Error::new(Code::Limit, fault(place, problem).to_string())
}
