use evidence::{DeviceCounters, Storage};

use super::*;

const READER: Reader = Reader {
    limited: None,
    read_seconds: 0.001,
    prefetches: true,
    shared_buffers: 1e6,
    cores: None,
    stall_seconds: 0.0,
};

/// For 10 s on the CPU, and reads that keep the disk busy for 6 s.
fn unlimited(reader: &Reader, wal_micros: u64) -> f64 {
    let effort = Effort { cpu_micros: 9_880_000, reads: [6000; 2], wal_micros, ..Effort::default() };
    let milestone = |lsn, effort| Milestone { lsn: Lsn(lsn), model: Some(effort), ..Milestone::default() };
    let mut pace = Pace::default();
    pace.learn(&[milestone(1000, Effort::default()), milestone(9000, effort)]);
    pace.estimate(Lsn(1000), Lsn(9000), &Totals::default(), reader).unwrap().seconds.round()
}

#[test]
fn only_prefetch_lets_the_disk_read_while_replay_works() {
    assert_eq!([true, false].map(|prefetches| unlimited(&Reader { prefetches, ..READER }, 0)), [10.0, 16.0]);
}

#[test]
fn replay_is_no_quicker_than_the_disk_reads_its_wal() {
    assert_eq!([5, 40].map(|it| unlimited(&READER, it * 1_000_000)), [10.0, 40.0]);
}

#[test]
fn a_quota_of_less_than_one_core_slows_a_replay_that_has_not_run_yet() {
    assert_eq!([0.2, 4.0].map(|it| unlimited(&Reader { cores: Some(it), ..READER }, 0)), [50.0, 10.0]);
}

/// For 10 s on the CPU, after replay has spent some time on so many bytes. The model prices each at 1 ms.
fn after(limit: Limit, millis: u64, bytes: u64) -> f64 {
    let milestone = |lsn: u64| {
        let model = Some(Effort { cpu_micros: lsn * 1000, ..Effort::default() });
        Milestone { lsn: Lsn(lsn), model, ..Milestone::default() }
    };
    let mut pace = Pace::default();
    pace.learn(&[milestone(0), milestone(20_000)]);
    let mut recent = Totals { replayed_bytes: Some(bytes), ..Totals::default() };
    recent.budget.add(limit, millis * 1_000_000);
    pace.estimate(Lsn(10_000), Lsn(20_000), &recent, &READER).unwrap().seconds.round()
}

#[test]
fn seconds_of_slow_work_change_the_prices_and_a_moment_does_not() {
    let limits = [Limit::Unknown, Limit::Disk, Limit::Cpu];
    assert_eq!(limits.map(|limit| after(limit, 6000, 3000)), [20.0; 3]);
    assert_eq!(limits.map(|limit| after(limit, 40, 0)), [10.0; 3]);
    assert_eq!(after(Limit::Unknown, 500, 0), 10.0);
}

/// At 100 reads a second, from the middle of 6,000 blocks that are each prefetched in vain. Replay itself reads only
/// after the block `needed`. It has just waited for 6 s, and got through 100 blocks.
fn limited(needed: u64, in_flight: u64, reader: &Reader) -> f64 {
    let mut device = Device::default();
    device.describe(&Storage { read_iops_limit: Some(100), ..Storage::default() }, 8192);
    device.count_in_flight(in_flight * 8192, true);
    let milestone = |blocks: u64| {
        let (reads, turnover) = ([blocks, u64::from(blocks > needed)], Some(Turnover::default()));
        let model = Some(Effort { reads, turnover, ..Effort::default() });
        Milestone { lsn: Lsn(blocks), new_blocks: blocks, model, records: 0 }
    };
    let mut pace = Pace::default();
    pace.learn(&Vec::from_iter((0..=6000).step_by(100).map(milestone)));
    let mut recent = Totals { nanos: WINDOW, replayed_bytes: Some(100), ..Totals::default() };
    recent.budget.add(Limit::Disk, WINDOW);
    let reader = Reader { limited: Some(&device), ..*reader };
    pace.estimate(Lsn(3050), Lsn(6000), &recent, &reader).unwrap().seconds.round()
}

