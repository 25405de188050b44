//! Holds the estimate of capacity to the rate at which programs really saturate. Arguments: the names
//! of programs or `all`, and a folder in which the trials stay, and from which they are taken if they are there.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use perfmon_tests::scenarios::capacity::Trial;
use perfmon_tests::scenarios::{Example, Feature, Forwarder, Ovs, Scenario};
use perfmon_tests::vpp;

const SHARES: [f64; 5] = [0.1, 0.25, 0.5, 0.75, 1.0];
const MOST_POINTS: f64 = 10.0;
/// For the capacity, from half load up.
const MOST_PERCENT: f64 = 15.0;
const LEAST_COVERED: f64 = 0.9;
/// A program that refuses less under overload was not saturated: its rate is the sender's limit.
const LEAST_REFUSED_PERCENT: f64 = 5.0;

#[derive(Default)]
struct Outcome {
    is_close: bool,
    is_covered: bool,
}

/// Prints its line too.
fn judge(name: &str, share: f64, trial: &Trial) -> Outcome {
    if trial.refused_percent < LEAST_REFUSED_PERCENT {
        println!("| {name} | Not judged: the sender could not saturate it |");
        return Outcome::default();
    }
    let (worker, truth) = (&trial.worker, trial.saturation);
    let [load, capacity, busy] = [worker.load_percent, worker.capacity, worker.busy_percent]
        .map(|figure| figure.unwrap_or(f64::NAN));
    let [least, most] = worker.capacity_range.unwrap_or([f64::NAN; 2]);
    let points = load - trial.load_percent();
    let percent = 100.0 * (capacity / truth - 1.0);
    println!(
        "| {name} | {:.2} | {:.0} | {:.0} | {busy:.0} | {load:.0} | {points:+.0} | {:.2} | {percent:+.0} | {:.2} to {:.2} | {} |",
        truth / 1e6,
        trial.refused_percent,
        trial.load_percent(),
        capacity / 1e6,
        least / 1e6,
        most / 1e6,
        worker.limited_by.as_deref().unwrap_or("-"),
    );
    Outcome {
        is_close: points.abs() <= MOST_POINTS && (share < 0.5 || percent.abs() <= MOST_PERCENT),
        is_covered: (least..=most).contains(&truth),
    }
}

fn measure<S: Scenario>(name: &str, start: fn() -> S, folder: &Path) -> Vec<Outcome> {
    let mut scenario = None;
    Vec::from(SHARES.map(|share| {
        let folder = folder.join(format!("{name}-{share}"));
        if !folder.exists() {
            Trial::make(scenario.get_or_insert_with(start), share, &folder);
        }
        judge(name, share, &Trial::read(&folder))
    }))
}

fn main() -> ExitCode {
    let scratch = tempfile::tempdir().expect("a scratch folder");
    let mut arguments = std::env::args().skip(1);
    let wanted = arguments.next().unwrap_or("all".into());
    let folder = arguments
        .next()
        .map_or(scratch.path().into(), PathBuf::from);
    let folder = &std::path::absolute(folder).expect("a folder");
    let is_wanted = |name: &str| wanted == "all" || wanted.split(',').any(|word| word == name);
    println!(
        "| Program | Saturates, Mpps | % refused | True load | % busy | Load | Points off | Capacity | % off | Range | Limited by |"
    );
    println!("|---|---|---|---|---|---|---|---|---|---|---|");
    let mut outcomes = Vec::new();
    for name in ["vpp-acl", "vpp-nat", "ovs", "costly-burst", "testpmd"] {
        outcomes.extend(match name {
            _ if !is_wanted(name) => continue,
            "ovs" => measure(name, Ovs::with_ports, folder),
            "costly-burst" => measure(name, Example::costly_burst, folder),
            "testpmd" => measure(name, Forwarder::start, folder),
            _ if vpp::prefix().is_none() => {
                println!("| {name} | Skipped: VPP_PREFIX is not set |");
                continue;
            }
            "vpp-acl" => measure(name, Feature::acl, folder),
            _ => measure(name, Feature::nat, folder),
        });
    }
    let all = outcomes.len();
    let close = outcomes.iter().filter(|outcome| outcome.is_close).count();
    let covered = outcomes.iter().filter(|outcome| outcome.is_covered).count();
    println!(
        "Of {all} trials, {close} are close enough, and the range holds the truth in {covered}."
    );
    let is_reached = all > 0 && close == all && covered as f64 >= LEAST_COVERED * all as f64;
    ExitCode::from(u8::from(!is_reached))
}
