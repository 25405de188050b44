//! Every formula on every CPU, against rows that were worked out apart from the declarations.

use perfmon_plugin::internal::plan::{Definition, Formula, Input};

use crate::case::{Case, NONE, case, evaluate};
use crate::cpus::{bundle, offers, planner, planner_as};
use crate::{power, topdown, vendors};

fn cases() -> impl Iterator<Item = (Case, Vec<(&'static str, Definition)>)> {
    let cases = [topdown::cases, vendors::cases, power::cases].map(|cases| cases());
    cases.into_iter().flatten().map(|case| {
        let bundle = bundle(case.bundle);
        let definitions = case.cpus.split_whitespace().map(|cpu| {
            let planner = planner_as(bundle, case.kind.unwrap_or(bundle.types[0]), cpu);
            (cpu, planner.unwrap().definition().clone())
        });
        let definitions = definitions.collect();
        (case, definitions)
    })
}

/// The columns that have a value, by name.
fn formulas(definition: &Definition) -> impl Iterator<Item = (&str, Formula)> {
    let columns = definition.columns.iter();
    columns.filter_map(|c| Some((&*c.name, definition.compile(&c.formula).ok()?)))
}

#[test]
fn known_counts_give_known_rows() {
    for (case, definitions) in cases() {
        for (cpu, definition) in definitions {
            let place = format!("{} on {cpu}", case.bundle);
            assert_eq!(definition.columns.len(), case.row.len(), "{place}");
            for (column, &expected) in definition.columns.iter().zip(&case.row) {
                let formula = definition.compile(&column.formula);
                let shown = formula.map_or(NONE, |formula| {
                    column.scale * evaluate(&formula, |input| case.input(input))
                });
                let is_close = (shown - expected).abs() <= 1e-5 * expected.abs();
                assert!(
                    is_close || (shown.is_nan() && expected.is_nan()),
                    "{place}: {} is {shown}, not {expected}",
                    column.name
                );
            }
            for check in &definition.checks {
                let formula = definition.compile(&check.when).unwrap();
                let is_flagged = evaluate(&formula, |input| case.input(input));
                assert_eq!(is_flagged, 0.0, "{place}");
            }
        }
    }
}

#[test]
fn no_formula_is_without_a_known_row() {
    let mut tested = Vec::new();
    for (case, definitions) in cases() {
        for (name, formula) in definitions.iter().flat_map(|(_, d)| formulas(d)) {
            tested.push((case.bundle, name.to_string(), formula.expr));
        }
    }
    for (bundle, cpu, planner) in offers() {
        for (name, formula) in formulas(planner.definition()) {
            let is_tested = tested.contains(&(bundle, name.into(), formula.expr));
            assert!(is_tested, "no case covers {name} of {bundle} on {cpu}");
        }
    }
}

#[test]
fn a_zero_divisor_gives_no_value_unless_perf_or_vpp_say_zero() {
    let is_zero = |bundle: &str, name: &str| match bundle {
        "swpf" => true,
        "idle" => name == "lpm_idle",
        "branch-pred" if name.ends_with("_mispredicted") => true,
        _ => {
            let totals = "calls packets run_time empty_polls memory_errors p50_ns p99_ns max_ns";
            name.ends_with("_refill_rate") || totals.split(' ').any(|total| total == name)
        }
    };
    for (bundle, cpu, planner) in offers() {
        for (name, formula) in formulas(planner.definition()) {
            let expected = match name {
                // The library divides for these, and gives no share where it cannot.
                "polling_idle" => "100",
                "time_share" => "0",
                _ if is_zero(bundle, name) => "0",
                _ => "NaN",
            };
            let value = evaluate(&formula, |_| 0.0).to_string();
            assert_eq!(value, expected, "{name} of {bundle} on {cpu}");
        }
    }
}

#[test]
fn an_input_without_a_value_leaves_the_column_without_one() {
    for (bundle, cpu, planner) in offers() {
        for (name, formula) in formulas(planner.definition()) {
            for missing in &formula.inputs {
                let value = evaluate(&formula, |i: &Input| if i == missing { NONE } else { 3.0 });
                assert!(value.is_nan(), "{name} of {bundle} on {cpu}: {missing:?}");
            }
        }
    }
}

#[test]
fn categories_far_from_a_whole_are_flagged() {
    let planner = planner(bundle("topdown-level1"), "6-8F").unwrap();
    let definition = planner.definition();
    let check = definition.compile(&definition.checks[0].when).unwrap();
    for (backend, is_flagged) in [(240, 1.0), (260, 0.0), (340, 0.0), (360, 1.0)] {
        let shares = [(0x8000, 400), (0x8100, 100), (0x8200, 200)];
        let counts = [&shares[..], &[(0x8300, backend), (0x0400, 1000)]].concat();
        let case = case("topdown-level1", "6-8F", &counts, &[]);
        assert_eq!(evaluate(&check, |input| case.input(input)), is_flagged);
    }
}
