//! Puts terms such as `umask=1` into the bits that a PMU's `format` folder names.

use std::collections::BTreeMap;

use super::spelling::changes_no_count;
use crate::machine::device::{WORDS, place};
use crate::machine::{CpuId, Device, number, read};
use crate::text;

/// `config`, `config1` and `config2`.
pub(super) type Words = [u64; 3];
type Layout = &'static [(&'static str, &'static str)];

/// Intel's uncore drivers have three names for one field.
const THRESHOLD: [&str; 3] = ["cmask", "thresh", "threshold"];

const X86: Layout = &[
    ("event", "config:0-7"),
    ("umask", "config:8-15"),
    ("edge", "config:18"),
    ("inv", "config:23"),
    ("cmask", "config:24-31"),
];
const INTEL_CORE: Layout = &[
    ("umask", "config:8-15,40-47"),
    ("pc", "config:19"),
    ("any", "config:21"),
    ("in_tx", "config:32"),
    ("in_tx_cp", "config:33"),
    ("eq", "config:36"),
    ("offcore_rsp", "config1:0-63"),
    ("ldlat", "config1:0-15"),
    ("frontend", "config1:0-23"),
];
const INTEL_UNCORE: Layout = &[
    ("event", "config:0-7,21"),
    ("umask", "config:8-15,32-63"),
    ("occ_sel", "config:14-15"),
    ("ch_mask", "config:36-47"),
    ("fc_mask", "config:48-50"),
    ("filter_tid", "config1:0-9"),
    ("filter_state", "config1:17-26"),
    ("filter_opc", "config1:52-60"),
    ("filter_nc", "config1:62"),
];
const SKYLAKE_CHA: Layout = &[
    ("filter_rem", "config1:32"),
    ("filter_loc", "config1:33"),
    ("filter_all_op", "config1:35"),
    ("filter_nm", "config1:36"),
    ("filter_not_nm", "config1:37"),
    ("filter_opc0", "config1:41-50"),
    ("filter_opc1", "config1:51-60"),
];
const SKYLAKE_IIO: Layout = &[("ch_mask", "config:36-43"), ("fc_mask", "config:44-46")];
const SANDY_BRIDGE_CBOX: Layout = &[
    ("filter_state", "config1:18-22"),
    ("filter_opc", "config1:23-31"),
];
const AMD: Layout = &[("event", "config:0-7,32-35")];
const AMD_L3: Layout = &[
    ("coreid", "config:42-44"),
    ("enallslices", "config:46"),
    ("enallcores", "config:47"),
    ("sliceid", "config:48-50"),
    ("threadmask", "config:56-63"),
];
const AMD_FABRIC: Layout = &[("event", "config:0-7,32-35,59-60")];
const AMD_FABRIC_V2: Layout = &[
    ("event", "config:0-7,32-37"),
    ("umask", "config:8-15,24-27"),
];
const AMD_MEMORY: Layout = &[("rdwrmask", "config:8-9")];
const PLAIN: Layout = &[("event", "config:0-63")];

/// Where each term of one PMU goes.
pub(super) struct Format(BTreeMap<String, String>);

impl Format {
    /// From sysfs, or else what the kernel's driver for `family` (none for the core) usually says.
    pub fn new(device: Option<&Device>, family: Option<&str>, id: &CpuId) -> Self {
        let listed = device.map(|device| std::fs::read_dir(device.path().join("format")));
        let files = listed.into_iter().flatten().flatten().flatten();
        let field = |file: std::fs::DirEntry| {
            Some((file.file_name().into_string().ok()?, read(file.path())?))
        };
        let mut fields: BTreeMap<_, _> = files.filter_map(field).collect();
        if fields.is_empty() {
            let usual = usual(family, id).iter().copied().flatten();
            fields.extend(usual.map(|&(term, bits)| (term.into(), bits.into())));
        }
        Self(fields)
    }

    fn field(&self, term: &str) -> Option<&str> {
        let synonym = || THRESHOLD.iter().find_map(|name| self.0.get(*name));
        let field = (self.0.get(term)).or_else(|| THRESHOLD.contains(&term).then(synonym)?);
        // The older power units call the top bits of the mask `occ_sel`, and have no others.
        let is_occupancy = term == "umask" && self.0.contains_key("occ_sel");
        (field.map(String::as_str)).or(is_occupancy.then_some("config:8-15"))
    }

    pub fn has(&self, term: &str) -> bool {
        self.field(&term.to_lowercase()).is_some()
    }

