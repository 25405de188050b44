//! The functions that account for a node's change, if both sides have profiles.

use std::collections::BTreeMap;

use perfmon_cli::recording::profile::{Code, Frame, Profile, file_name, group};
use serde::Serialize;

use crate::profile::tree::CUT;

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
    /// Of the ways from the node to that symbol, the one where it changed most: from the outermost on.
    pub callers: Vec<String>,
    pub a: f64,
    pub b: f64,
}

#[derive(Default)]
struct Costs {
    sides: [f64; 2],
    /// Of their difference.
    variance: f64,
    /// That difference, by the symbol that holds the function, and then by its callers.
    changes: BTreeMap<String, BTreeMap<Vec<String>, f64>>,
}

/// How much is known of a place.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Detail {
    File,
    Symbol,
    InlinedFunction,
}

impl Detail {
    fn of(code: &Code) -> Self {
        match code.frames.first() {
            None => Self::File,
            Some(Frame { path: None, .. }) => Self::Symbol,
            Some(_) => Self::InlinedFunction,
        }
    }
}

fn file_of(code: &Code) -> &str {
    code.module.as_deref().map_or("unknown", file_name)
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

    /// Why they cannot be used, or only in part.
    pub fn warnings(&self) -> Vec<String> {
        let all = || self.0.iter().flatten();
        let details = self.details();
        let warnings = [
            (
                self.unit().is_none() && all().next().is_some(),
                "No functions are named, since that takes profiles of the same event on both sides.",
            ),
            (
                details
                    .values()
                    .any(|[a, b]| a.zip(*b).is_some_and(|(a, b)| a != b)),
                "One side has symbols or debug information that the other lacks, so only what both \
                 can name is compared.",
            ),
            (
                all().any(|it| it.lost + it.throttled > 0),
                "A profile lost samples, so the functions' costs are less sure than they look.",
            ),
        ];
        Vec::from_iter(warnings.into_iter().filter(|it| it.0).map(|it| it.1.into()))
    }

    /// For each file's name, and each side that has samples in it.
    fn details(&self) -> BTreeMap<&str, [Option<Detail>; 2]> {
        let mut details = BTreeMap::<_, [Option<Detail>; 2]>::new();
        for (side, profiles) in self.0.iter().enumerate() {
            let sites = profiles.iter().flat_map(|it| &it.sites);
            for file in group(sites, |site| file_of(&site.code)) {
                let by_detail = group(file.sites, |site| Detail::of(&site.code));
                details.entry(file.key).or_default()[side] = by_detail.first().map(|it| it.key);
            }
        }
        details
    }

    /// For each node, those whose change is beyond their samples' noise, the largest first.
    pub fn changes(&self) -> impl Fn(&str) -> Vec<Function> {
        let details = self.details();
        let has_callers = self.0.iter().flatten().all(Profile::has_callers);
        move |node| self.changed(node, &details, has_callers)
    }

    fn changed(
        &self,
        node: &str,
        details: &BTreeMap<&str, [Option<Detail>; 2]>,
        has_callers: bool,
    ) -> Vec<Function> {
        // A function is known by its own name, since another build may inline it elsewhere.
        let mut costs = BTreeMap::<String, Costs>::new();
        for (side, profiles) in self.0.iter().enumerate().filter(|_| self.unit().is_some()) {
            let packets = profiles.iter().map(|it| it.packets_of(Some(node)) as f64);
            let packets: f64 = packets.sum();
            let sites = profiles.iter().flat_map(|profile| {
                profile
                    .sites_of(Some(node))
                    .map(move |site| (profile, site))
            });
            for (profile, site) in
                sites.filter(|(_, site)| packets > 0.0 && site.sums.busy_samples() > 0)
            {
                let file = file_of(&site.code);
                let shared = details[file].into_iter().flatten().min();
                let (function, symbol) = match (site.code.own_frame(), shared) {
                    // An offset means nothing in another build.
                    (None, _) | (_, Some(Detail::File)) => {
                        (format!("({file})"), format!("({file})"))
                    }
                    (_, Some(Detail::Symbol)) => (site.code.symbol(), site.code.symbol()),
                    (Some(frame), _) => (frame.function.clone(), site.code.symbol()),
                };
                let (costs, cost) = (costs.entry(function).or_default(), site.sums.cost / packets);
                costs.sides[side] += cost;
                costs.variance += site.sums.variance / packets.powi(2);
                let callers = profile
                    .callers_of(site)
                    .filter(|_| has_callers)
                    .map(|call| call.frame.function.clone())
                    .chain((has_callers && site.is_cut).then(|| CUT.into()));
                let change = costs
                    .changes
                    .entry(symbol)
                    .or_default()
                    .entry(callers.collect());
                *change.or_default() += [-cost, cost][side];
            }
        }
        let functions = costs.into_iter().filter_map(|(function, costs)| {
            let [a, b] = costs.sides;
            let by_rise = |x: f64, y: f64| (x * (b - a)).total_cmp(&(y * (b - a)));
            let (symbol, ways) = costs
                .changes
                .into_iter()
                .max_by(|x, y| by_rise(x.1.values().sum(), y.1.values().sum()))?;
            let (mut callers, change) = ways
                .iter()
                .max_by(|x, y| by_rise(*x.1, *y.1))
                .map(|(way, &change)| (way.clone(), change))?;
            // No one way is to blame for a change that is spread over many.
            if change / ways.values().sum::<f64>() < 0.5 {
                callers.clear();
            }
            callers.reverse();
            ((b - a).abs() > SURE * costs.variance.sqrt()).then_some(Function {
                function,
                symbol,
                callers,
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
