//! Loads every model of a kernel's `pmu-events/arch`, plans each metric, and compares the built-in
//! event codes with the tree's. It is outside CI, since the tree is not part of this project.
//!
//! `cargo run --release -p perfmon-tests --bin check_tree -- PATH [--intel LISTS]`

mod codes;
mod intel;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::{Command, ExitCode};

use perfmon_plugin::bundle::{Kind, Registry};
use perfmon_plugin::internal::Machine;
use perfmon_plugin::internal::catalog::Catalog;
use perfmon_plugin::internal::plan::Planner;
use regex_lite::Regex;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const MOST_MILLISECONDS: f64 = 200.0;
const MOST_MEBIBYTES: f64 = 64.0;
const LEAST_SHARE: f64 = 0.95;

/// Each model's folder, with the CPU ids that its rows are the first to match.
fn models(tree: &Path) -> Result<BTreeMap<String, Vec<String>>> {
    let mut unclaimed: Vec<_> = (0x40..0x90).map(|v| format!("{:#010x}", v << 16)).collect();
    let families = [
        "GenuineIntel-6",
        "GenuineIntel-18",
        "AuthenticAMD-23",
        "AuthenticAMD-25",
        "AuthenticAMD-26",
    ];
    for (family, model) in families.iter().flat_map(|f| (0..256).map(move |m| (f, m))) {
        unclaimed.extend([4, 7].map(|stepping| format!("{family}-{model:X}-{stepping}")));
    }
    let mut models = BTreeMap::<_, Vec<_>>::new();
    for arch in ["x86", "arm64", "powerpc"] {
        let map = std::fs::read_to_string(tree.join(arch).join("mapfile.csv"))?;
        for row in map.lines().skip(1).filter(|row| !row.starts_with('#')) {
            let [pattern, _, folder, ..] = row.split(',').collect::<Vec<_>>()[..] else {
                continue;
            };
            let ids = models.entry(format!("{arch}/{folder}")).or_default();
            let regex = Regex::new(&format!("^(?:{pattern})(-[0-9A-F])?$"))?;
            ids.extend(unclaimed.extract_if(.., |id| regex.is_match(id)));
            let is_one_id = arch != "x86" && !pattern.contains('[');
            ids.extend(is_one_id.then(|| pattern.into()));
        }
    }
    Ok(models)
}

/// The time and the peak memory of a process that only loads, at the best of three tries.
fn cost(tree: &str, id: &str) -> Result<[f64; 2]> {
    let mut best = [f64::MAX; 2];
    for _ in 0..3 {
        let output = Command::new(std::env::current_exe()?)
            .args([tree, id])
            .output()?;
        for (best, figure) in best
            .iter_mut()
            .zip(str::from_utf8(&output.stdout)?.split(' '))
        {
            *best = best.min(figure.trim().parse()?);
        }
    }
    Ok(best)
}

/// This thread's time on a CPU, which other programs do not add to.
fn cpu_milliseconds() -> f64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the call only writes to `time`, which outlives it.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 * 1e3 + time.tv_nsec as f64 / 1e6
}

fn print_own_cost(tree: &str, id: &str, registry: &Registry) -> Result<()> {
    let machine = Machine::described(id.parse()?, registry);
    let start = cpu_milliseconds();
    Catalog::load(tree.as_ref(), &machine, registry, None)?.bundles();
    let milliseconds = cpu_milliseconds() - start;
    let status = std::fs::read_to_string("/proc/self/status")?;
    let mut words = status
        .split_whitespace()
        .skip_while(|word| *word != "VmHWM:");
    let kibibytes: f64 = words.nth(1).ok_or("no VmHWM")?.parse()?;
    println!("{milliseconds} {}", kibibytes / 1024.0);
    Ok(())
}

/// How many metrics could be planned and how many there are: the core's, then the others.
type Tally = [[usize; 2]; 2];

