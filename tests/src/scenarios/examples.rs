//! DPDK's examples, built from their unchanged files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::testpmd::with_ports;
use super::{Scenario, Sender, USUAL_RATES};
use crate::demo::wait_for;
use crate::dpdk;
use crate::preloaded::{Preloaded, first_count};
use crate::product::{self, run};

const EXAMPLES: &str = "/usr/share/dpdk/examples";

const CHECKING: &str = "Checking link status";

/// Builds the example of this name.
pub fn build_example(name: &str) -> PathBuf {
    let program = product::target().join("tmp").join(name);
    fs::create_dir_all(program.parent().unwrap()).unwrap();
    let files = fs::read_dir(Path::new(EXAMPLES).join(name)).unwrap();
    // The parsers are included by other files.
    let is_source = |path: &PathBuf| {
        let path = path.to_str().unwrap();
        path.ends_with(".c") && !path.ends_with("_parse.c")
    };
    let sources: Vec<_> = (files.map(|file| file.unwrap().path()).filter(is_source)).collect();
    run(dpdk::plain_compiler(&sources, &program)
        .arg(product::root().join("tests/hosts/dpdk_examples.c"))
        .arg("-Wl,--wrap=rte_eth_dev_configure,--wrap=rte_eth_rx_queue_setup,--wrap=rte_power_init")
        .args(["-O1", &format!("-I{EXAMPLES}/common")])
        .args(dpdk::flags("--libs")));
    program
}

/// An example that is running.
pub struct Example {
    sender: Sender,
    /// The program.
    pub program: Preloaded,
    rates: [f64; 2],
    /// If it prints its counts every second: what begins each report, and what stands before the
    /// packets that it has received.
    report: Option<[&'static str; 2]>,
}

impl Example {
    fn start(name: &str, lcores: &str, options: &str, signs: [&str; 2]) -> Self {
        Self::start_built(&build_example(name), lcores, options, signs)
    }

    fn start_built(
        built: &Path,
        lcores: &str,
        options: &str,
        [has_started, ready]: [&str; 2],
    ) -> Self {
        let mut program = Preloaded::start(&[], |folder| {
            let mut example = with_ports(built, lcores, folder);
            example.args(options.split(' '));
            example
        });
        // memif turns a client away until its port has started, and the client does not ask again.
        program.wait_for_output(has_started, 1);
        let sender = Sender::on_memif(&program.path("memif"));
        program.wait_for_output(ready, 1);
        Self {
            sender,
            program,
            rates: USUAL_RATES,
            report: None,
        }
    }

    /// `tests/hosts/dpdk_costly_burst.c`, which is ours. A burst costs it as much as some ten packets do.
    pub fn costly_burst() -> Self {
        let built = dpdk::build_shared("dpdk_costly_burst.c", "dpdk_costly_burst", &[]);
        Self::start_built(&built, "0@LAST", "--", ["Forwarding"; 2])
    }

    /// One lcore for both ports, which prints its counts.
    pub fn l2fwd() -> Self {
        Self {
            report: Some(["Port statistics", "Packets received:"]),
            ..Self::start(
                "l2fwd",
                "0@LAST",
                "-- -p 3 -q 2 -T 1",
                [CHECKING, "Port statistics"],
            )
        }
    }

    /// One lcore, which pauses after some empty polls.
    pub fn l3fwd_power() -> Self {
        let options = "-- -p 3 --config (0,0,0),(1,0,0) --parse-ptype --pmd-mgmt pause";
        Self::start("l3fwd-power", "0@LAST", options, [CHECKING, "done"])
    }

    /// A receiver, a distributor, a worker and a sender, which share one CPU.
    pub fn distributor() -> Self {
        Self {
            rates: [200.0, 100e3],
            ..Self::start(
                "distributor",
                "0@FIRST,(1-4)@LAST",
                "-- -p 3",
                ["Waiting for Link up", "RX Thread:"],
            )
        }
    }

    /// One lcore for the adapters and the scheduler, and one worker, which takes 40,000 clocks a packet.
    pub fn eventdev_pipeline() -> Self {
        let options = "--vdev=event_sw0 -- -r1 -t1 -e1 -w2 -n0 -W40000";
        Self {
            rates: [15e3, 100e3],
            ..Self::start(
                "eventdev_pipeline",
                "0@LAST,1@FIRST",
                options,
                ["executing worker"; 2],
            )
        }
    }
}

impl Scenario for Example {
    fn perfmon(&self, words: &str) -> Command {
        self.program.perfmon(words)
    }

    fn sender(&mut self) -> &mut Sender {
        &mut self.sender
    }

    fn input(&self) -> &'static str {
        "rx-p0q0"
    }

    fn rates(&self) -> [f64; 2] {
        self.rates
    }

    fn own_packets(&mut self) -> Option<u64> {
        let [title, label] = self.report?;
        let printed = self.program.log("stdout").matches(title).count();
        let report = wait_for("its next report", || {
            let output = self.program.log("stdout");
            let report = output.split(title).nth(printed + 1)?.to_owned();
            report.split_once(label)?.1.contains('\n').then_some(report)
        });
        Some(first_count(&report, label))
    }
}
