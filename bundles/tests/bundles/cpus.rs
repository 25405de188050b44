//! One CPU of each generation, and the way to plan a bundle for it.

use std::sync::LazyLock;

use perfmon_plugin::Error;
use perfmon_plugin::bundle::{Bundle, Kind, Registry};
use perfmon_plugin::internal::Machine;
use perfmon_plugin::internal::plan::Planner;
use perfmon_plugin::machine::{CoreKind, Cpu};

pub static REGISTRY: LazyLock<Registry> = LazyLock::new(|| perfmon_bundles::registry().unwrap());

/// Intel's big cores, its Atom cores, AMD, other x86 CPUs, Arm and POWER, as [`cpu`] takes them.
pub const FAMILIES: [&str; 6] = [
    "6-2D 6-3E 6-3F 6-4F 6-56 6-5E 6-55-4 6-55-7 6-7E 6-6A 6-8C 6-A7 6-8F 6-CF 6-AD \
     6-D7 6-97/P 6-AA/P 6-BD/P 6-C6/P 6-CC/P 19-1 18-1/P",
    "6-5F 6-86 6-96 6-BE 6-97/E 6-AF 6-B6 6-AA/E 6-BD/E 6-C6/E 6-DD 6-CC/E 18-1/E",
    "HygonGenuine-24-0 23-1 23-31 25-1 25-11 26-2 26-50",
    "GenuineIntel-21-42 AuthenticAMD-27-1 HygonGenuine-24-4",
    "0x410fd0c0 0x410fd400 0x410fd493 0x410fd4f0 0x410fd8e0 0x410fd840 0xc00fac30 0xc00fac40 0x410fd080",
    "0x004e1202 0x00800200 0x00820200",
];

/// Those, and the ones whose formulas or counters differ within a generation.
pub fn all() -> impl Iterator<Item = &'static str> {
    let others = "6-55-4/alone 6-2D/alone 6-C5/low-power 0x410fd490";
    FAMILIES
        .into_iter()
        .chain([others])
        .flat_map(str::split_whitespace)
}

/// perf's id, in which a family up to 19 implies Intel and one from 23 to 26 AMD. After a slash
/// comes the kind of core, or `alone` for SMT off.
pub fn cpu(short: &str) -> Cpu {
    let (id, suffix) = short.split_once('/').unwrap_or((short, ""));
    let vendor = match id.split('-').next().unwrap().parse() {
        Ok(..=19) => "GenuineIntel-",
        Ok(23..=26u32) => "AuthenticAMD-",
        _ => "",
    };
    let (kind, smt) = match suffix {
        "" => (CoreKind::Uniform, true),
        "alone" => (CoreKind::Uniform, false),
        "P" => (CoreKind::Performance, true),
        "E" => (CoreKind::Efficient, false),
        "low-power" => (CoreKind::Other("cpu_lowpower".into()), false),
        other => panic!("no kind of core is called {other}"),
    };
    Cpu::described(format!("{vendor}{id}").parse().unwrap(), kind, smt)
}

pub fn bundle(name: &str) -> &'static Bundle {
    REGISTRY.get(name).expect(name)
}

pub fn planner_as(bundle: &Bundle, kind: Kind, short: &str) -> Result<Planner, Error> {
    let cpu = cpu(short);
    let machine = Machine::described(cpu.id.clone(), &REGISTRY);
    Planner::new(bundle, kind, &machine, &cpu, &REGISTRY)
}

pub fn planner(bundle: &Bundle, short: &str) -> Result<Planner, Error> {
    planner_as(bundle, bundle.types[0], short)
}

/// Each bundle, in each of its types, on each CPU that offers it.
pub fn offers() -> impl Iterator<Item = (&'static str, &'static str, Planner)> {
    REGISTRY.bundles().flat_map(|bundle| {
        let runs = all().flat_map(|cpu| bundle.types.iter().map(move |&kind| (cpu, kind)));
        runs.filter_map(|(cpu, kind)| {
            Some((&*bundle.name, cpu, planner_as(bundle, kind, cpu).ok()?))
        })
    })
}
