//! The functions that account for a node's change, if both sides have profiles.

use std::collections::BTreeMap;

use perfmon_cli::recording::profile::{Profile, file_name};
use serde::Serialize;

const MOST_FUNCTIONS: usize = 5;
/// A function is named if its change is at least this share of the largest.
const LEAST_SHARE: f64 = 0.15;
/// Standard deviations that its change must pass. Many are looked at, so two would not do.
const SURE: f64 = 3.0;

/// One function's cost a packet in one node, in the profiles' unit.
#[derive(Serialize)]
pub struct Function {
    pub function: String,
    /// Of those that it is inlined in, the one where it changed most; or else itself.
    pub symbol: String,
    pub a: f64,
    pub b: f64,
}

#[derive(Default)]
struct Costs {
    sides: [f64; 2],
    /// Of their difference.
    variance: f64,
    /// That difference, by the symbol that holds the function.
    changes: BTreeMap<String, f64>,
}

/// Each side's profiles.
#[derive(Default)]
pub struct Profiles(pub [Vec<Profile>; 2]);

impl Profiles {
    /// What their costs are counted in. None unless both sides have sampled one and the same event.
    pub fn unit(&self) -> Option<&str> {
        let (first, _) = self.0[0].first().zip(self.0[1].first())?;
        (self.0.iter().flatten().all(|it| it.event == first.event)).then(|| first.unit())
    }

    /// Why they cannot be used, if there are any.
    pub fn warning(&self) -> Option<String> {
        let text =
            "No functions are named, since that takes profiles of the same event on both sides.";
        (self.unit().is_none() && self.0.iter().any(|side| !side.is_empty())).then(|| text.into())
    }

    /// Those whose change is beyond their samples' noise, the largest first.
    pub fn changed(&self, node: &str) -> Vec<Function> {
        // A function is known by its own name, since another build may inline it elsewhere.
        let mut costs = BTreeMap::<String, Costs>::new();
        for (side, profiles) in self.0.iter().enumerate().filter(|_| self.unit().is_some()) {
            let packets = profiles.iter().map(|it| it.packets_of(Some(node)) as f64);
            let packets: f64 = packets.sum();
            let sites = profiles.iter().flat_map(|it| it.sites_of(Some(node)));
            for site in sites.filter(|it| packets > 0.0 && it.sums.busy_samples() > 0) {
                let (function, symbol) = match (site.code.own_frame(), &site.code.module) {
                    (Some(frame), _) => (frame.function.clone(), site.code.symbol()),
                    // An offset means nothing in another build.
                    (None, module) => {
                        let name = format!("({})", module.as_deref().map_or("unknown", file_name));
                        (name.clone(), name)
                    }
                };
                let (costs, cost) = (costs.entry(function).or_default(), site.sums.cost / packets);
                costs.sides[side] += cost;
                costs.variance += cost.powi(2) / site.sums.busy_samples() as f64;
                *costs.changes.entry(symbol).or_default() += [-cost, cost][side];
            }
        }
        let functions = costs.into_iter().filter_map(|(function, costs)| {
            let [a, b] = costs.sides;
            let changes = costs.changes.into_iter();
            let (symbol, _) = changes.max_by(|x, y| (x.1 * (b - a)).total_cmp(&(y.1 * (b - a))))?;
            ((b - a).abs() > SURE * costs.variance.sqrt()).then_some(Function {
                function,
                symbol,
                a,
                b,
            })
        });
        let mut functions = Vec::from_iter(functions);
        let size = |it: &Function| (it.b - it.a).abs();
        functions.sort_by(|a, b| size(b).total_cmp(&size(a)));
        let least = functions
            .first()
            .map_or(0.0, |largest| LEAST_SHARE * size(largest));
        functions.retain(|it| size(it) >= least);
        functions.truncate(MOST_FUNCTIONS);
        functions
    }
}
