//! Collects a host's samples. It keeps a sum for each address, so a long run takes no more memory.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use perfmon_cli::recording::profile::{Profile, Site, Sums};
use perfmon_plugin::internal::snapshot::samples::{SampleTotals, Samples, WorkerSamples};
use wildmatch::WildMatch;

use super::files::HostFiles;
use super::symbols::{Address, Symbols};
use crate::client::Host;
use crate::live::OwnRun;

/// The host's rings hold five times this at a default rate, and more than this at any.
pub const PERIOD: Duration = Duration::from_millis(250);
/// If this much of a clock's time has no samples, a note says so.
const MUCH_UNSAMPLED: f64 = 0.1;

/// What one address has in one node.
pub type Place = (Option<Arc<str>>, Address);

/// Its `cost` is the kernel's periods, until the profile scales them.
#[derive(Default)]
struct Worker {
    latest: WorkerSamples,
    places: HashMap<Place, Sums>,
    /// With those of empty polls.
    samples: u64,
    periods: f64,
}

impl Worker {
    /// One that is not must not dilute the others' costs.
    fn is_sampled(&self) -> bool {
        self.latest.totals.frequency > 0 && self.latest.problem.is_none()
    }

    fn add(&mut self, other: Self) {
        let (own, more) = (&mut self.latest.totals, other.latest.totals);
        *own = SampleTotals {
            count: own.count + more.count,
            enabled_ns: own.enabled_ns + more.enabled_ns,
            running_ns: own.running_ns + more.running_ns,
            lost: own.lost + more.lost,
            throttled: own.throttled + more.throttled,
            ..more
        };
        let mut packets = BTreeMap::from_iter(self.latest.packets.drain(..));
        for (node, more) in other.latest.packets {
            *packets.entry(node).or_default() += more;
        }
        self.latest.packets.extend(packets);
        for (place, sums) in other.places {
            self.places.entry(place).or_default().add(sums);
        }
        self.samples += other.samples;
        self.periods += other.periods;
    }
}

/// A profile that is being taken. Dropping it ends the host's sampling.
pub struct Sampler {
    run: OwnRun,
    /// What started it, without the event.
    command: String,
    pub symbols: Symbols,
    /// Whether the host chose the event, and nothing has yet shown that its choice works.
    is_on_trial: bool,
    wanted: Option<WildMatch>,
    workers: BTreeMap<(Option<u32>, String), Worker>,
    /// The event, and the host's notes.
    about: Samples,
    remarks: Vec<String>,
    began: Instant,
    seconds: f64,
}

impl Sampler {
    /// Others are told that the profile is `name`'s.
    pub fn start(host: &Host, name: &str, event: Option<&str>, rate: Option<u32>) -> Result<Self> {
        let mut run = OwnRun::new(host, name)?;
        let event = event.map(str::trim).filter(|event| !event.is_empty());
        let rate = rate.map_or(String::new(), |rate| format!("rate {rate}"));
        let command = format!("perfmon sample {rate}");
        let answer = run.command(&format!("{command} {}", event.unwrap_or_default()))?;
        Ok(Self {
            symbols: Symbols::new(HostFiles::of(run.client())),
            run,
            command,
            is_on_trial: event.is_none(),
            wanted: None,
            workers: BTreeMap::new(),
            about: Samples::default(),
            remarks: answer.lines().map(String::from).collect(),
            began: Instant::now(),
            seconds: 0.0,
        })
    }

    pub fn keep_workers(&mut self, glob: &str) {
        self.wanted = Some(WildMatch::new_case_insensitive(glob.trim()));
    }

    /// Collects for this long, or until `stop` is set, and then ends the sampling.
    pub fn sample_for(&mut self, time: Duration, stop: &AtomicBool) -> Result<()> {
        loop {
            thread::sleep(time.saturating_sub(self.began.elapsed()).min(PERIOD));
            if self.began.elapsed() >= time || stop.load(Relaxed) {
                self.run.command("perfmon stop")?;
                self.is_on_trial = false;
                return self.collect();
            }
            self.collect()?;
        }
    }

    /// Takes the new samples. It must be called every [`PERIOD`] or so.
    pub fn collect(&mut self) -> Result<()> {
        let answer = self.run.command("show perfmon samples")?;
        self.seconds = self.began.elapsed().as_secs_f64();
        let mut new: Samples =
            serde_json::from_str(&answer).context("cannot read the host's samples")?;
        // Each file is opened at once, before anything can replace it.
        let modules = Vec::from_iter(
            new.modules
                .drain(..)
                .map(|module| self.symbols.add_module(module)),
        );
        // The host sums the workers that left long ago in a row with no number. Those are kept here.
        new.workers.retain(|worker| worker.index.is_some());
        let listed: HashSet<_> = new
            .workers
            .iter()
            .map(|worker| (worker.index, &worker.name))
            .collect();
        let is_gone = |key: &(Option<u32>, String), _: &mut Worker| {
            key.0.is_some() && !listed.contains(&(key.0, &key.1))
        };
        for (_, gone) in Vec::from_iter(self.workers.extract_if(.., is_gone)) {
            if gone.is_sampled() {
                self.workers
                    .entry(Default::default())
                    .or_default()
                    .add(gone);
            }
        }
        for mut latest in new.workers.drain(..) {
            if self.wanted.iter().any(|glob| !glob.matches(&latest.name)) {
                continue;
            }
            let worker = self.workers.entry((latest.index, latest.name.clone()));
            let worker = worker.or_default();
            for sample in latest.samples.drain(..) {
                let module = sample.module.and_then(|index| modules.get(index).copied());
                let (is_poll, weight) = (u8::from(sample.is_empty_poll), sample.weight as f64);
                let cost = weight * f64::from(1 - is_poll);
                let sums = worker.places.entry((sample.node, (module, sample.address)));
                sums.or_default().add(Sums {
                    samples: sample.count,
                    empty_poll_samples: sample.count * u64::from(is_poll),
                    cost,
                    empty_poll_cost: weight - cost,
                    variance: cost * cost / sample.count.max(1) as f64,
                });
                worker.samples += sample.count;
                worker.periods += weight;
            }
            worker.latest = latest;
        }
        self.about = new;
        self.end_trial()
    }

