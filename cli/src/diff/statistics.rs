//! A cost and its uncertainty, from the spread between intervals and between recordings.

/// Neighbouring intervals are alike, so the spread is taken between this many runs of them.
const BLOCKS: usize = 10;
/// The chance that an interval misses the truth.
pub const RISK: f64 = 0.05;
/// Other work only ever adds to a node's time, so the intervals between these ranks stand for it.
const QUIET_RANKS: (f64, f64) = (0.05, 0.35);

/// What a node's batches of one class cost in one interval.
#[derive(Clone, Copy, Default)]
pub struct Observation {
    pub calls: f64,
    pub packets: f64,
    /// For each packet.
    pub cost: f64,
}

#[derive(Clone, Copy)]
pub enum Method {
    /// For counters, which stop while the worker is off its CPU.
    Mean,
    /// For time, which does not.
    Quiet,
}

pub struct Estimate {
    pub batch: f64,
    pub cost: f64,
    /// Half the width of its 95% confidence interval.
    pub margin: f64,
}

/// The margin is a jackknife over blocks. There is none from fewer than two observations.
pub fn estimate(observations: &[Observation], method: Method) -> Option<Estimate> {
    let count = observations.len();
    let blocks = count.min(BLOCKS);
    let student = student(blocks.checked_sub(1)?, RISK)?;
    let without = |block: usize| {
        let (from, to) = (block * count / blocks, (block + 1) * count / blocks);
        centre(
            [&observations[..from], &observations[to..]].concat(),
            method,
        )
        .cost
    };
    let costs: Vec<f64> = (0..blocks).map(without).collect();
    let mean = mean(&costs);
    let squares: f64 = costs.iter().map(|cost| (cost - mean).powi(2)).sum();
    let all = centre(observations.to_vec(), method);
    Some(Estimate {
        batch: all.packets / all.calls,
        cost: all.cost,
        margin: student * (squares * (blocks - 1) as f64 / blocks as f64).sqrt(),
    })
}

/// The margin of the logarithm of B's mean over A's, from each side's cost in each recording.
/// Both are taken to stray by the same share. There is none unless a side has two recordings.
pub fn between_runs(sides: &[Vec<f64>; 2], risk: f64) -> Option<f64> {
    let (mut freedom, mut squares, mut inverse) = (0, 0.0, 0.0);
    for costs in sides {
        freedom += costs.len().checked_sub(1)?;
        inverse += 1.0 / costs.len() as f64;
        let mean = mean(costs);
        if mean > 0.0 {
            let strays = costs.iter().map(|cost| cost / mean - 1.0);
            squares += strays.map(|stray| stray * stray).sum::<f64>();
        }
    }
    Some(student(freedom, risk)? * (squares / freedom as f64 * inverse).sqrt())
}

/// The margin of B's mean less A's, likewise, for figures that may be 0. Each side has a spread of its own.
pub fn between_sides(sides: &[Vec<f64>; 2], risk: f64) -> Option<f64> {
    let freedom = sides.iter().map(Vec::len).sum::<usize>().checked_sub(2)?;
    let variances = sides.each_ref().map(|side| {
        let (count, mean) = (side.len() as f64, mean(side));
        (side.len() > 1)
            .then(|| side.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0))
    });
    let of =
        |side: usize| Some(variances[side].or(variances[1 - side])? / sides[side].len() as f64);
    Some(student(freedom, risk)? * (of(0)? + of(1)?).sqrt())
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn student(freedom: usize, risk: f64) -> Option<f64> {
    (freedom > 0).then(|| distrs::StudentsT::ppf(1.0 - risk / 2.0, freedom as f64))
}

/// The batch size comes from the same intervals as the cost, since each depends on the other.
fn centre(mut observations: Vec<Observation>, method: Method) -> Observation {
    let Method::Quiet = method else {
        return pool(observations);
    };
    observations.sort_by(|a, b| a.cost.total_cmp(&b.cost));
    let count = observations.len() as f64;
    let (from, to) = (QUIET_RANKS.0 * count, QUIET_RANKS.1 * count);
    pool(observations.into_iter().enumerate().map(|(rank, seen)| {
        let share = ((rank + 1) as f64).min(to) - (rank as f64).max(from);
        Observation {
            calls: share.max(0.0) * seen.calls,
            packets: share.max(0.0) * seen.packets,
            ..seen
        }
    }))
}

/// All of them as one.
pub fn pool(observations: impl IntoIterator<Item = Observation>) -> Observation {
    let mut sum = Observation::default();
    for seen in observations {
        sum.calls += seen.calls;
        sum.packets += seen.packets;
        sum.cost += seen.cost * seen.packets;
    }
    sum.cost /= sum.packets;
    sum
}

pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let below = values.get(values.len().checked_sub(1)? / 2)?;
    Some((below + values[values.len() / 2]) / 2.0)
}

/// How far the dear intervals are above the cheap ones, in percent, without the outer tenths.
pub fn spread(observations: &[Observation]) -> f64 {
    let mut costs: Vec<_> = observations.iter().map(|seen| seen.cost).collect();
    costs.sort_by(f64::total_cmp);
    match costs[costs.len() / 10..costs.len() - costs.len() / 10] {
        [cheap, .., dear] if cheap > 0.0 => 100.0 * (dear / cheap - 1.0),
        _ => 0.0,
    }
}
