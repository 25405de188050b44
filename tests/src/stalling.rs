//! The host `tests/hosts/stalling.c`, and how well a watch has found its stalls.

use serde_json::Value;

use crate::c_host::CHost;
use crate::demo::wait_for;

/// Of the stalls that were planted in one place.
#[derive(Debug, Default)]
pub struct Score {
    /// All of them.
    pub planted: u32,
    /// Those that a stall was listed for, in the right node and within 1 ms.
    pub found: u32,
    /// Those of them whose length was within 10%.
    pub right_length: u32,
    /// And whose cause was right.
    pub right_cause: u32,
    /// Those with another cause that the kernel counted a preemption in, and so may have that one.
    pub also_preempted: u32,
}

/// Starts it without privilege.
pub fn start(options: &[&str]) -> CHost {
    CHost::build("stalling", &[]).start(options)
}

/// Lets it do its part under a watch with these options.
pub fn watch(host: &CHost, options: &str) -> Value {
    host.command(&format!("watch stalls {options}"));
    host.signal(libc::SIGUSR1);
    wait_for("its end", || {
        host.output().ends_with("done\n").then_some(())
    });
    host.json("stalls --json")
}

/// The stalls that are listed.
pub fn listed(stalls: &Value) -> &[Value] {
    stalls["stalls"].as_array().unwrap()
}

/// `place` is `nat`, `timers` or `gap`.
pub fn score(host: &CHost, stalls: &Value, place: &str, cause: &str) -> Score {
    let (mut score, output) = (Score::default(), host.output());
    for line in output.lines().filter_map(|line| line.strip_prefix(place)) {
        let numbers = line.split_whitespace().map(|it| it.parse().unwrap());
        let [time, length, preemptions] = Vec::<f64>::from_iter(numbers)[..] else {
            panic!("{line}");
        };
        let microseconds = |it: &Value| it["microseconds"].as_f64().unwrap();
        let is_it = |it: &&Value| {
            let began = humantime::parse_rfc3339(it["time"].as_str().unwrap()).unwrap();
            let began = began.duration_since(std::time::UNIX_EPOCH).unwrap();
            let early = time - began.as_micros() as f64;
            // A preemption just before it, in the same dispatch, makes it begin sooner.
            it["node"].as_str().unwrap_or("gap") == place
                && it["worker"] == "w0"
                && (-1000.0..1000f64.max(microseconds(it))).contains(&early)
        };
        let error = |it: &Value| (microseconds(it) / length - 1.0).abs();
        let near = listed(stalls).iter().filter(is_it);
        score.planted += 1;
        if let Some(stall) = near.min_by(|a, b| error(a).total_cmp(&error(b))) {
            score.found += 1;
            score.right_length += u32::from(error(stall) <= 0.1);
            score.right_cause += u32::from(stall["cause"] == cause);
            let is_other = stall["cause"] != cause && stall["cause"] == "preempted";
            score.also_preempted += u32::from(is_other && preemptions > 0.0);
        }
    }
    score
}
