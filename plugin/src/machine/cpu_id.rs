//! A CPU's identity, in the form that perf writes it.

use std::fmt;
use std::str::FromStr;

use crate::error::{Code, Error};
use crate::text;

/// Vendor and generation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CpuId {
    /// Written `GenuineIntel-6-8F-8`: the family in decimal, the model and stepping in hexadecimal.
    X86 {
        /// `GenuineIntel` or `AuthenticAMD`.
        vendor: String,
        /// With the extended family added.
        family: u32,
        /// With the extended model added.
        model: u32,
        /// The revision.
        stepping: u32,
    },
    /// Written `0x00000000410fd0c0`.
    Arm {
        /// The main ID register.
        midr: u32,
    },
    /// Written `0x00800200`.
    Power {
        /// The processor version register.
        pvr: u32,
    },
    /// None of these.
    Unknown,
}

impl fmt::Display for CpuId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::X86 {
                vendor,
                family,
                model,
                stepping,
            } => write!(f, "{vendor}-{family}-{model:X}-{stepping:X}"),
            Self::Arm { midr } => write!(f, "{midr:#018x}"),
            Self::Power { pvr } => write!(f, "{pvr:#010x}"),
            Self::Unknown => write!(f, "unknown"),
        }
    }
}

impl FromStr for CpuId {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self, Error> {
        parse(&typed.trim().to_lowercase()).ok_or_else(|| {
            let message = format!(
                "'{}' is not a CPU id; write it as perf does: GenuineIntel-6-8F-8, \
                 AuthenticAMD-25-11-1, a MIDR such as 0x410fd4f0 or a PVR such as 0x00800200",
                text::printable(typed)
            );
            Error::new(Code::Invalid, message)
        })
    }
}

fn parse(id: &str) -> Option<CpuId> {
    let hex = |digits: &str| u32::from_str_radix(digits.trim_start_matches("0x"), 16).ok();
    let parts: Vec<_> = id.split('-').collect();
    let (vendor, family, model, stepping) = match parts[..] {
        // A MIDR starts with its implementer, which is never 0. A PVR of a server starts with 0.
        [register] => {
            return match hex(register)? {
                midr @ 0x0100_0000.. => Some(CpuId::Arm { midr }),
                pvr @ 0x0001_0000.. => Some(CpuId::Power { pvr }),
                _ => None,
            };
        }
        [vendor, family, model] => (vendor, family, model, "0"),
        [vendor, family, model, stepping] => (vendor, family, model, stepping),
        _ => return None,
    };
    let vendors = [
        "GenuineIntel",
        "AuthenticAMD",
        "HygonGenuine",
        "CentaurHauls",
    ];
    let vendor = vendors.iter().find(|v| v.eq_ignore_ascii_case(vendor))?;
    Some(CpuId::X86 {
        vendor: vendor.to_string(),
        family: family.parse().ok()?,
        model: hex(model)?,
        stepping: hex(stepping)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_ids_as_typed_and_writes_them_as_perf_does() {
        for (typed, written) in [
            (" genuineintel-6-8f-8\n", "GenuineIntel-6-8F-8"),
            ("AuthenticAMD-25-11", "AuthenticAMD-25-11-0"),
            ("0x410FD4F0", "0x00000000410fd4f0"),
            ("0x00000000410fd0c0", "0x00000000410fd0c0"),
            ("0x00800200", "0x00800200"),
        ] {
            assert_eq!(typed.parse::<CpuId>().unwrap().to_string(), written);
        }
        for bad in ["", "zen4", "Intel-6-8F", "GenuineIntel-x-1-1", "0x80"] {
            assert!(bad.parse::<CpuId>().is_err(), "{bad}");
        }
    }
}
