//! What perfmon says of a program's capacity at a part of the rate at which it really saturates.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use perfmon_cli::recording::Reader;
use perfmon_plugin::internal::metrics::Capacity;
use perfmon_plugin::internal::report::capacity::Capacities;

use super::Scenario;
use crate::product::run;

/// A sender that offers far more would slow the program, by fighting for its ring.
const OVERLOAD: f64 = 1.3;
const SETTLING: Duration = Duration::from_millis(30);
/// A shared machine's speed moves from one second to the next, so the truth and the estimate take
/// short turns. Those of the estimate add up to the default time of `perfmon capacity`.
const TURNS: usize = 10;
const OF_THE_TRUTH: Duration = Duration::from_millis(200);
const OF_THE_ESTIMATE: &str = "0.5";
const RATES: &str = "rates.json";

/// One worker's figures beside the truth. Rates are in packets a second, by the sender's count.
#[derive(Debug)]
pub struct Trial {
    /// What perfmon says.
    pub worker: Capacity,
    /// What the program took of more than it could, with nothing measuring.
    pub saturation: f64,
    /// The part of the sender's packets that it refused then.
    pub refused_percent: f64,
    /// What it took while it was measured.
    pub rate: f64,
}

impl Trial {
    /// Measures at this share of the rate at which the program saturates, and leaves all in a new folder.
    pub fn make(scenario: &mut impl Scenario, share: f64, folder: &Path) {
        fs::create_dir_all(folder).unwrap();
        let [mut roughly, _] = taken(scenario, 1e9, |_| sleep(OF_THE_TRUTH));
        let mut means = [0.0; 3];
        for turn in 0..TURNS {
            let [saturation, refused] =
                taken(scenario, OVERLOAD * roughly, |_| sleep(OF_THE_TRUTH));
            roughly = (roughly + saturation) / 2.0;
            let [rate, _] = taken(scenario, share * roughly, |scenario| {
                let mut record = scenario.perfmon("record --seconds");
                run(record
                    .args([OF_THE_ESTIMATE, "--output"])
                    .arg(folder.join(format!("{turn}.rec"))));
            });
            means[0] += saturation / TURNS as f64;
            means[1] += rate / TURNS as f64;
            means[2] += refused / TURNS as f64;
        }
        fs::write(folder.join(RATES), serde_json::json!(means).to_string()).unwrap();
    }

    /// From such a folder.
    pub fn read(folder: &Path) -> Self {
        let rates = fs::read(folder.join(RATES)).unwrap();
        let [saturation, rate, refused] = serde_json::from_slice(&rates).unwrap();
        let total = |turn| {
            let reader = Reader::open(&folder.join(format!("{turn}.rec"))).unwrap();
            reader.read(|_| {}).unwrap().total
        };
        let mut all = total(0);
        (1..TURNS).for_each(|turn| all.add(&total(turn)));
        let workers = Capacities::of(&all).workers.into_iter();
        let busiest = workers
            .map(|worker| worker.capacity)
            .max_by_key(|worker| worker.packets_per_second.unwrap_or(0.0) as u64);
        Self {
            worker: busiest.unwrap(),
            saturation,
            refused_percent: 100.0 * refused / (saturation + refused),
            rate,
        }
    }

    /// Its true load.
    pub fn load_percent(&self) -> f64 {
        (100.0 * self.rate / self.saturation).min(100.0)
    }
}

/// The rates at which the program takes packets and refuses them during `work`, when offered this one.
fn taken<S: Scenario>(scenario: &mut S, rate: f64, work: impl FnOnce(&S)) -> [f64; 2] {
    scenario.sender().set_even_rate(rate);
    sleep(SETTLING);
    let (before, began) = (scenario.sender().set_even_rate(rate), Instant::now());
    work(scenario);
    let after = scenario.sender().set_even_rate(0.0);
    let seconds = began.elapsed().as_secs_f64();
    [0, 1].map(|count| (after[count] - before[count]) as f64 / seconds)
}
