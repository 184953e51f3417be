//! Keeps the distribution of each kind of call's duration.

use evidence::SECOND;
use evidence::units::seconds;
use hdrhistogram::Histogram;

use crate::findings::{self, Bucket, Kind};

/// Longer calls count as this long, except in the maximum.
const LONGEST: u64 = 3600 * SECOND;

struct Distribution {
    histogram: Histogram<u64>,
    longest: u64,
}

#[derive(Default)]
pub(crate) struct Latencies([Option<Distribution>; Kind::ALL.len()]);

impl Latencies {
    #[inline]
    pub(crate) fn record(&mut self, kind: Kind, nanos: u64) {
        let distribution = self.0[kind as usize].get_or_insert_with(|| Distribution {
            histogram: Histogram::new_with_max(LONGEST, 2).expect("the bounds are valid constants"),
            longest: 0,
        });
        distribution.histogram.saturating_record(nanos);
        distribution.longest = distribution.longest.max(nanos);
    }

    pub(crate) fn report(&self) -> findings::Latencies {
        Kind::ALL
            .into_iter()
            .map(|kind| (kind, self.0[kind as usize].as_ref().map(Distribution::report)))
            .collect()
    }
}

impl Distribution {
    fn report(&self) -> findings::Latency {
        let quantile = |quantile| seconds(self.histogram.value_at_quantile(quantile).min(self.longest));
        let buckets = self.histogram.iter_log(1024, 2.0).map(|bucket| Bucket {
            up_to_seconds: seconds(bucket.value_iterated_to().saturating_add(1)),
            calls: bucket.count_since_last_iteration(),
        });
        findings::Latency {
            calls: self.histogram.len(),
            p50_seconds: quantile(0.5),
            p90_seconds: quantile(0.9),
            p99_seconds: quantile(0.99),
            max_seconds: seconds(self.longest),
            histogram: buckets.filter(|bucket| bucket.calls > 0).collect(),
        }
    }
}
