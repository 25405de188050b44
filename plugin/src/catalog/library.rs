//! The bundles that a host can start: its own, and those that it has loaded.

use std::path::Path;
use std::sync::Arc;

use super::lists::merged;
use super::{Catalog, event_list, reserve_for_planning};
use crate::bundle::{Bundle, Registry, Variant, key_for};
use crate::error::{Code, Error};
use crate::machine::Machine;
use crate::memory::Reservation;
use crate::text::{self, printable};

/// The most notes in a load's answer.
const MAX_NOTES: usize = 20;

/// The bundles that can be started. A load replaces it whole, so a reader never sees half of one.
pub(crate) struct Library {
    /// The host's own bundles, and what is known of each CPU. The loaded ones are not in it.
    pub built_in: Registry,
    catalog: Option<Catalog>,
}

impl Library {
    pub fn new(built_in: Registry) -> Self {
        let catalog = None;
        Self { built_in, catalog }
    }

    /// This library with what `path` holds, and the answer to `perfmon load metrics`.
    pub fn load(&self, path: &Path, machine: &Machine) -> Result<(Self, String), Error> {
        let catalog = Catalog::load(path, machine, &self.built_in, self.catalog.as_ref())?;
        let is_taken = |&(key, _): &(&str, &str)| self.built_in.get(key).is_some();
        let clashes: Vec<_> = catalog
            .bundles
            .names()
            .filter(is_taken)
            .map(|(_, name)| name)
            .collect();
        let answer = answer(
            &catalog,
            catalog.bundles.names().count() - clashes.len(),
            &clashes,
        );
        let library = Self {
            built_in: self.built_in.clone(),
            catalog: Some(catalog),
        };
        Ok((library, answer))
    }

    /// Each bundle's name in lower case, and its name, in order.
    pub fn names(&self) -> impl Iterator<Item = (&str, &str)> {
        let loaded = self
            .catalog
            .iter()
            .flat_map(|catalog| catalog.bundles.names());
        merged(self.built_in.names(), loaded)
    }

    /// The bundle that a user means by `typed`. `memory` then keeps free what planning it takes.
    pub fn find(
        &self,
        typed: &str,
        machine: &Machine,
        memory: &Reservation,
    ) -> Result<Arc<Bundle>, Error> {
        self.get(key_for(typed, || self.names())?, machine, memory)
    }

    /// The same for one of the keys of [`Self::names`].
    pub fn get(
        &self,
        key: &str,
        machine: &Machine,
        memory: &Reservation,
    ) -> Result<Arc<Bundle>, Error> {
        let bundle = match (self.built_in.get(key), &self.catalog) {
            (None, Some(catalog)) => catalog.bundle(key, memory)?.map(Arc::new),
            (built_in, _) => built_in.cloned(),
        };
        let bundle = bundle.ok_or_else(|| Error::new(Code::Internal, "a listed bundle is gone"))?;
        reserve_for_planning(&bundle, machine, memory).map(|()| bundle)
    }

    /// The same for the bundle behind `perfmon start events`.
    pub fn events(
        &self,
        list: &str,
        machine: &Machine,
        memory: &Reservation,
    ) -> Result<Arc<Bundle>, Error> {
        let bundle = event_list::within(memory, list, self.catalog.as_ref(), machine)?;
        reserve_for_planning(&bundle, machine, memory).map(|()| bundle.into())
    }

    /// Those of all its bundles. The loaded ones share theirs.
    pub fn variants(&self) -> impl Iterator<Item = &Variant> {
        let has_bundles = |catalog: &&Catalog| {
            (catalog.bundles.names()).any(|(key, _)| self.built_in.get(key).is_none())
        };
        let loaded = self.catalog.iter().filter(has_bundles);
        let built_in = self.built_in.bundles().flat_map(|bundle| &bundle.variants);
        built_in.chain(loaded.flat_map(|catalog| &catalog.bundles.variants))
    }
}

fn answer(catalog: &Catalog, bundles: usize, clashes: &[&str]) -> String {
    let count = |n: usize, noun: &str| format!("{n} {noun}{}", if n == 1 { "" } else { "s" });
    let summary = catalog.summary();
    let mut lines = vec![format!(
        "loaded {} and {} from {}; all loaded metrics and their groups now make {}",
        count(summary.events, "event"),
        count(summary.metrics, "metric"),
        text::some_of(summary.sources.iter().map(|source| source.display())),
        count(bundles, "bundle"),
    )];
    lines.extend(clashes.iter().map(|name| {
        format!(
            "'{name}' clashes with a built-in bundle, which keeps the name; rename it in its file"
        )
    }));
    lines.extend(summary.notes.iter().take(MAX_NOTES).cloned());
    if summary.notes.len() > MAX_NOTES {
        lines.push(format!("and {} more", summary.notes.len() - MAX_NOTES));
    }
    let problems = &catalog.bundles.problems;
    let mut metrics = catalog.cores.iter().flat_map(|tables| &tables.metrics);
    if let Some(first) = problems.keys().next().and_then(|&place| metrics.nth(place)) {
        lines.push(format!(
            "{} cannot be measured here; `show perfmon bundle {}` says why for one",
            count(problems.len(), "metric"),
            first.name()
        ));
    }
    lines
        .iter()
        .flat_map(|l| [printable(l), "\n".into()])
        .collect()
}
