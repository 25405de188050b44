//! One kind of core, as a bundle sees it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::cpu_id::CpuId;
use super::device::Device;

/// Which of a CPU's kinds of core this is.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum CoreKind {
    /// The only kind.
    #[default]
    Uniform,
    /// The big core of an Intel hybrid.
    Performance,
    /// The small core of an Intel hybrid.
    Efficient,
    /// One of several kinds, known by its PMU's name.
    Other(String),
}

impl fmt::Display for CoreKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Uniform => "core",
            Self::Performance => "P-core",
            Self::Efficient => "E-core",
            Self::Other(pmu) => pmu,
        })
    }
}

/// One kind of core: what a bundle picks its events by.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Cpu {
    /// Vendor and generation.
    pub id: CpuId,
    /// Which kind.
    pub kind: CoreKind,
    /// Whether each core runs several hardware threads.
    pub smt: bool,
    /// Its PMU. There is none in most virtual machines, or for a CPU that is only described.
    pub pmu: Option<Device>,
}

impl Cpu {
    /// A CPU that is not at hand.
    pub fn described(id: CpuId, kind: CoreKind, smt: bool) -> Self {
        Self {
            id,
            kind,
            smt,
            pmu: None,
        }
    }

    /// The same CPU as its design has it, whatever the kernel or a hypervisor offers.
    pub(crate) fn without_pmu(&self) -> Self {
        Self::described(self.id.clone(), self.kind.clone(), self.smt)
    }
}
