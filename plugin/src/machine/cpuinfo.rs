//! `/proc/cpuinfo`, in its x86, arm64 and POWER forms.

use std::collections::BTreeMap;

use super::{CPUS, CpuId, Processor, number, read};

type Fields<'a> = BTreeMap<&'a str, &'a str>;

/// One logical CPU's paragraph.
#[derive(Debug, PartialEq)]
pub(super) struct Entry {
    pub number: u32,
    pub id: CpuId,
    /// Socket and core. Only x86 lists them here.
    place: Option<(u32, u32)>,
}

impl Entry {
    pub fn processor(&self) -> Processor {
        let topology = |file: &str| {
            let text = read(format!("{CPUS}/cpu{}/topology/{file}", self.number))?;
            text.split([',', '-']).next()?.parse().ok()
        };
        let (socket, core) = self.place.unwrap_or_else(|| {
            // `core_id` repeats between Arm's clusters; a core's first thread does not.
            let core = topology("thread_siblings_list").unwrap_or(self.number);
            (topology("physical_package_id").unwrap_or(0), core)
        });
        Processor {
            number: self.number,
            socket,
            core,
        }
    }
}

pub(super) fn parse(text: &str) -> Vec<Entry> {
    text.split("\n\n").filter_map(entry).collect()
}

fn entry(paragraph: &str) -> Option<Entry> {
    let pairs = paragraph.lines().filter_map(|line| line.split_once(':'));
    let fields: Fields = pairs.map(|(k, v)| (k.trim(), v.trim())).collect();
    let id = (x86(&fields).or_else(|| arm(&fields))).or_else(|| power(&fields));
    Some(Entry {
        number: field(&fields, "processor")?,
        id: id.unwrap_or(CpuId::Unknown),
        place: field(&fields, "physical id").zip(field(&fields, "core id")),
    })
}

fn field(fields: &Fields, name: &str) -> Option<u32> {
    number(fields.get(name)?)?.try_into().ok()
}

fn x86(fields: &Fields) -> Option<CpuId> {
    Some(CpuId::X86 {
        vendor: fields.get("vendor_id")?.to_string(),
        family: field(fields, "cpu family")?,
        model: field(fields, "model")?,
        stepping: field(fields, "stepping").unwrap_or(0),
    })
}

fn arm(fields: &Fields) -> Option<CpuId> {
    const ARCHITECTURE_IN_ID_REGISTERS: u32 = 0xf << 16;
    let midr = field(fields, "CPU implementer")? << 24
        | field(fields, "CPU variant")? << 20
        | ARCHITECTURE_IN_ID_REGISTERS
        | field(fields, "CPU part")? << 4
        | field(fields, "CPU revision")?;
    Some(CpuId::Arm { midr })
}

/// From a line such as `revision : 2.0 (pvr 0080 0200)`.
fn power(fields: &Fields) -> Option<CpuId> {
    let (_, digits) = fields.get("revision")?.split_once("(pvr")?;
    let pvr = u32::from_str_radix(&digits.replace([' ', ')'], ""), 16).ok()?;
    Some(CpuId::Power { pvr })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_each_architecture() {
        let ids = |text| -> Vec<_> { parse(text).iter().map(|e| e.id.to_string()).collect() };
        let x86 = "processor\t: 0\nvendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 143\n\
                   model name\t: Xeon\nstepping\t: 8\nphysical id\t: 1\ncore id\t\t: 5\n";
        assert_eq!(ids(x86), ["GenuineIntel-6-8F-8"]);
        assert_eq!(parse(x86)[0].place, Some((1, 5)));
        let arm = "processor\t: 0\nCPU implementer\t: 0x41\nCPU architecture: 8\n\
                   CPU variant\t: 0x4\nCPU part\t: 0xd0c\nCPU revision\t: 1\n";
        assert_eq!(ids(arm), ["0x00000000414fd0c1"]);
        let power = "processor\t: 0\ncpu\t\t: POWER10\nrevision\t: 2.0 (pvr 0080 0200)\n\n\
                     timebase\t: 512000000\nplatform\t: pSeries\n";
        assert_eq!(ids(power), ["0x00800200"]);
    }
}
