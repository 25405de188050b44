//! Callers on arm64, and in a dataplane that has no symbols.

use perfmon_tests::guest::Guest;
use perfmon_tests::scenarios::Running;
use serde_json::Value;

/// The samples in nodes whose stacks pass a test.
fn samples(profile: &Value, test: impl Fn(&Value) -> bool) -> f64 {
    let stacks = profile["stacks"].as_array().unwrap().iter();
    let stacks = stacks.filter(|stack| !stack["node"].is_null() && test(stack));
    stacks.filter_map(|stack| stack["samples"].as_f64()).sum()
}

#[test]
fn arm64_has_callers_with_signed_returns_and_no_frame_pointers_and_claims_no_precision() {
    let flags = ["-fomit-frame-pointer", "-mbranch-protection=standard"];
    let guest = Guest::arm64()
        .cpu("max,pauth-impdef=on")
        .icount_shift(3)
        .with_perfmon();
    let command = "callers /tmp/s pair 0 perfmon --socket /tmp/s profile --event cycles --rate 499 --seconds 4 --json";
    let profile = guest
        .with_c_host_built("tests/hosts/callers.c", &flags)
        .run(&[command])[0]
        .json()
        .remove(0);
    for (caller, truth) in [("classify", 75.0), ("rewrite", 25.0)] {
        let is_it =
            |stack: &Value| stack["functions"] == serde_json::json!(["acl_node", caller, "helper"]);
        let share = 100.0 * samples(&profile, is_it) / samples(&profile, |_| true);
        assert!((share - truth).abs() < 5.0, "{share}%: {profile}");
    }
    assert_eq!(profile["precision"], 0);
}

#[test]
fn open_vswitchs_stacks_reach_their_nodes() {
    if !super::attach::may_attach("a profile of Open vSwitch") {
        return;
    }
    let switch = Running::start("ovs");
    switch.command("attach PID");
    let profile =
        switch.command("--pid PID profile --event cpu-clock --rate 999 --seconds 2 --json");
    let profile: Value = profile.parse().unwrap();
    let whole = samples(&profile, |stack| stack["is_cut"] == false);
    assert!(whole > 0.99 * samples(&profile, |_| true), "{profile}");
    let is_deep = |stack: &Value| {
        stack["node"] == "application" && stack["functions"].as_array().unwrap().len() >= 5
    };
    assert!(samples(&profile, is_deep) > 0.05 * whole, "{profile}");
}
