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
mod topdown;
mod workers;

use std::time::Duration;

use anyhow::Result;
use perfmon_plugin::DropKind;
use perfmon_plugin::internal::snapshot::stalls::Stalls;
use perfmon_plugin::internal::text::{printable, wrap};

use crate::client::Host;
use crate::output;
use finding::Finding;
use ranking::{Ranking, Worker};
use survey::{Meter, Survey};

/// A longer list would hide the findings that matter.
const MOST_FINDINGS: usize = 6;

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
    let mut findings = on_loss(stalls.as_mut(), &survey, &ranking);
    for bottleneck in bottleneck::behind_full_queues(&ranking) {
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
    findings.extend(nodes::findings(&ranking, &mut survey));
    for worker in ranking.workers.iter().filter(|worker| worker.is_unseen()) {
        let reason = "work cannot be told from waiting, as is said above";
        survey.miss(worker.totals.name.clone(), reason.into());
    }
    places::add(&mut findings, host, args.seconds / 10, &mut survey);
    // It held the PMU for the profiles, since taking that anew interrupts every core.
    drop(run);
    let [mut own, others] = stalls.map_or_else(Default::default, |stalls| {
        stalls::findings(&stalls, &ranking)
    });
    // A node that faults or sleeps in most calls has its finding already.
    let has_one = |(node, event)| {
        let same = Some((node, Some(event)));
        findings.iter().any(|it| it.suspect == same)
    };
    own.retain(|it| !it.repeats.clone().is_some_and(has_one));
    findings.extend(own);
    findings.extend(workers::findings(&ranking));
    // Lost time says nothing of the code, which still gets its verdict.
    let is_clean = findings.is_empty();
    findings.extend(workers::lost_time(&ranking));
    findings.extend(others);
    output::print(&render(&ranking, &findings, is_clean, &survey))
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

fn render(ranking: &Ranking, findings: &[Finding], is_clean: bool, survey: &Survey) -> String {
    let mut out = ranking.table();
    let mut line = |text: &str, indent, hang| match text {
        "" => out.push('\n'),
        _ => wrap(&mut out, &printable(text), indent, hang),
    };
    line("", 0, 0);
    let has_bottleneck = findings.iter().any(|finding| finding.is_bottleneck)
        || losses::is_held_up_downstream(&survey.losses, ranking);
    if let Some(text) = bottleneck::without_spare_time(ranking).filter(|_| !has_bottleneck) {
        line(&text, 0, 2);
        line("", 0, 0);
    }
    if is_clean && ranking.workers.iter().any(Worker::is_unseen) {
        let text = "There is no verdict on the threads whose work cannot be told from their waiting. \
                    `perfmon profile` shows what they run.";
        line(text, 0, 0);
    } else if is_clean {
        let verdict = match (ranking.nodes.is_empty(), ranking.has_enough_calls()) {
            (true, _) if ranking.is_silent() => {
                "If they should be polling, they \
                 are blocked: `gdb -p PID` shows where. Otherwise send traffic."
            }
            (true, _) => "No node returned a packet. Send traffic, and run this again.",
            (_, false) => {
                "There were too few calls to judge. Send more traffic, or raise --seconds."
            }
            _ if survey.unseen().next().is_some() => "Not everything could be seen, though.",
            _ => "",
        };
        let subject = if findings.is_empty() {
            ""
        } else {
            " in the nodes"
        };
        let lead = match (
            survey.losses.lost > Some(0),
            losses::unseen_input(&survey.losses),
        ) {
            (true, _) => "The nodes show no fault, and few packets were lost".into(),
            (_, Some(place)) if !ranking.nodes.is_empty() => format!(
                "The nodes show no fault, but packets may be lost unseen at {place}: compare the \
                 rate above with the sender's"
            ),
            _ if ranking.is_silent() => "No worker made a dispatch, not even an empty poll".into(),
            _ => format!("Nothing stands out{subject}"),
        };
        line(&format!("{lead}. {verdict}"), 0, 0);
    }
    for (number, finding) in (1..).zip(findings.iter().take(MOST_FINDINGS)) {
        if number > 1 || is_clean {
            line("", 0, 0);
        }
        line(&format!("Finding {number}: {}.", finding.claim), 0, 2);
        for evidence in &finding.evidence {
            line(&format!("Evidence: {evidence}."), 2, 10);
        }
        line(&format!("Try: {}", finding.advice), 2, 5);
        if let Some(place) = &finding.place {
            line(&format!("Where: {place}."), 2, 7);
        }
    }
    if findings.len() > MOST_FINDINGS {
        let more = findings.len() - MOST_FINDINGS;
        line("", 0, 0);
        line(&format!("{more} lesser findings are left out."), 0, 0);
    }
    line("", 0, 0);
    for text in losses::summary(&survey.losses) {
        line(&text, 0, 2);
    }
    if let Some(stalls) = &survey.stalls {
        line(&stalls::summary(stalls), 0, 2);
    }
    line(&format!("Measured: {}.", survey.bundles().join(", ")), 0, 2);
    for (reason, subjects) in survey.unseen() {
        let (subjects, reason) = (subjects.join(", "), reason.trim_end_matches('.'));
        line(&format!("Not seen: {subjects}: {reason}."), 0, 2);
    }
    out
}
