//! Turns valid records into observations: their block references, and whose they are.

use pg::Version;
use pg::wal::decoder::{Sink, Valid};
use pg::wal::event::{self, Event, Lists};
use pg::wal::kinds::{RUNNING_XACTS, TRANSACTION};
use pg::wal::record::{Block, Header};

use crate::{Lsn, Observation, Reference, Time, Xact, XactEvent};

/// A transaction is named again after so much WAL, for a reader that begins in the middle of a recording.
const RENAME_BYTES: u64 = 64 << 10;

/// What has been said of one unbroken run of records.
#[derive(Default)]
pub(super) struct Observed {
    xid: u32,
    /// That holds for the records that start before this.
    until: Lsn,
    lists: Lists,
}

pub(super) struct Observations<'a, F> {
    pub version: Option<&'static Version>,
    pub told: &'a mut Observed,
    pub emit: &'a mut F,
}

impl<F: FnMut(Observation)> Observations<'_, F> {
    #[inline(never)]
    fn tell(&mut self, record: &Valid, xid: u32) {
        let (lsn, kind, told) = (record.start, record.header.kind(), &mut *self.told);
        let version = self.version.filter(|_| kind.rmgr == TRANSACTION);
        let event = version.and_then(|it| told.lists.event(kind, record.header.xid(), record.main, it));
        let mut say = |xid, what| (self.emit)(Observation::Xact(Xact { lsn, xid, what }));
        told.until = Lsn(0);
        match event {
            Some(Event::End { xid, committed, time, subtransactions, dropped }) => {
                subtransactions.iter().for_each(|&child| say(xid, XactEvent::Owns(child)));
                let (bytes, time) = (record.end.since(lsn) as u32, Time(time.0 / 1000 * 1000));
                say(xid, XactEvent::Ends { bytes, committed, drops: !dropped.is_empty(), time });
            }
            Some(Event::Assignment { top_xid, subtransactions }) => {
                subtransactions.iter().for_each(|&child| say(top_xid, XactEvent::Owns(child)));
            }
            _ if kind == RUNNING_XACTS => say(0, XactEvent::Listed),
            _ => {
                say(xid, XactEvent::Writes);
                (told.xid, told.until) = (xid, Lsn(lsn.0.saturating_add(RENAME_BYTES)));
            }
        }
    }
}

impl<F: FnMut(Observation)> Sink for Observations<'_, F> {
    const READS_MAIN_DATA: bool = true;

    fn wants(header: Header) -> usize {
        if header.kind().rmgr == TRANSACTION { event::wanted(header.kind()) } else { 0 }
    }

    #[inline]
    fn take(&mut self, valid: Valid) {
        let Valid { start: record, last_page, header, headers, .. } = valid;
        let xid = if headers.top_xid == 0 { header.xid() } else { headers.top_xid };
        if xid != self.told.xid || record >= self.told.until || valid.blocks.is_empty() {
            self.tell(&valid, xid);
        }
        let kind = header.kind();
        for &mut Block { block, flags, .. } in valid.blocks {
            (self.emit)(Observation::Reference(Reference { record, last_page, kind, block, flags }));
        }
    }
}
