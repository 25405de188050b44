//! The CPUs and PMUs of a whole machine, from `/proc/cpuinfo` and sysfs.

use std::collections::BTreeSet;
use std::path::Path;

use super::cpu::{CoreKind, Cpu};
use super::cpu_id::CpuId;
use super::cpuinfo;
use super::device::Device;
use super::files::{number, read};
use super::hypervisor::Hypervisor;
use super::topology::{self, CPUS, Processor};

/// The CPUs and PMUs of a machine.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Machine {
    /// Each kind of core; at least one.
    pub cpus: Vec<Cpu>,
    /// The logical CPUs that are online.
    pub processors: Vec<Processor>,
    /// Every PMU in sysfs.
    pub devices: Vec<Device>,
    /// Whether it is only described, and so taken to have each PMU that is asked for.
    pub is_described: bool,
    /// What it is a guest of.
    pub hypervisor: Option<Hypervisor>,
}

impl Machine {
    /// The machine that this process runs on.
    pub fn detect() -> Self {
        let cpuinfo = read("/proc/cpuinfo").unwrap_or_default();
        let processors = topology::processors();
        let devices = Device::all();
        let cores: Vec<_> = devices.iter().filter(|pmu| pmu.is_core()).collect();
        let cpu = |pmu: Option<&Device>| {
            let serves = |number| pmu.is_none_or(|pmu| pmu.serves(number));
            let threads = || processors.iter().filter(|p| serves(p.number));
            let distinct: BTreeSet<_> = threads().map(|p| (p.socket, p.core)).collect();
            // Only Arm's kinds of core differ in their ids.
            let midr = threads().next().and_then(|p| topology::midr(p.number));
            Cpu {
                id: midr.map_or_else(|| cpuinfo::cpu_id(&cpuinfo), |midr| CpuId::Arm { midr }),
                kind: match pmu.map(|pmu| pmu.name.as_str()) {
                    Some("cpu_core") => CoreKind::Performance,
                    Some("cpu_atom") => CoreKind::Efficient,
                    Some(name) if cores.len() > 1 => CoreKind::Other(name.into()),
                    _ => CoreKind::Uniform,
                },
                smt: distinct.len() < threads().count(),
                pmu: pmu.cloned(),
            }
        };
        let mut cpus: Vec<_> = cores.iter().map(|pmu| cpu(Some(pmu))).collect();
        cpus.sort_by(|a, b| a.kind.cmp(&b.kind));
        if cpus.is_empty() {
            cpus.push(cpu(None));
        }
        Self {
            cpus,
            processors,
            devices,
            is_described: false,
            hypervisor: Hypervisor::detect(&cpuinfo),
        }
    }

    /// The PMU called `name`, or each of its numbered boxes.
    pub fn devices_named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Device> {
        (self.devices.iter()).filter(move |device| device.box_number(name).is_some())
    }

    /// Says who keeps `what` from this machine, although its CPU has it.
    pub(crate) fn lacks(&self, what: &str) -> String {
        match self.hypervisor {
            Some(_) => format!("the hypervisor does not give this guest {what}"),
            None => format!("this kernel does not offer {what}"),
        }
    }

    /// The sockets that have a CPU online.
    pub fn sockets(&self) -> BTreeSet<u32> {
        self.processors.iter().map(|p| p.socket).collect()
    }

    /// The logical CPU of this number.
    pub fn processor(&self, number: u32) -> Option<&Processor> {
        self.processors.iter().find(|p| p.number == number)
    }

    /// The other hardware threads of a logical CPU's core.
    pub fn siblings(&self, number: u32) -> Vec<u32> {
        let place = self.processor(number).map(|p| (p.socket, p.core));
        let on_core = (self.processors.iter()).filter(|p| Some((p.socket, p.core)) == place);
        on_core.map(|p| p.number).filter(|&n| n != number).collect()
    }

    /// The NUMA node of a logical CPU.
    pub fn numa_node(&self, number: u32) -> Option<u32> {
        let entries = std::fs::read_dir(format!("{CPUS}/cpu{number}")).ok()?;
        entries.flatten().find_map(|entry| {
            let name = entry.file_name();
            name.to_str()?.strip_prefix("node")?.parse().ok()
        })
    }

    /// The value of one of perf's literals, such as `smt_on`, for a run on `cpu`.
    pub fn literal(&self, name: &str, cpu: &Cpu, is_system_wide: bool) -> Option<f64> {
        let cores: BTreeSet<_> = self.processors.iter().map(|p| (p.socket, p.core)).collect();
        let die = |p: &Processor| read(format!("{CPUS}/cpu{}/topology/die_id", p.number));
        Some(match name.to_lowercase().as_str() {
            "smt_on" => f64::from(cpu.smt),
            "core_wide" => f64::from(is_system_wide),
            "num_cpus" | "num_cpus_online" => self.processors.len() as f64,
            "num_cores" => cores.len() as f64,
            "num_packages" => self.sockets().len() as f64,
            "num_dies" => {
                let dies = self.processors.iter().map(|p| (p.socket, die(p)));
                dies.collect::<BTreeSet<_>>().len() as f64
            }
            "has_pmem" => f64::from(Path::new("/sys/firmware/acpi/tables/NFIT").exists()),
            "system_tsc_freq" => crate::clock::ticks_per_second(),
            "slots" => {
                let slots = number(&cpu.pmu.as_ref()?.file("caps/slots")?);
                slots.filter(|&slots| slots > 0)? as f64
            }
            _ => return None,
        })
    }
}
