//! One thing to count, and the counters that can count it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::machine::Machine;

/// Who counts an event.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Pmu {
    /// The core's PMU, by the vendor's code.
    Core,
    /// The core's PMU, by the kernel's portable number (`PERF_TYPE_HARDWARE`).
    Generic,
    /// The kernel.
    Software,
    /// A PMU in sysfs. `uncore_cha` stands for all of `uncore_cha_0`, `uncore_cha_1` and so on.
    Named(String),
    /// The core's PMU, by the kernel's portable number for a cache's event (`PERF_TYPE_HW_CACHE`).
    Cache,
}

impl Pmu {
    /// Whether it is the core's PMU, by any numbering.
    pub fn is_core(&self) -> bool {
        matches!(self, Self::Core | Self::Generic | Self::Cache)
    }

    /// Whether it can follow a thread, and so serve a node or thread bundle.
    pub fn follows_threads(&self) -> bool {
        !matches!(self, Self::Named(name) if name != "msr" && name != "tracepoint")
    }

    pub(crate) fn can_share_group(&self, other: &Self) -> bool {
        self == other || (self.is_core() && other.is_core())
    }
}

/// The privilege levels that an event counts in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// User mode, and the kernel too in a system bundle or when the user says `kernel`.
    #[default]
    AsStarted,
    /// Always user mode alone.
    User,
    /// Always the kernel alone.
    Kernel,
    /// Always both.
    Both,
}

/// A set of a PMU's counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Counters(pub(crate) u64);

impl Counters {
    const FIRST_FIXED: u32 = 32;
    const FIRST_SHARE: u32 = 48;

    /// Every general counter.
    pub const GENERAL: Self = Self::general(u32::MAX);

    /// Every counter that is not a general one.
    pub const SPECIAL: Self = Self(!Self::GENERAL.0);

    /// The general counters whose bits are set in `mask`.
    pub const fn general(mask: u32) -> Self {
        Self(mask as u64)
    }

    /// One fixed counter, numbered below 16.
    pub const fn fixed(number: u32) -> Self {
        Self(1 << (Self::FIRST_FIXED + number % 16))
    }

    /// One byte of Intel's PERF_METRICS register, which holds a share of the slots.
    pub const fn slots_share(byte: u32) -> Self {
        Self(1 << (Self::FIRST_SHARE + byte % 8))
    }

    /// The counters in either set.
    pub const fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// The counters in both sets.
    pub const fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub(crate) fn share_byte(self) -> Option<u32> {
        let shares = self.0 >> Self::FIRST_SHARE;
        (shares != 0).then(|| shares.trailing_zeros())
    }
}

impl Default for Counters {
    fn default() -> Self {
        Self::GENERAL
    }
}

/// A register that an event loads with its `config1`, such as an uncore box's filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register {
    /// Events compete for the registers of one name.
    pub name: &'static str,
    /// How many different values one group can hold.
    pub copies: usize,
}

/// A mask of sockets in `config1`, which depends on the socket that counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SocketFilter {
    /// The counting socket's bit, in a mask that starts at this bit.
    Own(u8),
    /// The bits of the other sockets, in a mask of eight that starts at this bit.
    Others(u8),
}

/// An event, as `perf_event_open` takes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// The vendor's or the kernel's name.
    pub name: String,
    /// Who counts it.
    pub pmu: Pmu,
    /// `perf_event_attr.config`.
    pub config: u64,
    /// `perf_event_attr.config1`.
    pub config1: u64,
    /// `perf_event_attr.config2`.
    pub config2: u64,
    /// The privilege levels.
    pub mode: Mode,
    /// Whether any code at all moves it, so that a standstill shows a broken PMU.
    pub always_advances: bool,
    /// Whether every dispatch has some of it, so that a total of 0 means that it was not counted.
    #[serde(default)]
    pub is_never_zero: bool,
    /// Added to `config1` for each socket.
    pub socket_filter: Option<SocketFilter>,
    /// The counters that can count it.
    #[serde(skip)]
    pub counters: Counters,
    /// Whether it takes an even counter and the next one too.
    #[serde(skip)]
    pub is_paired: bool,
    /// The shared register that it needs.
    #[serde(skip)]
    pub register: Option<Register>,
    /// If its code is still to be read from sysfs: the scale that it must have there.
    #[serde(skip)]
    pub(crate) sysfs_scale: Option<f64>,
}

impl Event {
    /// An event of any PMU, on any general counter.
    pub fn new(name: &str, pmu: Pmu, config: u64) -> Self {
        Self {
            name: name.into(),
            pmu,
            config,
            config1: 0,
            config2: 0,
            mode: Mode::AsStarted,
            always_advances: false,
            is_never_zero: false,
            socket_filter: None,
            counters: Counters::GENERAL,
            is_paired: false,
            register: None,
            sysfs_scale: None,
        }
    }

