//! How far two runs of the same code may differ, in ways that neither shows within itself: where
//! its pages landed, the clock's speed, the neighbours in the core and the cache.
//!
//! All figures are percentages.

/// Any two runs.
pub const LEAST: f64 = 2.0;
/// A change that the other nodes share may be the machine's, up to this for clocks or for time.
const MOST_IN_CLOCKS: f64 = 5.0;
const MOST_IN_TIME: f64 = 15.0;
/// But no more than this many times the spread within the recordings. A machine that holds still
/// for each of them has hardly moved between them.
const PER_SPREAD: f64 = 2.0;
/// And further, by this many times the change in the hook's own time, whose code is the same.
const PER_HOOK_CHANGE: f64 = 2.0;
/// Nodes feel the machine unequally, by about this part of what they share.
const UNEVENNESS: f64 = 0.3;
/// The other nodes' scatter may be real changes, so it counts for no more than this.
const MOST_SCATTER: f64 = 10.0;
/// Turns a median absolute deviation into a standard deviation.
const MEDIAN_TO_STANDARD: f64 = 1.5;

/// What a cost depends on besides the code.
#[derive(Clone, Copy)]
pub enum Sway {
    /// A count of work, such as instructions.
    Nothing,
    /// Clocks or slots: the caches and the sibling thread.
    Clocks,
    /// Time: the clock's speed too.
    Time { hook_change: f64 },
}

/// The nodes whose changes stand for the machine's.
#[derive(Clone, Copy)]
pub enum Others {
    /// All but the one that is being judged.
    OfNode,
    All,
}

/// What all the nodes' changes say about the machine.
pub struct Drift {
    sway: Sway,
    /// Both in order of size.
    changes: Vec<f64>,
    deviations: Vec<f64>,
    median: f64,
    /// How far the machine can have moved, by the spread within the recordings.
    reach: f64,
}

impl Drift {
    pub fn new(sway: Sway, mut changes: Vec<f64>, spread: f64) -> Self {
        changes.sort_by(f64::total_cmp);
        let median = changes.get(changes.len() / 2).copied().unwrap_or(0.0);
        let mut deviations: Vec<_> = changes.iter().map(|c| (c - median).abs()).collect();
        deviations.sort_by(f64::total_cmp);
        Self {
            sway,
            changes,
            deviations,
            median,
            reach: PER_SPREAD * spread,
        }
    }

    /// For where the nodes' costs do not show the machine's speed. It is taken to have slowed all that it can.
    pub fn unseen(sway: Sway) -> Self {
        Self::new(sway, vec![100.0; 3], MOST_IN_TIME)
    }

    /// The interval of a change, given the margin from its own data.
    pub fn interval(&self, change: f64, margin: f64, others: Others) -> [f64; 2] {
        let [in_clocks, in_time] = [MOST_IN_CLOCKS, MOST_IN_TIME].map(|most| most.min(self.reach));
        let (lowest, highest) = match self.sway {
            Sway::Nothing => return [change - margin, change + margin],
            Sway::Clocks => (-in_clocks, in_clocks),
            Sway::Time { hook_change } => {
                let more = PER_HOOK_CHANGE * hook_change;
                (more.min(0.0) - in_time, more.max(0.0) + in_time)
            }
        };
        let shared = others
            .median(&self.changes, change)
            .clamp(lowest.max(-90.0), highest);
        let deviation = others.median(&self.deviations, (change - self.median).abs());
        let scatter = (MEDIAN_TO_STANDARD * deviation).min(MOST_SCATTER);
        let margin = [LEAST, scatter, UNEVENNESS * shared]
            .into_iter()
            .fold(margin, f64::hypot);
        let discounted = (100.0 + change) / (1.0 + shared / 100.0) - 100.0;
        [
            change.min(discounted) - margin,
            change.max(discounted) + margin,
        ]
    }
}

impl Others {
    /// Their median in `sorted`, where a node has the value `own`. It is 0 for under three nodes.
    fn median(self, sorted: &[f64], own: f64) -> f64 {
        if sorted.len() < 3 {
            return 0.0;
        }
        let (count, skipped) = match self {
            Self::OfNode => (sorted.len() - 1, sorted.partition_point(|&it| it < own)),
            Self::All => (sorted.len(), sorted.len()),
        };
        let at = |rank: usize| sorted[rank + usize::from(rank >= skipped)];
        (at((count - 1) / 2) + at(count / 2)) / 2.0
    }
}
