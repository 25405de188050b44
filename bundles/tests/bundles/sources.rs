//! The source that the list of bundles gives each, on every CPU.

use perfmon_plugin::Perfmon;
use perfmon_plugin::internal::Machine;

use crate::cpus::{FAMILIES, REGISTRY, cpu};

fn own_core(id: &str) -> &'static str {
    match id {
        _ if id.starts_with("GenuineIntel") => "intel-core",
        _ if id.starts_with("AuthenticAMD") || id.starts_with("Hygon") => "amd-core",
        _ if id.len() == "0x00800200".len() => "power",
        _ => "arm",
    }
}

fn expected(bundle: &str, core: &'static str) -> &'static str {
    match bundle {
        "runtime" => "clock",
        "page-faults" | "context-switches" => "linux",
        "idle" if core.ends_with("-core") => "msr",
        "idle" => "clock",
        "inst-and-clock" | "branch-mispred" | "cache-hierarchy" => core,
        "topdown" | "topdown-level1" => core,
        "memory-bandwidth" if core == "amd-core" => "amd-uncore",
        "memory-bandwidth" | "miss-latency" => "intel-uncore",
        "iio-bandwidth-cpu" | "iio-bandwidth-pci" => "intel-uncore",
        "load-blocks" | "power-licensing" => "intel-core",
        "swpf" => "amd-core",
        "branch-pred" | "memory-access" | "stall" => "arm",
        _ if bundle.starts_with("td-") => "intel-core",
        _ if bundle.starts_with("cache-") => "arm",
        _ if bundle.starts_with("power10-") => "power",
        _ => panic!("no source is expected of {bundle}"),
    }
}

#[test]
fn each_bundle_has_its_own_source_on_every_cpu() {
    for short in FAMILIES.into_iter().flat_map(str::split_whitespace) {
        let id = cpu(short).id;
        let core = own_core(&id.to_string());
        let perfmon = Perfmon::for_machine(REGISTRY.clone(), Machine::described(id, &REGISTRY));
        let list = perfmon.command("show perfmon bundle").unwrap();
        for bundle in REGISTRY.bundles() {
            let mut rows = list
                .lines()
                .map(|line| Vec::from_iter(line.split_whitespace()));
            let row = rows
                .find(|row| row.first() == Some(&&*bundle.name))
                .unwrap();
            assert_eq!(
                row[2],
                expected(&bundle.name, core),
                "{} on {short}",
                bundle.name
            );
        }
    }
}
