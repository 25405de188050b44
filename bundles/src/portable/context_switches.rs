use perfmon_plugin::bundle::{Column, Event, Kind, Mode};

use super::{calls, packets, run_time};

perfmon_plugin::bundle! {
    pub fn bundle() {
        name: "context-switches",
        title: "per-thread context switches",
        types: [Kind::Thread, Kind::Node],
        columns: [
            run_time().only(Kind::Thread),
            Column::new("context_switches_per_second", "ContextSwitches/Sec", "switches / duration_time")
                .only(Kind::Thread)
                .about("Times that the worker left its CPU, each second.")
                .high("The worker sleeps or shares its CPU: give it a core of its own."),
            calls().only(Kind::Node),
            packets().only(Kind::Node),
            Column::new("context_switches_per_call", "Switches/Call", "switches / calls")
                .only(Kind::Node)
                .decimals(4)
                .about("Times that the worker left its CPU inside the node, for each call.")
                .high("The node blocks in a system call or on a lock."),
        ],
    }
    on "any CPU" if |_| true => {
        // A switch happens in the kernel, so user mode alone would always read 0.
        switches = Event::software("context-switches", 3).mode(Mode::Both),
    }
}
