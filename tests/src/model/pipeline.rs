//! Turns a top-down mix into the events that each vendor's core would count for it.
//! These are the vendors' formulas run backwards, with the codes from their lists.

use super::{Cpu, Node, Row, assert_within_points};

/// Where a node's issue slots go, in percent.
#[derive(Clone, Copy, Debug)]
pub struct Mix {
    /// Retiring, bad speculation, front-end bound and back-end bound. They sum to 100.
    pub level1: [f64; 4],
    /// A part of each: heavy operations, mispredicts, fetch latency and memory bound.
    pub level2: [f64; 4],
}

type Counts = Vec<(u64, f64)>;

/// One packet's slots in each category.
struct Slots {
    all: f64,
    level1: [f64; 4],
    level2: [f64; 4],
}

impl Mix {
    /// A node that mostly does useful work.
    pub const RETIRING: Self = Self {
        level1: [72.0, 5.0, 13.0, 10.0],
        level2: [9.0, 4.0, 3.0, 6.0],
    };
    /// A node that waits for memory.
    pub const MEMORY_BOUND: Self = Self {
        level1: [18.0, 4.0, 8.0, 70.0],
        level2: [3.0, 1.0, 6.0, 58.0],
    };
    /// A node whose branches cannot be predicted.
    pub const MISPREDICTING: Self = Self {
        level1: [24.0, 35.0, 26.0, 15.0],
        level2: [5.0, 31.0, 17.0, 4.0],
    };
    /// The share of slots that Intel's big cores count as dropped, and that Intel's formulas take
    /// off the front end's.
    pub const DROPPED_PERCENT: f64 = 2.0;

    /// A node with this mix that takes `cycles` a packet on a CPU without SMT.
    /// For a hybrid CPU it has the events of both cores.
    pub fn node(self, name: &str, cpu: Cpu, cycles: f64) -> Node {
        let slots = |width: f64| self.slots(width * cycles);
        let counts = match cpu {
            Cpu::SkylakeX => slots(4.0).skylake(),
            Cpu::IceLakeX => slots(5.0).ice_lake(),
            Cpu::SapphireRapids | Cpu::GraniteRapids => slots(6.0).golden_cove(),
            Cpu::Tremont => slots(4.0).atom(0x00c2, 0x0673, 0x0273),
            Cpu::SierraForest => slots(6.0).atom(0x0072, 0x0073, 0x0373),
            Cpu::AlderLake => return self.hybrid_node(name, self, cycles),
            Cpu::Zen4 => slots(6.0).zen(6, 0x0096),
            Cpu::Zen5 => slots(8.0).zen(8, 0x019f),
            _ => panic!("{cpu:?} has no top-down events"),
        };
        let node = Node::new(name).per_packet(&counts);
        node.per_packet(&[(cpu.cycles(), cycles)])
    }

    /// An Alder Lake node with this mix on the big core and another on the Atom core.
    pub fn hybrid_node(self, name: &str, on_atom: Self, cycles: f64) -> Node {
        let atom = on_atom.slots(5.0 * cycles).atom(0x00c2, 0x0073, 0x0373);
        self.node(name, Cpu::SapphireRapids, cycles)
            .per_packet(&atom)
    }

    /// Asserts that a row of `topdown-level1` shows this mix, within one point.
    #[track_caller]
    pub fn assert_level1(self, row: Row) {
        let [retiring, bad, front, back] = self.level1;
        for (metric, truth) in [
            ("retiring", retiring),
            ("bad_speculation", bad),
            ("frontend_bound", front),
            ("backend_bound", back),
            ("not_stalled", retiring + bad),
            ("stalled", front + back),
        ] {
            assert_within_points(row, metric, truth, 1.0);
        }
    }

    fn slots(self, all: f64) -> Slots {
        Slots {
            all,
            level1: self.level1.map(|percent| all * percent / 100.0),
            level2: self.level2.map(|percent| all * percent / 100.0),
        }
    }
}

impl Slots {
    /// Mispredicts and machine clears, which share bad speculation by their numbers.
    fn flushes(&self, mispredicts: u64, clears: u64) -> Counts {
        let (bad, mispredicted) = (self.level1[1], self.level2[1]);
        vec![
            (mispredicts, mispredicted / 20.0),
            (clears, (bad - mispredicted) / 20.0),
        ]
    }

