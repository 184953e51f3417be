//! A time is found where a reading of everything would find it, and with much less reading.

use pg::wal::Event;
use proptest::prelude::*;

use super::*;
use crate::archive::Wal;
use crate::archive::seek::{Between, Seek, Stamp};

/// Records of 8 bytes, some with a time. It counts those that it gives.
struct Row(Vec<Option<u64>>, usize);

impl Wal for Row {
    fn read(&mut self, range: Range<Lsn>, sink: &mut dyn Sink) -> anyhow::Result<()> {
        for at in range.start.0.div_ceil(8)..range.end.0 / 8 {
            let event = self.0[at as usize].map_or(Event::None, |it| Event::RestorePoint { time: Time(it) });
            if !sink.has_enough() {
                self.1 += 1;
                sink.record(&Record { start: Lsn(at * 8), end: Lsn(at * 8 + 8), event, ..Record::default() });
            }
        }
        Ok(())
    }
}

impl Row {
    fn seek(&mut self) -> Seek<'_> {
        Seek { span: Lsn(0)..Lsn(self.0.len() as u64 * 8), grain: 64, wal: self }
    }
}

#[test]
fn a_time_in_a_long_row_costs_few_records() {
    let mut row = Row((0..100_000).map(|at| (at % 5 == 0).then_some(at)).collect(), 0);
    assert_eq!(row.seek().find(Time(31_416)).unwrap().before.unwrap().time, Time(31_415));
    assert_eq!(row.seek().last().unwrap().unwrap().time, Time(99_995));
    assert!(row.1 < 200, "{}", row.1);
}

#[test]
fn a_range_in_files_has_the_records_that_lie_wholly_in_it() {
    let writer = wal(4);
    let folder = archive(&writer);
    let mut cluster = cluster(folder.path());
    let mut after =
        |record: u64| cluster.seek().find(EPOCH.plus(record * SECOND + 1)).unwrap().before.unwrap().lsn;
    let range = after(104)..after(404);
    let expected = Vec::from_iter(writer.records[105..=404].iter().map(|record| record.0));
    assert_eq!(Seen::within(range, &mut cluster).starts, expected);
}

proptest! {
    #![proptest_config(xtask::seeded(512))]

    #[test]
    fn a_time_falls_between_its_neighbours(runs in prop::collection::vec((0..40usize, 0..3u64), 0..12), time in 0..16u64) {
        let (mut row, mut stamps, mut now) = (Row(Vec::new(), 0), Vec::new(), 0);
        for (silence, step) in runs {
            row.0.extend(vec![None; silence]);
            now += step;
            row.0.push(Some(now));
            stamps.push(Stamp { lsn: Lsn(row.0.len() as u64 * 8), time: Time(now) });
        }
        row.0.extend([None; 20]);
        let (earlier, later) = stamps.split_at(stamps.partition_point(|it| it.time < Time(time)));
        let expected = Between { before: earlier.last().copied(), after: later.first().copied() };
        prop_assert_eq!(row.seek().find(Time(time)).unwrap(), expected);
        prop_assert_eq!(row.seek().first().unwrap(), stamps.first().copied());
        prop_assert_eq!(row.seek().last().unwrap(), stamps.last().copied());
    }
}
