//! `perfmon doctor`: what can be measured on this machine, and what would allow more.

mod bench;
mod counters;
mod expect;
mod page;
mod verify;
mod workload;

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use anyhow::{Context, Result};
use perfmon_plugin::internal::{BundleInfo, Machine, Permissions, PmuHold, Reason};
use perfmon_plugin::{Error, Perfmon};

use crate::client::Host;
use crate::process::Process;
use crate::{live, output};
use page::{Page, or_none};

const FOR_OTHER_CPUS: &str = "these are for other CPUs, which `perfmon show bundle NAME` names. \
                              `perfmon load metrics` takes this CPU's metrics from its vendor";

#[derive(clap::Args)]
pub struct Args {
    /// Run known work through every bundle, in this process, and print pass or fail for each
    #[arg(long)]
    verify: bool,
}

pub fn run(args: &Args, host: &Host) -> Result<ExitCode> {
    // It opens events before it has made an instance.
    perfmon_plugin::internal::try_filters();
    let machine = Machine::detect();
    let own = Perfmon::for_machine(perfmon_bundles::registry()?, machine.clone());
    let mut hold = PmuHold::default();
    hold.take();
    if args.verify {
        let bundles = live::bundles(|line| own.command(line))?;
        return Ok(match verify::run(&machine, &bundles)? {
            true => ExitCode::SUCCESS,
            false => ExitCode::FAILURE,
        });
    }
    let client = match host.connect() {
        Err(error) if !matches!(host, Host::Usual) => return Err(error.into()),
        client => client,
    };
    let mut page = Page::default();
    page.machine(&machine)?;
    let mut incomplete = BTreeSet::new();
    for cpu in &machine.cpus {
        incomplete.extend(counters::examine(&mut page, &machine, cpu));
    }
    let path = host
        .named()
        .map_or_else(perfmon_plugin::socket::default_path, Into::into);
    match client {
        Ok(mut client) => {
            let process = client
                .host_process()
                .and_then(|pid| Process::open(pid).ok());
            let whose = match process.filter(|_| host.named().is_none()) {
                Some(process) => format!("the host {process}"),
                None => format!("the host at {}", path.display()),
            };
            page.process(&whose, &incomplete, |line| client.command(line))?;
        }
        Err(error) => {
            let whose = match path.exists() {
                true => format!("this process, since the host cannot be asked: {error}"),
                false => format!("this process (there is no host at {})", path.display()),
            };
            page.process(&whose, &incomplete, |line| own.command(line))?;
        }
    }
    output::print(&page.0)?;
    Ok(ExitCode::SUCCESS)
}

impl Page {
    fn machine(&mut self, machine: &Machine) -> Result<()> {
        let registry = perfmon_bundles::registry()?;
        self.heading("Machine");
        for cpu in &machine.cpus {
            let (name, smt) = (registry.model(cpu).name, on_or_off(Some(cpu.smt)));
            self.item("CPU", &format!("{name} ({}), SMT {smt}", cpu.id));
        }
        let guest = match machine.hypervisor {
            Some(hypervisor) => format!("yes, a guest of {hypervisor}"),
            None => "no, unless its hypervisor hides itself".into(),
        };
        self.item("Virtual machine", &guest);
        let (cpus, sockets) = (machine.processors.len(), machine.sockets().len());
        let plural = if sockets == 1 { "" } else { "s" };
        self.item(
            "Logical CPUs",
            &format!("{cpus}, in {sockets} socket{plural}"),
        );
        let mut families = BTreeMap::<&str, Vec<&str>>::new();
        for device in &machine.devices {
            let stem = device.name.trim_end_matches(char::is_numeric);
            let family = stem.strip_suffix('_').unwrap_or(&device.name);
            families.entry(family).or_default().push(&device.name);
        }
        let families = families.iter().map(|(family, names)| match names[..] {
            [name] => name.into(),
            _ => format!("{family} ({} boxes)", names.len()),
        });
        self.item("PMUs", &or_none(families.collect()));
        Ok(())
    }

