//! Makes a profile of what has been collected: with names, costs, and notes on what it lacks.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use perfmon_cli::recording::profile::{Profile, Site, Sums};
use perfmon_plugin::internal::snapshot::samples::{Address, LARGEST_STACK, WorkerSamples};

use super::Sampler;
use crate::profile::namesakes;
use crate::profile::stacks::Stacks;
use crate::profile::unwind::End;
use crate::profile::worker::{self, Worker};

/// A reason for cut stacks is told of if it has this share of the samples.
const NOTABLE_CUT: f64 = 0.01;

impl Sampler {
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
