//! A machine's description, and the files that follow from it.

use super::pmu::Pmu;
use super::{Cpu, Host, Rig, uncore};

/// A machine to model. It has four CPUs, or two if it is hybrid, and CPU `c` is in socket
/// `c % sockets`. Threads really run on CPUs 0 and 1.
pub struct Machine {
    cpu: Cpu,
    sockets: u32,
    smt: bool,
    watchdog: bool,
    rdpmc: bool,
    core_pmu: bool,
    is_guest: bool,
    has_slots_counter: bool,
    /// In a container with this CPU alone, which `/proc/cpuinfo` calls 0.
    container_cpu: Option<u32>,
    paranoid: i32,
    pub(super) privileged: bool,
    /// The start of a PMU's name, and the rest of a `rate` line.
    rates: Vec<(String, String)>,
    settings: Vec<String>,
}

/// What a thread that is no worker counts in a second, unless a test sets another rate: instructions,
/// each vendor's issued or retired operations, the slots, and their four shares.
const ORDINARY_WORK: [(u64, f64); 10] = [
    (0x00c0, 4e9),
    (0x010e, 5e9),
    (0x01ae, 5e9),
    (0x000e, 5e9),
    (0x00c1, 5e9),
    (0x0400, 1e10),
    (0x8000, 4e9),
    (0x8100, 1e9),
    (0x8200, 2e9),
    (0x8300, 3e9),
];

fn list(cpus: impl Iterator<Item = u32>) -> String {
    let cpus: Vec<u32> = cpus.collect();
    let ranges = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    ranges.collect::<Vec<_>>().join(",")
}

impl Machine {
    /// One socket, no SMT, no watchdog, and a privileged user.
    pub fn new(cpu: Cpu) -> Self {
        Self {
            cpu,
            sockets: 1,
            smt: false,
            watchdog: false,
            rdpmc: true,
            core_pmu: true,
            is_guest: false,
            has_slots_counter: true,
            container_cpu: None,
            paranoid: 2,
            privileged: true,
            rates: Vec::new(),
            settings: Vec::new(),
        }
    }

    /// One socket or two.
    pub fn sockets(self, sockets: u32) -> Self {
        Self { sockets, ..self }
    }

    /// CPUs `c` and `c + 2` share a core.
    pub fn smt(self) -> Self {
        Self { smt: true, ..self }
    }

    /// The NMI watchdog holds a counter: the fixed one for cycles on Intel, one of six on AMD.
    pub fn watchdog(mut self) -> Self {
        self.watchdog = true;
        let counter: u64 = if self.cpu.is_amd() { 1 } else { 1 << 33 };
        self.set(&format!("held {counter}"))
    }

    /// User-space reads are switched off.
    pub fn without_rdpmc(mut self) -> Self {
        self.rdpmc = false;
        self
    }

    /// A virtual machine with software events and `msr/tsc` alone.
    pub fn without_pmu(mut self) -> Self {
        self.core_pmu = false;
        self.guest()
    }

    /// A guest of KVM: three fixed counters, no top-down register, no uncore and no `mperf`.
    pub fn guest(mut self) -> Self {
        (self.is_guest, self.has_slots_counter) = (true, false);
        self
    }

    /// A guest that has the slots counter but not the register, on a kernel that lists both.
    pub fn guest_without_topdown_register(mut self) -> Self {
        self.is_guest = true;
        self.set("no-register 4")
    }

    /// A hypervisor lets only the core events with these configs count.
    pub fn counting_only(self, configs: &[u64]) -> Self {
        (configs.iter()).fold(self, |machine, config| {
            machine.set(&format!("allow {config}"))
        })
    }

    /// Seen from a container that has only this CPU, as LXCFS shows it.
    pub fn in_container_on(mut self, cpu: u32) -> Self {
        self.container_cpu = Some(cpu);
        self
    }

    /// The process has no capabilities, and `perf_event_paranoid` is as given.
    pub fn unprivileged(mut self, paranoid: i32) -> Self {
        self.privileged = false;
        Self { paranoid, ..self }
    }

    /// The PMU claims to run and counts one event in a million.
    pub fn lying(self) -> Self {
        self.set("scale 1")
    }

    /// Each PMU whose name starts with `pmu` counts the event `(config, config1)` at this rate, on
    /// one CPU (for a box, one socket) or on all. A core PMU does so for threads that are not a
    /// [`Host`]'s workers, by their CPU time.
    pub fn rate(mut self, pmu: &str, cpu: Option<u32>, event: (u64, u64), per_second: f64) -> Self {
        let cpu = cpu.map_or(-1, i64::from);
        let rest = format!("{cpu} {} {} {per_second:.0}", event.0, event.1);
        self.rates.push((pmu.into(), rest));
        self
    }

    /// Adds a line of the model's settings: see `tests/model/settings.c`.
    pub fn set(mut self, line: &str) -> Self {
        self.settings.push(line.into());
        self
    }

    /// Writes the machine's files, so that programs can run on it.
    pub fn boot(self) -> Rig {
        Rig::new(self.files(), self.privileged)
    }

    /// Starts the scenario host on it.
    pub fn host(self) -> Host {
        Host::new(self.boot())
    }

    fn cpus(&self) -> u32 {
        if self.cpu == Cpu::AlderLake { 2 } else { 4 }
    }

    fn cores(&self) -> u32 {
        self.cpus() / if self.smt { 2 } else { 1 }
    }

