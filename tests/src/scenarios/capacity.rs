//! What `perfmon capacity` says of a program at a part of the rate at which it really saturates.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::Scenario;
use crate::product::run;

/// A sender that offers far more would slow the program, by fighting for its ring.
const OVERLOAD: f64 = 1.3;
const SETTLING: Duration = Duration::from_millis(100);

/// One worker's figures beside the truth. Rates are in packets a second.
#[derive(Debug)]
pub struct Trial {
    /// Its row of the JSON.
    pub worker: Value,
    /// What the program took of more than it could, by its sender's count, before and afterwards.
    pub saturation: [f64; 2],
    /// What it took meanwhile.
    pub rate: f64,
}

impl Trial {
    /// The rate at which it saturates.
    pub fn capacity(&self) -> f64 {
        (self.saturation[0] + self.saturation[1]) / 2.0
    }

    /// Whether the machine kept its speed, so that this rate is known.
    pub fn is_steady(&self) -> bool {
        (self.saturation[0] - self.saturation[1]).abs() < 0.1 * self.capacity()
    }

    /// Its true load.
    pub fn load_percent(&self) -> f64 {
        (100.0 * self.rate / self.capacity()).min(100.0)
    }
}

/// The rate that the program takes of this one during `work`, and what that gives.
fn taken<S: Scenario, T>(scenario: &mut S, rate: f64, work: impl FnOnce(&S) -> T) -> (f64, T) {
    scenario.sender().set_even_rate(rate);
    sleep(SETTLING);
    let ([before, _], began) = (scenario.sender().set_even_rate(rate), Instant::now());
    let result = work(scenario);
    let [after, _] = scenario.sender().set_even_rate(0.0);
    (
        (after - before) as f64 / began.elapsed().as_secs_f64(),
        result,
    )
}

/// With nothing measuring.
fn saturation(scenario: &mut impl Scenario, time: Duration) -> f64 {
    let (roughly, ()) = taken(scenario, 1e9, |_| sleep(SETTLING));
    taken(scenario, OVERLOAD * roughly, |_| sleep(time)).0
}

/// Runs `perfmon capacity` for so long, at this share of the rate at which the program saturates.
pub fn try_at(scenario: &mut impl Scenario, share: f64, time: Duration) -> Trial {
    let before = saturation(scenario, time / 5);
    let words = format!("capacity --json --seconds {}", time.as_secs_f64());
    let (rate, answer) = taken(scenario, share * before, |scenario| {
        run(&mut scenario.perfmon(&words))
    });
    let answer: Value = answer.parse().unwrap();
    let workers = answer["workers"].as_array().unwrap().iter();
    let busiest =
        workers.max_by_key(|worker| worker["packets_per_second"].as_f64().unwrap_or(0.0) as u64);
    Trial {
        worker: busiest.unwrap().clone(),
        saturation: [before, saturation(scenario, time / 5)],
        rate,
    }
}
