//! A profile with its names filled in, which needs no binary. Recordings store it.

use std::collections::{BTreeMap, HashMap, hash_map::Entry};
use std::hash::Hash;
use std::sync::Arc;

use perfmon_plugin::internal::snapshot::samples::is_runtime;
use serde::{Deserialize, Serialize};

/// The most calls in a site's stack.
pub const DEEPEST_STACK: usize = 400;

/// Where the samples of a host's workers fell.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Profile {
    pub event: String,
    /// Whether the event counts nanoseconds.
    pub is_clock: bool,
    /// perf's `precise_ip`, the lowest of any worker.
    pub precision: u8,
    pub seconds: f64,
    /// With those of the nodes that were left out.
    pub all_samples: u64,
    /// Likewise.
    pub all_weight: f64,
    pub lost: u64,
    pub throttled: u64,
    pub notes: Vec<String>,
    /// Each node's.
    pub packets: BTreeMap<Arc<str>, u64>,
    /// The sum of each worker's busiest node's.
    pub path_packets: u64,
    pub sites: Vec<Site>,
    /// What the sites' stacks and workers refer to.
    pub calls: Vec<Call>,
    pub workers: Vec<String>,
}

/// A source line, as it is reached through one stack within one node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    /// None between nodes.
    pub node: Option<Arc<str>>,
    #[serde(flatten)]
    pub code: Arc<Code>,
    #[serde(flatten)]
    pub sums: Sums,
    /// Places in [`Profile::calls`], from the node down to this code. Empty in older recordings.
    #[serde(default)]
    pub stack: Vec<u32>,
    /// Whether the outermost callers are missing.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_cut: bool,
    /// For each place in [`Profile::workers`]: the samples, and what they stand for.
    #[serde(default)]
    pub workers: Vec<(u32, u64, f64)>,
}

/// A function on a stack, at the line that calls the next.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call {
    /// Its name is empty if the function stands for the node itself.
    #[serde(flatten)]
    pub frame: Frame,
    /// In the one before.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_inlined: bool,
    /// Whether it is in the C library or its like.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_runtime: bool,
}

impl Call {
    /// Whether it is code that a user can change.
    pub fn is_the_hosts(&self) -> bool {
        !self.is_runtime && !self.frame.is_the_compilers()
    }
}

fn is_false(flag: &bool) -> bool {
    !flag
}

/// What is known of an address.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Code {
    /// The symbol, and then each function that was inlined in the one before. Empty if unknown.
    pub frames: Vec<Frame>,
    /// The path of the program or library.
    pub module: Option<Arc<str>>,
    /// If there are no frames: the start of its function in that file, or else the address itself.
    pub offset: Option<u64>,
}

/// A function, and the line in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub function: String,
    pub path: Option<String>,
    pub line: Option<u32>,
    /// Tells it from another of the same name: where it is declared, or else its program or library.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Sums {
    pub samples: u64,
    /// Those of them that were in empty polls.
    pub empty_poll_samples: u64,
    /// The events or nanoseconds that the others stand for.
    pub cost: f64,
    /// And that those in empty polls do.
    pub empty_poll_cost: f64,
    /// Of `cost`: the sum of the squares of what each sample stands for.
    pub variance: f64,
}

impl Sums {
    pub fn add(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.empty_poll_samples = self
            .empty_poll_samples
            .saturating_add(other.empty_poll_samples);
        self.cost += other.cost;
        self.empty_poll_cost += other.empty_poll_cost;
        self.variance += other.variance;
    }

    /// What all its samples stand for. The kernel takes as many of a rare event as of a frequent
    /// one, so shares go by this, and not by their number.
    pub fn weight(self) -> f64 {
        self.cost + self.empty_poll_cost
    }

    /// The same samples, if each stands for this many times as much.
    pub fn scaled(self, factor: f64) -> Self {
        Self {
            cost: self.cost * factor,
            empty_poll_cost: self.empty_poll_cost * factor,
            variance: self.variance * factor * factor,
            ..self
        }
    }

    /// The samples that its cost rests on.
    pub fn busy_samples(self) -> u64 {
        self.samples.saturating_sub(self.empty_poll_samples)
    }
}