    /// Some lists give the value of Skylake's second CHA filter as all of `config1`. The driver
    /// takes that register from the upper half, and for the events that use it drops the lower.
    /// So for a listed event's terms, this gives the term that moves it there.
    pub fn second_filter(&self, terms: &str) -> Option<String> {
        const BY_THREAD: u64 = 1 << 19;
        self.has("filter_rem").then_some(())?;
        let [config, config1, _] = self.encode(terms.split(',')).ok()?;
        let uses_it = matches!(config as u8, 0x35 | 0x36) && config & BY_THREAD == 0;
        let is_whole = terms.contains("config1=") && config1 >> 32 == 0;
        (uses_it && is_whole).then(|| format!("config1={:#x}", config1 << 32))
    }

    /// Applies `terms` in order; a later one replaces an earlier one of the same name.
    pub fn encode<'a>(&self, terms: impl Iterator<Item = &'a str>) -> Result<Words, String> {
        let mut values: Vec<(String, &str)> = Vec::new();
        for term in terms.map(str::trim).filter(|term| !term.is_empty()) {
            let (name, value) = term.split_once('=').unwrap_or((term, "1"));
            let name = name.trim().to_lowercase();
            if changes_no_count(term) {
                continue;
            }
            if !WORDS.contains(&name.as_str()) && !self.has(&name) {
                let known = text::some_of(self.0.keys());
                return Err(format!("the PMU has no term '{name}', only {known}"));
            }
            values.retain(|(earlier, _)| *earlier != name);
            values.push((name, value));
        }
        let mut words = Words::default();
        for (name, text) in values {
            let value = number(text).ok_or_else(|| match text {
                "?" => format!("it needs a number for '{name}'"),
                _ => {
                    format!("'{name}={text}' needs a decimal number, or 0x and hexadecimal digits")
                }
            })?;
            let whole = format!("{name}:0-63");
            let field = self.field(&name).unwrap_or(&whole);
            place(field, value, &mut words)
                .ok_or_else(|| format!("{name}={text} does not fit the PMU's field, {field}"))?;
        }
        Ok(words)
    }
}

/// Later layouts amend earlier ones.
fn usual(pmu: Option<&str>, id: &CpuId) -> &'static [Layout] {
    let CpuId::X86 {
        vendor,
        family,
        model,
        ..
    } = id
    else {
        return &[PLAIN];
    };
    let is_amd = vendor == "AuthenticAMD" || vendor == "HygonGenuine";
    let is_zen4_or_later = matches!((family, model), (25, 0x10..=0x1f | 0x60..) | (26.., _));
    let is = |start: &str| pmu.is_some_and(|pmu| pmu.starts_with(start));
    match pmu {
        None if is_amd => &[X86, AMD],
        None => &[X86, INTEL_CORE],
        _ if is("amd_l3") => &[X86, AMD_L3],
        _ if is("amd_df") && is_zen4_or_later => &[X86, AMD_FABRIC_V2],
        _ if is("amd_df") => &[X86, AMD_FABRIC],
        _ if is("amd_umc") => &[X86, AMD_MEMORY],
        _ if is("uncore_iio") && *model == 0x55 => &[X86, INTEL_UNCORE, SKYLAKE_IIO],
        _ if is("uncore_cha") && *model == 0x55 => &[X86, INTEL_UNCORE, SKYLAKE_CHA],
        _ if is("uncore_cbox") && *model == 0x2d => &[X86, INTEL_UNCORE, SANDY_BRIDGE_CBOX],
        _ if is("uncore_") => &[X86, INTEL_UNCORE],
        _ => &[PLAIN],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listed_second_filter_goes_where_skylakes_driver_reads_it() {
        // From the kernel's uncore_snbep.c.
        let fields = [
            ("event", "config:0-7"),
            ("umask", "config:8-15"),
            ("filter_rem", "config1:32"),
            ("filter_loc", "config1:33"),
            ("filter_all_op", "config1:35"),
            ("filter_nm", "config1:36"),
            ("filter_not_nm", "config1:37"),
            ("filter_opc0", "config1:41-50"),
        ];
        let format = Format(fields.map(|(term, bits)| (term.into(), bits.into())).into());
        let moved = format.second_filter("event=0x35,umask=0x21,config1=0x40433");
        let by_name = "filter_rem,filter_loc,filter_nm,filter_not_nm,filter_opc0=0x202";
        let expected = format.encode(by_name.split(','));
        assert_eq!(format.encode(moved.as_deref().into_iter()), expected);
        assert_eq!(format.second_filter("event=0x34,config1=0x40433"), None);
    }
}
