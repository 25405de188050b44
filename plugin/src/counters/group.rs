//! One group of events, open on a thread or a CPU.

use arrayvec::ArrayVec;

use super::failure::{Call, Failure};
use crate::bundle::{Event, Mode, Pmu};
use crate::machine::{CoreKind, Cpu, Device, Machine};
use crate::plan::MAX_GROUP;
use crate::sys::page::UserPage;
use crate::sys::perf::{self, Attributes, Descriptor, Target};

/// Arm's `config1` bits, which ask for a 64-bit counter and for user reads.
const ARM_LONG: u64 = 1;
const ARM_USER_READ: u64 = 2;

/// Turns a plan's events into what the kernel takes, for one kind of core.
#[derive(Clone, Copy)]
pub(crate) struct Encoder<'a> {
    pub machine: &'a Machine,
    pub cpu: &'a Cpu,
    pub includes_kernel: bool,
    /// On Arm, whether to ask for 64 bits. On older cores only the cycle counter has them.
    pub wants_long: bool,
}

impl<'a> Encoder<'a> {
    pub fn new(machine: &'a Machine, cpu: &'a Cpu, includes_kernel: bool) -> Self {
        Self {
            machine,
            cpu,
            includes_kernel,
            wants_long: true,
        }
    }

    /// The PMUs that can count an event: one, or each uncore box. Software events have none.
    pub fn devices(&self, event: &'a Event) -> Vec<&'a Device> {
        match &event.pmu {
            Pmu::Core | Pmu::Generic | Pmu::Cache => self.cpu.pmu.iter().collect(),
            Pmu::Software => Vec::new(),
            Pmu::Named(family) => self.machine.devices_named(family).collect(),
        }
    }

    pub(super) fn attributes(
        &self,
        event: &Event,
        device: Option<&Device>,
        target: Target,
    ) -> Attributes {
        let device_type = device.map_or(perf::TYPE_SOFTWARE, |device| device.type_id);
        // A generic event goes to the big cores' PMU, unless its upper half names another.
        let generic = match self.cpu.kind {
            CoreKind::Uniform => event.config,
            _ => u64::from(device_type) << 32 | event.config,
        };
        let (type_id, config) = match event.pmu {
            Pmu::Generic => (perf::TYPE_HARDWARE, generic),
            Pmu::Cache => (perf::TYPE_CACHE, generic),
            _ => (device_type, event.config),
        };
        let socket = match target {
            Target::Cpu(cpu) => self.machine.processor(cpu).map_or(0, |cpu| cpu.socket),
            Target::Thread(_) => 0,
        };
        let (exclude_user, exclude_kernel) = match event.mode {
            // These PMUs cannot tell the modes apart, and refuse to be asked.
            _ if matches!(event.pmu, Pmu::Named(_)) => (false, false),
            Mode::AsStarted => (false, !self.includes_kernel),
            Mode::User => (false, true),
            Mode::Kernel => (true, false),
            Mode::Both => (false, false),
        };
        Attributes {
            type_id,
            config: [config, event.config1_on_socket(socket), event.config2],
            exclude_user,
            exclude_kernel,
            sampling: None,
            tracing: None,
            stack: None,
        }
    }

    /// Opens events as one group, disabled. With `user_read`, each gets its page.
    pub fn open<'e>(
        &self,
        events: impl IntoIterator<Item = &'e Event>,
        device: Option<&Device>,
        target: Target,
        user_read: bool,
    ) -> Result<Group, Failure> {
        let mut group = Group::default();
        for event in events {
            let what = self.attributes(event, device, target);
            let fail = |call, error| Failure::new(call, error, event, &what, target);
            let asks_arm = user_read && cfg!(target_arch = "aarch64");
            let mut asked = what;
            if asks_arm {
                asked.config[1] |= ARM_USER_READ | if self.wants_long { ARM_LONG } else { 0 };
            }
            let leader = group.descriptors.first();
            let descriptor = match Descriptor::open(&asked, target, leader) {
                Err(error) if asks_arm && error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
                    asked.config[1] &= !ARM_LONG;
                    Descriptor::open(&asked, target, leader)
                }
                opened => opened,
            };
            let descriptor = descriptor.map_err(|error| fail(Call::Open, error))?;
            if user_read {
                let page = UserPage::map(&descriptor).map_err(|error| fail(Call::Map, error))?;
                group.pages.push(page);
            }
            group.descriptors.push(descriptor);
            group.share_bytes.push(event.counters.share_byte());
        }
        Ok(group)
    }
}

/// Events that the kernel puts on the PMU together, or not at all. The first leads.
#[derive(Debug, Default)]
pub(crate) struct Group {
    /// Empty if the group is read by system call.
    pages: ArrayVec<UserPage, MAX_GROUP>,
    descriptors: ArrayVec<Descriptor, MAX_GROUP>,
    /// For each event that is a share of the slots, its byte of PERF_METRICS.
    pub(super) share_bytes: ArrayVec<Option<u32>, MAX_GROUP>,
}

/// What one `read` of a group gives.
#[derive(Clone, Copy, Default)]
pub(super) struct GroupRead([u64; MAX_GROUP + 3]);

impl GroupRead {
    pub fn enabled(&self) -> u64 {
        self.0[1]
    }

    pub fn running(&self) -> u64 {
        self.0[2]
    }

    pub fn counts(&self) -> &[u64] {
        &self.0[3..]
    }
}

impl Group {
    pub fn len(&self) -> usize {
        self.descriptors.len()
    }

    pub fn pages(&self) -> &[UserPage] {
        &self.pages
    }

    pub fn has_shares(&self) -> bool {
        self.share_bytes.iter().any(Option::is_some)
    }

    pub(super) fn leader(&self) -> &Descriptor {
        &self.descriptors[0]
    }

    pub fn enable(&self) -> Result<(), Failure> {
        (self.leader().enable()).map_err(|error| Failure::of_group(Call::Enable, error))
    }

    /// A failure leaves it counting until it is closed, which does no harm.
    pub fn disable(&self) {
        let _ = self.leader().disable();
    }

    #[inline]
    pub(super) fn read(&self, into: &mut GroupRead) -> std::io::Result<()> {
        self.leader().read_group(&mut into.0[..3 + self.len()])
    }
}
