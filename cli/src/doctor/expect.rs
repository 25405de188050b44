//! What each bundle must show for work of known character.
//!
//! The ranges follow from the work, and are wide enough for any sound core. None includes 0, so a
//! counter that stands still passes nothing.

use std::ops::RangeInclusive;

use perfmon_plugin::internal::metrics::Remark;
use perfmon_plugin::internal::report::Report;

use super::bench::{BRANCH_MISSES, CACHE_MISSES, INSTRUCTIONS};
use super::workload::Workload::{self, *};
use super::workload::{LAP, SPIN};

pub struct Expectation {
    pub bundle: &'static str,
    pub workload: Workload,
    /// A metric, or a sum of several.
    pub metric: &'static str,
    range: RangeInclusive<f64>,
    /// Whether the counted loop must show under a fifth as much, so that a wrong event cannot pass.
    contrasts: bool,
}

pub enum Verdict {
    Pass(String),
    Fail(String),
    /// This CPU does not claim to count it.
    Skip(String),
}

const fn expect(
    bundle: &'static str,
    workload: Workload,
    metric: &'static str,
    range: RangeInclusive<f64>,
) -> Expectation {
    Expectation {
        bundle,
        workload,
        metric,
        range,
        contrasts: false,
    }
}

const fn contrast(
    bundle: &'static str,
    workload: Workload,
    metric: &'static str,
    range: RangeInclusive<f64>,
) -> Expectation {
    Expectation {
        contrasts: true,
        ..expect(bundle, workload, metric, range)
    }
}

const A_LAP: RangeInclusive<f64> = 0.98 * LAP..=1.02 * LAP;
const A_SPIN: RangeInclusive<f64> = 0.9 * SPIN.as_nanos() as f64..=1.2 * SPIN.as_nanos() as f64;
const ONE: RangeInclusive<f64> = 0.95..=1.1;
const HALF: RangeInclusive<f64> = 0.35..=0.7;
/// Some cores also count the misses of page walks and of prefetches.
const A_MISS: RangeInclusive<f64> = 0.5..=8.0;
const MOST: RangeInclusive<f64> = 50.0..=101.0;
const MUCH: RangeInclusive<f64> = 15.0..=101.0;

/// Checks of the PMU itself, apart from perfmon's tables of events.
pub const OF_THE_PMU: [Expectation; 3] = [
    expect(INSTRUCTIONS, CountedLoop, "per_packet", A_LAP),
    contrast(CACHE_MISSES, PointerChase, "per_packet", A_MISS),
    contrast(BRANCH_MISSES, RandomBranches, "per_packet", HALF),
];

