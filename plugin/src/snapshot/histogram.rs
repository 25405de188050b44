//! The times of a node's calls, in buckets a 24th of a doubling wide.

use serde::ser::SerializeStruct;
use serde::{Deserialize, Serialize, Serializer};

use super::sign::Sign;

/// Buckets reach 2^37 ticks, which is most of a minute.
const DOUBLINGS: u64 = 37;
pub(crate) const BUCKETS: usize = (DOUBLINGS * FINE) as usize;

/// The buckets in a doubling.
const FINE: u64 = 24;
const COARSE: u64 = 8;
/// The last wide bucket, which also holds all longer times.
const LAST_WIDE: u16 = 255;
/// Beyond this, fine buckets would take too much of the host's address space.
const MOST_FINE_NODES: usize = 16_384;
/// The bits of a float's mantissa that choose the bucket, and those below them.
const KEPT_BITS: u32 = 20;
const DROPPED_BITS: u32 = f64::MANTISSA_DIGITS - 1 - KEPT_BITS;
/// The exponent of 1.0.
const BIAS: u64 = 1023;

/// How a worker's table divides the times.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Resolution {
    in_a_doubling: u64,
    pub buckets: usize,
}

impl Resolution {
    pub fn for_nodes(nodes: usize) -> Self {
        let in_a_doubling = if nodes <= MOST_FINE_NODES {
            FINE
        } else {
            COARSE
        };
        Self {
            in_a_doubling,
            buckets: (DOUBLINGS * in_a_doubling) as usize,
        }
    }

    /// A float's exponent and mantissa, read as one number, rise evenly through each doubling. The
    /// last bucket also holds all longer times.
    #[inline(always)]
    pub fn bucket_of(self, ticks: u64) -> usize {
        let bits = ((ticks as i64).wrapping_add(1) as f64).to_bits();
        let doublings = (bits >> DROPPED_BITS).wrapping_sub(BIAS << KEPT_BITS);
        let bucket = doublings.wrapping_mul(self.in_a_doubling) >> KEPT_BITS;
        (bucket as usize).min(self.buckets.wrapping_sub(1))
    }

    /// From the count of each bucket in turn.
    pub fn histogram(self, counts: impl Iterator<Item = u64>, longest: u64) -> Histogram {
        let buckets = (0..)
            .step_by((FINE / self.in_a_doubling) as usize)
            .zip(counts);
        let buckets = buckets.filter(|&(_, calls)| calls > 0);
        let mut histogram = Histogram::new(buckets.collect(), longest);
        if self.in_a_doubling != FINE {
            histogram.widen();
        }
        histogram
    }
}

fn lowest_in(bucket: u64, in_a_doubling: u64) -> f64 {
    let step = (bucket % in_a_doubling) as f64 / in_a_doubling as f64;
    (1u64 << (bucket / in_a_doubling)) as f64 * (1.0 + step) - 1.0
}

/// How long calls took, in ticks, with the hook's own time still in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Stored")]
#[non_exhaustive]
pub struct Histogram {
    /// The buckets that are not empty, in order, with the calls that their samples stand for.
    pub(super) buckets: Vec<(u16, u64)>,
    /// Whether those are an eighth of a doubling wide, as in a huge table or an early recording.
    pub(super) is_wide: bool,
    /// The longest call that was measured.
    pub longest: u64,
}

/// A histogram's JSON. A recording before version 3 may have the same calls in both lists.
#[derive(Deserialize)]
struct Stored {
    #[serde(default, rename = "buckets")]
    wide_buckets: Vec<(u8, u64)>,
    #[serde(default)]
    fine_buckets: Vec<(u16, u64)>,
    longest: u64,
}

impl From<Stored> for Histogram {
    fn from(stored: Stored) -> Self {
        if !stored.fine_buckets.is_empty() || stored.wide_buckets.is_empty() {
            return Self::new(stored.fine_buckets, stored.longest);
        }
        let buckets = stored.wide_buckets.into_iter();
        Self {
            buckets: buckets.map(|(at, calls)| (at.into(), calls)).collect(),
            is_wide: true,
            longest: stored.longest,
        }
    }
}

