use perfmon_plugin::bundle::{Column, Event, Kind};

use super::{calls, packets, run_time};

const FRESH_MEMORY: &str =
    "Memory is touched for the first time: allocate and touch it at start-up.";
const FROM_DISK: &str = "Code or data is paged in from disk: lock it in memory.";

perfmon_plugin::bundle! {
    pub fn bundle() {
        name: "page-faults",
        title: "per-thread page faults",
        types: [Kind::Thread, Kind::Node],
        columns: [
            run_time().only(Kind::Thread),
            Column::new("minor_faults_per_second", "MinorPageFaults/Sec", "minor / duration_time")
                .only(Kind::Thread)
                .about("Faults served from memory, each second.")
                .high(FRESH_MEMORY),
            Column::new("major_faults_per_second", "MajorPageFaults/Sec", "major / duration_time")
                .only(Kind::Thread)
                .about("Faults that waited for a disk, each second.")
                .high(FROM_DISK),
            calls().only(Kind::Node),
            packets().only(Kind::Node),
            Column::new("minor_faults_per_packet", "MinorFaults/Packet", "minor / packets")
                .only(Kind::Node)
                .decimals(4)
                .about("Faults served from memory, for each packet.")
                .high(FRESH_MEMORY),
            Column::new("major_faults_per_packet", "MajorFaults/Packet", "major / packets")
                .only(Kind::Node)
                .decimals(4)
                .about("Faults that waited for a disk, for each packet.")
                .high(FROM_DISK),
        ],
    }
    on "any CPU" if |_| true => {
        minor = Event::software("minor-faults", 5),
        major = Event::software("major-faults", 6),
    }
}
