//! Draws a histogram of each kind of call's duration, all on one logarithmic axis.

use evidence::units::{counted, duration};
use maud::{Markup, html};

use super::frame::percentage;
use crate::{Latencies, Latency};

/// The least height of a bar, out of 1. The few slow calls matter the most, and must not vanish.
const LOWEST: f64 = 0.04;

/// Where a duration lies, in doublings of the first bucket's upper edge. That bucket spans from -1 to 0.
fn doublings(seconds: f64) -> f64 {
    (seconds / 1024e-9).log2()
}

pub(super) fn histograms(latencies: &Latencies) -> Markup {
    let measured = || latencies.iter().filter_map(|(kind, latency)| Some((kind, latency.as_ref()?)));
    let longest = measured().flat_map(|(_, it)| &it.histogram).map(|it| it.up_to_seconds).fold(2.0, f64::max);
    let buckets = doublings(longest).round() + 1.0;
    html! {
        div.histograms {
            @for (kind, latency) in measured() {
                figure {
                    figcaption { (kind.phrase()) }
                    svg role="img" aria-label={ "Durations: " (kind.phrase()) } { (histogram(latency, buckets)) }
                }
            }
        }
    }
}

fn histogram(latency: &Latency, buckets: f64) -> Markup {
    let most = latency.histogram.iter().map(|bucket| bucket.calls).max().unwrap_or(1) as f64;
    html! {
        line.grid x2="100%" y1="100%" y2="100%" {}
        @for (seconds, label) in [(1e-6, "1 µs"), (1e-3, "1 ms"), (1.0, "1 s")] {
            @let x = percentage((doublings(seconds) + 1.0) / buckets);
            line.grid x1=(x) x2=(x) y2="100%" {}
            text.tick x=(x) y="100%" dy="14" { (label) }
        }
        @for bucket in &latency.histogram {
            @let x = percentage(doublings(bucket.up_to_seconds).round() / buckets);
            @let height = (bucket.calls as f64 / most).max(LOWEST);
            @let [y, width, height] = [1.0 - height, 0.85 / buckets, height].map(percentage);
            rect x=(x) y=(y) width=(width) height=(height) {
                title { (counted(bucket.calls, "call")) " up to " (duration(bucket.up_to_seconds)) }
            }
        }
    }
}
