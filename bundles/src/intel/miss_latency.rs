use perfmon_plugin::bundle::{Column, Counters, Event, Kind, Register, Rows, SocketFilter};

use crate::cpu::{Generation::*, chips};

const CBOX: &str = "uncore_cbox";
const CHA: &str = "uncore_cha";
const FILTER: Register = Register {
    name: "filter",
    copies: 1,
};
/// The opcode of a demand data read, where each generation's filter wants it.
const SANDY_BRIDGE_READS: u64 = 0x182 << 23;
const IVY_TOWN_READS: u64 = 0x182 << 52;
/// Data reads and their last-level prefetches, in near memory or not.
const SKYLAKE_READS: u64 = 0x202 << 41 | 0x25a << 51 | 1 << 36 | 1 << 37;
const SKYLAKE_LOCAL: u64 = SKYLAKE_READS | 1 << 33;
const SKYLAKE_REMOTE: u64 = SKYLAKE_READS | 1 << 32;
/// Sandy Bridge-EP tells local from remote by a mask of sockets at bit 10.
const OWN: SocketFilter = SocketFilter::Own(10);
const OTHERS: SocketFilter = SocketFilter::Others(10);

/// Only counter 0 counts occupancy, so local and remote take turns.
fn occupancy(name: &str, pmu: &str, config: u64, filter: u64) -> Event {
    filtered(name, pmu, config, filter).on(Counters::general(0b01))
}

fn inserts(name: &str, pmu: &str, config: u64, filter: u64) -> Event {
    filtered(name, pmu, config, filter).on(Counters::general(0b11))
}

fn filtered(name: &str, pmu: &str, config: u64, filter: u64) -> Event {
    let event = Event::named(name, pmu, config);
    match filter {
        0 => event,
        _ => event.config1(filter).loads(FILTER),
    }
}

perfmon_plugin::bundle! {
    pub fn bundle() {
        name: "miss-latency",
        title: "latency of data reads that miss the last-level cache",
        types: [Kind::System],
        rows: Rows::Socket,
        legend: "Nanoseconds from the cache's miss to the data, served by this socket or by another.",
        columns: [
            Column::new("lpm_miss_lat_loc", "Local (ns)", "local_occupancy / local_reads / ticks_per_ns")
                .unit("ns")
                .about("The mean time of a miss that this socket's memory served.")
                .high("Memory is near its bandwidth limit, or the uncore's clock is low."),
            Column::new("lpm_miss_lat_rem", "Remote (ns)", "remote_occupancy / remote_reads / ticks_per_ns")
                .unit("ns")
                .about("The mean time of a miss that another socket served; no value if there was none.")
                .high("The link between sockets is busy: keep a worker, its buffers and its NIC together."),
        ],
    }
    on "Xeons from Sandy Bridge-EP to Granite Rapids" if chips(&[SandyBridgeEp]) => {
        ticks = Event::named("UNC_C_CLOCKTICKS", CBOX, 0x00),
        local_occupancy =
            occupancy("UNC_C_TOR_OCCUPANCY.NID_MISS_OPCODE", CBOX, 0x4336, SANDY_BRIDGE_READS).for_sockets(OWN),
        local_reads =
            inserts("UNC_C_TOR_INSERTS.NID_MISS_OPCODE", CBOX, 0x4335, SANDY_BRIDGE_READS).for_sockets(OWN),
        remote_occupancy =
            occupancy("UNC_C_TOR_OCCUPANCY.NID_MISS_OPCODE", CBOX, 0x4336, SANDY_BRIDGE_READS).for_sockets(OTHERS),
        remote_reads =
            inserts("UNC_C_TOR_INSERTS.NID_MISS_OPCODE", CBOX, 0x4335, SANDY_BRIDGE_READS).for_sockets(OTHERS),
    }
    on "Xeons from Sandy Bridge-EP to Granite Rapids" if chips(&[IvyTown, HaswellX, BroadwellX, BroadwellDe]) => {
        ticks = Event::named("UNC_C_CLOCKTICKS", CBOX, 0x00),
        local_occupancy = occupancy("UNC_C_TOR_OCCUPANCY.MISS_LOCAL_OPCODE", CBOX, 0x2336, IVY_TOWN_READS),
        local_reads = inserts("UNC_C_TOR_INSERTS.MISS_LOCAL_OPCODE", CBOX, 0x2335, IVY_TOWN_READS),
        remote_occupancy = occupancy("UNC_C_TOR_OCCUPANCY.MISS_REMOTE_OPCODE", CBOX, 0x8336, IVY_TOWN_READS),
        remote_reads = inserts("UNC_C_TOR_INSERTS.MISS_REMOTE_OPCODE", CBOX, 0x8335, IVY_TOWN_READS),
    }
    on "Xeons from Sandy Bridge-EP to Granite Rapids" if chips(&[SkylakeX, CascadeLake]) => {
        local_occupancy = occupancy("UNC_CHA_TOR_OCCUPANCY.IA_MISS", CHA, 0x2136, SKYLAKE_LOCAL),
        local_reads = filtered("UNC_CHA_TOR_INSERTS.IA_MISS", CHA, 0x2135, SKYLAKE_LOCAL),
        remote_occupancy = occupancy("UNC_CHA_TOR_OCCUPANCY.IA_MISS", CHA, 0x2136, SKYLAKE_REMOTE),
        remote_reads = filtered("UNC_CHA_TOR_INSERTS.IA_MISS", CHA, 0x2135, SKYLAKE_REMOTE),
    }
    on "Xeons from Sandy Bridge-EP to Granite Rapids" if chips(&[SkylakeX, CascadeLake, IceLakeX]) => {
        ticks = Event::named("UNC_CHA_CLOCKTICKS", CHA, 0x00),
    }
    on "Xeons from Sandy Bridge-EP to Granite Rapids" if chips(&[IceLakeX, SapphireRapids, EmeraldRapids, GraniteRapids]) => {
        ticks = Event::named("UNC_CHA_CLOCKTICKS", CHA, 0x01),
        local_occupancy = occupancy("UNC_CHA_TOR_OCCUPANCY.IA_MISS_DRD_LOCAL", CHA, 0x00c8_16fe_0000_0136, 0),
        local_reads = Event::named("UNC_CHA_TOR_INSERTS.IA_MISS_DRD_LOCAL", CHA, 0x00c8_16fe_0000_0135),
        remote_occupancy = occupancy("UNC_CHA_TOR_OCCUPANCY.IA_MISS_DRD_REMOTE", CHA, 0x00c8_177e_0000_0136, 0),
        remote_reads = Event::named("UNC_CHA_TOR_INSERTS.IA_MISS_DRD_REMOTE", CHA, 0x00c8_177e_0000_0135),
    }
    on "any CPU" if |_| true => {
        ticks_per_ns = "ticks / units / (1e9 * duration_time)",
    }
}