    /// In a guest, cycles may count and still never interrupt.
    fn end_trial(&mut self) -> Result<()> {
        let has_run = |worker: &Worker| worker.latest.totals.running_ns > 50_000_000;
        if !self.is_on_trial || !self.workers.values().any(has_run) {
            return Ok(());
        }
        self.is_on_trial = false;
        if !self.about.is_clock && self.workers.values().all(|worker| worker.samples == 0) {
            self.run.command("perfmon reset")?;
            self.run.command(&format!("{} cpu-clock", self.command))?;
            (self.workers, self.began) = (BTreeMap::new(), Instant::now());
            (self.remarks).push("It samples the clock, since cycles gave no samples here.".into());
        }
        Ok(())
    }

    /// The sums of all workers, with their costs scaled to all that happened.
    pub fn places(&self) -> HashMap<Place, Sums> {
        let mut all = HashMap::<Place, Sums>::new();
        for worker in self.workers.values().filter(|worker| worker.is_sampled()) {
            let totals = worker.latest.totals;
            // The clock also counts in the kernel, where it takes no sample. Any other event
            // counts just what it samples, so its count makes up for every gap.
            let factor = match self.about.is_clock || totals.running_ns == 0 {
                true => 1.0 + totals.lost as f64 / worker.samples.max(1) as f64,
                false => {
                    let share = totals.running_ns as f64 / totals.enabled_ns as f64;
                    totals.count as f64 / share / worker.periods.max(1.0)
                }
            };
            for (place, sums) in &worker.places {
                (all.entry(place.clone()).or_default()).add(sums.scaled(factor));
            }
        }
        all
    }

    /// All that has been collected, with its names.
    pub fn profile(&mut self) -> Profile {
        let mut sites = HashMap::<_, Sums>::new();
        for ((node, address), sums) in self.places() {
            (sites.entry((node, self.symbols.code(address))).or_default()).add(sums);
        }
        let mut profile = Profile {
            event: self.about.event.clone(),
            is_clock: self.about.is_clock,
            seconds: self.seconds,
            sites: Vec::from_iter((sites.into_iter()).map(|((node, code), sums)| Site {
                node,
                code,
                sums,
            })),
            notes: [&self.remarks[..], &self.about.notes, &self.doubts()].concat(),
            ..Profile::default()
        };
        (profile.all_samples, profile.all_weight) = (profile.samples(), profile.weight());
        profile.notes.extend(self.symbols.notes(&profile));
        let sampled = self.workers.values().filter(|worker| worker.is_sampled());
        profile.precision = sampled
            .clone()
            .map(|worker| worker.latest.totals.precision)
            .min()
            .unwrap_or(0);
        for WorkerSamples {
            packets, totals, ..
        } in sampled.map(|worker| &worker.latest)
        {
            profile.lost += totals.lost;
            profile.throttled += totals.throttled;
            profile.path_packets += packets.iter().map(|(_, count)| *count).max().unwrap_or(0);
            for (node, packets) in packets {
                *profile.packets.entry(node.clone()).or_default() += packets;
            }
        }
        profile
    }

    fn doubts(&self) -> Vec<String> {
        let latest = || self.workers.values().map(|worker| &worker.latest);
        let problems = latest()
            .filter_map(|worker| Some(format!("{}: {}.", worker.name, worker.problem.as_ref()?)));
        let mut notes: Vec<_> = problems.collect();
        let sum = |of: fn(&Worker) -> f64| self.workers.values().map(of).sum::<f64>();
        let running = sum(|worker| worker.latest.totals.running_ns as f64);
        let share = running / sum(|worker| worker.latest.totals.enabled_ns as f64);
        if share < 0.99 {
            notes.push(format!(
                "The event had a counter for {:.0}% of the time, and its costs are scaled up.",
                100.0 * share
            ));
        }
        let unsampled = 1.0 - sum(|worker| worker.periods) / running;
        let has_lost = latest().any(|worker| worker.totals.lost + worker.totals.throttled > 0);
        if self.about.is_clock && unsampled > MUCH_UNSAMPLED && running > 1e8 && !has_lost {
            notes.push(format!(
                "{:.0}% of the workers' CPU time has no samples, and is in no cost here: it went on the \
                 kernel or a hypervisor. With privilege, `--event cpu-clock:uk` gives the kernel's \
                 time to the lines that entered it.",
                100.0 * unsampled
            ));
        }
        if self.workers.is_empty() {
            notes.push(match self.wanted {
                Some(_) => "No worker matches.".into(),
                None => "No worker has attached.".into(),
            });
        }
        notes
    }
}
