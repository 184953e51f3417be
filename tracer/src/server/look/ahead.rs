//! Reads a little of the WAL that replay is about to apply.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use evidence::{Lsn, RecordKind, Relation, Sizes, Time, WalAhead, WalPage, WalPart};
use pg::wal::page::Layout;
use pg::wal::{Event, Record, Scanner, Stop, Why};

use crate::server::segments::Segments;

/// Bounds the pieces that one look reads in search of a commit,
const MOST_PIECES: usize = 8;
/// and how far ahead of replay it gets.
const FURTHEST: u64 = 64 << 20;
/// Bounds the parts of a sample that are kept.
const MOST_PARTS: usize = 6;
/// While replay stands still, the WAL is read again on every so many looks.
const LOOKS_WHILE_STILL: u32 = 3;

pub(in crate::server) struct Ahead {
    segments: Segments,
    sizes: Sizes,
    /// The last result, with where replay was and how many looks ago.
    last: Option<(WalPage, u32, WalAhead)>,
    /// Where the WAL ended at the last look.
    end: Lsn,
    commit: Option<(Lsn, Time)>,
    /// The search for a commit, and the page that it needs next.
    search: Option<(Scanner, Lsn)>,
}

impl Ahead {
    pub(in crate::server) fn new(segments: Segments, sizes: Sizes) -> Self {
        Self { segments, sizes, last: None, end: Lsn(0), commit: None, search: None }
    }

    /// Replay has applied all before `from`. A record that reaches beyond `end` counts as incomplete.
    pub(in crate::server) fn look(&mut self, from: WalPage, end: Option<Lsn>) -> WalAhead {
        let end = end.unwrap_or(Lsn(u64::MAX));
        self.commit.take_if(|(lsn, _)| *lsn < from.lsn);
        let has_grown = std::mem::replace(&mut self.end, end) != end;
        let kept = self.last.take().filter(|(at, age, ahead)| {
            *at == from && *age < LOOKS_WHILE_STILL && !(has_grown && ahead.stop.is_some())
        });
        let (age, mut ahead) = match kept {
            Some((_, age, ahead)) => (age + 1, WalAhead { bytes: 0, parts: Vec::new(), ..ahead }),
            None => (1, self.sample(from, end)),
        };
        for _ in 0..MOST_PIECES {
            self.search_on(from, end);
        }
        ahead.commit = self.commit;
        self.last.insert((from, age, ahead)).2.clone()
    }

    fn sample(&mut self, from: WalPage, end: Lsn) -> WalAhead {
        let (mut ahead, mut tally) = (WalAhead::default(), Tally::default());
        let (mut scanner, mut commit) = (Scanner::new(self.sizes), None);
        let mut next = Layout(self.sizes).page_of(from.lsn);
        let mut count = |ahead: &mut WalAhead, record: &Record| {
            if record.start < from.lsn || record.end > end {
                return;
            }
            let relation = record.blocks.first().map(|it| it.block.relation);
            if ahead.bytes == 0 {
                ahead.database = relation.map(|relation| relation.database);
                ahead.copies =
                    if let Event::CopyDatabase { database } = record.event { Some(database) } else { None };
            }
            ahead.bytes += u64::from(record.length);
            tally.count(record);
            commit = commit.or(commit_in(record));
        };
        // One record may be longer than a piece.
        let goes_on = loop {
            let (first, pages);
            (first, (pages, next)) = (next, self.segments.piece(WalPage { lsn: next, ..from }, end));
            let scanned = scanner.feed(first, &pages, &mut |record: &Record| count(&mut ahead, record));
            let goes_on = scanned.is_ok() && !pages.is_empty() && next < end;
            if ahead.bytes == 0 && !goes_on {
                ahead.damaged = scanned.is_err_and(|stop| self.goes_on(stop, first, &pages));
                ahead.stop = Some(scanned.map_or_else(|stop| stop.page, |()| next));
            }
            if ahead.bytes > 0 || !goes_on || next.since(from.lsn) >= FURTHEST {
                break goes_on;
            }
        };
        self.commit = commit.or(self.commit);
        if self.search.as_ref().is_none_or(|(_, reached)| *reached <= next) {
            self.search = goes_on.then_some((scanner, next));
        }
        tally.sum_up(ahead)
    }

    /// Whether valid records follow the place where a scan of `pages` stopped. If none do, it is the end of the WAL.
    fn goes_on(&self, mut stop: Stop, first: Lsn, pages: &[u8]) -> bool {
        let mut found = false;
        while matches!(stop.why, Why::Damaged | Why::Zeros | Why::OldPage)
            && !found
            && let Some(rest) = pages.get(stop.resume.since(first) as usize..)
            && let Err(next) = Scanner::new(self.sizes).feed(stop.resume, rest, &mut |_| found = true)
        {
            stop = next;
        }
        found
    }

    fn search_on(&mut self, from: WalPage, end: Lsn) {
        self.search.take_if(|_| self.commit.is_some());
        let Some((mut scanner, at)) = self.search.take_if(|(_, at)| at.since(from.lsn) < FURTHEST) else {
            return;
        };
        let (pages, next) = self.segments.piece(WalPage { lsn: at, ..from }, end);
        let note = &mut |record: &Record| self.commit = self.commit.or(commit_in(record));
        let goes_on = scanner.feed(at, &pages, note).is_ok() && !pages.is_empty() && next < end;
        self.search = goes_on.then_some((scanner, next));
    }
}

/// The bytes of some records, by what they change and by their transaction.
#[derive(Default)]
pub(super) struct Tally {
    parts: BTreeMap<(Option<Relation>, RecordKind), u64>,
    transactions: BTreeMap<u32, u64>,
}

impl Tally {
    pub(super) fn count(&mut self, record: &Record) {
        let relation = record.blocks.first().map(|it| it.block.relation);
        *self.parts.entry((relation, record.kind)).or_default() += u64::from(record.length);
        *self.transactions.entry(record.xid).or_default() += u64::from(record.length);
    }

    pub(super) fn sum_up(self, ahead: WalAhead) -> WalAhead {
        let part = |((relation, RecordKind { rmgr, info }), bytes)| WalPart { relation, rmgr, info, bytes };
        let mut parts = Vec::from_iter(self.parts.into_iter().map(part));
        let bytes = parts.iter().map(|part| part.bytes).sum();
        parts.sort_by_key(|part| Reverse(part.bytes));
        parts.truncate(MOST_PARTS);
        let transaction = self.transactions.into_iter().filter(|(xid, _)| *xid != 0).max_by_key(|it| it.1);
        WalAhead { bytes, parts, transaction, ..ahead }
    }
}

fn commit_in(record: &Record) -> Option<(Lsn, Time)> {
    if let Event::End { committed: true, time, .. } = record.event {
        Some((record.start, time))
    } else {
        None
    }
}
