//! Holds `perfmon capacity` to the rate at which programs really saturate. Arguments: the names of
//! programs or `all`, and the seconds of each measurement.

use std::process::ExitCode;
use std::time::Duration;

use perfmon_tests::scenarios::capacity::{Trial, try_at};
use perfmon_tests::scenarios::{Example, Feature, Forwarder, Ovs, Scenario};
use perfmon_tests::vpp;

const SHARES: [f64; 5] = [0.1, 0.25, 0.5, 0.75, 1.0];
const MOST_POINTS: f64 = 10.0;
/// For the capacity, from half load up.
const MOST_PERCENT: f64 = 15.0;
const LEAST_COVERED: f64 = 0.9;

struct Outcome {
    is_steady: bool,
    is_close: bool,
    is_covered: bool,
}

/// Prints its line too.
fn judge(name: &str, share: f64, trial: &Trial) -> Outcome {
    let (worker, truth) = (&trial.worker, trial.capacity());
    let figure = |value: &serde_json::Value| value.as_f64().unwrap_or(f64::NAN);
    let (load, capacity) = (figure(&worker["load_percent"]), figure(&worker["capacity"]));
    let [least, most] = [0, 1].map(|end| figure(&worker["capacity_range"][end]));
    let (points, percent) = (
        load - trial.load_percent(),
        100.0 * (capacity / truth - 1.0),
    );
    let [before, after] = trial.saturation.map(|rate| rate / 1e6);
    println!(
        "| {name} | {before:.2}, {after:.2} | {:.0} | {:.0} | {load:.0} | {points:+.0} | {:.2} | {percent:+.0} | {:.2} to {:.2} | {} |",
        trial.load_percent(),
        figure(&worker["busy_percent"]),
        capacity / 1e6,
        least / 1e6,
        most / 1e6,
        worker["limited_by"].as_str().unwrap_or("-"),
    );
    Outcome {
        is_steady: trial.is_steady(),
        is_close: points.abs() <= MOST_POINTS && (share < 0.5 || percent.abs() <= MOST_PERCENT),
        is_covered: (least..=most).contains(&truth),
    }
}

fn measure(name: &str, mut scenario: impl Scenario, time: Duration) -> Vec<Outcome> {
    Vec::from(SHARES.map(|share| judge(name, share, &try_at(&mut scenario, share, time))))
}

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1);
    let wanted = arguments.next().unwrap_or("all".into());
    let seconds = arguments
        .next()
        .map_or(5.0, |text| text.parse().expect("seconds"));
    let time = Duration::from_secs_f64(seconds);
    let is_wanted = |name: &str| wanted == "all" || wanted.split(',').any(|word| word == name);
    println!(
        "| Program | Saturates, Mpps | True load | % busy | Load | Points off | Capacity | % off | Range | Limited by |"
    );
    println!("|---|---|---|---|---|---|---|---|---|---|");
    let mut outcomes = Vec::new();
    for name in ["vpp-acl", "vpp-nat", "ovs", "costly-burst", "testpmd"] {
        outcomes.extend(match name {
            _ if !is_wanted(name) => continue,
            "ovs" => measure(name, Ovs::with_ports(), time),
            "costly-burst" => measure(name, Example::costly_burst(), time),
            "testpmd" => measure(name, Forwarder::start(), time),
            _ if vpp::prefix().is_none() => {
                println!("| {name} | Skipped: VPP_PREFIX is not set |");
                continue;
            }
            "vpp-acl" => measure(name, Feature::acl(), time),
            _ => measure(name, Feature::nat(), time),
        });
    }
    summarise("trials", &outcomes);
    outcomes.retain(|outcome| outcome.is_steady);
    ExitCode::from(u8::from(!summarise(
        "in which the machine kept its speed",
        &outcomes,
    )))
}

/// Returns whether they reach the goal.
fn summarise(which: &str, outcomes: &[Outcome]) -> bool {
    let count = |holds: fn(&&Outcome) -> bool| outcomes.iter().filter(holds).count();
    let (close, covered) = (
        count(|outcome| outcome.is_close),
        count(|outcome| outcome.is_covered),
    );
    let all = outcomes.len();
    println!(
        "Of {all} {which}, {close} are close enough, and the range holds the truth in {covered}."
    );
    all > 0 && close == all && covered as f64 >= LEAST_COVERED * all as f64
}
