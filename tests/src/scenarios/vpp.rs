//! VPP, routing from a memif interface.

use std::process::Command;
use std::time::{Duration, Instant};

use perfmon_plugin::internal::clock::ticks_per_second;

use super::{Scenario, Sender, USUAL_RATES};
use crate::demo::wait_for;
use crate::preloaded::first_count;
use crate::vpp::Vpp;

const INPUT: &str = "memif-input";

/// A VPP with one worker.
pub struct Router {
    sender: Sender,
    /// The program.
    pub vpp: Vpp,
    began: Instant,
    /// The input node's clocks for a packet, when it had no time to poll in vain or to sleep.
    input_clocks: f64,
    /// The loops a second that it makes with no packets.
    idle_loops: f64,
    is_polling: bool,
}

impl Router {
    /// `mode` is `polling` or `interrupt`.
    pub fn start(mode: &str) -> Self {
        let vpp = Vpp::start(true);
        let socket = vpp.add_memif();
        // Two tunnels, one in the other, make it slower than its sender.
        for (tunnel, far_end, route) in [
            (0, "172.16.1.2", "198.19.0.0"),
            (1, "198.19.0.1", "2.1.0.0"),
        ] {
            vpp.ask(&format!("create ipip tunnel src 172.16.1.1 dst {far_end}"));
            vpp.tell(&format!("set interface state ipip{tunnel} up"));
            vpp.tell(&format!("set interface unnumbered ipip{tunnel} use pg0"));
            vpp.tell(&format!("ip route add {route}/16 via ipip{tunnel}"));
        }
        let mut router = Self {
            sender: Sender::on_memif(&socket),
            vpp,
            began: Instant::now(),
            input_clocks: 0.0,
            idle_loops: 0.0,
            is_polling: mode == "polling",
        };
        router.set_mode("polling");
        router.sender.set_rate(USUAL_RATES[1]);
        // Whenever the sender falls behind, the figure has empty polls in it.
        let clocks = [(); 5].map(|()| {
            router.begin_own_busy();
            std::thread::sleep(Duration::from_millis(100));
            let input = router.runtime().into_iter().find(|node| node.0 == INPUT);
            input.map_or(f64::MAX, |(_, _, clocks)| clocks)
        });
        router.input_clocks = clocks.into_iter().fold(f64::MAX, f64::min);
        router.sender.set_rate(0.0);
        std::thread::sleep(Duration::from_millis(100));
        router.begin_own_busy();
        std::thread::sleep(Duration::from_millis(300));
        router.idle_loops = router.empty_loops_a_second();
        router.set_mode(mode);
        router
    }

    fn set_mode(&self, mode: &str) {
        wait_for("the interface's queue", || {
            self.vpp
                .ask(&format!("set interface rx-mode memif1/0 {mode}"));
            let queues = self.vpp.ask("show interface rx-placement");
            queues
                .contains(&format!("memif1/0 queue 0 ({mode})"))
                .then_some(())
        });
    }

    /// Each loop polls the input node once, and calls the next node if that has packets.
    fn empty_loops_a_second(&self) -> f64 {
        let (seconds, table) = (
            self.began.elapsed().as_secs_f64(),
            self.vpp.ask("show runtime"),
        );
        let (_, worker) = table.split_once(self.vpp.forwarder).expect(&table);
        let calls = |node: &str| {
            let line = worker.lines().find(|line| line.starts_with(node));
            let calls = line.and_then(|line| line.split_whitespace().nth(2)?.parse().ok());
            calls.unwrap_or(0.0)
        };
        (calls(INPUT) - calls("ethernet-input")) / seconds
    }

    /// The worker's nodes, with their packets and their clocks for each.
    fn runtime(&self) -> Vec<(String, f64, f64)> {
        let table = self.vpp.ask("show runtime");
        let lines = table
            .split_once(self.vpp.forwarder)
            .expect(&table)
            .1
            .lines();
        let nodes = lines.filter_map(|line| {
            let [node, .., packets, _, clocks, _] = Vec::from_iter(line.split_whitespace())[..]
            else {
                return None;
            };
            Some((node.into(), packets.parse().ok()?, clocks.parse().ok()?))
        });
        nodes.collect()
    }
}

impl Scenario for Router {
    fn perfmon(&self, words: &str) -> Command {
        self.vpp.perfmon(words)
    }

    fn sender(&mut self) -> &mut Sender {
        &mut self.sender
    }

    fn input(&self) -> &'static str {
        INPUT
    }

    fn own_packets(&mut self) -> Option<u64> {
        let counters = self.vpp.ask("show interface memif1/0");
        Some(if counters.contains("rx packets") {
            first_count(&counters, "rx packets")
        } else {
            0
        })
    }

    fn begin_own_busy(&mut self) {
        self.vpp.tell("clear runtime");
        self.began = Instant::now();
    }

    /// `show runtime` charges an input node with its empty polls and with the sleep before it. So its
    /// packets are given what they cost when it had neither. In interrupt mode they cost more than
    /// that, but no more than it is charged. A poller that is mostly busy is better judged by its
    /// few empty loops, since a packet's cost changes with the batch.
    fn own_busy(&mut self) -> Option<[f64; 2]> {
        let (seconds, nodes) = (self.began.elapsed().as_secs_f64(), self.runtime());
        let percent = |most_for_input: f64| {
            let clocks = nodes.iter().map(|(node, packets, clocks)| match &**node {
                INPUT => packets * clocks.min(most_for_input),
                _ => packets * clocks,
            });
            100.0 * clocks.fold(0.0, |sum, clocks| sum + clocks) / ticks_per_second() / seconds
        };
        if self.is_polling && percent(self.input_clocks) > 50.0 {
            return Some([100.0 * (1.0 - self.empty_loops_a_second() / self.idle_loops); 2]);
        }
        let most = if self.is_polling {
            self.input_clocks
        } else {
            f64::MAX
        };
        Some([self.input_clocks, most].map(percent))
    }
}
