//! Keeps the quiet start and end of a short trace from watering down the rate of its reads.

use crate::predict::{Pace, Peak, Span};

const MINUTE: f64 = 60.0;
/// The seconds at either end that hold one in so many of the reads are left out.
const QUIET_PART: u64 = 20;

/// `peak` itself if it is a whole minute. Otherwise the seconds that hold most of the reads, if they were busier.
pub(super) fn sharpen(pace: &Pace, peak: Peak, reads: fn(&Span) -> u64) -> Peak {
    let quiet = pace.series.iter().map(reads).sum::<u64>() / QUIET_PART;
    let edge = |spans: &mut dyn Iterator<Item = &Span>| {
        let sums = spans.scan(0, |sum, span| Some(*sum + reads(span)).inspect(|more| *sum = *more));
        sums.take_while(|&sum| sum <= quiet).count()
    };
    let (first, last) =
        (edge(&mut pace.series.iter()), pace.series.len() - edge(&mut pace.series.iter().rev()));
    let Some(busy @ [Span { start, .. }, ..]) =
        pace.series.get(first..last).filter(|_| peak.seconds < MINUTE)
    else {
        return peak;
    };
    let seconds = busy.iter().map(|span| span.seconds).sum();
    let iops = busy.iter().map(reads).sum::<u64>() as f64 / seconds;
    if iops > peak.iops { Peak { start: *start, seconds, iops } } else { peak }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::predict::OnOff;
    use evidence::{SECOND, Time};

    #[test]
    fn quiet_ends_are_left_out_of_less_than_a_minute() {
        let sharpened = |reads: &[u64], seconds: f64| {
            let span = |(at, &on)| Span {
                start: Time(at * SECOND),
                seconds: 1.0,
                reads: OnOff { on, off: 0 },
                ..Span::default()
            };
            let peak = Peak { start: Time(0), seconds, iops: reads.iter().sum::<u64>() as f64 / seconds };
            let (mean_iops, series) = (OnOff::default(), (0..).zip(reads).map(span).collect());
            let pace = Pace {
                mean_iops,
                peak: OnOff { on: peak, off: peak },
                backlog: None,
                series,
                interpolated_seconds: 0.0,
            };
            let Peak { start, seconds, iops } = sharpen(&pace, peak, |span| span.reads.on);
            (start.0 / SECOND, seconds, iops)
        };
        assert_eq!(sharpened(&[5, 5, 0, 600, 0, 600, 0, 5], 8.0), (3, 3.0, 400.0));
        assert_eq!(sharpened(&[0, 0], 2.0), (0, 2.0, 0.0));
        assert_eq!(sharpened(&[0, 600, 0], 60.0), (0, 60.0, 10.0));
    }
}
