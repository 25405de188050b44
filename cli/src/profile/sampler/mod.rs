//! Collects a host's samples. It keeps a sum for each stack, and only so many, so a long run takes no more memory.

mod profile;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result};
use perfmon_plugin::internal::snapshot::samples::{
    Address, LARGEST_STACK, Sample, Samples, USUAL_STACK,
};
use wildmatch::WildMatch;

use super::files::HostFiles;
use super::host_file::HostFile;
use super::stacks::Stacks;
use super::symbols::{Numbers, Symbols};
use super::unwind::{Callers, End};
use super::worker::{Place, Worker};
use crate::client::Host;
use crate::live::OwnRun;

/// The host keeps the samples of several times this.
const PERIOD: Duration = Duration::from_millis(250);
/// Looks come sooner at first, to learn whether the stacks need more room, and then if they do.
const SHORT_PERIOD: Duration = Duration::from_millis(100);
/// Until then a profile starts again if more than this share of its stacks does.
const STACK_TRIAL: (Duration, f64) = (Duration::from_secs(1), 0.005);
/// Of all workers. After so many, new stacks lose their callers.
const MOST_PLACES: usize = 100_000;

/// What the user has chosen. The rest is fitted to the host.
#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    pub event: Option<&'a str>,
    /// Samples a second.
    pub rate: Option<u32>,
    /// In KiB.
    pub stack: Option<u32>,
}

/// A profile that is being taken. Dropping it ends the host's sampling.
pub struct Sampler {
    run: OwnRun,
    event: String,
    rate: Option<u32>,
    /// The KiB that were asked for, and whether more may be.
    stack: u32,
    may_grow: bool,
    pub symbols: Symbols,
    /// Whether the host chose the event, and nothing has yet shown that its choice works.
    is_on_trial: bool,
    wanted: Option<WildMatch>,
    workers: BTreeMap<(Option<u32>, String), Worker>,
    dispatchers: BTreeSet<Address>,
    /// The event, and the host's notes.
    about: Samples,
    /// The host's on its defaults, and then this program's.
    remarks: [Vec<String>; 2],
    first_began: Instant,
    began: Instant,
    /// The same in microseconds since 1970.
    pub began_at: u64,
    seconds: f64,
}

impl Sampler {
    /// Others are told that the profile is `name`'s.
    pub fn start(host: &Host, name: &str, options: Options) -> Result<Self> {
        let (run, event) = (
            OwnRun::new(host, name)?,
            options.event.unwrap_or_default().trim(),
        );
        let mut sampler = Self {
            symbols: Symbols::new(HostFiles::of(run.client())),
            run,
            event: event.into(),
            rate: options.rate,
            stack: options.stack.unwrap_or(USUAL_STACK),
            may_grow: options.stack.is_none(),
            is_on_trial: event.is_empty(),
            wanted: None,
            workers: BTreeMap::new(),
            dispatchers: BTreeSet::new(),
            about: Samples::default(),
            remarks: Default::default(),
            first_began: Instant::now(),
            began: Instant::now(),
            began_at: 0,
            seconds: 0.0,
        };
        sampler.begin()?;
        Ok(sampler)
    }

    fn begin(&mut self) -> Result<()> {
        let rate = self
            .rate
            .map_or(String::new(), |rate| format!("rate {rate}"));
        let answer = self.run.command(&format!(
            "perfmon sample {rate} stack {} {}",
            self.stack, self.event
        ))?;
        self.remarks[0] = answer.lines().map(String::from).collect();
        (self.workers, self.began) = (BTreeMap::new(), Instant::now());
        self.began_at = UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        Ok(())
    }

    fn begin_again(&mut self) -> Result<()> {
        self.run.command("perfmon reset")?;
        self.begin()
    }

    pub fn keep_workers(&mut self, glob: &str) {
        self.wanted = Some(WildMatch::new_case_insensitive(glob.trim()));
    }

    /// Collects for this long, or until `stop` is set, and then ends the sampling.
    pub fn sample_for(&mut self, time: Duration, stop: &AtomicBool) -> Result<()> {
        loop {
            thread::sleep(time.saturating_sub(self.began.elapsed()).min(self.period()));
            if self.began.elapsed() >= time || stop.load(Relaxed) {
                self.run.command("perfmon stop")?;
                (self.is_on_trial, self.may_grow) = (false, false);
                return self.collect();
            }
            self.collect()?;
        }
    }

