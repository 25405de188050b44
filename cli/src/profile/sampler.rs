//! Collects a host's samples. It keeps a sum for each stack, and only so many, so a long run takes no more memory.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result};
use perfmon_cli::recording::profile::{Profile, Site, Sums};
use perfmon_plugin::internal::snapshot::samples::{
    Address, LARGEST_STACK, Sample, Samples, USUAL_STACK, WorkerSamples,
};
use wildmatch::WildMatch;

use super::files::HostFiles;
use super::host_file::HostFile;
use super::namesakes;
use super::stacks::Stacks;
use super::symbols::{Numbers, Symbols};
use super::unwind::{Callers, End};
use super::worker::{self, Place, Worker};
use crate::client::Host;
use crate::live::OwnRun;

/// The host keeps the samples of several times this.
pub const PERIOD: Duration = Duration::from_millis(250);
/// The first looks come sooner, to learn whether the stacks need more room.
const FIRST_PERIOD: Duration = Duration::from_millis(100);
/// Until then a profile starts again if more than this share of its stacks does.
const STACK_TRIAL: (Duration, f64) = (Duration::from_secs(1), 0.005);
/// A reason for cut stacks is told of if it has this share of the samples.
const NOTABLE_CUT: f64 = 0.01;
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
    places: usize,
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
            places: 0,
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
        (self.workers, self.places, self.began) = (BTreeMap::new(), 0, Instant::now());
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
            let period = if self.may_grow { FIRST_PERIOD } else { PERIOD };
            thread::sleep(time.saturating_sub(self.began.elapsed()).min(period));
            if self.began.elapsed() >= time || stop.load(Relaxed) {
                self.run.command("perfmon stop")?;
                (self.is_on_trial, self.may_grow) = (false, false);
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
        self.places = self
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
                    if self.places >= MOST_PLACES {
                        place.callers = Callers::none(End::TooMany);
                    }
                    self.places += 1;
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

    fn sampled(&self) -> impl Iterator<Item = &Worker> + Clone {
        self.workers.values().filter(|worker| worker.is_sampled())
    }

    /// The sums of all workers by node and address, with their costs scaled to all that happened.
    pub fn addresses(&self) -> HashMap<(Option<Arc<str>>, Address), Sums> {
        let mut all = HashMap::<_, Sums>::new();
        for (place, sums) in self
            .sampled()
            .flat_map(|worker| worker.scaled_places(self.about.is_clock))
        {
            all.entry((place.node.clone(), place.address))
                .or_default()
                .add(sums);
        }
        all
    }

    /// All that has been collected, to be shown.
    pub fn profile(&mut self) -> Profile {
        let mut profile = self.profile_to_store();
        namesakes::tell_apart([&mut profile]);
        profile
    }

    /// The same before different functions have been given different names.
    pub fn profile_to_store(&mut self) -> Profile {
        let mut profile = Profile {
            event: self.about.event.clone(),
            is_clock: self.about.is_clock,
            seconds: self.seconds,
            notes: [
                &self.remarks.concat()[..],
                &self.about.notes,
                &worker::doubts(self.workers.values(), self.about.is_clock),
            ]
            .concat(),
            precision: self
                .sampled()
                .map(|worker| worker.latest.totals.precision)
                .min()
                .unwrap_or(0),
            ..Profile::default()
        };
        if self.workers.is_empty() {
            profile.notes.push(
                if self.wanted.is_some() {
                    "No worker matches."
                } else {
                    "No worker has attached."
                }
                .into(),
            );
        }
        self.symbols.forget_compiled();
        let ends = self.add_sites(&mut profile);
        (profile.all_samples, profile.all_weight) = (profile.samples(), profile.weight());
        for (end, samples) in ends {
            let share = samples as f64 / profile.all_samples as f64;
            profile.notes.extend(
                (share > NOTABLE_CUT && self.stack > 0).then(|| self.note_on_cut(end, share)),
            );
        }
        profile.notes.extend(self.symbols.notes(&profile));
        for WorkerSamples {
            packets, totals, ..
        } in self.sampled().map(|worker| &worker.latest)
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

    /// Returns the samples that lack callers, by the reason.
    fn add_sites(&mut self, profile: &mut Profile) -> BTreeMap<End, u64> {
        let (mut sites, mut ends) = (
            HashMap::<_, (Sums, Vec<(u32, u64, f64)>)>::new(),
            BTreeMap::new(),
        );
        let mut stacks = Stacks::new(&mut self.symbols, &self.dispatchers);
        for (number, worker) in
            (0..).zip(self.workers.values().filter(|worker| worker.is_sampled()))
        {
            profile.workers.push(worker.name().into());
            for (place, sums) in worker.scaled_places(profile.is_clock) {
                let stack = stacks.of(place.node.is_some(), place.address, &place.callers);
                if stack.cut.is_some() || place.callers.end == End::NoStack {
                    *ends.entry(stack.cut.unwrap_or(End::NoStack)).or_default() += sums.samples;
                }
                let key = (
                    place.node.clone(),
                    stacks.symbols.code(place.address),
                    stack.calls,
                    stack.cut.is_some(),
                );
                let (all, workers) = sites.entry(key).or_default();
                all.add(sums);
                let own = workers
                    .pop_if(|(worker, ..)| *worker == number)
                    .unwrap_or((number, 0, 0.0));
                workers.push((number, own.1 + sums.samples, own.2 + sums.weight()));
            }
        }
        profile.sites = Vec::from_iter(sites.into_iter().map(
            |((node, code, stack, is_cut), (sums, workers))| Site {
                node,
                code,
                sums,
                stack,
                is_cut,
                workers,
            },
        ));
        profile.calls = stacks.calls;
        profile.drop_unused_calls();
        ends
    }

    fn note_on_cut(&self, end: End, share: f64) -> String {
        let copied = self.about.stack;
        let reason = match end {
            End::NoStack | End::ThreadStart => {
                return format!(
                    "{:.0}% of the samples have no stack, and so no callers.",
                    100.0 * share
                );
            }
            End::NotCopied if copied < self.stack => format!(
                "the host may lock only enough memory for {copied} KiB of each. Raise its `ulimit -l`"
            ),
            End::NotCopied if copied < LARGEST_STACK => format!(
                "they are deeper than {copied} KiB. `perfmon profile --stack {LARGEST_STACK}` copies more"
            ),
            End::NotCopied => {
                format!("they are deeper than {copied} KiB")
            }
            End::UnusedPage => "they have a page that was never used, which the host can fill only on Linux 5.14 or later, and with /proc".into(),
            End::MovedOn => "the worker had left the function when the CPU reported its precise sample".into(),
            End::NoTable => {
                "they pass through code that has no unwind table, or whose file is not at hand"
                    .into()
            }
            End::TooMany => "they have too many calls, or there are too many different ones".into(),
        };
        format!(
            "{:.0}% of the stacks are cut short, since {reason}.",
            100.0 * share
        )
    }
}
