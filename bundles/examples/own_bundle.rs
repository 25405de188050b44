//! A Rust host that adds a bundle of its own to the built-in ones.
//!
//!     cargo run --example own_bundle

use perfmon_plugin::bundle::{Column, Event, Kind};
use perfmon_plugin::{Error, Perfmon};

perfmon_plugin::bundle! {
    fn fresh_memory() {
        name: "fresh-memory",
        title: "memory touched for the first time",
        types: [Kind::Node],
        columns: [
            Column::new("packets", "Packets", "packets").decimals(0),
            Column::new("pages_per_call", "Pages/Call", "faults / calls")
                .about("Pages that the kernel had to supply, for each call.")
                .high("The node allocates on the fast path."),
        ],
    }
    on "any CPU" if |_| true => {
        faults = Event::software("page-faults", 2),
    }
}

fn main() -> Result<(), Error> {
    let mut registry = perfmon_bundles::registry()?;
    registry.add(fresh_memory())?;
    let perfmon = Perfmon::new(registry);
    let reuse = perfmon.register_node("reuse")?;
    let hoard = perfmon.register_node("hoard")?;
    let mut worker = perfmon.attach_worker("w0")?;

    let (mut buffer, mut kept) = (vec![1u8; 1 << 16], Vec::new());
    perfmon.command("perfmon start bundle fresh-memory every 1")?;
    for round in 0..200 {
        worker.begin(reuse);
        std::hint::black_box(&mut buffer).fill(round);
        worker.end(32);

        worker.begin(hoard);
        kept.push(buffer.clone());
        worker.end(32);
    }
    perfmon.command("perfmon stop")?;
    print!("{}", perfmon.command("show perfmon statistics")?);
    Ok(())
}
