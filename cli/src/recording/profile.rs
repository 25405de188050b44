//! A profile with its names filled in, which needs no binary. Recordings store it.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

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
}

/// A source line, as it is reached within one node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    /// None between nodes.
    pub node: Option<Arc<str>>,
    #[serde(flatten)]
    pub code: Arc<Code>,
    #[serde(flatten)]
    pub sums: Sums,
}

/// What is known of an address.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Code {
    /// The symbol, and then each function that was inlined in the one before. Empty if unknown.
    pub frames: Vec<Frame>,
    /// The path of the program or library.
    pub module: Option<Arc<str>>,
    /// If there are no frames: the address in that file, or else in the process.
    pub offset: Option<u64>,
}

/// A function, and the line in it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub function: String,
    pub path: Option<String>,
    pub line: Option<u32>,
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

    fn is_the_compilers(&self) -> bool {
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

    pub fn sites_of<'a>(&'a self, node: Option<&'a str>) -> impl Iterator<Item = &'a Site> {
        (self.sites.iter()).filter(move |site| site.node.as_deref() == node)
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

    /// Makes room. The shares of the lines that stay do not change.
    pub(super) fn drop_rarer_half(&mut self) {
        let note = "Its rarest lines were left out, to fit a recording's limit.".to_owned();
        (self.sites).sort_by(|a, b| b.sums.weight().total_cmp(&a.sums.weight()));
        self.sites.truncate(self.sites.len() / 2);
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
