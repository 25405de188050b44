//! An evaluated row.

use std::sync::Arc;

use crate::memory::Size;
use crate::metrics::Remark;
use crate::snapshot::Drops;

/// One line of the table.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Row {
    /// Its index in [`Report::instances`](super::Report::instances).
    pub instance: usize,
    /// None for a thread or system row.
    pub node: Option<Arc<str>>,
    /// Dispatches that returned packets.
    pub calls: u64,
    /// Their packets.
    pub packets: u64,
    /// Dispatches that returned none.
    pub empty_polls: u64,
    /// The calls that were measured.
    pub measured: u64,
    /// Samples that were thrown away.
    pub drops: Drops,
    /// The lowest coverage of any of its values, from 0 to 1.
    pub least_coverage: f32,
    /// Reasons and flags, each with its column.
    pub remarks: Box<[(usize, Remark)]>,
    /// The bundle's checks that it fails.
    pub warnings: Box<[Arc<str>]>,
    /// For `verbose`, `raw` and JSON.
    pub detail: Option<Box<Detail>>,
    /// NaN where there is no value.
    pub(super) values: Box<[f64]>,
}

impl Row {
    /// The value of the report's column of this index, in its displayed unit.
    pub fn value(&self, column: usize) -> Option<f64> {
        self.values.get(column).copied().filter(|v| !v.is_nan())
    }

    pub(super) fn size(&self) -> Size {
        let detail = self.detail.iter().flat_map(|detail| {
            let Detail {
                coverage,
                error_bounds,
                totals,
                empty_poll_counts,
                ..
            } = &**detail;
            [coverage, error_bounds, totals, empty_poll_counts]
        });
        let reasons = self.remarks.iter().filter_map(|(_, remark)| match remark {
            Remark::Unavailable(reason) if Arc::strong_count(reason) == 1 => Some(reason),
            _ => None,
        });
        Size::new(size_of::<Self>() + size_of::<Detail>(), 2)
            + Size::of_list(&self.values)
            + Size::of_list(&self.remarks)
            + Size::of_texts(reasons)
            + detail.map(|list| Size::of_list(list)).sum()
    }

    /// Whether that column has this remark.
    pub fn has(&self, column: usize, remark: &Remark) -> bool {
        self.remarks
            .iter()
            .any(|(c, r)| *c == column && r == remark)
    }
}

/// How far a row can be trusted, and what it was made from.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Detail {
    /// For each column, from 0 to 1.
    pub coverage: Vec<Option<f64>>,
    /// For each column, at 95%.
    pub error_bounds: Vec<Option<f64>>,
    /// For each event, scaled to the whole row.
    pub totals: Vec<Option<f64>>,
    /// For each event, what one empty poll counts.
    pub empty_poll_counts: Vec<Option<f64>>,
    /// The seconds that one empty poll takes.
    pub empty_poll_seconds: Option<f64>,
}