    /// What the process that answers `ask` may do.
    fn process(
        &mut self,
        whose: &str,
        incomplete: &BTreeSet<String>,
        mut ask: impl FnMut(&str) -> Result<String, Error>,
    ) -> Result<()> {
        let permissions = serde_json::from_str(&ask("show perfmon permissions")?);
        self.heading(&format!("Permissions of {whose}"));
        self.permissions(&permissions.context("cannot read the host's permissions")?);
        self.bundles(&live::bundles(ask)?, incomplete);
        Ok(())
    }

    fn permissions(&mut self, of: &Permissions) {
        self.item("Process", &format!("{}, user {}", of.pid, of.uid));
        let paranoia = of.perf_event_paranoid.map(|level| {
            let allowed = match level {
                ..=0 => "whole CPUs",
                1 => "its own threads, the kernel included",
                2 => "its own threads in user mode",
                _ => "nothing",
            };
            format!("{level}: a process with no capability may count {allowed}")
        });
        self.item(
            "perf_event_paranoid",
            paranoia.as_deref().unwrap_or("not known"),
        );
        let capabilities = [
            (of.cap_perfmon, "CAP_PERFMON"),
            (of.cap_sys_admin, "CAP_SYS_ADMIN"),
        ];
        let held = capabilities.iter().filter(|(is_held, _)| *is_held);
        self.item(
            "Capabilities",
            &or_none(held.map(|(_, name)| name.to_string()).collect()),
        );
        self.item(
            "Seccomp",
            if of.seccomp {
                "a filter is in force"
            } else {
                "no filter"
            },
        );
        let watchdog = match of.nmi_watchdog {
            Some(true) => "on: it holds a counter, which `sysctl kernel.nmi_watchdog=0` frees",
            other => on_or_off(other),
        };
        self.item("NMI watchdog", watchdog);
        let known = |number: Option<u64>| number.map_or("?".into(), |n| n.to_string());
        let limit = |limit: Option<u64>, unit| match limit {
            Some(limit) => format!("limit {limit}{unit}"),
            None => "no limit".into(),
        };
        let descriptors = format!(
            "{} open, {}; a run takes one for each event on each worker",
            known(of.descriptors_open),
            limit(of.descriptor_limit, ""),
        );
        self.item("Descriptors", &descriptors);
        let memory = format!(
            "{}, after perf_event_mlock_kb of {} KiB a CPU; an event takes a page",
            limit(of.locked_memory_limit.map(|bytes| bytes / 1024), " KiB"),
            known(of.perf_event_mlock_kb),
        );
        self.item("Locked memory", &memory);
    }

    fn bundles(&mut self, bundles: &[BundleInfo], incomplete: &BTreeSet<String>) {
        let mut by_obstacle = BTreeMap::<Option<&str>, Vec<String>>::new();
        for bundle in bundles
            .iter()
            .filter(|bundle| !incomplete.contains(&bundle.name))
        {
            // No setting would help a bundle for other CPUs, so its other obstacles do not matter.
            let obstacle = match bundle
                .causes
                .iter()
                .any(|cause| cause.reason == Reason::OtherCpu)
            {
                true => Some(FOR_OTHER_CPUS),
                false => bundle.unavailable.as_deref(),
            };
            by_obstacle
                .entry(obstacle)
                .or_default()
                .push(bundle.name.clone());
        }
        self.heading("Bundles that run here");
        self.line(
            &or_none(by_obstacle.remove(&None).unwrap_or_default()),
            2,
            0,
        );
        if !incomplete.is_empty() {
            self.heading("Bundles that start, but show `-` for the events that are filtered");
            self.line(&or_none(incomplete.iter().cloned().collect()), 2, 0);
        }
        if !by_obstacle.is_empty() {
            self.heading("Bundles that do not, and the smallest fix");
        }
        let mut groups: Vec<_> = by_obstacle.into_iter().collect();
        groups.sort_by_key(|&(obstacle, _)| obstacle == Some(FOR_OTHER_CPUS));
        for (obstacle, names) in groups {
            self.line(&names.join(", "), 2, 0);
            self.line(obstacle.unwrap_or_default(), 6, 0);
        }
    }
}

fn on_or_off(is_on: Option<bool>) -> &'static str {
    is_on.map_or("not known", |is_on| if is_on { "on" } else { "off" })
}
