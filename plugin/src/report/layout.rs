//! What a format must provide.

use super::{Report, Row};
use crate::error::{Code, Error};
use crate::memory::Answer;
use crate::snapshot::Instance;

/// One format.
pub(super) trait Layout {
    /// What stands before an instance's rows.
    fn heading(&self, _report: &Report, _instance: &Instance) -> String {
        String::new()
    }

    fn row(&mut self, report: &Report, row: &Row, out: &mut Answer) -> Result<(), Error>;

    /// Adds what stands before and after the rows, which is only known once they are written.
    fn finish(&self, report: &Report, notes: &[String], out: &mut Answer) -> Result<(), Error>;
}

pub(super) fn failed(error: impl std::fmt::Display) -> Error {
    Error::new(Code::Internal, format!("cannot write the report: {error}"))
}