/// The last part of a path.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Frame {
    /// As in `hash.h:413`.
    pub fn place(&self) -> Option<String> {
        Some(format!("{}:{}", file_name(self.path.as_ref()?), self.line?))
    }

    /// Whether it is an intrinsic, or of a language's standard library.
    pub fn is_the_compilers(&self) -> bool {
        let folders = [
            "/rustc/",
            "/rust/deps/",
            "/lib/rustlib/",
            "/lib/gcc/",
            "/lib/clang/",
            "/include/c++/",
        ];
        (self.path.iter()).any(|path| folders.iter().any(|folder| path.contains(folder)))
    }
}

impl Code {
    /// The function that holds it, or else its file and offset.
    pub fn symbol(&self) -> String {
        match (self.frames.first(), self.module.as_deref(), self.offset) {
            (Some(frame), ..) => frame.function.clone(),
            (_, Some(module), Some(offset)) => format!("{}+{offset:#x}", file_name(module)),
            (_, Some(module), None) => file_name(module).into(),
            (_, None, Some(address)) => format!("{address:#x}"),
            (_, None, None) => "(unknown)".into(),
        }
    }

    /// The innermost frame that a user can change: no intrinsic, nor of a standard library.
    pub fn own_frame(&self) -> Option<&Frame> {
        let own = self.frames.iter().rfind(|frame| !frame.is_the_compilers());
        own.or(self.frames.first())
    }

    /// Its frames as a part of a stack.
    pub fn calls(&self) -> Vec<Call> {
        let is_runtime = self.module.as_deref().is_some_and(is_runtime);
        let mut frames = self.frames.clone();
        if frames.is_empty() {
            frames.push(Frame {
                function: self.symbol(),
                ..Frame::default()
            });
        }
        let calls = frames.into_iter().enumerate();
        Vec::from_iter(calls.map(|(depth, frame)| Call {
            frame,
            is_inlined: depth > 0,
            is_runtime,
        }))
    }
}

/// Some sites that have a key in common.
pub struct Group<'a, K> {
    pub key: K,
    pub sums: Sums,
    pub sites: Vec<&'a Site>,
}

/// The costliest groups come first. Calls count before empty polls.
pub fn group<'a, K: Clone + Ord + Hash>(
    sites: impl IntoIterator<Item = &'a Site>,
    key: impl Fn(&'a Site) -> K,
) -> Vec<Group<'a, K>> {
    let mut groups = HashMap::new();
    for site in sites {
        let group = groups.entry(key(site)).or_insert_with_key(|key| Group {
            key: key.clone(),
            sums: Sums::default(),
            sites: Vec::new(),
        });
        group.sums.add(site.sums);
        group.sites.push(site);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by(|a, b| {
        (b.sums.cost.total_cmp(&a.sums.cost))
            .then(b.sums.weight().total_cmp(&a.sums.weight()))
            .then_with(|| a.key.cmp(&b.key))
    });
    groups
}

impl Profile {
    pub fn samples(&self) -> u64 {
        (self.sites.iter()).fold(0, |sum, site| sum.saturating_add(site.sums.samples))
    }

    pub fn weight(&self) -> f64 {
        self.sites.iter().map(|site| site.sums.weight()).sum()
    }

