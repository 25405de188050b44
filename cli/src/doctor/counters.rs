//! What one kind of core can really count, found by counting.

use std::collections::BTreeSet;

use anyhow::Result;
use perfmon_plugin::internal::Machine;
use perfmon_plugin::internal::plan::PmuFaults;
use perfmon_plugin::machine::{Cpu, CpuId};

use super::bench::{self, Bench};
use super::expect::{self, Verdict};
use super::page::{Page, or_none};

/// Adds its section to the page. Returns the bundles that lose figures to a filter of events.
pub fn examine(page: &mut Page, machine: &Machine, cpu: &Cpu) -> BTreeSet<String> {
    let kind = match machine.cpus.len() {
        1 => String::new(),
        _ => format!(" of a {}", cpu.kind),
    };
    page.heading(&format!("Counters{kind}, as this process finds them"));
    let tried = bench::with_bench(machine, cpu, |bench| {
        let incomplete = hardware(page, bench).unwrap_or_else(|error| {
            page.item("Hardware counters", &format!("none to use: {error:#}"));
            BTreeSet::new()
        });
        for (name, bundle) in [("Software events", "page-faults"), ("Clock", "runtime")] {
            let text = match bench.read_cost(bundle) {
                Ok((_, ns)) => format!("{ns:.0} ns for each measured dispatch ({bundle})"),
                Err(error) => format!("none to use: {error:#}"),
            };
            page.item(name, &text);
        }
        Ok(incomplete)
    });
    tried.unwrap_or_else(|error| {
        page.item("Not tried", &format!("{error:#}"));
        BTreeSet::new()
    })
}

fn hardware(page: &mut Page, bench: &mut Bench) -> Result<BTreeSet<String>> {
    let (method, ns) = bench.read_cost("inst-and-clock")?;
    let free = match bench.free_counters() {
        Ok((free, all)) if free == all => format!("{free} of {all} general counters"),
        Ok((free, all)) => format!(
            "{free} of {all} general counters. The watchdog, a profiler or the hypervisor \
             has the rest, so large bundles take more groups"
        ),
        Err(error) => format!("not known: {error:#}"),
    };
    page.item("Free counters", &free);
    let faults = bench.faults()?;
    topdown_counters(page, bench, faults);

    let cost = format!("{ns:.0} ns for each measured dispatch (inst-and-clock)");
    if method == "read" {
        let fix = user_read_fix(bench.cpu);
        page.item(
            "User-space reads",
            &format!("no: read(2) takes {cost}. {fix}"),
        );
    } else {
        page.item("User-space reads", &format!("yes: {method} takes {cost}"));
        let traps = match bench.reads_trap()? {
            true => "yes, to judge by their time. Keep to a budget: `every 1` would be slow",
            false => "no",
        };
        page.item("Reads trap", traps);
    }

    let [check, ..] = &expect::OF_THE_PMU;
    let counted = match check.judge(&bench.run(check.bundle, &[check.workload])?) {
        Verdict::Pass(seen) => format!("pass: instructions a lap: {seen}"),
        Verdict::Fail(seen) | Verdict::Skip(seen) => format!(
            "FAIL: the PMU miscounts, so trust no bundle that uses it. Instructions a lap: {seen}"
        ),
    };
    page.item("Counted loop", &counted);

    let (counting, silent) = bench.try_events()?;
    let lacks_events = !silent.is_empty();
    page.item("Events that count", &or_none(counting));
    page.item("Events stuck at 0", &or_none(silent));
    if faults.filters_events {
        let text = "yes, which is a hypervisor's doing. A figure that rests on a 0 shows `-`";
        page.item("Events are filtered", text);
    }
    if let Some(hypervisor) = bench.machine.hypervisor {
        let wish = match lacks_events {
            true => format!("for the other events: {}", hypervisor.remedy()),
            false => "for nothing: these events all count".into(),
        };
        let text = format!("{wish}. The uncore's counters take bare metal");
        page.item("Ask the hypervisor", &text);
    }
    match faults.filters_events {
        true => bench.incomplete_bundles(),
        false => Ok(BTreeSet::new()),
    }
}

/// For a CPU whose design has a slots counter and a top-down register.
fn topdown_counters(page: &mut Page, bench: &Bench, faults: PmuFaults) {
    let cpu = bench.cpu;
    let designed = Cpu::described(cpu.id.clone(), cpu.kind.clone(), cpu.smt);
    let is_listed = bench.registry.model(cpu).slots.is_some();
    if !is_listed && bench.registry.model(&designed).slots.is_none() {
        return;
    }
    let keeper = match bench.machine.hypervisor {
        Some(_) => "the hypervisor",
        None => "this kernel",
    };
    for (name, is_faulty) in [
        ("Slots counter", faults.lacks_slots_counter),
        ("Top-down register", faults.lacks_topdown_register),
    ] {
        let absence = match is_listed {
            true if faults.is_slots_counter_busy => Some("something else seems to hold it".into()),
            true => is_faulty.then(|| format!("it is listed, but {keeper} does not provide it")),
            false => Some(format!("{keeper} does not offer it")),
        };
        let text = absence.map(|why| format!("no: {why}. Ordinary events take its place"));
        page.item(name, text.as_deref().unwrap_or("yes"));
    }
}

fn user_read_fix(cpu: &Cpu) -> String {
    match (&cpu.id, &cpu.pmu) {
        (CpuId::X86 { .. }, Some(pmu)) if pmu.file("rdpmc").as_deref() == Some("0") => {
            format!(
                "To allow them, write 1 to {}",
                pmu.path().join("rdpmc").display()
            )
        }
        _ if cfg!(target_arch = "aarch64") => {
            "To allow them, from Linux 5.17 on, run `sysctl kernel.perf_user_access=1`".into()
        }
        _ => "This CPU or its kernel does not offer them".into(),
    }
}
