//! `perfmon diagnose`: which node is slow, and why.
//!
//! [`survey`] runs the bundles. [`ranking`], [`losses`], [`bottleneck`], [`nodes`], [`workers`] and [`stalls`] judge what it saw, and
//! [`places`] profiles the nodes that they name.

mod bottleneck;
mod finding;
mod losses;
mod nodes;
mod places;
mod ranking;
mod stalls;
mod survey;
mod text;
mod topdown;
mod workers;

use std::time::Duration;

use anyhow::Result;
use perfmon_cli::recording::Recording;
use perfmon_plugin::DropKind;
use perfmon_plugin::internal::snapshot::stalls::Stalls;

use crate::client::Host;
use crate::output;
pub use finding::{Diagnosis, Finding};
use ranking::Ranking;
use survey::{Meter, Survey};

#[derive(clap::Args)]
pub struct Args {
    /// About how long to measure
    #[arg(long, value_name = "S", default_value = "10", value_parser = crate::live::seconds)]
    seconds: Duration,
}

pub fn run(args: &Args, host: &Host) -> Result<()> {
    let mut meter = Meter::new(host, args.seconds)?;
    let ranking = measure(&mut meter)?;
    let (mut survey, run) = meter.finish()?;
    let mut stalls = survey.stalls.clone();
    let mut findings = on_packets(stalls.as_mut(), &mut survey, &ranking);
    places::add(&mut findings, host, args.seconds / 10, &mut survey);
    // It held the PMU for the profiles, since taking that anew interrupts every core.
    drop(run);
    let diagnosis = Diagnosis::new(findings, stalls, &survey, &ranking);
    output::print(&text::render(&ranking, &diagnosis, &survey))
}

impl Diagnosis {
    /// What one recording can show.
    pub fn of_recording(recording: &Recording) -> Result<Self> {
        let mut stalls = recording
            .stalls
            .as_ref()
            .map(|recorded| recorded.watch.clone());
        let ranking = Ranking::of(&recording.total, stalls.as_ref())?;
        let mut survey = Survey::of_recording(recording)?;
        let mut findings = on_packets(stalls.as_mut(), &mut survey, &ranking);
        if let Some(profile) = &recording.profile {
            places::add_from(&mut findings, profile);
        }
        Ok(Self::new(findings, stalls, &survey, &ranking))
    }

    /// Adds the stalls and the workers to the `findings` on packets.
    fn new(
        mut findings: Vec<Finding>,
        stalls: Option<Stalls>,
        survey: &Survey,
        ranking: &Ranking,
    ) -> Self {
        let [mut own, others] = stalls.map_or_else(Default::default, |stalls| {
            stalls::findings(&stalls, ranking)
        });
        // A node that faults or sleeps in most calls has its finding already.
        let has_one = |(node, event)| {
            let same = Some((node, Some(event)));
            findings.iter().any(|finding| finding.suspect == same)
        };
        own.retain(|finding| !finding.repeats.clone().is_some_and(has_one));
        findings.extend(own);
        findings.extend(workers::findings(ranking));
        // Lost time says nothing of the code, which still gets its verdict.
        let is_clean = findings.is_empty();
        findings.extend(workers::lost_time(ranking));
        findings.extend(others);

        let mut verdicts = Vec::new();
        let has_bottleneck = findings.iter().any(|finding| finding.is_bottleneck)
            || losses::is_held_up_downstream(&survey.losses, ranking);
        if !has_bottleneck {
            verdicts.extend(bottleneck::saturated(ranking));
        }
        if is_clean {
            verdicts.push(text::clean_verdict(ranking, survey, !findings.is_empty()));
        }
        Self { verdicts, findings }
    }
}

/// The findings on loss, on bottlenecks and on nodes.
fn on_packets(stalls: Option<&mut Stalls>, survey: &mut Survey, ranking: &Ranking) -> Vec<Finding> {
    let mut findings = on_loss(stalls, survey, ranking);
    for bottleneck in bottleneck::behind_full_queues(ranking) {
        match findings
            .iter_mut()
            .find(|loss| loss.thread == bottleneck.thread)
        {
            Some(loss) => {
                loss.claim += &format!(": {}", bottleneck.claim);
                loss.is_bottleneck = true;
                loss.evidence
                    .extend(bottleneck.evidence.into_iter().take(1));
            }
            None => findings.push(bottleneck),
        }
    }
    findings.extend(nodes::findings(ranking, survey));
    for worker in ranking.workers.iter().filter(|worker| worker.is_unseen()) {
        let reason = "work cannot be told from waiting, as is said above";
        survey.miss(worker.totals.name.clone(), reason.into());
    }
    findings
}

/// Stuck workers first, and then by their packets. It takes out the stalls that it tells of.
fn on_loss(stalls: Option<&mut Stalls>, survey: &Survey, ranking: &Ranking) -> Vec<Finding> {
    let lost = survey.losses.lost_as(DropKind::Missed) + survey.losses.lost_as(DropKind::Refused);
    let stuck = stalls.as_deref().map(stalls::stuck).unwrap_or_default();
    let mut others = stalls
        .map(|stalls| stalls::take_costly(stalls, lost))
        .unwrap_or_default();
    let in_stalls = stuck
        .iter()
        .chain(&others)
        .map(|finding| finding.lost)
        .sum();
    others.extend(losses::finding(&survey.losses, ranking, in_stalls));
    others.sort_by_key(|finding| std::cmp::Reverse(finding.lost));
    stuck.into_iter().chain(others).collect()
}

/// Each bundle gets a share of the time.
fn measure(meter: &mut Meter) -> Result<Ranking> {
    let has_pmu = meter.offers("inst-and-clock");
    let software = if has_pmu { 0.1 } else { 0.2 };
    let (snapshot, stalls) = meter.runtime(3.0 * software)?;
    let ranking = Ranking::of(&snapshot, stalls.as_ref())?;
    if ranking.nodes.is_empty() {
        return Ok(ranking);
    }
    meter.watch(ranking.suspects().map(|node| node.name.clone()).collect());
    meter.run("page-faults", software)?;
    meter.run("context-switches", software)?;

    let (bundles, share) = match meter.run(topdown::LEVEL1, 0.25)? {
        false => (nodes::WITHOUT_TOPDOWN.into(), 0.5),
        true if meter.survey.is_filtered(topdown::LEVEL1) => (nodes::WITHOUT_TOPDOWN.into(), 0.25),
        true => (topdown::next_bundles(&ranking, meter), 0.25),
    };
    for bundle in &bundles {
        meter.run(bundle, share / bundles.len() as f64)?;
    }
    Ok(ranking)
}