impl Serialize for Histogram {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let name = if self.is_wide {
            "buckets"
        } else {
            "fine_buckets"
        };
        let mut fields = serializer.serialize_struct("Histogram", 2)?;
        fields.serialize_field(name, &self.buckets)?;
        fields.serialize_field("longest", &self.longest)?;
        fields.end()
    }
}

impl Histogram {
    pub(super) fn new(fine_buckets: Vec<(u16, u64)>, longest: u64) -> Self {
        Self {
            buckets: fine_buckets,
            is_wide: false,
            longest,
        }
    }

    /// Merges fine buckets into wide ones.
    fn widen(&mut self) {
        if self.is_wide {
            return;
        }
        self.is_wide = true;
        for (bucket, calls) in std::mem::take(&mut self.buckets) {
            let wide = (bucket / (FINE / COARSE) as u16).min(LAST_WIDE);
            match self.buckets.last_mut() {
                Some((last, sum)) if *last == wide => *sum = sum.saturating_add(calls),
                _ => self.buckets.push((wide, calls)),
            }
        }
    }

    /// Whether it has no calls.
    pub fn is_empty(&self) -> bool {
        self.buckets.is_empty()
    }

    /// The time that this share of the calls stayed under.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        Some(self.quantile_and_error(share)?.0)
    }

    /// With it, the most that the width of its bucket can put it off by.
    pub(crate) fn quantile_and_error(&self, share: f64) -> Option<(f64, f64)> {
        let (bucket, place) = find(&self.buckets, share)?;
        // A fine bucket's middle is never off by more than 2.1%, however the calls lie in it.
        let place = if self.is_wide { place } else { 0.5 };
        let (low, high) = self.edges(bucket);
        let width = (high - low).max(0.0);
        Some((low + width * place, width * place.max(1.0 - place)))
    }

    /// The middle of each bucket in ticks, and its calls.
    pub fn middles(&self) -> impl Iterator<Item = (f64, u64)> {
        self.buckets.iter().map(|&(bucket, calls)| {
            let (low, high) = self.edges(bucket);
            (low.midpoint(high.max(low)), calls)
        })
    }

    fn edges(&self, bucket: u16) -> (f64, f64) {
        let (in_a_doubling, last) = match self.is_wide {
            true => (COARSE, LAST_WIDE.into()),
            false => (FINE, BUCKETS as u64 - 1),
        };
        let bucket = last.min(bucket.into());
        let high = match bucket == last {
            true => self.longest as f64,
            false => lowest_in(bucket + 1, in_a_doubling).min(self.longest as f64),
        };
        (lowest_in(bucket, in_a_doubling), high)
    }

    /// Adds the calls of another worker or stretch of time.
    #[doc(hidden)]
    pub fn add(&mut self, other: &Self) {
        self.combine(other, Sign::Plus);
    }

    pub(super) fn combine(&mut self, other: &Self, sign: Sign) {
        if other.is_empty() {
            return;
        }
        if self.is_empty() {
            self.is_wide = other.is_wide;
        } else if other.is_wide {
            self.widen();
        }
        if self.is_wide == other.is_wide {
            combine(&mut self.buckets, &other.buckets, sign);
        } else {
            let mut other = other.clone();
            other.widen();
            combine(&mut self.buckets, &other.buckets, sign);
        }
        self.longest = match (sign, self.buckets.last()) {
            (Sign::Plus, _) => self.longest.max(other.longest),
            // An interval's longest call is only known to its bucket, unless it set a record.
            (Sign::Minus, Some(&(last, _))) => self.edges(last).1 as u64,
            (Sign::Minus, None) => 0,
        };
    }
}

/// The bucket in which this share of the calls is reached, and how far into its calls.
fn find(buckets: &[(u16, u64)], share: f64) -> Option<(u16, f64)> {
    let total: f64 = buckets.iter().map(|&(_, count)| count as f64).sum();
    let mut rank = share * total;
    for &(bucket, count) in buckets {
        if rank <= count as f64 {
            return Some((bucket, rank / count as f64));
        }
        rank -= count as f64;
    }
    None
}

