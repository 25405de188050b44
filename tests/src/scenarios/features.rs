//! VPP with a feature on its memif interface: an ACL, or NAT.

use std::process::Command;

use super::{Scenario, Sender};
use crate::vpp::Vpp;

/// A VPP with one polling worker.
pub struct Feature {
    sender: Sender,
    /// The program.
    pub vpp: Vpp,
}

impl Feature {
    /// The sender's packets pass rules of many masks before the one that permits them.
    pub fn acl() -> Self {
        let rules = (24..32).map(|length| format!("deny src 10.{length}.0.0/{length}, "));
        let acl = format!("set acl-plugin acl {}permit", String::from_iter(rules));
        Self::start(
            "acl",
            &[&acl, "set acl-plugin interface memif1/0 input acl 0"],
        )
    }

    /// Each of the sender's flows has a session.
    pub fn nat() -> Self {
        let commands = [
            "nat44 plugin enable sessions 1024",
            "nat44 add address 172.16.1.100",
            "set interface nat44 in memif1/0 out pg0",
        ];
        Self::start("nat", &commands)
    }

    fn start(plugin: &str, commands: &[&str]) -> Self {
        let vpp = Vpp::with_stock_plugin(plugin);
        let socket = vpp.add_memif();
        vpp.tell("ip route add 2.1.0.0/16 via 172.16.1.2 pg0");
        for command in commands {
            let answer = vpp.ask(command);
            assert!(
                answer.is_empty() || answer.starts_with("ACL index"),
                "{answer}"
            );
        }
        Self {
            sender: Sender::on_memif(&socket),
            vpp,
        }
    }
}

impl Scenario for Feature {
    fn perfmon(&self, words: &str) -> Command {
        self.vpp.perfmon(words)
    }

    fn sender(&mut self) -> &mut Sender {
        &mut self.sender
    }

    fn input(&self) -> &'static str {
        "memif-input"
    }
}
