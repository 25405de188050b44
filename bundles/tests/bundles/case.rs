//! Counts by event code, and the row that they must give.

use perfmon_plugin::bundle::{Event, Kind, SocketFilter, Variable};
use perfmon_plugin::internal::expr::Symbol;
use perfmon_plugin::internal::plan::{Formula, Input};

/// Expected of a column that shows `-`.
pub const NONE: f64 = f64::NAN;
/// Part of the code of an event that is filtered to the other sockets.
pub const OTHER_SOCKETS: u64 = 1 << 63;

pub struct Case {
    pub bundle: &'static str,
    pub kind: Option<Kind>,
    pub cpus: &'static str,
    /// Keyed by `config | config1`.
    pub counts: Vec<(u64, f64)>,
    pub row: Vec<f64>,
}

pub fn case(bundle: &'static str, cpus: &'static str, counts: &[(u64, u32)], row: &[f64]) -> Case {
    Case {
        bundle,
        kind: None,
        cpus,
        counts: counts.iter().map(|&(code, n)| (code, n.into())).collect(),
        row: row.into(),
    }
}

impl Case {
    /// Every case is 10 calls with 100 packets, in a run of 2 seconds, on 4 uncore boxes.
    pub fn input(&self, input: &Input) -> f64 {
        match input {
            Input::Event(event) => self.count(event),
            Input::Variable(Variable::Calls) => 10.0,
            Input::Variable(Variable::Packets) => 100.0,
            Input::Variable(Variable::EmptyPolls) => 7.0,
            Input::Variable(Variable::DurationTime) => 2.0,
            Input::Variable(Variable::WorkerTime) => 1.6,
            Input::Variable(Variable::BusyTime) => 0.4,
            Input::Variable(Variable::BusyShare) => 0.25,
            Input::Variable(Variable::CallTimeP50) => 1e-6,
            Input::Variable(Variable::CallTimeP99) => 2e-6,
            Input::Variable(Variable::CallTimeMax) => 3e-6,
            Input::Variable(Variable::Units) => 4.0,
            Input::Variable(other) => panic!("no case has a value for {other:?}"),
        }
    }

    fn count(&self, event: &Event) -> f64 {
        let is_remote = matches!(event.socket_filter, Some(SocketFilter::Others(_)));
        let code = event.config | event.config1 | if is_remote { OTHER_SOCKETS } else { 0 };
        match self.counts.iter().find(|&&(known, _)| known == code) {
            Some(&(_, count)) => count,
            None => panic!("{} on {} must not count {event}", self.bundle, self.cpus),
        }
    }
}

pub fn evaluate(formula: &Formula, mut value: impl FnMut(&Input) -> f64) -> f64 {
    let symbols = formula.expr.symbols();
    let place = |symbol: &Symbol| symbols.iter().position(|s| s == symbol).unwrap();
    (formula.expr)
        .evaluate(|symbol| value(&formula.inputs[place(symbol)]))
        .unwrap()
}