    /// Each PMU with its type. The first core PMU has `PERF_TYPE_RAW`.
    fn pmus(&self) -> Vec<(u32, Pmu)> {
        let mut pmus = Vec::new();
        if self.core_pmu {
            let mut cores = self.cpu.core_pmus(self.smt);
            if !self.has_slots_counter {
                cores.iter_mut().for_each(Pmu::remove_slots_counter);
            }
            pmus.extend([4, 10].into_iter().zip(cores));
        }
        if !self.is_guest {
            let mut boxes = uncore::boxes(self.cpu);
            boxes.retain(|pmu| pmu.socket.is_none_or(|socket| socket < self.sockets));
            pmus.extend((20..).zip(boxes));
        }
        pmus.push((12, uncore::msr(!self.is_guest)));
        pmus
    }

    /// The path and text of each file. `model` holds the model's settings.
    pub(super) fn files(&self) -> Vec<(String, String)> {
        let mut files = vec![
            ("model".into(), self.model_settings()),
            ("cpuinfo".into(), self.cpuinfo()),
            ("nmi_watchdog".into(), u8::from(self.watchdog).to_string()),
            ("perf_event_paranoid".into(), self.paranoid.to_string()),
            ("devices/software/type".into(), "1".into()),
        ];
        for (id, pmu) in self.pmus() {
            let mut own = pmu.files(id);
            if pmu.is_core() {
                own.push(("rdpmc".into(), u8::from(self.rdpmc).to_string()));
            } else if pmu.kind == "uncore" {
                let sockets = pmu
                    .socket
                    .map_or(0..self.sockets, |socket| socket..socket + 1);
                own.push(("cpumask".into(), list(sockets)));
            }
            let place = |(name, text)| (format!("devices/{}/{name}", pmu.name), text);
            files.extend(own.into_iter().map(place));
        }
        files.extend(self.topology());
        files
    }

    fn model_settings(&self) -> String {
        let mut lines = vec![
            format!("cpus {}", self.cpus()),
            format!("sockets {}", self.sockets),
            format!("paranoid {}", self.paranoid),
            format!("rdpmc {}", u8::from(self.rdpmc)),
        ];
        for (id, pmu) in self.pmus() {
            lines.extend(pmu.settings(id));
            let rates = self.rates.iter();
            let rates = rates.filter(|(name, _)| pmu.name.starts_with(name));
            let rates: Vec<_> = rates.map(|(_, rest)| rest).collect();
            lines.extend(rates.iter().map(|rest| format!("rate {id} {rest}")));
            // On a real PMU any thread counts, and a start's trial depends on it.
            for &(config, rate) in ORDINARY_WORK.iter().filter(|_| pmu.is_core()) {
                let event = format!("-1 {config} 0 ");
                if !rates.iter().any(|rest| rest.starts_with(&event)) {
                    lines.push(format!("rate {id} {event}{rate}"));
                }
            }
        }
        lines.extend(self.settings.iter().cloned());
        lines.join("\n")
    }

    fn cpuinfo(&self) -> String {
        let (vendor, family, model, stepping) = self.cpu.identity();
        let counters = match (self.is_guest, self.cpu.is_amd()) {
            (true, _) => "hypervisor",
            (false, false) => "arch_perfmon aperfmperf",
            (false, true) => "perfctr_core aperfmperf",
        };
        let entry = |cpu| {
            format!(
                "processor\t: {cpu}\nvendor_id\t: {vendor}\ncpu family\t: {family}\n\
                 model\t\t: {model}\nmodel name\t: Model of {:?}\nstepping\t: {stepping}\n\
                 cpu MHz\t\t: 2500.000\nphysical id\t: {}\nsiblings\t: {}\ncore id\t\t: {}\n\
                 cpu cores\t: {}\nflags\t\t: fpu tsc msr ht rdtscp constant_tsc nonstop_tsc \
                 {counters}\n",
                self.cpu,
                cpu % self.sockets,
                self.cpus() / self.sockets,
                cpu % self.cores() / self.sockets,
                self.cores() / self.sockets,
            )
        };
        match self.container_cpu {
            Some(cpu) => entry(cpu).replacen(&format!(": {cpu}"), ": 0", 1),
            None => (0..self.cpus()).map(entry).collect::<Vec<_>>().join("\n"),
        }
    }

    fn topology(&self) -> Vec<(String, String)> {
        let alike = |cpu, step| list((0..self.cpus()).filter(|other| other % step == cpu % step));
        let mut files = vec![
            ("cpu/smt/active".into(), u8::from(self.smt).to_string()),
            ("node/online".into(), list(0..self.sockets)),
        ];
        for name in ["online", "possible", "present"] {
            let is_renumbered = name == "online" && self.container_cpu.is_some();
            let count = if is_renumbered { 1 } else { self.cpus() };
            files.push((format!("cpu/{name}"), list(0..count)));
        }
        for cpu in 0..self.cpus() {
            let (socket, core) = (cpu % self.sockets, cpu % self.cores() / self.sockets);
            let in_socket = alike(cpu, self.sockets);
            for (name, text) in [
                ("physical_package_id", socket.to_string()),
                ("die_id", "0".into()),
                ("core_id", core.to_string()),
                ("thread_siblings_list", alike(cpu, self.cores())),
                ("core_cpus_list", alike(cpu, self.cores())),
                ("package_cpus_list", in_socket.clone()),
            ] {
                files.push((format!("cpu/cpu{cpu}/topology/{name}"), text));
            }
            let node = format!("node{socket}/cpulist");
            files.push((format!("cpu/cpu{cpu}/{node}"), in_socket.clone()));
            files.push((format!("node/{node}"), in_socket));
        }
        files
    }
}
