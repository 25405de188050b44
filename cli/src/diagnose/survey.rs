//! Runs bundles on the host one after another, and hands out only the figures that can be trusted.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use perfmon_cli::recording::Recording;
use perfmon_plugin::Code;
use perfmon_plugin::internal::metrics::{FEW_SAMPLES, Remark};
use perfmon_plugin::internal::report::{Query, Report, Row};
use perfmon_plugin::internal::snapshot::Snapshot;
use perfmon_plugin::internal::snapshot::drops::Losses;
use perfmon_plugin::internal::snapshot::stalls::Stalls;

use crate::client::Host;
use crate::drops::Counter;
use crate::live::{self, OwnRun};
use crate::output;
use crate::stalls::watch::{self, Since};
use perfmon_plugin::internal::BundleInfo;

/// A bundle that lacks samples runs for up to this many times its share.
const PATIENCE: u32 = 3;
const TICK: Duration = Duration::from_millis(100);
const STEPS: u64 = 1000;

/// A metric of one node.
#[derive(Clone, Copy)]
pub struct Figure {
    pub value: f64,
    /// The value less its sampling error. Claims rest on this.
    pub least: f64,
}

/// What the bundles showed, and what they could not.
#[derive(Default)]
pub struct Survey {
    reports: Vec<(String, Report)>,
    /// Over all its time.
    pub stalls: Option<Stalls>,
    pub losses: Losses,
    /// For each reason, what it hid.
    unseen: BTreeMap<String, Vec<String>>,
}

impl Survey {
    pub fn of_recording(recording: &Recording) -> Result<Self> {
        let total = &recording.total;
        Ok(Self {
            reports: vec![(total.header.bundle.clone(), merged(total)?)],
            stalls: recording
                .stalls
                .as_ref()
                .map(|recorded| recorded.watch.clone()),
            losses: total.losses.clone(),
            unseen: BTreeMap::new(),
        })
    }

    pub fn bundles(&self) -> Vec<&str> {
        let others = self.reports.iter().map(|(bundle, _)| bundle.as_str());
        ["runtime"].into_iter().chain(others).collect()
    }

    pub fn has(&self, bundle: &str) -> bool {
        self.bundles().contains(&bundle)
    }

    /// Whether a bundle ran, but lost figures to a PMU that leaves events at 0.
    pub fn is_filtered(&self, bundle: &str) -> bool {
        let reports = self.reports.iter().filter(|(name, _)| *name == bundle);
        let mut remarks =
            (reports.flat_map(|(_, report)| &report.rows)).flat_map(|row| &row.remarks);
        remarks.any(|(_, remark)| *remark == Remark::Filtered)
    }

    pub fn unseen(&self) -> impl Iterator<Item = (&String, &Vec<String>)> {
        self.unseen.iter()
    }

    /// A figure that is sound and rests on enough calls. For any other, the reason is kept.
    pub fn figure(&mut self, bundle: &str, node: &str, metric: &str) -> Option<Figure> {
        let (_, report) = self.reports.iter().find(|(name, _)| *name == bundle)?;
        match trusted(report, node, report.column(metric)?) {
            Ok(figure) => return Some(figure),
            Err(None) => {}
            Err(Some(reason)) => self.miss(format!("{bundle} of {node}"), reason),
        }
        None
    }

    /// The same, for evidence that decides nothing.
    pub fn value(&mut self, bundle: &str, node: &str, metric: &str) -> Option<f64> {
        Some(self.figure(bundle, node, metric)?.value)
    }

    /// Notes what could not be seen, and why.
    pub fn miss(&mut self, subject: String, reason: String) {
        let subjects = self.unseen.entry(reason).or_default();
        if !subjects.contains(&subject) {
            subjects.push(subject);
        }
    }
}

/// Kinds of core are never summed, so this is the row of the kind that did most of the node's work.
fn row_of<'a>(report: &'a Report, node: &str) -> Option<&'a Row> {
    let rows = report.rows.iter();
    (rows.filter(|row| row.node.as_deref() == Some(node))).max_by_key(|row| row.packets)
}

/// The error is the reason, unless the metric merely does not apply.
fn trusted(report: &Report, node: &str, column: usize) -> Result<Figure, Option<String>> {
    let too_few = || Some(Remark::FewSamples.text().to_owned());
    let row = row_of(report, node).ok_or_else(too_few)?;
    for (_, remark) in row.remarks.iter().filter(|(at, _)| *at == column) {
        match remark {
            // Drops make a cost too low, and a claim rests on the least that it can be.
            Remark::PastThreshold | Remark::BelowOwnCost | Remark::DroppedSamples => {}
            Remark::ZeroDivisor | Remark::NoPackets => return Err(None),
            Remark::NoSamples => return Err(too_few()),
            _ => return Err(Some(remark.text().into())),
        }
    }
    if let Some(warning) = row.warnings.first() {
        return Err(Some(warning.to_string()));
    }
    if row.measured < FEW_SAMPLES {
        return Err(too_few());
    }
    let value = row.value(column).ok_or(None)?;
    let bound = (row.detail.as_ref()).and_then(|detail| detail.error_bounds[column]);
    Ok(Figure {
        value,
        least: value - bound.unwrap_or(0.0),
    })
}

