use perfmon_plugin::bundle::{Column, Event, Kind};

use super::{calls, packets, packets_per_call};

perfmon_plugin::bundle! {
    pub fn bundle() {
        name: "inst-and-clock",
        title: "instructions/packet, cycles/packet and IPC",
        types: [Kind::Node, Kind::Thread],
        columns: [
            calls(),
            packets(),
            packets_per_call(),
            Column::new("clocks_per_packet", "Clocks/Packet", "cycles / packets")
                .about("Core clocks for each packet.")
                .high("The node is costly: the next two columns tell more work from slower work."),
            Column::new("instructions_per_packet", "Instructions/Packet", "instructions / packets")
                .about("Retired instructions for each packet.")
                .high("The node does much work, or its batches are small."),
            Column::new("ipc", "IPC", "instructions / cycles")
                .about("Instructions a clock.")
                .high("The core is well fed. Below 1 it mostly waits: run topdown-level1."),
        ],
    }
    on "any CPU with a PMU" if |_| true => {
        cycles = Event::cycles(),
        instructions = Event::instructions(),
    }
}
