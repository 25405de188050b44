//! Each CPU's identity and counters, against the kernel's drivers.

use perfmon_plugin::bundle::{Counters, Event, Pmu};
use perfmon_plugin::internal::Machine;

use crate::cpus::{REGISTRY, cpu};

const ANY: Counters = Counters::GENERAL;
const NONE: Counters = Counters::general(0);

fn constrained(short: &str, mut event: Event) -> Event {
    let cpu = cpu(short);
    (REGISTRY.model(&cpu).constrain)(&cpu, &mut event);
    event
}

#[test]
fn ids_name_a_generation_and_its_counters() {
    for (id, name, source, counters) in [
        ("6-55-4", "Skylake-X", "intel-core", 4),
        ("6-55-5/alone", "Cascade Lake", "intel-core", 8),
        ("6-6C", "Ice Lake server", "intel-core", 8),
        ("6-9C", "Elkhart or Jasper Lake", "intel-core", 4),
        ("6-B7/P", "Alder or Raptor Lake P-core", "intel-core", 8),
        ("6-B7/E", "Alder or Raptor Lake E-core", "intel-core", 6),
        ("6-BD/P", "Lunar Lake P-core", "intel-core", 10),
        ("18-3/E", "Nova Lake E-core", "intel-core", 8),
        ("19-1", "Diamond Rapids", "intel-core", 8),
        ("19-8", "an unknown Intel CPU", "intel-core", 8),
        ("6-D7", "Bartlett Lake", "intel-core", 8),
        ("6-5F", "Denverton", "intel-core", 4),
        ("18-2", "an unknown Intel CPU", "intel-core", 8),
        ("23-2F", "Zen1", "amd-core", 6),
        ("23-30", "Zen2", "amd-core", 6),
        ("25-5F", "Zen3", "amd-core", 6),
        ("25-A0", "Zen4", "amd-core", 6),
        ("26-44", "Zen5", "amd-core", 6),
        ("26-80", "Zen6", "amd-core", 6),
        ("26-CF", "Zen6", "amd-core", 6),
        ("26-D0", "Zen5", "amd-core", 6),
        ("26-D7", "Zen5", "amd-core", 6),
        ("26-D8", "Zen6", "amd-core", 6),
        ("HygonGenuine-24-0", "Hygon Dhyana", "amd-core", 6),
        ("HygonGenuine-24-4", "an unknown Hygon CPU", "amd-core", 6),
        ("AuthenticAMD-27-1", "an unknown AMD CPU", "amd-core", 6),
        ("0x414fd0c1", "Neoverse N1", "arm", 6),
        ("0x410fd8e0", "Neoverse N3", "arm", 6),
        ("0x410fd841", "Neoverse V3", "arm", 6),
        ("0xc00fac30", "AmpereOne", "arm", 6),
        ("0xc00fac40", "AmpereOneX", "arm", 6),
        ("0x410fd080", "an unknown Arm CPU", "arm", 6),
        ("0x00820200", "Power11", "power", 4),
    ] {
        let model = REGISTRY.model(&cpu(id));
        let found = (&*model.name, model.source, model.general_counters);
        assert_eq!(found, (name, source, counters), "{id}");
    }
    let kinds = |id| Machine::described(cpu(id).id, &REGISTRY).cpus.len();
    assert_eq!(["6-97", "6-BE", "6-8F", "6-D7"].map(kinds), [2, 1, 1, 1]);
}

#[test]
fn a_code_decides_its_counters() {
    let (general, fixed) = (Counters::general, Counters::fixed);
    for (id, code, counters) in [
        ("6-8F", 0x00c0, ANY.or(fixed(0))),
        ("6-55-4", 0x20_003c, ANY.or(fixed(1))),
        ("6-8F", 0x0100_003c, ANY),
        ("6-8F", 0x0300, fixed(2)),
        ("6-8F", 0x013c, ANY.or(fixed(2))),
        ("6-55-4", 0x013c, ANY),
        ("6-6A", 0x0400, fixed(3)),
        ("6-55-4", 0x0400, NONE),
        ("6-6A", 0x8300, Counters::slots_share(3)),
        ("6-6A", 0x8400, NONE),
        ("6-8F", 0x8700, Counters::slots_share(7)),
        ("6-97/E", 0x8000, NONE),
        ("6-3F", 0x0c00_0ca3, general(0b100)),
        ("6-55-4/alone", 0x01d1, general(0xf)),
        ("6-6A", 0x0500_05a3, general(0xf)),
        ("6-6A", 0x1400_14a3, ANY),
        ("6-8F", 0x08a4, general(0b1)),
        ("6-8F", 0x412e, ANY),
        ("6-BD/P", 0x10a4, general(0b1000)),
        ("6-BD/E", 0x019c, ANY.or(fixed(5))),
        ("6-D7", 0x08a4, general(0b1)),
        ("19-1", 0x0879, general(0xf)),
        ("19-1", 0x0846, general(0xf)),
        ("19-1", 0x0146, ANY),
        ("19-1", 0x10a4, NONE),
        ("18-1/P", 0x10a4, NONE),
        ("19-1", 0x8700, Counters::slots_share(7)),
        ("6-5F", 0x013c, ANY),
        ("6-5F", 0x0100, NONE),
        ("6-5F", 0x0400, NONE),
        ("GenuineIntel-21-42", 0x003c, ANY.or(fixed(1))),
        ("0x410fd0c0", 0x11, ANY.or(fixed(0))),
        ("0x00800200", 0x3e054, general(0b100)),
        ("0x00800200", 0x048b4, ANY),
        ("0x00800200", 0x500fa, ANY.or(fixed(0))),
        ("0x004e1202", 0x600f4, fixed(1)),
        ("0x00800200", 0x50010, NONE),
    ] {
        let event = constrained(id, Event::core("raw", code));
        assert_eq!(event.counters, counters, "{code:#x} on {id}");
    }
}

