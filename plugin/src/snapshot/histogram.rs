//! The times of a node's calls, in buckets an eighth of a doubling wide.

use serde::{Deserialize, Serialize};

use super::Sign;

pub(crate) const BUCKETS: usize = 256;

/// The exponent of 1.0, and the bits of a double below its exponent and top three.
const BIAS: u64 = 1023 << 3;
const DROPPED_BITS: u32 = 49;

/// A float's exponent and first three bits are the bucket. The last also holds all longer times.
#[inline(always)]
pub(crate) fn bucket_of(ticks: u64) -> usize {
    let bits = ((ticks as i64).wrapping_add(1) as f64).to_bits();
    ((bits >> DROPPED_BITS).wrapping_sub(BIAS) as usize).min(BUCKETS - 1)
}

fn lowest_in(bucket: u64) -> f64 {
    f64::from_bits((bucket + BIAS) << DROPPED_BITS) - 1.0
}

/// How long calls took, in ticks, with the hook's own time still in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Histogram {
    /// The buckets that are not empty, in order, with the calls that their samples stand for.
    pub buckets: Vec<(u8, u64)>,
    /// The longest call that was measured.
    pub longest: u64,
}

impl Histogram {
    /// Whether it has no calls.
    pub fn is_empty(&self) -> bool {
        self.buckets.is_empty()
    }

    /// The time that this share of the calls stayed under.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let total: f64 = self.buckets.iter().map(|&(_, count)| count as f64).sum();
        let mut rank = share * total;
        for &(bucket, count) in &self.buckets {
            if rank <= count as f64 {
                let low = lowest_in(bucket.into());
                let high = match bucket {
                    u8::MAX => self.longest as f64,
                    _ => lowest_in(u64::from(bucket) + 1).min(self.longest as f64),
                };
                return Some(low + (high - low).max(0.0) * rank / count as f64);
            }
            rank -= count as f64;
        }
        None
    }

    pub(super) fn combine(&mut self, other: &Self, sign: Sign) {
        if other.is_empty() {
            return;
        }
        let mut counts = [0; BUCKETS];
        for &(bucket, count) in &self.buckets {
            counts[usize::from(bucket)] = count;
        }
        for &(bucket, count) in &other.buckets {
            sign.whole(&mut counts[usize::from(bucket)], count);
        }
        self.buckets = (0..=u8::MAX).zip(counts).filter(|&(_, n)| n > 0).collect();
        self.longest = match (sign, self.buckets.last()) {
            (Sign::Plus, _) => self.longest.max(other.longest),
            // An interval's longest call is only known to its bucket, unless it set a record.
            (Sign::Minus, Some(&(last, _))) if last < u8::MAX => {
                self.longest.min(lowest_in(u64::from(last) + 1) as u64)
            }
            (Sign::Minus, Some(_)) => self.longest,
            (Sign::Minus, None) => 0,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_of_an_even_spread_are_close() {
        let mut counts = [0; BUCKETS];
        (1..=100_000).for_each(|ticks| counts[bucket_of(ticks)] += 1);
        let histogram = Histogram {
            buckets: (0..=u8::MAX).zip(counts).filter(|&(_, n)| n > 0).collect(),
            longest: 100_000,
        };
        for share in [0.01, 0.5, 0.99] {
            let error = histogram.quantile(share).unwrap() / (share * 100_000.0) - 1.0;
            assert!(error.abs() < 0.002, "{share}: {error}");
        }
        assert_eq!([0, u64::MAX / 4].map(bucket_of), [0, BUCKETS - 1]);
    }
}