    /// The stall cycles by which Skylake and Ice Lake divide the back end.
    fn stalls(&self, stores: u64) -> Counts {
        let [on_stores, one_port, two_ports, total] =
            [0.004, 0.02, 0.03, 0.1].map(|x| x * self.all);
        let all = total + one_port + self.level1[0] / self.all * two_ports + on_stores;
        vec![
            (stores, on_stores),
            (0x02a6, one_port),
            (0x04a6, two_ports),
            (0x0400_04a3, total),
            (
                0x1400_14a3,
                all * self.level2[3] / self.level1[3] - on_stores,
            ),
        ]
    }

    fn skylake(&self) -> Counts {
        let [retired, bad, front, _] = self.level1;
        let (recovery, fused) = (bad / 10.0, retired / 10.0);
        let own = vec![
            (0x019c, front),
            (0x02c2, retired),
            (0x010e, retired + bad - 4.0 * recovery),
            (0x010d, recovery),
            (0x20_010d, 2.0 * recovery),
            (0x0400_019c, self.level2[2] / 4.0),
            (0x04c2, fused),
            (0x00c0, retired + fused - self.level2[0]),
        ];
        [own, self.flushes(0x00c5, 0x0104_01c3), self.stalls(0x40a6)].concat()
    }

    /// SLOTS, the bytes of PERF_METRICS, and what both generations count on general counters.
    fn with_metrics(&self, width: u64, dropping: u64) -> Counts {
        let dropped = self.all * Mix::DROPPED_PERCENT / 100.0;
        let mut counts = vec![
            (0x0400, self.all),
            (dropping, dropped),
            (0x019c, self.level1[2] + dropped),
            (
                width << 24 | 0x019c,
                (self.level2[2] + dropped) / width as f64,
            ),
            (0x02c2, self.level1[0]),
        ];
        let bytes = (0x8000..).step_by(0x100);
        counts.extend(bytes.zip([self.level1, self.level2].concat()));
        counts
    }

    fn ice_lake(&self) -> Counts {
        let (retired, heavy) = (self.level1[0], self.level2[0]);
        let (clears, issued, decoded) = (self.all / 200.0, retired * 1.25, self.all / 4.0);
        // The microcode sequencer and the first decoder each account for half of the heavy work.
        let several_uops = heavy / 2.0 / retired * decoded;
        let own = vec![
            (0x0104_010d, clears),
            (0x02a4, self.level1[3] - 5.0 * clears),
            (0x010e, issued),
            (0x3079, heavy / 2.0 * issued / retired),
            (0x0479, decoded),
            (0x0156, several_uops + 3.0),
            (0x0100_0156, 3.0),
        ];
        let flushes = self.flushes(0x00c5, 0x0104_01c3);
        let stalls = self.stalls(0x0200_40a6);
        [own, self.with_metrics(5, 0x100d), flushes, stalls].concat()
    }

    fn golden_cove(&self) -> Counts {
        let own = vec![
            (0x02a4, self.level1[3]),
            (0x01c2, self.level2[0]),
            (0x08a4, self.level2[1]),
            (0x10a4, self.level2[3]),
        ];
        [own, self.with_metrics(6, 0x10ad)].concat()
    }

    fn atom(&self, retiring: u64, bad_speculation: u64, clears: u64) -> Counts {
        let [retired, bad, front, back] = self.level1;
        let [_, mispredicted, latency, memory] = self.level2;
        vec![
            (retiring, retired),
            (bad_speculation, bad),
            (0x0071, front),
            (0x0074, back),
            (0x7271, latency),
            (0x8d71, front - latency),
            (0x0473, mispredicted),
            (clears, bad - mispredicted),
            (0x0174, back - memory),
        ]
    }

    fn zen(&self, width: u64, resyncs: u64) -> Counts {
        let [retired, bad, front, back] = self.level1;
        let own = vec![
            (0x00c1, retired),
            (0x07aa, retired + bad),
            (0x1_0000_01a0, front),
            (0x1_0000_1ea0, back),
            (0x1_0000_00c2, self.level2[0]),
            (width << 24 | 0x1_0000_01a0, self.level2[2] / width as f64),
            (0xa2d6, self.level2[3] / 9.0),
            (0x02d6, back / 9.0),
        ];
        [own, self.flushes(0x00c3, resyncs)].concat()
    }
}