#[rustfmt::skip]
pub const OF_BUNDLES: &[Expectation] = &[
    expect("branch-mispred", CountedLoop, "branches_per_packet", ONE),
    contrast("branch-mispred", RandomBranches, "mispredicted", 10.0..=55.0),
    expect("branch-pred", CountedLoop, "retired_branches_per_packet", ONE),
    contrast("branch-pred", RandomBranches, "retired_mispredicts_per_packet", HALF),
    contrast("cache-data", PointerChase, "l1d_refills_per_packet", A_MISS),
    contrast("cache-data", PointerChase, "l2d_refills_per_packet", A_MISS),
    contrast("cache-data-tlb", PointerChase, "l1d_tlb_refills_per_packet", A_MISS),
    contrast("cache-hierarchy", PointerChase, "l1_misses_per_packet", A_MISS),
    contrast("cache-hierarchy", PointerChase, "l2_misses_per_packet", A_MISS),
    contrast("cache-hierarchy", PointerChase, "l3_hits_per_packet + l3_misses_per_packet", A_MISS),
    expect("context-switches", Sleep, "context_switches_per_call", 0.8..=3.0),
    expect("inst-and-clock", CountedLoop, "instructions_per_packet", A_LAP),
    expect("inst-and-clock", CountedLoop, "ipc", 0.2..=16.0),
    contrast("memory-access", PointerChase, "memory_accesses_per_packet", A_MISS),
    contrast("page-faults", FreshPages, "minor_faults_per_packet", ONE),
    contrast("power10-cpi", PointerChase, "CYCLES_PER_INSTRUCTION", 3.0..=1000.0),
    expect("power10-dl1-reloads", PointerChase, "DL1_RELOAD_FROM_L2_MISS", MOST),
    contrast("power10-general", PointerChase, "LOADS_PER_INST", 0.05..=1.0),
    contrast("power10-others", RandomBranches, "BRANCH_MISPREDICTION_RATE", 0.01..=0.2),
    contrast("power10-translation", PointerChase, "DERAT_MISS_RATE", 2.0..=101.0),
    expect("runtime", TimedSpin, "p50_ns", A_SPIN),
    expect("stall", PointerChase, "backend_stalls_per_packet", 20.0..=5000.0),
    contrast("td-backend-mem", PointerChase, "l3_bound + dram_bound", 30.0..=101.0),
    expect("td-frontend-bw-src", CountedLoop, "uops_per_packet", 0.45 * LAP..=1.3 * LAP),
    contrast("td-frontend-lat", RandomBranches, "branch_resteer", 2.0..=101.0),
    expect("topdown", CountedLoop, "retiring", MUCH),
    expect("topdown", PointerChase, "backend_bound", MOST),
    expect("topdown", PointerChase, "memory_bound", 30.0..=101.0),
    expect("topdown", RandomBranches, "bad_speculation", MUCH),
    expect("topdown", RandomBranches, "branch_mispredicts", MUCH),
    expect("topdown-level1", CountedLoop, "retiring", MUCH),
    expect("topdown-level1", PointerChase, "backend_bound", MOST),
    expect("topdown-level1", RandomBranches, "bad_speculation", MUCH),
];

impl Expectation {
    pub fn judge(&self, report: &Report) -> Verdict {
        let value = match self.value(report, self.workload) {
            Ok(value) => value,
            Err(verdict) => return verdict,
        };
        let (low, high) = (self.range.start(), self.range.end());
        let seen = format!("{value:.2}, expected {low:.2} to {high:.2}");
        if !self.range.contains(&value) {
            return Verdict::Fail(seen);
        }
        match self.value(report, CountedLoop) {
            Ok(calm) if self.contrasts && calm > value / 5.0 => {
                Verdict::Fail(format!("{seen}, but the counted loop shows {calm:.2} too"))
            }
            _ => Verdict::Pass(seen),
        }
    }

    fn value(&self, report: &Report, workload: Workload) -> Result<f64, Verdict> {
        let fail = |reason: &str| Verdict::Fail(reason.into());
        let mut rows = report.rows.iter();
        let row = rows.find(|row| row.node.as_deref() == Some(workload.name()));
        let row = row.ok_or_else(|| fail("its calls were not counted"))?;
        if let Some(problem) = &report.instances[row.instance].problem {
            return Err(fail(problem));
        }
        if let Some(warning) = row.warnings.first() {
            return Err(fail(warning));
        }
        let terms = self.metric.split(" + ").map(|metric| {
            let column = report.column(metric);
            let column = column.ok_or_else(|| fail("the bundle has no such metric"))?;
            let mut remarks = row.remarks.iter().filter(|(at, _)| *at == column);
            row.value(column).ok_or_else(|| match remarks.next() {
                Some((_, Remark::Unavailable(reason))) => Verdict::Skip(reason.to_string()),
                remark => fail(remark.map_or("not counted", |(_, remark)| remark.text())),
            })
        });
        terms.sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Most of these run only on real counters, so a misspelt name would otherwise go unseen.
    #[test]
    fn each_expectation_names_a_metric_of_its_bundle_and_rules_out_zero() {
        let registry = perfmon_bundles::registry().unwrap();
        for expectation in OF_BUNDLES {
            let columns = &registry.get(expectation.bundle).unwrap().columns;
            for metric in expectation.metric.split(" + ") {
                assert!(columns.iter().any(|c| c.name == metric), "{metric}");
            }
            assert!(!expectation.range.contains(&0.0));
        }
    }
}
