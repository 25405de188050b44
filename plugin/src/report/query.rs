//! What a report is to show.

/// How a report is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// A table, as in VPP.
    #[default]
    Text,
    /// One JSON object.
    Json,
    /// A header line and a line for each row.
    Csv,
}

/// The options of `show perfmon statistics`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Query {
    /// Only the nodes whose names match this glob.
    pub node: Option<String>,
    /// Only the workers, CPUs or sockets whose names match this glob.
    pub worker: Option<String>,
    /// Sum the workers first.
    pub merged: bool,
    /// Order by this metric, highest first.
    pub sort: Option<String>,
    /// Only this many rows.
    pub top: Option<usize>,
    /// Add coverage, error bounds and the workers' places.
    pub verbose: bool,
    /// Leave the hook's own counts in.
    pub raw: bool,
    /// How to write it.
    pub format: Format,
}

impl Query {
    pub(super) fn is_ranked(&self) -> bool {
        self.sort.is_some() || self.top.is_some()
    }

    pub(super) fn wants_details(&self) -> bool {
        self.verbose || self.raw || self.format == Format::Json
    }
}
