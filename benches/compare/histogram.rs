//! Latencies in buckets 2% wide, the same in every worker's language.

use std::fmt;
use std::time::Duration;

const BUCKETS_PER_E: f64 = 50.0;

/// Counts by `floor(50 ln(nanoseconds))`.
#[derive(Clone)]
pub struct Histogram(Vec<u64>);

impl Histogram {
    pub fn new() -> Self {
        Self(vec![0; 1500])
    }

    /// Reads `BUCKET:COUNT` words.
    pub fn parse<'a>(words: impl Iterator<Item = &'a str>) -> Option<Self> {
        let mut histogram = Self::new();
        for word in words {
            let (bucket, count) = word.split_once(':')?;
            histogram.0[bucket.parse::<usize>().ok()?] = count.parse().ok()?;
        }
        Some(histogram)
    }

    pub fn record(&mut self, latency: Duration) {
        self.0[((latency.as_nanos() as f64 + 1.0).ln() * BUCKETS_PER_E) as usize] += 1;
    }

    pub fn merge(&mut self, other: &Self) {
        for (count, more) in self.0.iter_mut().zip(&other.0) {
            *count += more;
        }
    }

    pub fn count(&self) -> u64 {
        self.0.iter().sum()
    }

    /// The latency in milliseconds that `share` of the operations stayed within.
    pub fn quantile(&self, share: f64) -> f64 {
        let rank = (self.count() as f64 * share).ceil() as u64;
        let mut seen = 0;
        let bucket = self.0.iter().position(|count| {
            seen += count;
            seen >= rank
        });
        ((bucket.unwrap_or(0) as f64 + 0.5) / BUCKETS_PER_E).exp() / 1e6
    }
}

impl fmt::Display for Histogram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut used = self.0.iter().enumerate().filter(|(_, count)| **count > 0);
        used.try_for_each(|(bucket, count)| write!(f, " {bucket}:{count}"))
    }
}
