//! Ends each finding about a node or a thread with its function and line.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;
use perfmon_cli::recording::profile::Profile;
use perfmon_plugin::Error;

use super::finding::Finding;
use super::survey::Survey;
use crate::client::Host;
use crate::live;
use crate::profile::sampler::{Options, Sampler};
use crate::profile::text::hottest_place;

/// A shorter profile has too few samples of a node with a tenth of the time.
const SHORTEST: Duration = Duration::from_millis(500);
/// It is short, and follows bundles that cost more, so it takes this rate even where that is expensive.
const RATE: u32 = 1999;

/// Samples each event that a finding asks for, for this long. If one shows nothing, the default
/// event stands in.
pub fn add(findings: &mut [Finding], host: &Host, time: Duration, survey: &mut Survey) {
    let mut profiles = BTreeMap::new();
    for finding in findings {
        if let Some(thread) = &finding.thread {
            let profile = take(host, None, Some(thread), time.max(SHORTEST)).ok();
            finding.place = profile.and_then(|profile| hottest_place(&profile, None));
        }
        let Some((node, event)) = &finding.suspect else {
            continue;
        };
        finding.place = [*event, None].into_iter().find_map(|event| {
            let profile = profiles.entry(event).or_insert_with(|| {
                let profile = take(host, event, None, time.max(SHORTEST)).inspect_err(|error| {
                    let cause = error.downcast_ref::<Error>().map(live::first_cause);
                    let subject = format!("a profile of {}", event.unwrap_or("the time"));
                    survey.miss(subject, cause.unwrap_or_else(|| error.to_string()));
                });
                profile.ok()
            });
            hottest_place(profile.as_ref()?, Some(node))
        });
    }
}

/// The same from a profile of all workers that has been taken, and so only for the nodes.
pub fn add_from(findings: &mut [Finding], profile: &Profile) {
    for finding in findings {
        if let Some((node, _)) = &finding.suspect {
            finding.place = hottest_place(profile, Some(node));
        }
    }
}

fn take(host: &Host, event: Option<&str>, worker: Option<&str>, time: Duration) -> Result<Profile> {
    let mut sampler = Sampler::start(
        host,
        "perfmon diagnose",
        Options {
            event,
            rate: Some(RATE),
            stack: None,
        },
    )?;
    worker.inspect(|worker| sampler.keep_workers(worker));
    sampler.sample_for(time, &AtomicBool::new(false))?;
    Ok(sampler.profile())
}