fn lacks_samples(row: &Row) -> bool {
    let is_short = |remark: &Remark| matches!(remark, Remark::FewSamples | Remark::NoSamples);
    row.measured < FEW_SAMPLES || row.remarks.iter().any(|(_, remark)| is_short(remark))
}

fn merged(snapshot: &Snapshot) -> Result<Report> {
    Ok(Report::of(snapshot, &"merged verbose".parse::<Query>()?)?)
}

/// The program's own run on the host, while a survey is made.
pub struct Meter {
    pub survey: Survey,
    run: OwnRun,
    /// None if the host cannot watch for stalls.
    since: Option<Since>,
    drops: Option<Counter>,
    bundles: Vec<BundleInfo>,
    time: Duration,
    /// The nodes that are worth waiting for.
    watched: Vec<Arc<str>>,
    progress: ProgressBar,
}

impl Meter {
    pub fn new(host: &Host, time: Duration) -> Result<Self> {
        let mut run = OwnRun::new(host, "perfmon diagnose")?;
        let style = ProgressStyle::with_template("{bar:30} {percent:>3}% Measuring {msg}")?;
        let progress = ProgressBar::new(STEPS).with_style(style);
        let mut survey = Survey::default();
        let drops = OwnRun::new(host, "perfmon diagnose").and_then(Counter::start);
        let drops = drops.map_err(|error| survey.miss("drops".into(), error.to_string()));
        let since = watch::start_light(&mut run).and_then(|()| Since::now(&mut run));
        let since = since.map_err(|error| survey.miss("stalls".into(), error.to_string()));
        Ok(Self {
            survey,
            since: since.ok(),
            drops: drops.ok(),
            bundles: run.bundles()?,
            run,
            time,
            watched: Vec::new(),
            progress: progress.with_finish(ProgressFinish::AndClear),
        })
    }

    pub fn offers(&self, bundle: &str) -> bool {
        (self.bundles.iter()).any(|info| info.name == bundle && info.unavailable.is_none())
    }

    pub fn watch(&mut self, nodes: Vec<Arc<str>>) {
        self.watched = nodes;
    }

    /// Times the nodes for this share of the time, and gives the stalls of that time too.
    pub fn runtime(&mut self, share: f64) -> Result<(Snapshot, Option<Stalls>)> {
        self.run.start("runtime")?;
        let since = self.since.as_ref().map(|_| Since::now(&mut self.run));
        let is_enough = |report: &Report| report.rows.iter().any(|row| !lacks_samples(row));
        let snapshot = self.wait("runtime", share, is_enough)?;
        let stalls = since.map(|since| since?.sums(&mut self.run)).transpose()?;
        Ok((snapshot, stalls.flatten()))
    }

    /// Runs a bundle for this share of the time, and says whether it could.
    pub fn run(&mut self, bundle: &'static str, share: f64) -> Result<bool> {
        if let Err(error) = self.run.start(&format!("{bundle} type node")) {
            if error.code() == Code::System {
                // Either the connection is lost, which this shows, or only the start failed.
                self.run.command("perfmon reset")?;
            }
            self.survey.miss(bundle.into(), live::first_cause(&error));
            return Ok(false);
        }
        let watched = self.watched.clone();
        let snapshot = self.wait(bundle, share, |report| {
            (watched.iter()).all(|node| row_of(report, node).is_some_and(|r| !lacks_samples(r)))
        })?;
        for worker in &snapshot.instances {
            if let Some(problem) = &worker.problem {
                let subject = format!("{bundle} on {}", worker.name);
                self.survey.miss(subject, problem.clone());
            }
        }
        self.survey
            .reports
            .push((bundle.into(), merged(&snapshot)?));
        Ok(true)
    }

    fn wait(
        &mut self,
        bundle: &'static str,
        share: f64,
        is_enough: impl Fn(&Report) -> bool,
    ) -> Result<Snapshot> {
        if self.progress.is_hidden() {
            output::note(format_args!("Measuring {bundle}..."));
        }
        self.progress.set_message(bundle);
        let (began, time) = (Instant::now(), self.time.mul_f64(share));
        let first_step = self.progress.position();
        while let Some(left) = time.checked_sub(began.elapsed()) {
            thread::sleep(left.min(TICK));
            let done = began.elapsed().min(time).div_duration_f64(self.time);
            (self.progress).set_position(first_step + (done * STEPS as f64) as u64);
        }
        loop {
            let snapshot = self.run.snapshot()?;
            if began.elapsed() >= PATIENCE * time || is_enough(&merged(&snapshot)?) {
                return Ok(snapshot);
            }
            thread::sleep(time / 4);
        }
    }

    /// Ends the last bundle. The host gets its counters back when the run is dropped.
    pub fn finish(mut self) -> Result<(Survey, OwnRun)> {
        if let Some(since) = &self.since {
            self.survey.stalls = since.stalls(&mut self.run)?;
            self.run.command("perfmon watch off")?;
        }
        if let Some(drops) = &mut self.drops {
            self.survey.losses = drops.read()?;
        }
        self.run.command("perfmon reset")?;
        Ok((self.survey, self.run))
    }
}
