//! A diagnosis in words.

use perfmon_plugin::internal::text::{printable, wrap};

use super::finding::Diagnosis;
use super::ranking::{Ranking, Worker};
use super::survey::Survey;
use super::{losses, stalls};

/// A longer list would hide the findings that matter.
const MOST_FINDINGS: usize = 6;

/// For a host whose code has no finding. It may have others, on time that it lost.
pub fn clean_verdict(ranking: &Ranking, survey: &Survey, has_others: bool) -> String {
    if ranking.workers.iter().any(Worker::is_unseen) {
        return "There is no verdict on the threads whose work cannot be told from their waiting. \
                `perfmon profile` shows what they run."
            .into();
    }
    if ranking.is_silent() {
        return "No worker made a dispatch, not even an empty poll. If they should be polling, they are \
                blocked: `gdb -p PID` shows where. Otherwise send traffic."
            .into();
    }
    let lead = match losses::unseen_input(&survey.losses) {
        _ if survey.losses.lost > Some(0) => {
            "The nodes show no fault, and few packets were lost".into()
        }
        Some(place) if !ranking.nodes.is_empty() => format!(
            "The nodes show no fault, but packets may be lost unseen at {place}: compare the rate \
             with the sender's"
        ),
        _ if has_others => "Nothing stands out in the nodes".into(),
        _ => "Nothing stands out".into(),
    };
    let caveat = if ranking.nodes.is_empty() {
        " No node returned a packet. Send traffic, and run this again."
    } else if !ranking.has_enough_calls() {
        " There were too few calls to judge. Send more traffic, or raise --seconds."
    } else if survey.unseen().next().is_some() {
        " Not everything could be seen, though."
    } else {
        ""
    };
    format!("{lead}.{caveat}")
}

pub fn render(ranking: &Ranking, diagnosis: &Diagnosis, survey: &Survey) -> String {
    let mut out = ranking.table();
    let mut line = |text: &str, indent, hang| match text {
        "" => out.push('\n'),
        _ => wrap(&mut out, &printable(text), indent, hang),
    };
    line("", 0, 0);
    for verdict in &diagnosis.verdicts {
        line(verdict, 0, 0);
        line("", 0, 0);
    }
    for (number, finding) in (1..).zip(diagnosis.findings.iter().take(MOST_FINDINGS)) {
        line(&format!("Finding {number}: {}.", finding.claim), 0, 2);
        for evidence in &finding.evidence {
            line(&format!("Evidence: {evidence}."), 2, 10);
        }
        line(&format!("Try: {}", finding.advice), 2, 5);
        if let Some(place) = &finding.place {
            line(&format!("Where: {place}."), 2, 7);
        }
        line("", 0, 0);
    }
    if let more @ 1.. = diagnosis.findings.len().saturating_sub(MOST_FINDINGS) {
        line(&format!("{more} lesser findings are left out."), 0, 0);
        line("", 0, 0);
    }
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
