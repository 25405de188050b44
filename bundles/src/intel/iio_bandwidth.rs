//! Two bundles that differ only in who makes the requests: the device or the CPU.

use perfmon_plugin::bundle::{Bundle, Column, Counters, Event, Kind, Rows, Variant};

use crate::cpu::{Generation::IceLakeX, chips};
use crate::portable::run_time;

const ALL_TRAFFIC_CLASSES: u64 = 0x7 << 48;

/// One side of the link.
struct Requester {
    header: &'static str,
    event: &'static str,
    select: u64,
    counters: Counters,
    /// What a read and a write are, and what much of each suggests.
    meanings: [(&'static str, &'static str); 2],
}

pub fn pci() -> Bundle {
    bundle(Requester {
        header: "PCIe",
        event: "UNC_IIO_DATA_REQ_OF_CPU",
        select: 0x83,
        counters: Counters::general(0b0011),
        meanings: [
            (
                "the device read from memory",
                "Transmission nears the link's limit.",
            ),
            (
                "the device wrote to memory",
                "Reception nears the link's limit.",
            ),
        ],
    })
    .name("iio-bandwidth-pci")
    .title("pci iio memory reads and writes per iio stack *")
}

pub fn cpu() -> Bundle {
    bundle(Requester {
        header: "CPU",
        event: "UNC_IIO_DATA_REQ_BY_CPU",
        select: 0xc0,
        counters: Counters::general(0b1100),
        meanings: [
            (
                "the CPUs read from the device",
                "A driver polls registers, and stalls on each.",
            ),
            (
                "the CPUs wrote to the device",
                "Many doorbells: send larger batches.",
            ),
        ],
    })
    .name("iio-bandwidth-cpu")
    .title("cpu iio memory reads and writes per iio stack *")
}

fn bundle(requester: Requester) -> Bundle {
    let directions = [("read", "Rd", 0x04), ("write", "Wr", 0x01)];
    let mut columns = vec![run_time()];
    let mut events = Variant::new("Ice Lake servers", chips(&[IceLakeX]));
    for port in [0, 2] {
        for ((verb, short, umask), (what, high)) in directions.into_iter().zip(requester.meanings) {
            let words = format!("port{port}_{verb}_words");
            let name = format!("{}.MEM_{}.PART{port}", requester.event, verb.to_uppercase());
            let config = requester.select | umask << 8 | 1 << (36 + port) | ALL_TRAFFIC_CLASSES;
            let event = Event::named(&name, "uncore_iio", config).on(requester.counters);
            events = events.bind(&words, event);
            let column = Column::new(
                &format!("port{port}_{verb}_bytes_per_second"),
                &format!("{} {short}/P{port}", requester.header),
                &format!("4 * {words} / duration_time"),
            );
            let about = format!("Bytes that {what} on port {port}, each second.");
            let column = column.unit("B/s").decimals(0).abbreviated();
            columns.push(column.about(&about).high(high));
        }
    }
    Bundle::default()
        .types([Kind::System])
        .rows(Rows::Box("IIO"))
        .lists_nics(true)
        .legend("* Bytes a second on ports 0 and 2, where x16 and x8 devices sit. Ports 1 and 3 are not counted.")
        .columns(columns)
        .variants([events])
}
