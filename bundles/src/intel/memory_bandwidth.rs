use perfmon_plugin::bundle::{Column, Event, Kind, Rows};

use crate::cpu::{Generation::*, chips};
use crate::portable::run_time;

const IMC: &str = "uncore_imc";

/// Each column access moves a line of 64 bytes.
fn bandwidth(name: &str, header: &str, lines: &str) -> Column {
    Column::new(name, header, &format!("64 * {lines} / 1e6 / duration_time")).unit("MB/s")
}

perfmon_plugin::bundle! {
    pub fn bundle() {
        name: "memory-bandwidth",
        title: "memory reads and writes per memory controller channel",
        types: [Kind::System],
        rows: Rows::Box("iMC"),
        columns: [
            run_time(),
            bandwidth("read_mb_per_second", "Reads (MB/s)", "reads")
                .about("Data read from the channel's memory.")
                .high("Tables or packets miss the last-level cache."),
            bandwidth("write_mb_per_second", "Writes (MB/s)", "writes")
                .about("Data written to the channel's memory.")
                .high("Packets leave the cache before they are sent: use fewer buffers or smaller rings."),
            bandwidth("total_mb_per_second", "Total (MB/s)", "(reads + writes)")
                .about("Both together.")
                .high("Near the channel's limit, every miss takes longer: run miss-latency."),
        ],
    }
    on "Intel servers from Sandy Bridge-EP to Clearwater Forest"
    if chips(&[SandyBridgeEp, IvyTown, HaswellX, BroadwellX, BroadwellDe, SkylakeX, CascadeLake]) => {
        reads = Event::named("UNC_M_CAS_COUNT.RD", IMC, 0x0304),
        writes = Event::named("UNC_M_CAS_COUNT.WR", IMC, 0x0c04),
    }
    on "Intel servers from Sandy Bridge-EP to Clearwater Forest" if chips(&[IceLakeX, SnowRidge]) => {
        reads = Event::named("UNC_M_CAS_COUNT.RD", IMC, 0x0f04),
        writes = Event::named("UNC_M_CAS_COUNT.WR", IMC, 0x3004),
    }
    on "Intel servers from Sandy Bridge-EP to Clearwater Forest" if chips(&[SapphireRapids, EmeraldRapids]) => {
        reads = Event::named("UNC_M_CAS_COUNT.RD", IMC, 0xcf05),
        writes = Event::named("UNC_M_CAS_COUNT.WR", IMC, 0xf005),
    }
    on "Intel servers from Sandy Bridge-EP to Clearwater Forest"
    if chips(&[GraniteRapids, SierraForest, GrandRidge, ClearwaterForest]) => {
        subchannel0_reads = Event::named("UNC_M_CAS_COUNT_SCH0.RD", IMC, 0xcf05),
        subchannel0_writes = Event::named("UNC_M_CAS_COUNT_SCH0.WR", IMC, 0xf005),
        subchannel1_reads = Event::named("UNC_M_CAS_COUNT_SCH1.RD", IMC, 0xcf06),
        subchannel1_writes = Event::named("UNC_M_CAS_COUNT_SCH1.WR", IMC, 0xf006),
        reads = "subchannel0_reads + subchannel1_reads",
        writes = "subchannel0_writes + subchannel1_writes",
    }
}
