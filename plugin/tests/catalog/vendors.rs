//! What the kernel's newer trees and Intel's own lists do that older trees did not.

use perfmon_plugin::bundle::Pmu;
use perfmon_plugin::internal::catalog::events_bundle;

use super::encoding::event;
use super::*;

const SKYLAKE: &str = "GenuineIntel-6-55-4";

fn refusal(bench: &Bench, catalog: &Catalog, name: &str) -> String {
    let error = events_bundle(name, Some(catalog), &bench.machine).err();
    error.expect(name).to_string()
}

#[test]
fn a_term_between_at_signs_needs_no_backslash_before_its_equals_sign() {
    let bench = Bench::new(HYBRID);
    let catalog = bench.catalog(json!([
        {"MetricName": "share", "MetricExpr": r"r10 / msr@tsc\,cpu=cpu_core@", "Unit": "cpu_core"},
        metric("plain", "r10 / TSC"),
        metric("masked", "cpu@event=0x10,umask=2@"),
    ]));
    let shown = |name| shown(&bench.plan(&catalog, name, Kind::Node).unwrap());
    // Each load times the clock anew.
    assert!((shown("share") / shown("plain") - 1.0).abs() < 0.01);
    assert_eq!(shown("masked"), f64::from(0x210));
}

#[test]
fn aggr_nr_is_the_number_of_counts_that_a_row_sums() {
    let bench = Bench::new(SERVER);
    let catalog = bench.catalog(json!([metric("mean", "r10 / aggr_nr(r10)")]));
    let shown = |kind| shown(&bench.plan(&catalog, "mean", kind).unwrap());
    assert_eq!(shown(Kind::Node), 16.0);
    assert_eq!(shown(Kind::System), 8.0);
}

#[test]
fn in_a_vendors_tree_a_formula_that_cannot_be_read_costs_only_itself() {
    let bench = Bench::new(SERVER);
    let records = json!([
        metric("good", "r10"),
        metric("novel", "newer_function(r10, 1)"),
        metric("user", "2 * novel"),
        metric("circular", "round:uk + round"),
        metric("round", "circular + 1"),
    ]);
    bench.write(
        "x86/mapfile.csv",
        "Family,Version,Filename\nGenuineIntel-6-8F,v1,own,core",
    );
    bench.write("x86/own/m.json", format!("{records:#}"));
    for path in ["", "x86/own"] {
        let catalog = bench.load(path, None).unwrap();
        assert_eq!(
            shown(&bench.plan(&catalog, "good", Kind::Node).unwrap()),
            16.0
        );
        let notes = catalog.summary().notes.join("\n");
        assert_mentions(
            &notes,
            &["m.json", "metric novel", "metric user", "circular"],
        );
        for (name, cause) in [("user", "novel"), ("round", "cycle"), ("circular", "cycle")] {
            let refusal = bench.plan(&catalog, name, Kind::Node).unwrap_err();
            assert_mentions(&refusal.to_string(), &[cause]);
        }
    }
    // The user can mend a file of their own, so that still fails as a whole.
    bench.write("mine/m.json", &records);
    assert_mentions(&bench.refusal("mine/m.json"), &["metric novel"]);
}

#[test]
fn each_field_of_intels_that_bears_on_a_code_is_honoured_or_the_event_is_refused() {
    let bench = Bench::new(SKYLAKE);
    let cha = |name, filter, value| {
        json!({"EventName": name, "Unit": "CHA", "EventCode": "0x35", "UMask": "0x21",
               "Filter": filter, "FILTER_VALUE": value})
    };
    let catalog = bench.catalog(json!({"Header": {"Version": "1"}, "Events": [
        cha("READS", "Filter1", "0x40433"),
        cha("OWNS", "Filter1", "0x40033"),
        cha("PLAIN", "na", "0"),
        cha("OPEN", "CHAFilter0[26:17]", "0"),
        cha("ELSEWHERE", "Filter7", "0x1"),
        {"EventName": "TICKS", "Unit": "iMC", "EventCode": "0x00", "Counter": "FIXED"},
        {"EventName": "UNC_IIO_BANDWIDTH_IN.PART3_FREERUN", "Unit": "IIO", "EventCode": "0x00",
         "UMask": "0x00", "CounterType": "FREERUN"},
        {"EventName": "SECOND", "EventCode": "0xb7", "UMask": "0x01, 0x02", "MSRIndex": "0x1a7",
         "MSRValue": "0x4"},
        {"EventName": "NOVEL", "EventCode": "0xd6", "MSRIndex": "0x3e0", "MSRValue": "0x4"},
    ]}));
    for (name, pmu, config, config1) in [
        ("READS", "uncore_cha", 0x2135, 0x40433),
        ("OWNS", "uncore_cha", 0x2135, 0x40033),
        ("PLAIN", "uncore_cha", 0x2135, 0),
        ("OPEN/config1=0x20000/", "uncore_cha", 0x2135, 0x20000),
        ("TICKS", "uncore_imc", 0xff, 0),
        (
            "UNC_IIO_BANDWIDTH_IN.PART3_FREERUN",
            "uncore_iio_free_running",
            0x23ff,
            0,
        ),
    ] {
        let event = event(&bench, Some(&catalog), name);
        let found = (event.pmu, event.config, event.config1);
        assert_eq!(found, (Pmu::Named(pmu.into()), config, config1), "{name}");
    }
    assert_eq!(event(&bench, Some(&catalog), "SECOND").config, 0x02b7);
    for (name, cause) in [
        ("OPEN", "CHAFilter0[26:17]"),
        ("ELSEWHERE", "FILTER_VALUE"),
        ("NOVEL", "0x3e0"),
    ] {
        assert_mentions(&refusal(&bench, &catalog, name), &[cause]);
    }
}

