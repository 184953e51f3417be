//! The reads on the primary's clock.

use super::*;
use crate::findings::{Finding, Verdict};

/// Each second, a transaction that wastes so many reads.
fn traffic(script: &mut Script, seconds: std::ops::Range<u32>, reads: u32) {
    seconds.for_each(|second| {
        _ = script.waste(second * 1000..second * 1000 + reads).commit(u64::from(second) + 1);
    });
}

#[test]
fn a_burst_has_its_peak_its_backlog_and_its_place() {
    let mut script = Script::new(Standby { iops: Some(100), ..standby() });
    script.commit(0);
    traffic(&mut script, 0..300, 1);
    traffic(&mut script, 300..360, 300);
    traffic(&mut script, 360..1000, 1);
    let prediction = script.predict();
    let pace = prediction.pace.unwrap();
    let (peak, backlog) = (pace.peak.on, pace.backlog.unwrap());
    assert!((peak.iops - 300.0).abs() < 1.0 && peak.start == Time(NOON + 300 * SECOND), "{peak:?}");
    assert!((backlog.on.seconds - 120.0).abs() < 1.0 && backlog.on.seconds_at_end == 0.0, "{backlog:?}");
    assert!(backlog.on.bytes.abs_diff(12_000 * 8128) < 1 << 20 && backlog.off.seconds == 0.0, "{backlog:?}");
    assert_eq!((pace.series.len(), pace.series[0].seconds, pace.mean_iops.on), (125, 8.0, 18.94));
    assert_eq!(prediction.what_if[1].peak_iops, Some(peak.iops));
}

#[test]
fn a_trickle_does_no_harm_and_good_hours_do_not_hide_a_bad_minute() {
    let mut script = Script::new(standby());
    traffic(&mut script, 0..2000, 2);
    assert_eq!(script.predict().finding, Finding::Neutral);
    traffic(&mut script, 2000..2060, 50);
    let Prediction { finding, harmful_part, .. } = script.predict();
    assert_eq!(finding.verdict(), Verdict::Harmful);
    assert!(
        harmful_part.is_some_and(|part| part.start >= Time(NOON + 1999 * SECOND) && part.wasted_reads > 2900)
    );
}

#[test]
fn a_long_transaction_takes_as_long_as_its_ticks_allow() {
    let peak = |ticks: u32| {
        let mut script = Script::new(standby());
        script.commit(0);
        for tick in 0..40 {
            script.waste(tick * 150..(tick + 1) * 150);
            if tick < ticks {
                script.record(kinds::RUNNING_XACTS, &[], Event::None);
            }
        }
        let pace = script.commit(600).predict().pace.unwrap();
        (pace.peak.on.iops.round(), pace.interpolated_seconds)
    };
    assert_eq!([peak(40), peak(0)], [(10.0, 600.0), (100.0, 15.0)]);
}

#[test]
fn a_gap_has_no_reads() {
    let mut script = Script::new(standby());
    script.commit(0).waste(0..100).commit(10).predictor.gap();
    let pace = script.waste(100..200).commit(200).predict().pace.unwrap();
    assert!(pace.series[11..199].iter().all(|span| span.reads.on == 0) && pace.series.len() == 200);
}

#[test]
fn one_timestamp_gives_no_rate() {
    assert_eq!(Script::new(standby()).waste(0..100).commit(0).predict().pace, None);
}
