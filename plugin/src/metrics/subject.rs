//! What is evaluated.

use crate::snapshot::{Instance, Node};

/// What a row of a table stands for.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// One node of a worker, or of a sum of workers.
    Node(&'a Instance, &'a Node),
    /// Whole threads, CPUs, sockets or boxes, summed.
    Whole(&'a [Instance]),
}

impl Subject<'_> {
    /// Whether it was dispatched, and never returned a packet.
    pub(super) fn is_idle(self) -> bool {
        match self {
            Self::Node(_, node) => node.calls == 0,
            Self::Whole(all) => {
                let mut nodes = all.iter().flat_map(|instance| &instance.nodes).peekable();
                nodes.peek().is_some() && nodes.all(|node| node.calls == 0)
            }
        }
    }
}