/// Laid out like Intel's repository, with one event that has another code in each file.
fn intels_lists(cpu: &str) -> Bench {
    let bench = Bench::new(cpu);
    let map = "Family-model,Version,Filename,EventType,Core Type,Native Model ID,Core Role Name\n\
        GenuineIntel-6-8F,V1,/SPR/events/server_core.json,core,,,\n\
        GenuineIntel-6-8F,V1,/SPR/metrics/server_metrics.json,metrics,,,\n\
        GenuineIntel-6-97,V1,/ADL/events/lake_gracemont_core.json,hybridcore,0x20,0x000001,Atom\n\
        GenuineIntel-6-97,V1,/ADL/events/lake_goldencove_core.json,hybridcore,0x40,0x000001,Core\n";
    bench.write("mapfile.csv", map);
    for (file, code) in [
        ("SPR/events/server_core.json", 1),
        ("ADL/events/lake_goldencove_core.json", 2),
        ("ADL/events/lake_gracemont_core.json", 3),
    ] {
        bench.write(
            file,
            json!({"Events": [{"EventName": "E", "EventCode": code}]}),
        );
    }
    bench.write(
        "SPR/metrics/server_metrics.json",
        json!({"Metrics": [{"Formula": "a / b"}]}),
    );
    bench.write(
        "SPR/metrics/perf/server_metrics_perf.json",
        json!([metric("m", "5 * E")]),
    );
    bench
}

/// The code of `E` on each kind of core.
fn codes(bench: &Bench, catalog: &Catalog) -> Vec<u64> {
    let events = catalog.events(&bench.machine).into_iter();
    let events = events.filter(|named| named.name == "E");
    events.map(|named| named.event.unwrap().config).collect()
}

#[test]
fn intels_repository_loads_by_its_mapfile() {
    let bench = intels_lists(SERVER);
    for path in ["", "SPR"] {
        let catalog = bench.load(path, None).unwrap();
        assert_eq!(catalog.summary().notes, [""; 0]);
        assert_eq!(shown(&bench.plan(&catalog, "m", Kind::Node).unwrap()), 5.0);
    }
    let bench = intels_lists(HYBRID);
    for path in ["", "ADL", "ADL/events"] {
        assert_eq!(codes(&bench, &bench.load(path, None).unwrap()), [2, 3]);
    }
    let lone = bench
        .load("ADL/events/lake_gracemont_core.json", None)
        .unwrap();
    assert_eq!(codes(&bench, &lone), [3]);
}

#[test]
fn intels_lists_with_no_mapfile_or_a_broken_one_load_with_a_warning() {
    let bench = Bench::new(SKYLAKE);
    let list = json!({"Events": [{"EventName": "E", "EventCode": "0x1"}]});
    bench.write("copy/SPR/server_core.json", &list);
    let note = || bench.load("copy/SPR", None).unwrap().summary().notes[0].clone();
    assert_mentions(&note(), &["no mapfile.csv"]);
    bench.write(
        "copy/mapfile.csv",
        "Family-model;Version\nGenuineIntel-6-8F;V1\n",
    );
    assert_mentions(&note(), &["not known that these files are for this CPU"]);
}

#[test]
fn intels_folder_for_another_cpu_loads_with_the_warning() {
    let bench = intels_lists(SKYLAKE);
    assert_mentions(&bench.refusal(""), &["mapfile.csv", SKYLAKE]);
    for path in ["SPR", "SPR/events", "SPR/events/server_core.json"] {
        let catalog = bench.load(path, None).unwrap();
        assert_mentions(&catalog.summary().notes[0], &["other CPUs", SKYLAKE]);
        assert_eq!(codes(&bench, &catalog), [1]);
    }
}
