//! Graphs and their nodes. Each graph is a memzone, known by its fence.

use std::sync::atomic::AtomicUsize;

use crate::layout::{
    FENCE, GRAPH_FIRST_NODE, GRAPH_HEAD, GRAPH_NODE_COUNT, GRAPH_RING, GraphLayout, NAME_SIZE,
    NODE_NAME, NODE_NEXT, Release,
};

/// A memzone of any kind. Every read is checked against its length.
#[derive(Clone, Copy)]
pub struct Zone {
    address: usize,
    length: usize,
}

pub type Name = [u8; NAME_SIZE];

pub struct Graph {
    zone: Zone,
    pub layout: &'static GraphLayout,
}

pub struct Node<'a> {
    graph: &'a Graph,
    offset: usize,
}

/// What a memzone holds.
pub enum Content {
    Other,
    Graph(Graph),
    /// It has a graph's fence, but is still being made, or is not laid out as its release's are.
    UnusableGraph,
}

/// The text of a name that ends with NUL.
pub fn text_of(name: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default())
}

impl Zone {
    /// # Safety
    /// The memory stays mapped while this and what comes from it are in use.
    pub unsafe fn new(address: usize, length: usize) -> Self {
        Self { address, length }
    }

    fn place<T>(self, offset: usize) -> Option<*const T> {
        let is_inside = self.address != 0 && offset.checked_add(size_of::<T>())? <= self.length;
        let place = std::ptr::with_exposed_provenance::<T>(self.address.wrapping_add(offset));
        (is_inside && place.is_aligned()).then_some(place)
    }

    /// For numbers and arrays of them.
    pub fn read<T: Copy>(self, offset: usize) -> Option<T> {
        // SAFETY: it is mapped and aligned, and any bits are a number.
        Some(unsafe { self.place::<T>(offset)?.read_volatile() })
    }

    pub fn content(self, release: &'static Release) -> Content {
        let fenced = (release.graphs.iter()).filter(|it| self.read(it.fence) == Some(FENCE));
        let mut graphs = fenced.map(|layout| Graph { zone: self, layout }).peekable();
        match graphs.peek() {
            None => Content::Other,
            Some(_) => (graphs.find(|graph| graph.is_whole() == Some(true)))
                .map_or(Content::UnusableGraph, Content::Graph),
        }
    }
}

impl Graph {
    /// Every node is where it says, and the list of sources, which DPDK writes last, is full.
    fn is_whole(&self) -> Option<bool> {
        let (zone, count) = (self.zone, self.zone.read::<u32>(GRAPH_NODE_COUNT)?);
        let ring = zone.read::<usize>(GRAPH_RING)?.checked_sub(zone.address)?;
        let head = zone.read::<i32>(GRAPH_HEAD)? as isize * size_of::<u32>() as isize;
        // In the mcore model, a graph on an lcore with no source node has no such list.
        let has_sources = head == 0
            || self
                .node(zone.read(ring.checked_add_signed(head)?)?)
                .is_some();
        Some(has_sources && count > 0 && self.nodes().count() == count as usize)
    }

    fn node(&self, offset: u32) -> Option<Node<'_>> {
        let (zone, start) = (self.zone, offset as usize);
        zone.place::<usize>(start + self.layout.process)?;
        let is_node = zone.read(start) == Some(FENCE)
            && zone.read(start + self.layout.offset) == Some(offset);
        is_node.then_some(Node {
            graph: self,
            offset: start,
        })
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node<'_>> {
        let linked = |place| self.node(self.zone.read(place)?);
        let nodes = std::iter::successors(linked(GRAPH_FIRST_NODE), move |node| {
            linked(node.offset + NODE_NEXT).filter(|next| next.offset > node.offset)
        });
        nodes.take(self.zone.read::<u32>(GRAPH_NODE_COUNT).unwrap_or(0) as usize)
    }
}

impl Node<'_> {
    pub fn name(&self) -> Name {
        (self.graph.zone.read(self.offset + NODE_NAME)).unwrap_or([0; _])
    }

    pub fn address(&self) -> usize {
        self.graph.zone.address + self.offset
    }

    /// Its calls and its objects, if DPDK was built to count those.
    pub fn counts(&self) -> [u64; 2] {
        let Graph { zone, layout } = self.graph;
        [layout.calls, layout.objects].map(|field| zone.read(self.offset + field).unwrap_or(0))
    }

    pub fn process(&self) -> &AtomicUsize {
        let address = self.graph.zone.address + self.offset + self.graph.layout.process;
        // SAFETY: `Graph::node` has checked that it is an aligned word of the zone.
        unsafe { &*std::ptr::with_exposed_provenance(address) }
    }
}
