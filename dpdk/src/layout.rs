//! Offsets in DPDK's structures, by release. A test holds them against the installed headers.

/// An entry of `rte_eth_fp_ops` has a half for receiving, and then a like one for sending.
pub const PORT_SIZE: usize = 128;
pub const PORT_TX: usize = 64;
/// How far behind the function that receives is the one that counts a queue's packets.
pub const PORT_QUEUE_COUNT: usize = 8;

/// In `struct rte_eth_stats`, and in `struct rte_eth_dev_info`.
pub const STATS_MISSED: usize = 32;
pub const STATS_RX_ERRORS: usize = 40;
pub const STATS_TX_ERRORS: usize = 48;
pub const STATS_NO_BUFFERS: usize = 56;
pub const INFO_DRIVER: usize = 8;

/// A mempool's ring; its number of buffers, and of those that it has been given so far.
pub const POOL_RING: usize = 32;
pub const POOL_SIZE: usize = 64;
pub const POOL_POPULATED: usize = 104;

/// An entry of `rte_crypto_fp_ops`, whose size is rounded up to whole cache lines.
pub const CRYPTO_SIZE: usize = 64;
pub const CRYPTO_ENQUEUE: usize = 0;
pub const CRYPTO_DEQUEUE: usize = 8;
pub const CRYPTO_QUEUES: usize = 16;

/// An entry of `rte_event_fp_ops` starts with its array of ports.
pub const EVENT_PORTS: usize = 0;

pub const ZONE_NAME_SIZE: usize = 32;
pub const ZONE_ADDRESS: usize = 40;
pub const ZONE_LENGTH: usize = 48;

pub const RING_CAPACITY: usize = 56;

/// The tails of a ring's producer and its consumer, for cache lines of this size.
pub const fn ring_tails(cache_line: usize) -> [usize; 2] {
    [2 * cache_line + 4, 4 * cache_line + 4]
}

/// The cache lines of a ring before its objects.
pub const RING_LINES: usize = 6;

/// The size of a cache line, from the bytes of a ring with one small object. That takes a line, and
/// some releases put another after it.
pub fn cache_line(smallest_ring: usize) -> Option<usize> {
    let fits = |line: &usize| {
        [1, 2]
            .map(|more| (RING_LINES + more) * line)
            .contains(&smallest_ring)
    };
    [64, 128].into_iter().find(fits)
}

/// Marks a graph and each of its nodes.
pub const FENCE: u64 = 0xdead_beef_1234_5678;

pub const GRAPH_HEAD: usize = 4;
pub const GRAPH_NODE_COUNT: usize = 12;
pub const GRAPH_RING: usize = 16;
pub const GRAPH_FIRST_NODE: usize = 24;

pub const NODE_NEXT: usize = 8;
pub const NODE_NAME: usize = 92;
pub const NAME_SIZE: usize = 64;

/// What differs between releases.
pub struct Release {
    /// Those that are laid out alike.
    pub names: &'static [&'static str],
    /// In a port's half: its burst function, and its array of queues, which its callbacks follow.
    pub burst: usize,
    pub queues: usize,
    pub events: &'static EventLayout,
    /// For cache lines of 64 bytes, and of 128 as in most builds for Arm.
    pub graphs: [GraphLayout; 2],
    pub bus: &'static BusLayout,
}

/// An entry of `rte_event_fp_ops`, whose size is rounded up to whole cache lines.
pub struct EventLayout {
    pub size: usize,
    /// The functions that take events from the program, with those of the adapters for sending and
    /// for crypto; and those that give it events.
    pub enqueues: &'static [usize],
    pub dequeues: &'static [usize],
    /// Of those, the one whose timeout is its fourth argument.
    pub dequeue_burst: usize,
}

pub struct GraphLayout {
    pub fence: usize,
    /// In a node: its own offset from the graph, its counts, and its function.
    pub offset: usize,
    pub calls: usize,
    pub objects: usize,
    pub process: usize,
}

/// `struct rte_bus`, in words.
pub struct BusLayout {
    pub words: usize,
    pub name: usize,
    pub scan: usize,
    pub probe: usize,
    pub find_device: usize,
    pub iterate_devices: usize,
    pub cleanup: usize,
}

/// A node's fast fields start a cache line with its `ctx`, and are the same in every release.
const fn graph(fence: usize, context: usize) -> GraphLayout {
    GraphLayout {
        fence,
        offset: context + 20,
        calls: context + 32,
        objects: context + 40,
        process: context + 56,
    }
}

static WITH_SINGLE_EVENTS: EventLayout = EventLayout {
    size: 136,
    enqueues: &[8, 16, 24, 32, 64, 72, 80],
    dequeues: &[40, 48],
    dequeue_burst: 48,
};
static ONLY_BURSTS: EventLayout = EventLayout {
    size: 120,
    enqueues: &[8, 16, 24, 48, 56, 64],
    dequeues: &[32],
    dequeue_burst: 32,
};

#[rustfmt::skip]
static SHORT_BUS: BusLayout =
    BusLayout { words: 18, name: 2, scan: 3, probe: 4, find_device: 5, iterate_devices: 14, cleanup: 17 };
#[rustfmt::skip]
static LONG_BUS: BusLayout =
    BusLayout { words: 26, name: 2, scan: 4, probe: 5, find_device: 6, iterate_devices: 17, cleanup: 21 };

#[rustfmt::skip]
pub static RELEASES: [Release; 6] = [
    Release {
        names: &["22.11"],
        burst: 0, queues: 24, events: &WITH_SINGLE_EVENTS, bus: &SHORT_BUS,
        graphs: [graph(104, 192), graph(104, 256)],
    },
    Release {
        names: &["23.03"],
        burst: 0, queues: 24, events: &WITH_SINGLE_EVENTS, bus: &SHORT_BUS,
        graphs: [graph(184, 192), graph(184, 256)],
    },
    Release {
        names: &["23.07"],
        burst: 0, queues: 24, events: &WITH_SINGLE_EVENTS, bus: &SHORT_BUS,
        graphs: [graph(296, 192), graph(424, 256)],
    },
    Release {
        names: &["23.11", "24.03", "24.07"],
        burst: 16, queues: 0, events: &WITH_SINGLE_EVENTS, bus: &SHORT_BUS,
        graphs: [graph(296, 192), graph(424, 256)],
    },
    Release {
        names: &["24.11", "25.03", "25.07", "25.11", "26.03"],
        burst: 16, queues: 0, events: &ONLY_BURSTS, bus: &SHORT_BUS,
        graphs: [graph(296, 320), graph(424, 384)],
    },
    Release {
        names: &["26.07"],
        burst: 16, queues: 0, events: &ONLY_BURSTS, bus: &LONG_BUS,
        graphs: [graph(296, 320), graph(424, 384)],
    },
];

// `perfmon attach` checks a program's release from outside, by a list of its own.
const _: () = {
    let (mut names, mut place) = (0, 0);
    while place < RELEASES.len() {
        names += RELEASES[place].names.len();
        place += 1;
    }
    assert!(names == perfmon_plugin::internal::attach::DPDK_RELEASES.len());
};

impl Release {
    /// The one that `rte_version` names, as in "DPDK 22.11.4", and its name.
    pub fn of(version: &str) -> Option<(&'static Self, &'static str)> {
        let (year_and_month, _) = version.rsplit(' ').next()?.rsplit_once('.')?;
        RELEASES.iter().find_map(|release| {
            let name = release.names.iter().find(|&&name| name == year_and_month)?;
            Some((release, *name))
        })
    }
}
