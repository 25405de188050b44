//! `perfmon load metrics`.

use std::path::Path;
use std::sync::Arc;

use crate::bundle::Registry;
use crate::catalog::Catalog;
use crate::error::Error;
use crate::host::{Host, lock};
use crate::text::{self, printable};

/// The most notes in a load's answer.
const MAX_NOTES: usize = 20;

/// The bundles that can be started. A load replaces it whole, so a reader never sees half of one.
pub(crate) struct Library {
    /// The host's own bundles and the loaded ones.
    pub registry: Registry,
    pub catalog: Option<Arc<Catalog>>,
    built_in: Registry,
}

impl Library {
    pub fn new(registry: Registry) -> Self {
        Self {
            built_in: registry.clone(),
            registry,
            catalog: None,
        }
    }

    /// The built-in bundles and the catalog's, and the answer to the command that loaded it.
    fn with(&self, catalog: Catalog) -> (Self, String) {
        let mut library = Self::new(self.built_in.clone());
        let (mut clashes, mut count) = (Vec::new(), 0);
        for bundle in catalog.bundles() {
            if self.built_in.get(&bundle.name).is_some() {
                clashes.push(bundle.name);
            } else {
                library.registry.insert(bundle);
                count += 1;
            }
        }
        let answer = answer(&catalog, count, &clashes);
        library.catalog = Some(catalog.into());
        (library, answer)
    }
}

/// No lock is held while the files are read. If another load ends meanwhile, this one starts over.
pub(super) fn load(host: &Host, path: &Path) -> Result<String, Error> {
    loop {
        let old = host.library();
        let catalog = Catalog::load(path, &host.machine(), &old.built_in, old.catalog.as_deref())?;
        let (new, answer) = old.with(catalog);
        let new = Arc::new(new);
        let mut current = lock(&host.library);
        if Arc::ptr_eq(&current, &old) {
            *current = new;
            return Ok(answer);
        }
    }
}

fn answer(catalog: &Catalog, bundles: usize, clashes: &[String]) -> String {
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
    let mut lacking = catalog.metrics().iter().filter(|m| m.problem.is_some());
    if let Some(first) = lacking.next() {
        lines.push(format!(
            "{} cannot be measured here; `show perfmon bundle {}` says why for one",
            count(1 + lacking.count(), "metric"),
            first.name
        ));
    }
    lines
        .iter()
        .flat_map(|l| [printable(l), "\n".into()])
        .collect()
}