fn plan_all(
    catalog: &Catalog,
    machine: &Machine,
    registry: &Registry,
) -> (Tally, BTreeMap<String, usize>) {
    let bundles = catalog.bundles();
    let (mut tally, mut reasons) = (Tally::default(), BTreeMap::new());
    for metric in catalog.metrics() {
        let plan = || -> Result<()> {
            let bundle = bundles
                .iter()
                .find(|b| b.name.eq_ignore_ascii_case(&metric.name));
            let cpu = machine.cpus.iter().find(|cpu| cpu.kind == metric.core);
            let (bundle, cpu) = bundle.zip(cpu).ok_or("it has no bundle")?;
            let kind = [Kind::Node, Kind::System][usize::from(metric.is_system_wide)];
            let plan = Planner::new(bundle, kind, machine, cpu, registry)?.plan()?;
            let mut columns = plan.definition.columns.iter();
            let column = columns.find(|c| c.name.eq_ignore_ascii_case(&metric.name));
            plan.definition
                .compile(&column.ok_or("it has no column")?.formula)?;
            Ok(())
        };
        let [planned, all] = &mut tally[usize::from(metric.is_system_wide)];
        *all += 1;
        match plan() {
            Ok(()) => *planned += 1,
            Err(reason) => *reasons.entry(kind_of(&reason.to_string())).or_default() += 1,
        }
    }
    (tally, reasons)
}

/// A reason without the metric's name and place, so that like ones count together.
fn kind_of(reason: &str) -> String {
    let kinds = [
        "retire latency",
        "for each chip or core",
        "this machine lacks what",
    ];
    let rest = reason.split_once(": ").map_or(reason, |(_, rest)| rest);
    let kind = kinds.into_iter().find(|kind| reason.contains(kind));
    kind.or(rest.split([';', ':']).next())
        .unwrap_or(rest)
        .into()
}

fn check(tree: &str, registry: &Registry) -> Result<bool> {
    let (mut total, mut passes) = (Tally::default(), true);
    let mut verdicts = BTreeMap::<_, BTreeSet<_>>::new();
    println!(
        "{:30}{:>7}{:>7}  planned: core, uncore",
        "model", "ms", "MiB"
    );
    for (folder, ids) in models(tree.as_ref())? {
        let mut generations = BTreeSet::new();
        for id in &ids {
            let machine = Machine::described(id.parse()?, registry);
            if !generations.insert(registry.model(&machine.cpus[0]).name) {
                continue;
            }
            let catalog = Catalog::load(tree.as_ref(), &machine, registry, None)?;
            if !catalog.summary().sources[0].ends_with(&folder) {
                return Err(format!("{id} did not load {folder}").into());
            }
            for (verdict, event) in codes::compare(&catalog, &machine, registry, &folder) {
                verdicts
                    .entry(verdict)
                    .or_default()
                    .insert((event, folder.clone()));
            }
            if generations.len() > 1 {
                continue;
            }
            let [time, memory] = cost(tree, id)?;
            passes &= time < MOST_MILLISECONDS && memory < MOST_MEBIBYTES;
            let (tally, reasons) = plan_all(&catalog, &machine, registry);
            let [core, uncore] = tally.map(|[planned, all]| format!("{planned}/{all}"));
            println!("{folder:30}{time:7.1}{memory:7.1}  {core:>9}{uncore:>9}");
            for (reason, count) in reasons {
                println!("    {count:3} {reason}");
            }
            for (sum, part) in total
                .as_flattened_mut()
                .iter_mut()
                .zip(tally.as_flattened())
            {
                *sum += part;
            }
        }
        if ids.is_empty() {
            return Err(format!("no CPU id that this check tries leads to {folder}").into());
        }
    }
    let [core, uncore] = total.map(|[planned, all]| (planned, all, planned as f64 / all as f64));
    for (name, (planned, all, share)) in [("core", core), ("uncore", uncore)] {
        println!("{name} metrics: {planned} of {all}, {:.1}%", 100.0 * share);
    }
    for (verdict, events) in &verdicts {
        println!("built-in events, {verdict}: {}", events.len());
        passes &= !verdict.starts_with("DIFFERENT");
        let mut folders = BTreeMap::<_, Vec<&str>>::new();
        for (event, folder) in events.iter().filter(|_| !verdict.starts_with("equal")) {
            folders
                .entry(event)
                .or_default()
                .extend(folder.rsplit('/').next());
        }
        for (event, folders) in folders {
            println!("    {event}: {}", folders.join(" "));
        }
    }
    Ok(passes && core.2 >= LEAST_SHARE)
}

fn main() -> Result<ExitCode> {
    let registry = perfmon_bundles::registry()?;
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [tree] if check(tree, &registry)? => println!("passed"),
        [_] => return Err("a figure is past its limit, or a code differs".into()),
        [tree, option, lists] if option == "--intel" => intel::compare(tree, lists, &registry)?,
        [tree, id] => print_own_cost(tree, id, &registry)?,
        _ => return Err("give the path of a kernel's tools/perf/pmu-events/arch".into()),
    }
    Ok(ExitCode::SUCCESS)
}
