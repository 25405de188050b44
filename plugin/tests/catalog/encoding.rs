//! Names and fields to codes. The expected bits are from the kernel's `format` files.

use perfmon_plugin::bundle::{Counters, Event, Mode, Pmu};
use perfmon_plugin::internal::catalog::events_bundle;

use super::*;

pub fn event(bench: &Bench, catalog: Option<&Catalog>, name: &str) -> Event {
    let bundle = events_bundle(name, catalog, &bench.machine).expect(name);
    let mut plan = bench.plan_on(0, &bundle, bundle.types[0]).expect(name);
    assert_eq!(plan.events.len(), 1, "{name}");
    plan.events.remove(0)
}

#[test]
fn encodes_intel_fields_and_every_spelling() {
    let bench = Bench::new(SERVER);
    let catalog = bench.catalog(json!([
        {"EventName": "STALLS", "EventCode": "0xA3", "UMask": "0x04", "CounterMask": "4",
         "Invert": "1", "EdgeDetect": "1", "SampleAfterValue": "1000003", "Counter": "0,2"},
        {"EventName": "OFFCORE", "EventCode": "0x2A,0x2B", "UMask": "0x1",
         "MSRIndex": "0x1a6,0x1a7", "MSRValue": "0x3FBFC00001"},
        {"EventName": "NUMBERS", "EventCode": 196, "UMask": 2},
        {"EventName": "INST_RETIRED.ANY", "UMask": "0x1", "Counter": "Fixed counter 0"},
        {"EventName": "SLOTS.ALL", "UMask": "0x4", "Counter": "Fixed counter 3"},
        {"EventName": "TOR", "EventCode": "0x35", "UMask": "0xc817fe01", "Unit": "CHA"},
        {"EventName": "PCIE", "EventCode": "0x83", "UMask": "0x4", "PortMask": "0x02",
         "FCMask": "0x07", "Unit": "IIO"},
    ]));
    let uncore = |name: &str| Pmu::Named(name.into());
    for (name, pmu, config, config1) in [
        ("stalls", Pmu::Core, 0x0484_04a3, 0),
        ("cpu/STALLS,cmask=2/", Pmu::Core, 0x0284_04a3, 0),
        ("STALLS@inv=0@", Pmu::Core, 0x0404_04a3, 0),
        ("OFFCORE", Pmu::Core, 0x012a, 0x3f_bfc0_0001),
        ("NUMBERS", Pmu::Core, 0x02c4, 0),
        ("INST_RETIRED.ANY", Pmu::Core, 0xc0, 0),
        ("r01c2", Pmu::Core, 0x01c2, 0),
        ("cpu/event=0xc2, UMASK=1,edge/", Pmu::Core, 0x04_01c2, 0),
        ("Branch-Misses", Pmu::Generic, 5, 0),
        ("faults", Pmu::Software, 2, 0),
        ("TOR", uncore("uncore_cha"), 0x00c8_17fe_0000_0135, 0),
        ("cha_1/event=1,config1=9/", uncore("uncore_cha_1"), 1, 9),
        ("PCIE", uncore("uncore_iio"), 0x0007_0020_0000_0483, 0),
    ] {
        let event = event(&bench, Some(&catalog), name);
        let found = (event.pmu, event.config, event.config1);
        assert_eq!(found, (pmu, config, config1), "{name}");
    }
    let event = |name| event(&bench, Some(&catalog), name);
    assert_eq!(event("STALLS").counters, Counters::general(0b101));
    assert_eq!(event("SLOTS.ALL").counters, Counters::fixed(3));
    assert_eq!(event("STALLS:k").mode, Mode::Kernel);
    assert_eq!(event("cpu/STALLS/u").mode, Mode::User);
    assert_eq!(event("context-switches").mode, Mode::Both);
}

#[test]
fn splits_amd_codes_over_their_ranges() {
    let bench = Bench::new(ZEN5);
    let catalog = bench.catalog(json!([
        {"EventName": "empty_slots", "EventCode": "0x1a0", "UMask": "0x1e"},
        {"EventName": "beats", "EventCode": "0x41f", "UMask": "0x7fe", "Unit": "DFPMC"},
    ]));
    let config = |name| event(&bench, Some(&catalog), name).config;
    assert_eq!(config("empty_slots"), 0x1_0000_1ea0);
    assert_eq!(config("beats"), 0x4_0700_fe1f);
}

#[test]
fn a_list_has_a_column_for_each_event() {
    let bench = Bench::new(SERVER);
    let list = "page-faults, cpu/event=0xc2,umask=1,name=uops/,r3c,,r3c";
    let bundle = events_bundle(list, None, &bench.machine).unwrap();
    let plan = bench.plan_on(0, &bundle, Kind::Node).unwrap();
    let names: Vec<_> = plan.definition.columns.iter().map(|c| &*c.name).collect();
    let expected = "calls packets page_faults_per_packet uops_per_packet r3c_per_packet";
    assert_eq!(names.join(" "), expected);
}

#[test]
fn events_in_braces_share_a_group() {
    let bench = Bench::new(SERVER);
    let bundle = events_bundle("r1,r2,{r3,r4,r5},r6,{r7,r8}", None, &bench.machine).unwrap();
    let plan = bench.plan_on(0, &bundle, Kind::Node).unwrap();
    for braced in [&[3, 4, 5][..], &[7, 8]] {
        let has = |group: &Vec<usize>, code| group.iter().any(|&it| plan.events[it].config == code);
        let has_all = |group| braced.iter().all(|&code| has(group, code));
        assert!(plan.groups.iter().any(has_all), "{:?}", plan.groups);
    }
}

#[test]
fn a_bad_event_is_refused_with_its_cause() {
    let machine = Bench::new(SERVER).machine;
    for (list, cause) in [
        (" , ", "at least one event"),
        ("cycles,instrutions", "nearest names are: instructions"),
        ("cpu/event=0x1c2/", "does not fit"),
        ("cpu/event=1,mask=1/", "no term 'mask'"),
        ("cpu/event=c2/", "hexadecimal"),
        ("cpu/event=1", "pmu/term=value"),
        ("cpu//", "names no event"),
        ("cycles:R", "takes sampling"),
        ("cycles:G", "modifier 'G'"),
    ] {
        let error = events_bundle(list, None, &machine).err().expect(list);
        assert_mentions(&error.to_string(), &[cause]);
    }
}
