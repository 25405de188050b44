//! The demo's dataplane: a small IPv4 forwarder, as a graph of nodes that work on batches.
//!
//! ```text
//! ethernet-input -> ip4-input -> ip4-lookup -> ip4-rewrite -> interface-output
//!        '--------------'-> error-drop
//! ```
//!
//! Workers share a [`Dataplane`]. Each has a [`Forwarder`] and calls [`Forwarder::poll`] in a loop.

pub mod capture;
mod frame;
mod graph;
mod link;
mod nodes;
mod plant;
mod routes;
mod stall;
#[cfg(test)]
mod tests;
pub mod traffic;

use anyhow::{Result, ensure};

pub use frame::Frame;
pub use graph::{Hook, MAX_BATCH, Measured, Node, NodeIds};
pub use nodes::Counters;
pub use plant::{Fault, Plant};

use nodes::Batch;
use plant::Planted;
use routes::Routes;

/// What the workers share and only read: the traffic and the routes.
pub struct Dataplane {
    frames: Vec<Frame>,
    routes: Routes,
}

impl Dataplane {
    /// A dataplane that replays `frames`.
    pub fn new(frames: Vec<Frame>) -> Result<Self> {
        ensure!(!frames.is_empty(), "there are no frames to replay");
        let routes = Routes::new(routes::generated());
        Ok(Self { frames, routes })
    }

    /// The number of frames that it replays.
    pub fn frames(&self) -> usize {
        self.frames.len()
    }
}

/// One worker's graph.
pub struct Forwarder<'a> {
    dataplane: &'a Dataplane,
    next_frame: usize,
    batch: Batch,
    planted: [Option<Planted>; Node::ALL.len()],
}

impl<'a> Forwarder<'a> {
    /// A graph at the start of the traffic.
    pub fn new(dataplane: &'a Dataplane) -> Self {
        Self {
            dataplane,
            next_frame: 0,
            batch: Batch::new(),
            planted: Default::default(),
        }
    }

    /// Gives `node` a fault, in place of any that it had.
    pub fn plant(&mut self, node: Node, fault: Fault) -> Result<()> {
        self.planted[node as usize] = Some(Planted::new(fault)?);
        Ok(())
    }

    /// What became of the packets so far.
    pub fn counters(&self) -> &Counters {
        &self.batch.counters
    }

    /// Takes the next `arrived` frames, at most [`MAX_BATCH`], through the graph. The traffic
    /// repeats without end. With none, this is an empty poll of `ethernet-input`.
    pub fn poll(&mut self, hook: &mut impl Hook, arrived: usize) {
        let arrived = arrived.min(MAX_BATCH);
        // Spelt out, since the compiler does not unroll a loop around the hook's assembly.
        self.step(hook, Node::EthernetInput, arrived);
        self.step(hook, Node::Ip4Input, arrived);
        self.step(hook, Node::Ip4Lookup, arrived);
        self.step(hook, Node::Ip4Rewrite, arrived);
        self.step(hook, Node::InterfaceOutput, arrived);
        self.step(hook, Node::ErrorDrop, arrived);
    }

    #[inline(always)]
    fn step(&mut self, hook: &mut impl Hook, node: Node, arrived: usize) {
        let packets = match node {
            Node::EthernetInput => arrived,
            Node::ErrorDrop => self.batch.dropped.len(),
            _ => self.batch.passed.len(),
        };
        if packets > 0 || node == Node::EthernetInput {
            hook.begin(node);
            self.dispatch(node, arrived);
            hook.end(packets as u32);
        }
    }

    #[inline(never)]
    fn dispatch(&mut self, node: Node, arrived: usize) {
        let Dataplane { frames, routes } = self.dataplane;
        let batch = &mut self.batch;
        let mut work = || match node {
            Node::EthernetInput => batch.ethernet_input(frames, &mut self.next_frame, arrived),
            Node::Ip4Input => batch.ip4_input(),
            Node::Ip4Lookup => batch.ip4_lookup(routes),
            Node::Ip4Rewrite => batch.ip4_rewrite(routes),
            Node::InterfaceOutput => batch.interface_output(),
            Node::ErrorDrop => batch.error_drop(),
        };
        match &mut self.planted[node as usize] {
            Some(planted) if arrived > 0 => planted.around(work, arrived),
            _ => work(),
        }
    }
}
