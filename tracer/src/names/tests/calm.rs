//! Shows in which states the traced server may be asked.

use std::time::{Duration, Instant};

use crate::model::{DeviceCounters, Lsn, PrimaryMessage, SECOND, Sample, Server, Storage, Time, WaitEvent};
use crate::names::Calm;
use crate::pg::wait_event;

const TICK: Duration = Duration::from_millis(250);

fn waiting_for(event: &str) -> WaitEvent {
    let mut all = (0..16).flat_map(|class| (0..100).map(move |number| WaitEvent(class << 24 | number)));
    all.find(|it| wait_event::name(*it, Some(18)).is_some_and(|name| name.event == event)).unwrap()
}

fn disk(read_iops_limit: Option<u64>) -> Storage {
    Storage { device: Some("vda".into()), read_iops_limit, ..Storage::default() }
}

/// On a disk with a cap of 400 reads a second.
fn permitted(ticks: u32, ago: Duration, wait: WaitEvent, change: impl Fn(u64, &mut Sample)) -> bool {
    permitted_on(&disk(Some(400)), ticks, ago, wait, change)
}

/// Whether there is a permit after so many ticks, the last of them `ago`.
fn permitted_on(
    storage: &Storage,
    ticks: u32,
    ago: Duration,
    wait: WaitEvent,
    change: impl Fn(u64, &mut Sample),
) -> bool {
    let mut calm = Calm::new(&Server { major: Some(18), ..Server::default() });
    calm.describe(storage);
    let end = Instant::now() + TICK - ago;
    for tick in 0..ticks {
        let lsn = Lsn(u64::from(tick) << 24);
        let device = DeviceCounters { device: "vda".into(), reads: 0, bytes: 0, read_nanos: Some(0) };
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

#[test]
fn a_queue_that_no_known_limit_explains_gives_no_permit() {
    let on = |storage: Storage, change: fn(u64, &mut Sample)| {
        permitted_on(&storage, 20, Duration::ZERO, WaitEvent::default(), change)
    };
    assert!(on(disk(None), |tick, it| it.devices[0].reads = tick));
    assert!(!on(disk(None), |tick, it| it.devices[0].reads = tick * 10));
    for limit in [None, Some(400)] {
        assert!(on(disk(limit), |tick, it| it.devices[0].read_nanos = Some(tick * SECOND / 4)));
        assert!(!on(disk(limit), |tick, it| it.devices[0].read_nanos = Some(tick * SECOND / 2)));
        assert!(!on(disk(limit), |_, it| it.devices[0].read_nanos = None));
    }
    let deviceless = |name: &str| Storage { filesystem: Some(name.into()), ..Storage::default() };
    assert!(!on(deviceless("nfs"), |_, _| ()));
    assert!(on(deviceless("tmpfs"), |_, _| ()));
}

#[test]
fn the_pause_between_two_bursts_of_a_throttle_gives_no_permit() {
    for (limit, ticks) in [None, Some(400)].into_iter().flat_map(|it| (20..27).map(move |ticks| (it, ticks)))
    {
        let bursts = |tick, it: &mut Sample| it.devices[0].reads = tick / 7 * 700;
        assert!(!permitted_on(&disk(limit), ticks, Duration::ZERO, WaitEvent::default(), bursts));
    }
}

#[test]
fn a_standby_that_is_behind_its_primary_gives_no_permit() {
    let behind = |bytes: u64| {
        permitted(20, Duration::ZERO, waiting_for("RecoveryWalStream"), |tick, it| {
            it.primary = Some(PrimaryMessage { wal_end: Lsn((tick << 24) + bytes), received_at: Time(0) });
        })
    };
    assert_eq!([0, (1 << 20) - 1, 1 << 20].map(behind), [true, true, false]);
}