    /// The costliest first, with their empty polls.
    pub fn nodes(&self) -> Vec<Group<'_, Option<&str>>> {
        let mut nodes = group(&self.sites, |site| site.node.as_deref());
        nodes.sort_by(|a, b| b.sums.weight().total_cmp(&a.sums.weight()));
        nodes
    }

    /// Whether any of its stacks has a caller. None has in an old recording, or with `--stack 0`.
    pub fn has_callers(&self) -> bool {
        self.sites
            .iter()
            .any(|site| self.callers_of(site).next().is_some())
    }

    pub fn sites_of<'a>(&'a self, node: Option<&'a str>) -> impl Iterator<Item = &'a Site> {
        (self.sites.iter()).filter(move |site| site.node.as_deref() == node)
    }

    /// From the node down.
    pub fn stack_of(&self, site: &Site) -> impl DoubleEndedIterator<Item = &Call> + Clone {
        site.stack.iter().map(|&call| &self.calls[call as usize])
    }

    /// Those above the function that holds the site's code, from the innermost on.
    pub fn callers_of(&self, site: &Site) -> impl Iterator<Item = &Call> + Clone {
        let callers = self
            .stack_of(site)
            .rev()
            .skip_while(|call| call.is_inlined)
            .skip(1);
        callers.filter(|call| !call.frame.function.is_empty())
    }

    /// The innermost of those that is the host's own code.
    pub fn caller_of(&self, site: &Site) -> Option<&Frame> {
        let own = self.callers_of(site).find(|call| call.is_the_hosts());
        own.map(|call| &call.frame)
    }

    /// Gives the sites of a recording from before stacks the one that their code has.
    pub(super) fn add_missing_stacks(&mut self) {
        for site in self.sites.iter_mut().filter(|site| site.stack.is_empty()) {
            let first = self.calls.len() as u32;
            self.calls
                .extend(site.code.calls().into_iter().take(DEEPEST_STACK));
            site.stack = (first..self.calls.len() as u32).collect();
        }
    }

    /// Between nodes, those of the whole path.
    pub fn packets_of(&self, node: Option<&str>) -> u64 {
        node.map_or(self.path_packets, |node| {
            *self.packets.get(node).unwrap_or(&0)
        })
    }

    /// Nanoseconds for the clock, else events. None without packets, or without a sample of them.
    pub fn per_packet(&self, node: Option<&str>, sums: Sums) -> Option<f64> {
        let packets = self.packets_of(node);
        (packets > 0 && sums.busy_samples() > 0).then(|| sums.cost / packets as f64)
    }

    /// What a cost is counted in.
    pub fn unit(&self) -> &str {
        if self.is_clock { "ns" } else { &self.event }
    }

    pub fn drop_unused_calls(&mut self) {
        let (calls, mut places) = (std::mem::take(&mut self.calls), HashMap::new());
        for call in self.sites.iter_mut().flat_map(|site| &mut site.stack) {
            *call = *places.entry(*call).or_insert_with(|| {
                self.calls.push(calls[*call as usize].clone());
                self.calls.len() as u32 - 1
            });
        }
    }

    /// Makes room. The rarer half of the sites lose their callers, or if that saves little, are left out.
    pub(super) fn drop_rarer_half(&mut self) {
        let note =
            "Its rarest stacks were cut short or left out, to fit a recording's limit.".to_owned();
        (self.sites).sort_by(|a, b| b.sums.weight().total_cmp(&a.sums.weight()));
        let (rare, mut merged) = (
            self.sites.split_off(self.sites.len() / 2),
            HashMap::<_, Site>::new(),
        );
        let count = rare.len();
        for mut site in rare {
            let callers = site
                .stack
                .iter()
                .rposition(|&call| !self.calls[call as usize].is_inlined);
            site.is_cut |= site.stack.drain(..callers.unwrap_or(0)).count() > 0;
            match merged.entry((site.node.clone(), site.code.clone(), site.is_cut)) {
                Entry::Vacant(place) => _ = place.insert(site),
                Entry::Occupied(mut known) => {
                    known.get_mut().sums.add(site.sums);
                    known.get_mut().workers.append(&mut site.workers);
                }
            }
        }
        if 10 * merged.len() < 9 * count {
            self.sites.extend(merged.into_values());
        }
        self.drop_unused_calls();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Leaves out the nodes whose names do not match, and what lies between nodes.
    pub fn keep_nodes(&mut self, glob: &str) {
        let glob = wildmatch::WildMatch::new_case_insensitive(glob.trim());
        (self.sites).retain(|site| site.node.as_deref().is_some_and(|node| glob.matches(node)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_keeps_its_cost_when_its_rare_stacks_make_room() {
        let call = |number: u32| Call {
            frame: Frame {
                function: number.to_string(),
                ..Frame::default()
            },
            is_inlined: false,
            is_runtime: false,
        };
        let site = |caller: u32| Site {
            node: None,
            code: Arc::default(),
            sums: Sums {
                samples: caller.into(),
                cost: caller.into(),
                ..Sums::default()
            },
            stack: vec![caller, 0],
            is_cut: false,
            workers: Vec::new(),
        };
        let mut profile = Profile {
            calls: (0..=8).map(call).collect(),
            sites: (1..=8).map(site).collect(),
            ..Profile::default()
        };
        profile.drop_rarer_half();
        let describe = |site: &Site| {
            let names = profile.stack_of(site).map(|call| &*call.frame.function);
            (String::from_iter(names), site.is_cut, site.sums.samples)
        };
        assert_eq!(describe(&profile.sites[0]), ("80".into(), false, 8));
        assert_eq!(
            describe(&profile.sites[4]),
            ("0".into(), true, 1 + 2 + 3 + 4)
        );
        assert_eq!(
            (profile.sites.len(), profile.calls.len(), profile.weight()),
            (5, 5, 36.0)
        );
    }
}
