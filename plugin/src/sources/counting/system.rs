//! The rows of a system bundle, and the CPUs and uncore boxes that count for each.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::setup::Setup;
use crate::bundle::{Pmu, Rows};
use crate::counters::{Failure, Totals};
use crate::machine::Device;
use crate::snapshot::Instance;
use crate::sys::perf::Target;
use crate::sys::thread::lock;

/// A CPU, socket or box, or the whole machine.
pub(crate) struct SystemRow {
    name: String,
    core: usize,
    /// Each on one CPU or box.
    groups: Vec<SystemGroup>,
    totals: Mutex<Totals>,
}

struct SystemGroup {
    group: usize,
    /// Its index among the machine's.
    device: Option<usize>,
    cpu: u32,
}

pub(super) fn rows(setup: &Setup) -> Vec<SystemRow> {
    let machine = &setup.cores.machine;
    let mut rows = BTreeMap::new();
    for (index, core) in setup.cores.kinds.iter().enumerate() {
        let encoder = setup.cores.encoder(core);
        let is_own = |&cpu: &u32| {
            !setup.cores.is_hybrid || (encoder.cpu.pmu.iter()).all(|pmu| pmu.serves(cpu))
        };
        let own_cpus: Vec<_> = machine
            .processors
            .iter()
            .map(|p| p.number)
            .filter(is_own)
            .collect();
        let mut place = |cpu: u32, box_number: u32, group: Option<SystemGroup>| {
            let socket = machine
                .processor(cpu)
                .map_or(0, |processor| processor.socket);
            let (order, name) = match setup.bundle.rows {
                Rows::Cpu => ((cpu, 0), format!("cpu{cpu}")),
                Rows::Socket => ((socket, 0), format!("socket{socket}")),
                Rows::Box(label) => (
                    (socket, box_number),
                    format!("{label}{socket}/{box_number}"),
                ),
                Rows::Machine => ((0, 0), "all".into()),
            };
            let row = rows.entry((order, index)).or_insert_with(|| SystemRow {
                name,
                core: index,
                groups: Vec::new(),
                totals: Mutex::default(),
            });
            row.groups.extend(group);
        };
        // The rows keep their places when their events are missing.
        if setup.bundle.rows == Rows::Cpu && core.proven.plan.groups.is_empty() {
            own_cpus.iter().for_each(|&cpu| place(cpu, 0, None));
        }
        for (group, members) in core.proven.plan.groups.iter().enumerate() {
            let leader = &core.proven.plan.events[members[0]];
            let mut devices: Vec<Option<&Device>> =
                encoder.devices(leader).into_iter().map(Some).collect();
            devices.resize(devices.len().max(1), None);
            for device in devices {
                let box_number = match (&leader.pmu, device) {
                    (Pmu::Named(family), Some(device)) => device.box_number(family).unwrap_or(0),
                    _ => 0,
                };
                // An uncore box opened on any other CPU would be counted many times over.
                let cpus = device
                    .and_then(|device| device.cpumask.as_ref())
                    .unwrap_or(&own_cpus);
                let device = machine
                    .devices
                    .iter()
                    .position(|known| Some(known) == device);
                for &cpu in cpus {
                    place(cpu, box_number, Some(SystemGroup { group, device, cpu }));
                }
            }
        }
    }
    rows.into_values().collect()
}

impl SystemRow {
    pub fn descriptors(&self, setup: &Setup) -> usize {
        let groups = &setup.cores.kinds[self.core].proven.plan.groups;
        self.groups.iter().map(|own| groups[own.group].len()).sum()
    }

    pub fn open(&self, setup: &Setup) -> Result<(), Failure> {
        let core = &setup.cores.kinds[self.core];
        let plan = &core.proven.plan;
        let mut units = BTreeMap::new();
        for &SystemGroup { group, device, cpu } in &self.groups {
            let next = units.len() as u32;
            let unit = *units.entry((device, cpu)).or_insert(next);
            let device = device.map(|device| &setup.cores.machine.devices[device]);
            let opened = setup.cores.encoder(core).open(
                plan.events_of(group),
                device,
                Target::Cpu(cpu),
                false,
            )?;
            lock(&self.totals).add(opened, group, unit);
        }
        Ok(())
    }

    pub fn enable(&self) -> Result<(), Failure> {
        lock(&self.totals).enable()
    }

    pub fn clear(&self) {
        lock(&self.totals).clear();
    }

    pub fn close(&self) {
        lock(&self.totals).close();
    }

    pub fn instance(&self, seconds: f64) -> Instance {
        Instance {
            name: self.name.clone(),
            plan: self.core,
            seconds,
            readings: lock(&self.totals).readings(),
            ..Instance::default()
        }
    }
}