#[test]
fn portable_events_are_not_taken_for_codes() {
    let generic = |id, number| constrained(id, Event::new("generic", Pmu::Generic, number));
    assert_eq!(generic("6-8F", 0).counters, ANY.or(Counters::fixed(1)));
    assert_eq!(generic("6-8F", 1).counters, ANY.or(Counters::fixed(0)));
    assert_eq!(generic("6-8F", 4).counters, ANY);
    assert_eq!(generic("6-8F", 9).counters, Counters::fixed(2));
    assert!(!generic("25-11", 3).is_paired);
}

#[test]
fn counters_that_an_event_names_are_narrowed_and_never_widened() {
    let on = |code, mask| constrained("6-8F", Event::core("listed", code).on(mask)).counters;
    let general = Counters::general;
    assert_eq!(on(0x01d1, general(0b11_1100)), general(0b1100));
    assert_eq!(on(0x00c4, general(0b10)), general(0b10));
    assert_eq!(
        on(0x00c0, general(0b10)),
        general(0b10).or(Counters::fixed(0))
    );
}

#[test]
fn pairs_registers_and_steady_events_are_marked() {
    let raw = |id, code| constrained(id, Event::core("raw", code));
    assert!(raw("23-31", 0xff03).is_paired);
    assert!(!raw("23-31", 0x1_0000_0003).is_paired);

    let copies = |code| {
        let event = constrained("6-8F", Event::core("raw", code).config1(1));
        event.register.map(|register| register.copies)
    };
    assert_eq!([0x012a, 0x01cd, 0x01c6].map(copies), [2, 1, 1].map(Some));

    for (id, steady, other) in [
        ("6-8F", 0x0400, 0x8000),
        ("25-11", 0x76, 0x0100_0076),
        ("0x410fd0c0", 0x08, 0x10),
        ("0x00800200", 0x600f4, 0x400f6),
    ] {
        assert!(raw(id, steady).always_advances, "{id}");
        assert!(!raw(id, other).always_advances, "{id}");
    }
}

#[test]
fn an_event_is_never_zero_only_where_its_meaning_is_known() {
    for (id, never_zero, may_be_zero) in [
        (
            "19-1",
            &[0xfbc4, 0x06d1, 0x02c2, 0x01a4][..],
            &[0x01d1, 0x10d1][..],
        ),
        ("6-D7", &[0x20c4, 0x01d1, 0x02c2, 0x01ae], &[0x08d1]),
        ("6-5F", &[0x80c4, 0x01d1, 0x00c2, 0x000e], &[0x009c, 0x02c2]),
        ("GenuineIntel-21-42", &[0x00c4], &[0x02c2, 0x01d1]),
        ("HygonGenuine-24-0", &[0x00c2, 0x00c4, 0x0129], &[0x00c3]),
        ("HygonGenuine-24-4", &[], &[0x0129]),
        ("0x410fd840", &[0x3a, 0x3b], &[0x8162]),
    ] {
        for (codes, expected) in [(never_zero, true), (may_be_zero, false)] {
            for &code in codes {
                let event = constrained(id, Event::core("raw", code));
                assert_eq!(event.is_never_zero, expected, "{code:#x} on {id}");
            }
        }
    }
    for id in [
        "GenuineIntel-21-42",
        "AuthenticAMD-27-1",
        "HygonGenuine-24-4",
    ] {
        let generic = |number| constrained(id, Event::new("generic", Pmu::Generic, number));
        assert_eq!(
            [3, 4, 5].map(|n| generic(n).is_never_zero),
            [false, true, false]
        );
    }
}

#[test]
fn only_a_known_core_has_a_test_for_filtering() {
    for (id, code) in [
        ("19-1", Some(0x01ae)),
        ("6-D7", Some(0x01ae)),
        ("6-5F", Some(0x000e)),
        ("HygonGenuine-24-0", Some(0x00c1)),
        ("0xc00fac30", Some(0x1b)),
        ("GenuineIntel-21-42", None),
        ("AuthenticAMD-27-1", None),
        ("HygonGenuine-24-4", None),
    ] {
        let test = REGISTRY.model(&cpu(id)).filter_test;
        assert_eq!(test.map(|event| event.config), code, "{id}");
    }
}

#[test]
fn slots_and_fetch_latency_have_each_cores_own_substitutes() {
    for (id, code, terms) in [
        ("19-1", 0x0400, &[(1.0, 0x01a4)][..]),
        ("19-1", 0x8600, &[(8.0, 0x049c)]),
        ("6-D7", 0x0400, &[(1.0, 0x01a4)]),
        ("6-D7", 0x8600, &[(6.0, 0x0600_019c)]),
        ("6-5F", 0x0400, &[]),
        ("GenuineIntel-21-42", 0x0400, &[]),
    ] {
        let cpu = cpu(id);
        let found = (REGISTRY.model(&cpu).substitute)(&cpu, &Event::core("raw", code));
        let found: Vec<_> = found
            .iter()
            .map(|(factor, event)| (*factor, event.config))
            .collect();
        assert_eq!(found, terms, "{code:#x} on {id}");
    }
}
