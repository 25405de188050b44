//! The functions that account for a node's change, if both sides have profiles.

use std::collections::BTreeMap;

use perfmon_cli::recording::profile::Profile;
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
    pub a: f64,
    pub b: f64,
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
        // For each side: the cost a packet, and its variance.
        let mut costs = BTreeMap::<String, [[f64; 2]; 2]>::new();
        for (side, profiles) in self.0.iter().enumerate().filter(|_| self.unit().is_some()) {
            let packets: f64 = profiles
                .iter()
                .map(|it| it.packets_of(Some(node)) as f64)
                .sum();
            let sites = profiles.iter().flat_map(|it| it.sites_of(Some(node)));
            for site in sites.filter(|it| packets > 0.0 && it.sums.busy_samples() > 0) {
                // An offset means nothing in another build.
                let name = match (site.code.own_frame(), &site.code.module) {
                    (Some(frame), _) => frame.function.clone(),
                    (None, module) => format!("({})", module.as_deref().unwrap_or("unknown")),
                };
                let [cost, variance] = &mut costs.entry(name).or_default()[side];
                *cost += site.sums.cost / packets;
                *variance += (site.sums.cost / packets).powi(2) / site.sums.busy_samples() as f64;
            }
        }
        let is_sure = |[a, b]: &[[f64; 2]; 2]| (b[0] - a[0]).abs() > SURE * (a[1] + b[1]).sqrt();
        let sure = costs.into_iter().filter(|(_, sides)| is_sure(sides));
        let functions = sure.map(|(function, [[a, _], [b, _]])| Function { function, a, b });
        let (mut functions, size) = (Vec::from_iter(functions), |it: &Function| {
            (it.b - it.a).abs()
        });
        functions.sort_by(|a, b| size(b).total_cmp(&size(a)));
        let least = functions
            .first()
            .map_or(0.0, |largest| LEAST_SHARE * size(largest));
        functions.retain(|it| size(it) >= least);
        functions.truncate(MOST_FUNCTIONS);
        functions
    }
}
