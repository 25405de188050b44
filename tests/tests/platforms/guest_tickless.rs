//! A neighbour's isolated CPU, under a real kernel with `nohz_full`.

use perfmon_tests::guest::Guest;
use serde_json::Value;

fn samples(profile: &Value) -> u64 {
    let places = profile["workers"][0]["samples"].as_array().unwrap().iter();
    places.map(|place| place["count"].as_u64().unwrap()).sum()
}

#[test]
fn a_profile_leaves_a_neighbours_cpu_without_ticks_and_without_our_threads() {
    let guest = Guest::arm64().with_tickless_cpu();
    let guest = guest.with_c_host("tests/hosts/guest_neighbour.c");
    let lines = guest.run(&["guest_neighbour cycles page-faults frequency"])[0].json();
    let [with_cycles, cycles, with_faults, faults, control] = &lines[..] else {
        panic!("{lines:?}");
    };
    let ticks = |line: &Value| line["ticks"].as_u64().unwrap();
    for (line, profile) in [(with_cycles, cycles), (with_faults, faults)] {
        assert!(
            ticks(line) < ticks(control) / 10,
            "{line} against {control}"
        );
        assert_eq!(line["intruders"], 0);
        assert!(samples(profile) > 0, "{profile}");
    }
}
