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
    /// Those of them whose length was within 10% of what the host's own clock allows.
    pub right_length: u32,
    /// And whose cause was right.
    pub right_cause: u32,
    /// And whose loss was, within 10%.
    pub right_loss: u32,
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

/// A stall that the host planted.
#[derive(Debug)]
pub struct Planted<'a> {
    /// `nat`, `timers` or `gap`.
    pub place: &'a str,
    /// The least and the most microseconds that it can have taken, by the host's own clock.
    pub length: [f64; 2],
    /// The packets that found its ring full.
    pub lost: u64,
    /// What the watch listed for it, in the right node and within 1 ms, or null.
    pub stall: &'a Value,
}

impl Planted<'_> {
    /// Whether the listed loss is right, within 10%.
    pub fn has_right_loss(&self) -> bool {
        (self.stall["lost"].as_u64()).is_some_and(|lost| lost.abs_diff(self.lost) <= self.lost / 10)
    }

    /// Whether the listed length is right, within 10%.
    pub fn has_right_length(&self) -> bool {
        let allowed = 0.9 * self.length[0]..=1.1 * self.length[1];
        let listed = self.stall["microseconds"].as_f64();
        listed.is_some_and(|length| allowed.contains(&length))
    }
}

/// Pairs each stall in the host's output with the one that the watch listed.
pub fn planted<'a>(output: &'a str, stalls: &'a Value) -> Vec<Planted<'a>> {
    let mut planted = Vec::new();
    for line in output.lines().take_while(|&line| line != "done") {
        let (place, numbers) = line.split_once(' ').unwrap();
        let numbers = numbers.split(' ').map(|number| number.parse().unwrap());
        let [time, least, most, lost] = Vec::<f64>::from_iter(numbers)[..] else {
            panic!("{line}");
        };
        let is_near = |stall: &&Value| {
            let began = humantime::parse_rfc3339(stall["time"].as_str().unwrap()).unwrap();
            let began = began.duration_since(std::time::UNIX_EPOCH).unwrap();
            // Time that a hypervisor took just before it, in the same dispatch, makes it begin sooner.
            let early = time - began.as_micros() as f64;
            stall["node"].as_str().unwrap_or("gap") == place
                && stall["worker"] == "w0"
                && (-1000.0..1000.0 + most - least).contains(&early)
        };
        let error = |stall: &Value| (stall["microseconds"].as_f64().unwrap() - least).abs();
        let near = listed(stalls).iter().filter(is_near);
        let closest = near.min_by(|a, b| error(a).total_cmp(&error(b)));
        planted.push(Planted {
            place,
            length: [least, most],
            lost: lost as u64,
            stall: closest.unwrap_or(&Value::Null),
        });
    }
    planted
}

/// `place` is `nat`, `timers` or `gap`.
pub fn score(host: &CHost, stalls: &Value, place: &str, cause: &str) -> Score {
    let (mut score, output) = (Score::default(), host.output());
    for planted in planted(&output, stalls) {
        if planted.place == place {
            score.planted += 1;
            score.found += u32::from(!planted.stall.is_null());
            score.right_length += u32::from(planted.has_right_length());
            score.right_loss += u32::from(planted.has_right_loss());
            score.right_cause += u32::from(planted.stall["cause"] == cause);
        }
    }
    score
}
