//! The graph's nodes, and the hook that is called around each dispatch.

use std::str::FromStr;

use perfmon_plugin::{Error, NodeId, Perfmon, Worker};

/// The most packets in one dispatch.
pub const MAX_BATCH: usize = 256;

/// A node of the graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Node {
    EthernetInput,
    Ip4Input,
    Ip4Lookup,
    Ip4Rewrite,
    InterfaceOutput,
    ErrorDrop,
}

impl Node {
    /// Every node, in the order of dispatch.
    pub const ALL: [Self; 6] = [
        Self::EthernetInput,
        Self::Ip4Input,
        Self::Ip4Lookup,
        Self::Ip4Rewrite,
        Self::InterfaceOutput,
        Self::ErrorDrop,
    ];

    /// The name in tables.
    pub fn name(self) -> &'static str {
        match self {
            Self::EthernetInput => "ethernet-input",
            Self::Ip4Input => "ip4-input",
            Self::Ip4Lookup => "ip4-lookup",
            Self::Ip4Rewrite => "ip4-rewrite",
            Self::InterfaceOutput => "interface-output",
            Self::ErrorDrop => "error-drop",
        }
    }

    /// Registers every node, in the order of [`Self::ALL`].
    pub fn register_all(perfmon: &Perfmon) -> Result<NodeIds, Error> {
        let mut ids = [NodeId::from(0); _];
        for (id, node) in ids.iter_mut().zip(Self::ALL) {
            *id = perfmon.register_node(node.name())?;
        }
        Ok(ids)
    }
}

impl FromStr for Node {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        (Self::ALL.into_iter().find(|node| node.name() == name)).ok_or_else(|| {
            let names = Self::ALL.map(Self::name).join(", ");
            format!("the demo has no node {name:?}; its nodes are {names}")
        })
    }
}

/// The nodes' ids, in the order of [`Node::ALL`].
pub type NodeIds = [NodeId; Node::ALL.len()];

/// What the forwarder calls before and after each dispatch.
pub trait Hook {
    /// `node` is about to run.
    fn begin(&mut self, node: Node);
    /// It has handled this many packets.
    fn end(&mut self, packets: u32);
}

/// perfmon's hook.
pub struct Measured {
    /// The handle of this thread.
    pub worker: Worker,
    /// What [`Node::register_all`] gave.
    pub nodes: NodeIds,
}

impl Hook for Measured {
    #[inline(always)]
    fn begin(&mut self, node: Node) {
        self.worker.begin(self.nodes[node as usize]);
    }

    #[inline(always)]
    fn end(&mut self, packets: u32) {
        self.worker.end(packets);
    }
}
