//! What Intel's own lists say in other ways than the kernel's copies of them.

use std::borrow::Cow;
use std::path::Path;

use super::fields::Unit;
use super::file::Record;

/// Why an event's terms are not all that it takes.
#[derive(Debug)]
pub(super) enum Caveat {
    /// It only means something with a value in this register.
    NeedsFilter(String),
    /// It cannot be counted, for this reason.
    Refused(String),
}

/// Words for no filter, and filters that other fields of the same record give their values.
const NO_FILTER: [&str; 6] = ["na", "null", "0", "fc, chnl", "chnl", "ctrctrl[55:32]"];

/// The terms for a `Filter` and its `FILTER_VALUE`. The kernel's files have terms there already.
pub(super) fn filter(field: Option<&str>, value: u64) -> (Option<String>, Option<Caveat>) {
    let field = field.filter(|it| !NO_FILTER.contains(&&*it.to_ascii_lowercase()));
    match (field, value) {
        (Some(terms), 0) if terms.contains('=') => (Some(terms.into()), None),
        (Some(register), 0) => (None, Some(Caveat::NeedsFilter(register.into()))),
        (None, 0) => (None, None),
        (Some(register), _) if register.eq_ignore_ascii_case("filter1") => {
            (Some(format!("config1={value:#x}")), None)
        }
        _ => {
            let reason = "its FILTER_VALUE is for a register whose place is not known";
            (None, Some(Caveat::Refused(reason.into())))
        }
    }
}

/// The PMU and the terms for an uncore box's fixed or free-running counter, whose codes in the list
/// are only placeholders.
pub(super) fn special_counter(
    name: &str,
    record: &Record,
    unit: &Unit,
) -> Option<Result<(Unit, String), &'static str>> {
    const UNKNOWN: &str = "only the kernel's copy of this list gives the PMU and the code of its \
                           counter: load a kernel's tools/perf/pmu-events";
    let Unit::Uncore(family) = unit else {
        return None;
    };
    let says = |key, word| {
        record
            .get(key)
            .is_some_and(|it| it.eq_ignore_ascii_case(word))
    };
    if says("eventcode", "0xff") {
        return None;
    }
    if says("countertype", "freerun") {
        return Some(free_running(&name.to_uppercase(), family).ok_or(UNKNOWN));
    }
    // The kernel has a client's socket clock under another PMU in each generation.
    (says("counter", "fixed") || says("countertype", "fixed")).then(|| {
        match name.eq_ignore_ascii_case("unc_clock.socket") {
            true => Err(UNKNOWN),
            false => Ok((unit.clone(), "event=0xff".into())),
        }
    })
}

/// The kernel numbers them by their kind and their index.
fn free_running(name: &str, family: &str) -> Option<(Unit, String)> {
    let number_after = |word| {
        let digits = name.split_once(word)?.1.split(['_', '.']).next()?;
        digits.parse::<u8>().ok().filter(|&number| number < 16)
    };
    let has = |word| name.contains(word);
    let (kind, index) = match family {
        "uncore_iio" | "uncore_imc" if has("CLOCKTICKS") => (1, 0),
        "uncore_iio" if has("BANDWIDTH_IN") => (2, number_after("PART")?),
        "uncore_iio" if has("BANDWIDTH_OUT") => (3, number_after("PART")?),
        "uncore_imc" if has("TOTAL_REQCOUNT") => (1, 0),
        "uncore_imc" if has("RDCAS") => (2, 0),
        "uncore_imc" if has("WRCAS") => (3, 0),
        _ => return None,
    };
    let own_box = number_after("_MC").map_or(String::new(), |number| format!("_{number}"));
    let unit = Unit::Uncore(format!("{family}_free_running{own_box}"));
    Some((unit, format!("event=0xff,umask={:#x}", kind << 4 | index)))
}

/// `OFFCORE_RESPONSE:request=A:response=B` as `OFFCORE_RESPONSE.A.B`, since a colon starts modifiers.
pub(super) fn plain_name(name: &str) -> Cow<'_, str> {
    match name.contains(":request=") {
        true => (name.replace(":request=", ".").replace(":response=", ".")).into(),
        false => name.into(),
    }
}

/// The PMU for a mapfile's `Core Role Name`.
pub(super) fn unit_of_role(role: &str) -> Option<&'static str> {
    match &*role.to_ascii_lowercase() {
        "core" => Some("cpu_core"),
        "atom" => Some("cpu_atom"),
        "lowpower_atom" => Some("cpu_lowpower"),
        _ => None,
    }
}

/// Whether a file is named as Intel names its lists of events.
pub(super) fn is_a_list(path: &Path) -> bool {
    let stem = path
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    (["_core", "_uncore", "_uncore_experimental"].iter()).any(|end| stem.ends_with(end))
}

/// A hybrid's lists name no PMU, but their files are like `alderlake_gracemont_core.json`.
pub(super) fn unit_of_file(path: &Path) -> Option<&'static str> {
    let stem = path.file_stem()?.to_str()?.to_ascii_lowercase();
    let (_, design) = stem.strip_suffix("_core")?.split_once('_')?;
    match design {
        _ if design.ends_with("cove") => Some("cpu_core"),
        _ if design.ends_with("mont") || design.ends_with("wolf") => Some("cpu_atom"),
        _ => None,
    }
}
