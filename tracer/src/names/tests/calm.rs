//! Shows in which states the traced server may be asked.

use std::time::{Duration, Instant};

use crate::model::{DeviceCounters, Lsn, Sample, Server, Storage, WaitEvent};
use crate::names::Calm;
use crate::pg::wait_event;

const TICK: Duration = Duration::from_millis(250);

fn waiting_for(event: &str) -> WaitEvent {
    let mut all = (0..16).flat_map(|class| (0..100).map(move |number| WaitEvent(class << 24 | number)));
    all.find(|it| wait_event::name(*it, Some(18)).is_some_and(|name| name.event == event)).unwrap()
}

/// Whether there is a permit after so many ticks, the last of them `ago`. The cap is 400 reads a second.
fn permitted(ticks: u32, ago: Duration, wait: WaitEvent, change: impl Fn(u64, &mut Sample)) -> bool {
    let mut calm = Calm::new(&Server { major: Some(18), ..Server::default() });
    calm.describe(&Storage { device: Some("vda".into()), read_iops_limit: Some(400), ..Storage::default() });
    let end = Instant::now() + TICK - ago;
    for tick in 0..ticks {
        let (lsn, device) = (
            Lsn(u64::from(tick) << 24),
            DeviceCounters { device: "vda".into(), reads: 0, bytes: 0, read_nanos: None },
        );
        let mut sample =
            Sample { replayed: Some(lsn), received: Some(lsn), devices: vec![device], ..Sample::default() };
        change(tick.into(), &mut sample);
        calm.sample(end - TICK * (ticks - 1 - tick), Some(&sample), wait);
    }
    calm.permit.check().is_ok()
}

#[test]
fn a_permit_takes_a_calm_spell_and_lapses() {
    let idle = waiting_for("RecoveryWalStream");
    assert!(permitted(10, Duration::ZERO, idle, |_, _| ()));
    assert!(!permitted(9, Duration::ZERO, idle, |_, _| ()));
    assert!(!permitted(20, Duration::ZERO, idle, |tick, it| it.conflict = tick == 15));
    assert!(!permitted(20, 4 * TICK, idle, |_, _| ()));
}

#[test]
fn a_backlog_a_hold_or_queued_reads_give_no_permit() {
    let working = |change: fn(u64, &mut Sample)| permitted(20, Duration::ZERO, WaitEvent::default(), change);
    assert!(working(|tick, it| it.received = Some(Lsn((tick + 1) << 24))), "replay is one tick behind");
    assert!(!working(|tick, it| it.received = Some(Lsn((tick + 2) << 24))));
    assert!(!working(|_, it| (it.replayed, it.received) = (Some(Lsn(0)), Some(Lsn(100)))));
    assert!(!working(|_, it| it.received = None));
    assert!(!working(|_, it| it.replayed = None));
    assert!(working(|tick, it| it.devices[0].reads = tick * 10));
    assert!(!working(|tick, it| it.devices[0].reads = tick * 100));
    assert!(!working(|tick, it| it.devices[0].bytes = tick * 100 * 8192), "the device merges the reads");
    assert!(!working(|_, it| it.devices.clear()));
    for hold in ["RecoveryPause", "RecoveryApplyDelay", "RecoveryConflictSnapshot"] {
        assert!(!permitted(20, Duration::ZERO, waiting_for(hold), |_, _| ()), "{hold}");
    }
}
