//! One node's functions, sampled for as long as they are shown.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::client::Host;
use crate::profile::sampler::{Options, Sampler};
use crate::profile::text;

pub struct Functions {
    node: Arc<str>,
    sampler: Sampler,
}

impl Functions {
    /// `worker` is a name, or none for all.
    pub fn start(host: &Host, node: Arc<str>, worker: Option<&str>) -> Result<Self> {
        let mut sampler = Sampler::start(host, "perfmon top", Options::default())?;
        worker
            .into_iter()
            .for_each(|name| sampler.keep_workers(name));
        Ok(Self { node, sampler })
    }

    /// How soon it must be updated again.
    pub fn period(&self) -> Duration {
        self.sampler.period()
    }

    /// Takes the new samples, and gives the text for all so far.
    pub fn update(&mut self, as_tree: bool) -> Result<String> {
        self.sampler.collect()?;
        let profile = self.sampler.profile();
        let table = text::node(
            &profile,
            Some(&self.node),
            text::Layout {
                lines: !as_tree,
                tree: as_tree,
            },
        );
        let (heading, notes) = (text::heading(&profile), text::notes(&profile).join("\n"));
        Ok(format!("{table}\nOf {heading}.\n{notes}"))
    }
}
