//! `perfmon doctor --verify`: known work through every bundle that runs here.

use anyhow::Result;
use perfmon_plugin::internal::text::{printable, wrap};
use perfmon_plugin::internal::{BundleInfo, Machine};

use super::bench::{self, Bench};
use super::expect::{Expectation, OF_BUNDLES, OF_THE_PMU, Verdict};
use super::workload::Workload;
use crate::output;

#[derive(Default)]
struct Score {
    passed: usize,
    failed: usize,
    unchecked: usize,
}

/// Prints each result as it comes, and says whether nothing failed.
pub fn run(machine: &Machine, bundles: &[BundleInfo]) -> Result<bool> {
    let registry = perfmon_bundles::registry()?;
    let mut score = Score::default();
    for cpu in &machine.cpus {
        let (name, id) = (registry.model(cpu).name, &cpu.id);
        output::print(&format!("Checks of the PMU of {name} ({id})"))?;
        bench::with_bench(machine, cpu, |bench| {
            check_pmu(bench, bundles, &mut score)?;
            output::print("\nBundles")?;
            for bundle in bundles.iter().filter(|bundle| bundle.unavailable.is_none()) {
                if bench.suits(&bundle.name) {
                    check_bundle(bench, &bundle.name, &mut score)?;
                }
            }
            output::print("\n")
        })?;
    }
    let absent = bundles.iter().filter(|bundle| bundle.unavailable.is_some());
    output::print(&format!(
        "{} passed, {} failed, {} not checked. {} bundles do not run here: `perfmon doctor` says why.",
        score.passed,
        score.failed,
        score.unchecked,
        absent.count()
    ))?;
    Ok(score.failed == 0)
}

/// A PMU that may be used at all must count each of these, so a refused event is a failure.
fn check_pmu(bench: &mut Bench, bundles: &[BundleInfo], score: &mut Score) -> Result<()> {
    let plainest = bundles
        .iter()
        .find(|bundle| bundle.name == "inst-and-clock");
    if let Some(obstacle) = plainest.and_then(|bundle| bundle.unavailable.as_ref()) {
        score.unchecked += OF_THE_PMU.len();
        let names = OF_THE_PMU.map(|check| check.workload.name()).join(", ");
        return print(2, "skip", &format!("{names}: {obstacle}"));
    }
    for check in &OF_THE_PMU {
        let verdict = match bench.run(check.bundle, &workloads([check])) {
            Ok(report) => check.judge(&report),
            Err(error) => Verdict::Fail(format!("not counted: {error:#}")),
        };
        let (word, text) = score.note(&verdict);
        let (workload, event) = (check.workload.name(), check.bundle);
        print(2, word, &format!("{workload}, {event} a packet: {text}"))?;
    }
    Ok(())
}

fn check_bundle(bench: &mut Bench, bundle: &str, score: &mut Score) -> Result<()> {
    let checks = || OF_BUNDLES.iter().filter(|check| check.bundle == bundle);
    let report = match bench.run(bundle, &workloads(checks())) {
        Ok(report) => report,
        Err(error) => {
            let verdict = Verdict::Fail(format!("{bundle}: {error:#}"));
            let (word, text) = score.note(&verdict);
            return print(2, word, text);
        }
    };
    let verdicts: Vec<_> = checks().map(|check| check.judge(&report)).collect();
    let whole = if verdicts.iter().any(|v| matches!(v, Verdict::Fail(_))) {
        Verdict::Fail(bundle.into())
    } else if verdicts.iter().any(|v| matches!(v, Verdict::Pass(_))) {
        Verdict::Pass(bundle.into())
    } else {
        Verdict::Skip(format!(
            "{bundle}: it runs, but there is no expectation for it here"
        ))
    };
    let (word, text) = score.note(&whole);
    print(2, word, text)?;
    for (check, verdict) in checks().zip(&verdicts) {
        let ((word, text), workload) = (words(verdict), check.workload.name());
        print(8, word, &format!("{workload}, {}: {text}", check.metric))?;
    }
    Ok(())
}

/// The counted loop always runs, as the baseline.
fn workloads<'a>(checks: impl IntoIterator<Item = &'a Expectation>) -> Vec<Workload> {
    let mut workloads = vec![Workload::CountedLoop];
    for check in checks {
        if !workloads.contains(&check.workload) {
            workloads.push(check.workload);
        }
    }
    workloads
}

impl Score {
    fn note<'a>(&mut self, verdict: &'a Verdict) -> (&'static str, &'a str) {
        *match verdict {
            Verdict::Pass(_) => &mut self.passed,
            Verdict::Fail(_) => &mut self.failed,
            Verdict::Skip(_) => &mut self.unchecked,
        } += 1;
        words(verdict)
    }
}

fn words(verdict: &Verdict) -> (&'static str, &str) {
    match verdict {
        Verdict::Pass(text) => ("pass", text),
        Verdict::Fail(text) => ("FAIL", text),
        Verdict::Skip(text) => ("skip", text),
    }
}

fn print(indent: usize, word: &str, text: &str) -> Result<()> {
    let mut out = String::new();
    wrap(&mut out, &format!("{word}  {}", printable(text)), indent, 6);
    output::print(&out)
}
