//! The packets that a graph's drop nodes have freed, by DPDK's own counts.

use std::collections::{BTreeMap, HashMap};

use perfmon_plugin::{DropKind, Error, Perfmon};

use crate::graphs::{Name, text_of};
use crate::ports::HighWater;
use crate::scanner::Scanner;

/// DPDK's own node that sends passes what is refused to its own drop node.
const STOCK_SENDER: &[u8] = b"ethdev_tx";
const STOCK_DROP: &str = "pkt_drop";

/// It lasts from a first look to a last.
#[derive(Default)]
pub struct DropNodes {
    /// Each node's objects at the last look, by its address. None until the first.
    last: Option<HashMap<usize, u64>>,
    /// Since the first look: all of each name's objects, and those that no send had refused.
    totals: BTreeMap<Name, (u64, HighWater)>,
    has_stock_sender: bool,
    /// Whether the program has drop nodes, and a DPDK that counts for them.
    pub are_counted: bool,
}

impl DropNodes {
    pub fn look(&mut self, scanner: &Scanner) {
        let (mut now, mut has_calls) = (HashMap::new(), false);
        scanner.each_node(|node| {
            let (name, [calls, objects]) = (node.name(), node.counts());
            has_calls |= calls > 0;
            self.has_stock_sender |= name.starts_with(STOCK_SENDER);
            if text_of(&name).contains("drop") {
                let last = self
                    .last
                    .as_ref()
                    .map_or(objects, |last| *last.get(&node.address()).unwrap_or(&0));
                self.totals.entry(name).or_default().0 +=
                    objects.checked_sub(last).unwrap_or(objects);
                now.insert(node.address(), objects);
            }
        });
        self.are_counted = has_calls && !now.is_empty();
        self.last = Some(now);
    }

    /// All that have been passed on.
    pub fn total(&self) -> u64 {
        self.totals.values().map(|(_, given)| given.total()).sum()
    }

    /// `lost_in_sends` was read after the look.
    pub fn pass_on(&mut self, lost_in_sends: u64, perfmon: &Perfmon) -> Result<(), Error> {
        for (name, (total, given)) in &mut self.totals {
            let name = text_of(name);
            let refused = if self.has_stock_sender && name == STOCK_DROP {
                lost_in_sends
            } else {
                0
            };
            let counter =
                perfmon.register_drop(&name, DropKind::Dropped, "sent to this drop node")?;
            counter.add(given.rise_to(total.saturating_sub(refused)));
        }
        Ok(())
    }
}