/// Both are in order.
fn combine(own: &mut Vec<(u16, u64)>, other: &[(u16, u64)], sign: Sign) {
    let (known, mut place) = (own.len(), 0);
    for &(bucket, count) in other {
        while place < known && own[place].0 < bucket {
            place += 1;
        }
        match (own[..known].get_mut(place), sign) {
            (Some((same, total)), _) if *same == bucket => sign.whole(total, count),
            (_, Sign::Plus) => own.push((bucket, count)),
            (_, Sign::Minus) => {}
        }
    }
    if own.len() > known {
        own.sort_by_key(|&(bucket, _)| bucket);
    }
    own.retain(|&(_, calls)| calls > 0);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn histogram(times: &[u64]) -> Histogram {
        with_resolution(Resolution::for_nodes(1), times)
    }

    fn with_resolution(resolution: Resolution, times: &[u64]) -> Histogram {
        let mut counts = vec![0; resolution.buckets];
        (times.iter()).for_each(|&time| counts[resolution.bucket_of(time)] += 1);
        resolution.histogram(counts.into_iter(), *times.iter().max().unwrap())
    }

    #[test]
    fn a_quantile_is_within_its_error_and_about_two_percent_at_any_length() {
        // From tens of nanoseconds to half a minute, with an outlier so that `longest` cannot help.
        let lengths = std::iter::successors(Some(100), |ticks| Some(ticks + ticks / 77));
        for ticks in lengths.take_while(|&ticks| ticks < 100_000_000_000) {
            let times = histogram(&[[ticks; 199].as_slice(), &[3 * ticks]].concat());
            for share in [0.01, 0.5, 0.99] {
                let (found, error) = times.quantile_and_error(share).unwrap();
                assert!(
                    (found - ticks as f64).abs() <= 1.001 * error,
                    "{ticks}: {found}"
                );
                assert!(error < 0.022 * ticks as f64, "{ticks}: {error}");
            }
        }
        assert_eq!(
            [0, u64::MAX / 4].map(|ticks| Resolution::for_nodes(1).bucket_of(ticks)),
            [0, BUCKETS - 1]
        );
    }

    #[test]
    fn wide_buckets_alone_give_an_even_spread_closely() {
        let times = with_resolution(Resolution::for_nodes(65_536), &Vec::from_iter(1..=100_000));
        for share in [0.01, 0.5, 0.99] {
            let error = times.quantile(share).unwrap() / (share * 100_000.0) - 1.0;
            assert!(error.abs() < 0.002, "{share}: {error}");
        }
    }

    #[test]
    fn histograms_add_and_subtract() {
        let (first, second) = ([5, 900, 900, 70_000], [1, 900, 4095]);
        let mut sum = histogram(&first);
        sum.add(&histogram(&second));
        assert_eq!(sum, histogram(&[&first[..], &second].concat()));
        sum.combine(&histogram(&first), Sign::Minus);
        assert_eq!(sum.buckets, histogram(&second).buckets);
        assert_eq!(sum.longest, 4095 + 4096 / 24);
    }

    #[test]
    fn a_sum_of_fine_and_wide_buckets_is_wide() {
        let wide = |times: &[u64]| with_resolution(Resolution::for_nodes(65_536), times);
        let (first, second) = ([5, 900, 930, 1 << 35], [1, 900, 4095, 1 << 36]);
        for (mut sum, other) in [
            (histogram(&first), wide(&second)),
            (wide(&first), histogram(&second)),
        ] {
            sum.add(&other);
            assert_eq!(sum, wide(&[first, second].concat()));
        }
    }

    #[test]
    fn one_list_of_buckets_is_written_and_the_finer_of_two_is_read() {
        let fine = r#"{"fine_buckets":[[240,1],[241,1]],"longest":1070}"#;
        let wide = r#"{"buckets":[[80,2]],"longest":1070}"#;
        let both = r#"{"buckets":[[80,2]],"longest":1070,"fine_buckets":[[240,1],[241,1]]}"#;
        for (nodes, written, read) in [(1, fine, fine), (1, fine, both), (65_536, wide, wide)] {
            let times = with_resolution(Resolution::for_nodes(nodes), &[1030, 1070]);
            assert_eq!(serde_json::to_string(&times).unwrap(), written);
            assert_eq!(serde_json::from_str::<Histogram>(read).unwrap(), times);
        }
    }
}