    /// How soon [`Self::collect`] must be called again.
    pub fn period(&self) -> Duration {
        if self.may_grow || self.stack > USUAL_STACK {
            SHORT_PERIOD
        } else {
            PERIOD
        }
    }

    /// Takes the new samples.
    pub fn collect(&mut self) -> Result<()> {
        let answer = self.run.command("show perfmon samples")?;
        self.seconds = self.began.elapsed().as_secs_f64();
        let mut new: Samples =
            serde_json::from_str(&answer).context("cannot read the host's samples")?;
        let numbers = self.symbols.add_files(&new.modules);
        self.dispatchers
            .extend(new.dispatchers.iter().map(|&address| numbers.own(address)));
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
        let mut places: usize = self
            .workers
            .values()
            .map(|worker| worker.places.len())
            .sum();
        for mut latest in new.workers.drain(..) {
            if self.wanted.iter().any(|glob| !glob.matches(&latest.name)) {
                continue;
            }
            let key = (latest.index, latest.name.clone());
            let mut worker = self.workers.remove(&key).unwrap_or_default();
            for sample in latest.samples.drain(..) {
                let mut place = self.place(&sample, &numbers, new.stack);
                if !worker.places.contains_key(&place) {
                    if places >= MOST_PLACES {
                        place.callers = Callers::none(End::TooMany);
                    }
                    places += 1;
                }
                worker.add_sample(place, &sample);
            }
            worker.latest = latest;
            self.workers.insert(key, worker);
        }
        self.about = new;
        self.end_trial()?;
        self.fit_stack()
    }

    /// `copied` is the KiB of a whole copy of a stack.
    fn place(&mut self, sample: &Sample, numbers: &Numbers, copied: u32) -> Place {
        let address = numbers.own(sample.address);
        let mut callers = match &sample.stack {
            None => Callers::none(End::NoStack),
            // A precise event may be reported when the worker has gone on to another function.
            Some(stack)
                if stack.code != sample.address
                    && self.symbols.function(numbers.own(stack.code))
                        != self.symbols.function(address) =>
            {
                Callers::none(End::MovedOn)
            }
            Some(stack) => self.symbols.callers(stack, numbers),
        };
        if callers.end == End::NotCopied
            && sample
                .stack
                .as_ref()
                .is_some_and(|stack| stack.bytes < copied << 10)
        {
            callers.end = End::UnusedPage;
        }
        Place {
            // A span begins and ends within the hook, whose time is no node's.
            node: sample
                .node
                .clone()
                .filter(|_| !self.symbols.file(address).is_some_and(HostFile::is_own)),
            address,
            callers,
        }
    }

    /// A sample costs more with more of its stack, so a profile starts with little.
    fn fit_stack(&mut self) -> Result<()> {
        self.may_grow &= self.first_began.elapsed() < STACK_TRIAL.0
            && self.about.stack == self.stack
            && self.stack < LARGEST_STACK;
        if !self.may_grow {
            return Ok(());
        }
        let all = || self.workers.values().flat_map(|worker| &worker.places);
        let mut doubtful = all()
            .filter(|(place, _)| place.callers.end == End::NotCopied)
            .peekable();
        if doubtful.peek().is_none() {
            return Ok(());
        }
        let mut stacks = Stacks::new(&mut self.symbols, &self.dispatchers);
        let cut = doubtful.filter(|(place, _)| {
            stacks
                .of(place.node.is_some(), place.address, &place.callers)
                .cut
                .is_some()
        });
        let cut: u64 = cut.map(|(_, sums)| sums.samples).sum();
        if cut as f64 <= STACK_TRIAL.1 * all().map(|(_, sums)| sums.samples as f64).sum::<f64>() {
            return Ok(());
        }
        self.stack = LARGEST_STACK.min(4 * self.stack);
        self.begin_again()
    }

    /// In a guest, cycles may count and still never interrupt.
    fn end_trial(&mut self) -> Result<()> {
        let has_run = |worker: &Worker| worker.latest.totals.running_ns > 50_000_000;
        if !self.is_on_trial || !self.workers.values().any(has_run) {
            return Ok(());
        }
        self.is_on_trial = false;
        if !self.about.is_clock && self.workers.values().all(|worker| worker.samples == 0) {
            self.event = "cpu-clock".into();
            self.remarks[1].push("It samples the clock, since cycles gave no samples here.".into());
            self.begin_again()?;
        }
        Ok(())
    }
}
