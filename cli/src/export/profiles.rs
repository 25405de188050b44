//! Takes a profile of the hosts for whoever asks, as Go programs do for Pyroscope and Parca.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use perfmon_cli::recording::profile::Profile;

use super::http::Answer;
use crate::client::Host;
use crate::profile::pprof::Encoder;
use crate::profile::sampler::{Options, Sampler};

pub const PATH: &str = "/debug/pprof/profile";
/// As Go has it.
const USUAL_SECONDS: u64 = 30;
const MOST_SECONDS: u64 = 60;
/// A collector's next request may come while its last is being named. A host takes four, so users keep two.
const MOST_AT_ONCE: usize = 2;

/// A host, with its label if there may be several.
pub type Hosts = Vec<(Option<String>, Host)>;

#[derive(Default)]
pub struct Profiles {
    running: AtomicUsize,
}

struct Turn<'a>(&'a AtomicUsize);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Profiles {
    /// `has_left` says whether the asker has gone, which ends the profile.
    pub fn answer(&self, query: &str, hosts: Hosts, has_left: impl Fn() -> bool) -> Answer {
        let seconds = query
            .split('&')
            .find_map(|pair| pair.strip_prefix("seconds="));
        let Ok(seconds @ 1..=MOST_SECONDS) = seconds.map_or(Ok(USUAL_SECONDS), str::parse) else {
            return Answer::text(
                "400 Bad Request",
                format!("Give whole seconds, from 1 to {MOST_SECONDS}.\n"),
            );
        };
        if self
            .running
            .fetch_update(Relaxed, Relaxed, |running| {
                (running < MOST_AT_ONCE).then_some(running + 1)
            })
            .is_err()
        {
            return Answer::text(
                "429 Too Many Requests",
                format!("{MOST_AT_ONCE} profiles are being taken: ask again when one has ended.\n"),
            );
        }
        let _turn = Turn(&self.running);
        match take_all(&hosts, Duration::from_secs(seconds), has_left) {
            Ok(bytes) => Answer::bytes(bytes),
            Err(error) => Answer::text("503 Service Unavailable", format!("{error:#}\n")),
        }
    }
}

/// A host that fails is left out, with a comment, unless all do.
fn take_all(hosts: &Hosts, time: Duration, has_left: impl Fn() -> bool) -> Result<Vec<u8>> {
    let stop = AtomicBool::new(false);
    let taken = thread::scope(|scope| {
        let threads = hosts.iter().map(|(_, host)| {
            thread::Builder::new().spawn_scoped(scope, || take(host, time, &stop))
        });
        let threads = Vec::from_iter(threads);
        while !threads.iter().flatten().all(|thread| thread.is_finished()) {
            stop.fetch_or(has_left(), Relaxed);
            thread::sleep(Duration::from_millis(50));
        }
        Vec::from_iter(
            threads
                .into_iter()
                .map(|thread| thread?.join().map_err(|_| anyhow!("the profile failed"))?),
        )
    });
    let Some((first, began)) = taken.iter().flatten().next() else {
        return Err(taken
            .into_iter()
            .find_map(Result::err)
            .unwrap_or(anyhow!("no host is running")));
    };
    let mut encoder = Encoder::new(first, *began);
    for ((label, _), profile) in hosts.iter().zip(&taken) {
        match profile {
            Ok((profile, _)) => encoder.add(profile, label.as_deref()),
            Err(error) => encoder.comment(&format!(
                "{} is missing: {error:#}",
                label.as_deref().unwrap_or_default()
            )),
        }
    }
    Ok(encoder.finish()?)
}

/// Collectors expect time, and the clock takes no counter from a bundle.
fn take(host: &Host, time: Duration, stop: &AtomicBool) -> Result<(Profile, u64)> {
    let options = Options {
        event: Some("cpu-clock"),
        ..Options::default()
    };
    let mut sampler = Sampler::start(host, "perfmon export", options)?;
    sampler.sample_for(time, stop)?;
    Ok((sampler.profile(), sampler.began_at))
}