/// For a paused replay that needs so many reads and 10 s on the CPU, while others read so often under a limit of 100.
fn beside(others: u64, reads: u64) -> (f64, Option<f64>) {
    let mut device = Device::default();
    device.describe(&Storage { read_iops_limit: Some(100), ..Storage::default() }, 8192);
    for second in 0..3 {
        let limited = Some(Load { reads: second * others, bytes: second * others * 8192 });
        // The device also serves other cgroups.
        let (reads, bytes, device_name) = (second * 9000, second << 30, String::new());
        let counters = DeviceCounters { device: device_name, reads, bytes, read_nanos: None, limited };
        device.close_step(Some(&counters), &Totals { nanos: SECOND, ..Totals::default() });
    }
    let effort = Effort { cpu_micros: 10_000_000, reads: [reads; 2], ..Effort::default() };
    let milestone = |lsn, effort| Milestone { lsn: Lsn(lsn), model: Some(effort), ..Milestone::default() };
    let mut pace = Pace::default();
    pace.learn(&[milestone(1000, Effort::default()), milestone(9000, effort)]);
    let reader = Reader { limited: Some(&device), ..READER };
    let estimate = pace.estimate(Lsn(1000), Lsn(9000), &Totals::default(), &reader).unwrap();
    (estimate.seconds.round(), estimate.crowded.map(|it| (it * 100.0).round()))
}

#[test]
fn other_readers_keep_a_small_share_of_the_limit_and_a_large_one_leaves_a_lower_bound() {
    assert_eq!(
        [0, 40, 100].map(|others| beside(others, 3000)),
        [(30.0, None), (50.0, None), (30.0, Some(100.0))]
    );
    assert_eq!(beside(100, 2), (10.0, None));
}

/// The queue at 100 reads a second, after steps of a second with so many new reads, and perhaps a count in flight.
fn queue(steps: &[(u64, Option<u64>)]) -> f64 {
    let mut device = Device::default();
    device.describe(&Storage { read_iops_limit: Some(100), ..Storage::default() }, 8192);
    for &(reads, count) in steps {
        device.submit(Load { reads, bytes: reads * 8192 });
        device.close_step(None, &Totals { nanos: SECOND, ..Totals::default() });
        count.into_iter().for_each(|blocks| device.count_in_flight(blocks * 8192, true));
    }
    device.ahead().seconds
}

#[test]
fn a_count_in_flight_neither_repeats_nor_hides_the_reads_of_its_own_step() {
    // It is taken before them, amid them or after them, with and without 20 s from before the trace.
    assert_eq!([0, 500, 900].map(|count| queue(&[(1000, Some(count))])), [9.0; 3]);
    assert_eq!([2000, 2500, 2900].map(|count| queue(&[(0, Some(2100)), (1000, Some(count))])), [29.0; 3]);
    assert_eq!(queue(&[(0, Some(2100)), (0, Some(500))]), 5.0);
}

#[test]
fn one_read_of_its_own_makes_replay_wait_for_all_that_is_queued_by_then() {
    assert_eq!([u64::MAX, 3000, 5000].map(|needed| limited(needed, 950, &READER)), [0.0, 10.0, 30.0]);
}

#[test]
fn replay_runs_ahead_of_the_disk_by_its_shared_buffers() {
    let forecast = |shared_buffers| limited(u64::MAX, 950, &Reader { shared_buffers, ..READER });
    assert_eq!([1000.0, 3500.0].map(forecast), [29.0, 4.0]);
}

#[test]
fn a_stall_lasts_no_longer_than_the_queue() {
    let forecast = |stall_seconds| limited(u64::MAX, 1200, &Reader { stall_seconds, ..READER });
    assert_eq!([3.0, f64::INFINITY].map(forecast), [3.0, 12.0]);
}
