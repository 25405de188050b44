use perfmon_plugin::bundle::{Column, Kind};

use super::{calls, packets, packets_per_call};

perfmon_plugin::bundle! {
    pub fn bundle() {
        name: "runtime",
        title: "time per packet and per call, from the CPU's clock",
        types: [Kind::Node],
        legend: "p50, p99 and Max are nanoseconds a call. % Time is of the worker's wall time.",
        columns: [
            calls(),
            packets(),
            packets_per_call(),
            Column::new("ns_per_packet", "ns/Packet", "1e9 * busy_time / packets")
                .unit("ns")
                .about("Time in the node for each packet.")
                .high("The node is costly, or its batches are too small to spread its fixed cost."),
            Column::new("p50_ns", "p50", "1e9 * call_time_p50")
                .unit("ns")
                .decimals(0)
                .about("The median time of a call, to within 2%.")
                .high("Large batches, or a costly node."),
            Column::new("p99_ns", "p99", "1e9 * call_time_p99")
                .unit("ns")
                .decimals(0)
                .about("The time that 99 calls of 100 stay under, to within 2%.")
                .high("Far above the median: a slow path, cold caches or interrupts."),
            Column::new("max_ns", "Max", "1e9 * call_time_max")
                .unit("ns")
                .decimals(0)
                .about("The longest call that was measured.")
                .high("The worker was preempted, faulted or blocked in the node."),
            Column::new("time_share", "% Time", "100 * busy_share")
                .share()
                .about("The share of the worker's time in calls of this node that returned packets.")
                .high("This node is where tuning pays most."),
            Column::new("empty_polls", "Empty", "empty_polls")
                .decimals(0)
                .about("Dispatches that returned no packet.")
                .high("The worker has time to spare."),
        ],
    }
}
