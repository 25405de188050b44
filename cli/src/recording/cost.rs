//! Which of a run's metrics say what a packet costs.

use std::sync::Arc;

use perfmon_plugin::bundle::{Column, Variable};
use perfmon_plugin::internal::plan::{Input, Plan};
use perfmon_plugin::internal::snapshot::Header;

/// The measures of a packet's whole cost, best first: the name, the header and what is divided.
const WHOLE_COSTS: [(&str, &str, &str); 3] = [
    ("clocks_per_packet", "Clocks/Packet", "cycles"),
    ("ns_per_packet", "ns/Packet", "1e9 * busy_time"),
    ("slots_per_packet", "Slots/Packet", "slots"),
];

/// Adds the whole costs that the run counted but has no column for: top-down shows only shares.
pub fn add_columns(header: &mut Header) {
    for plan in &mut header.plans {
        for (name, heading, total) in WHOLE_COSTS {
            let column = Column::new(name, heading, &format!("{total} / packets"));
            if plan.definition.columns.iter().all(|c| c.name != name) && is_counted(plan, &column) {
                Arc::make_mut(plan).definition.columns.push(column);
            }
        }
    }
}

/// The columns that are a cost for each packet and were counted, the most telling first.
pub fn columns(header: &Header) -> Vec<&Column> {
    let mut costs: Vec<&Column> = Vec::new();
    for plan in &header.plans {
        for column in &plan.definition.columns {
            let is_cost = is_for_each_packet(plan, column);
            if is_cost && costs.iter().all(|c| c.name != column.name) && is_counted(plan, column) {
                costs.push(column);
            }
        }
    }
    let rank = |column: &Column| WHOLE_COSTS.iter().position(|cost| cost.0 == column.name);
    costs.sort_by_key(|column| rank(column).unwrap_or(usize::MAX));
    costs
}

/// Whether the formula is something divided by the packets: twice the packets give half the value.
fn is_for_each_packet(plan: &Plan, column: &Column) -> bool {
    const PACKETS: Input = Input::Variable(Variable::Packets);
    let Ok(formula) = plan.definition.compile(&column.formula) else {
        return false;
    };
    // Counts that rise and counts that fall, since a difference may be floored at 0 for one.
    let halves = [3f64, 1.0 / 3.0].into_iter().all(|ratio| {
        let value = |packets: f64| {
            formula.expr.evaluate(|symbol| {
                let place = formula.expr.symbols().iter().position(|s| s == symbol);
                match place.filter(|&place| formula.inputs[place] != PACKETS) {
                    Some(place) => ratio.powi(place as i32 % 32),
                    None => packets,
                }
            })
        };
        value(64.0).is_some_and(|whole| value(128.0) == Some(whole / 2.0))
    });
    halves && formula.inputs.contains(&PACKETS)
}

/// Whether a cost rests on time or clocks, which the state of the machine sways.
pub fn is_whole(column: &Column) -> bool {
    WHOLE_COSTS.iter().any(|cost| cost.0 == column.name)
}

/// Whether the formula uses the time of dispatches, which includes any that the worker lost.
pub fn is_timed(plan: &Plan, column: &Column) -> bool {
    let formula = plan.definition.compile(&column.formula);
    let is_time = |input: &Input| [BUSY_TIME, Input::Variable(Variable::BusyShare)].contains(input);
    formula.is_ok_and(|formula| formula.inputs.iter().any(is_time))
}

/// Whether the hook timed the run's dispatches.
pub fn has_times(plan: &Plan) -> bool {
    (plan.definition.columns.iter()).any(|column| is_timed(plan, column))
}

const BUSY_TIME: Input = Input::Variable(Variable::BusyTime);

fn is_counted(plan: &Plan, column: &Column) -> bool {
    let Ok(formula) = plan.definition.compile(&column.formula) else {
        return false;
    };
    formula.inputs.iter().all(|input| match input {
        Input::Event(event) => plan.events.iter().any(|e| e.counts_the_same_as(event)),
        Input::Variable(_) => *input != BUSY_TIME || has_times(plan),
    })
}

#[cfg(test)]
mod tests {
    use perfmon_plugin::bundle::{Kind, Registry};
    use perfmon_plugin::internal::Machine;
    use perfmon_plugin::internal::plan::Planner;

    use super::*;

    #[test]
    fn a_cost_is_known_by_its_formula_however_that_is_spelt() {
        let registry: Registry = perfmon_bundles::registry().unwrap();
        let machine = Machine::described("GenuineIntel-6-8F-8".parse().unwrap(), &registry);
        let bundle = registry.get("inst-and-clock").unwrap();
        let planner = Planner::new(bundle, Kind::Node, &machine, &machine.cpus[0], &registry);
        let plan = planner.unwrap().plan().unwrap();
        for (formula, is_cost) in [
            ("cycles / packets", true),
            ("cycles/packets*2", true),
            ("d_ratio(max(0, cycles - instructions), packets)", true),
            ("packets / calls", false),
            ("instructions / cycles", false),
            ("1 + cycles / packets", false),
        ] {
            let column = Column::new("x_per_packet", "x", formula);
            assert_eq!(is_for_each_packet(&plan, &column), is_cost, "{formula}");
        }
    }
}