    /// An event of the core's PMU, by the vendor's code.
    pub fn core(name: &str, config: u64) -> Self {
        Self::new(name, Pmu::Core, config)
    }

    /// One of the kernel's software events.
    pub fn software(name: &str, config: u64) -> Self {
        Self::new(name, Pmu::Software, config)
    }

    /// An event of the sysfs PMU, or family of boxes, named `pmu`.
    pub fn named(name: &str, pmu: &str, config: u64) -> Self {
        Self::new(name, Pmu::Named(pmu.into()), config)
    }

    /// The event that the PMU `pmu` lists in sysfs as `name`, whatever its code. It is not counted
    /// unless sysfs gives it this `scale`, which shows that a count is what the formulas expect.
    pub fn from_sysfs(name: &str, pmu: &str, scale: f64) -> Self {
        Self {
            sysfs_scale: Some(scale),
            ..Self::named(name, pmu, 0)
        }
    }

    /// Core clocks, on any CPU.
    pub fn cycles() -> Self {
        Self::new("cycles", Pmu::Generic, 0).always_advances()
    }

    pub(crate) fn is_cycles(&self) -> bool {
        (&self.pmu, self.config) == (&Pmu::Generic, 0)
    }

    /// Whether it is the kernel's `cpu-clock` or `task-clock`.
    pub(crate) fn is_clock(&self) -> bool {
        self.pmu == Pmu::Software && self.config <= 1
    }

    /// Retired instructions, on any CPU.
    pub fn instructions() -> Self {
        Self::new("instructions", Pmu::Generic, 1).always_advances()
    }

    /// Sets `config1`.
    pub fn config1(mut self, config1: u64) -> Self {
        self.config1 = config1;
        self
    }

    /// Sets the privilege levels.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.mode = mode;
        self
    }

    /// Says that any code at all moves it.
    pub fn always_advances(mut self) -> Self {
        self.always_advances = true;
        self
    }

    /// Confines it to some counters.
    pub fn on(mut self, counters: Counters) -> Self {
        self.counters = counters;
        self
    }

    /// Says that it loads a shared register.
    pub fn loads(mut self, register: Register) -> Self {
        self.register = Some(register);
        self
    }

    /// Filters it by socket.
    pub fn for_sockets(mut self, filter: SocketFilter) -> Self {
        self.socket_filter = Some(filter);
        self
    }

    /// Whether one counter would serve for both, whatever their names.
    pub fn counts_the_same_as(&self, other: &Self) -> bool {
        let key = |e: &Self| (e.config, e.config1, e.config2, e.mode, e.socket_filter);
        self.pmu == other.pmu && key(self) == key(other)
    }

    /// Gives an event [from sysfs](Self::from_sysfs) its code, or says why it has none.
    pub(crate) fn look_up(&mut self, machine: &Machine) -> Result<(), String> {
        let (Some(expected), Pmu::Named(family)) = (self.sysfs_scale, &self.pmu) else {
            return Ok(());
        };
        let name = &self.name;
        let listed = (machine.devices_named(family).next())
            .and_then(|device| Some((device.listed_config(name)?, device.listed_scale(name)?)));
        match listed {
            Some((config, scale)) if (scale / expected - 1.0).abs() < 1e-6 => {
                (self.config, self.sysfs_scale) = (config, None);
                Ok(())
            }
            Some((_, scale)) => Err(format!(
                "the kernel scales {family}'s {name} by {scale}, not {expected}, so it is not the event that is meant"
            )),
            None => Err(format!(
                "only the kernel can give this CPU's code for {name}, and no {family} PMU lists it: \
                 it takes a server, bare metal and a kernel that knows the CPU"
            )),
        }
    }

    pub(crate) fn config1_on_socket(&self, socket: u32) -> u64 {
        let own = 1u64 << (socket % 8);
        self.config1
            | match self.socket_filter {
                None => 0,
                Some(SocketFilter::Own(shift)) => own.wrapping_shl(shift.into()),
                Some(SocketFilter::Others(shift)) => (0xff ^ own).wrapping_shl(shift.into()),
            }
    }
}

impl fmt::Display for Event {
    /// The name and the code, such as `UOPS_ISSUED.ANY (core 0x10e)`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pmu = match &self.pmu {
            Pmu::Core => "core",
            Pmu::Generic => "generic",
            Pmu::Cache => "generic cache",
            Pmu::Software => "software",
            Pmu::Named(name) => name,
        };
        if self.sysfs_scale.is_some() {
            return write!(f, "{} ({pmu}, as sysfs lists it)", self.name);
        }
        write!(f, "{} ({pmu} {:#x}", self.name, self.config)?;
        for (word, value) in [("config1", self.config1), ("config2", self.config2)] {
            if value != 0 {
                write!(f, ", {word} {value:#x}")?;
            }
        }
        write!(f, ")")
    }
}
