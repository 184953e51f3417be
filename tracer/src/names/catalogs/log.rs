//! Collects the changes to the catalogs from the WAL in `pg_wal`, from the last checkpoint to its end.

use std::io::ErrorKind;

use anyhow::{Context, Result, bail, ensure};
use evidence::{Fork, Lsn, Relation, Sizes, WalPage};
use pg::wal::kinds::RELMAP;
use pg::wal::{Event, Record, Scanner, Stop};

use super::versions::set_outcome;
use super::{Files, Recent, Watched, redo, word};
use crate::server::{CONTROL_BYTES, Control, field};

/// The size of one read, and of the smallest segment. A catalog's record is shorter.
const CHUNK_BYTES: u64 = 1 << 20;
/// The offsets in `pg_control` of the last checkpoint, and of its timeline.
const CHECKPOINT: usize = 32;
const TIMELINE: usize = 48;
/// So many timelines in a row may lack a history file before the newest one.
const TIMELINE_GAP: u32 = 16;
/// The sizes of the header of a segment's first page, and of any other.
const PAGE_HEADER_BYTES: (u64, u64) = (40, 24);

/// Fails unless all of that WAL is there, since a name may have changed in any part of it.
pub(super) fn read(files: &mut impl Files, sizes: Sizes, watched: &Watched) -> Result<Recent> {
    let (control, bytes) = control(files)?;
    let timeline = word(&bytes, TIMELINE).unwrap_or(1);
    // A base backup has the `pg_control` of its end, and pages from its start on.
    let (from, timeline) = backup_start(files).unwrap_or((control.bounds.redo, timeline));
    let mut wal = Wal { timelines: timelines(files, timeline), files, sizes };
    let (mut recent, mut end) = (Recent::default(), from);
    let stop = wal.scan(&mut end, watched, &mut recent)?;
    // What follows may have been written meanwhile. If a second try gets no further, this is a hole.
    ensure!(
        !wal.goes_on(stop)? || wal.scan(&mut end, watched, &mut recent)? > stop,
        "the WAL in pg_wal is damaged or missing at {end}"
    );
    let checkpoint = Lsn(field(&bytes, CHECKPOINT).map_or(0, u64::from_le_bytes));
    ensure!(
        end > checkpoint && end >= control.bounds.consistent_at,
        "pg_wal lacks the WAL since the last checkpoint, from {end} on"
    );
    Ok(recent)
}

pub(super) fn control(files: &mut impl Files) -> Result<(Control, [u8; CONTROL_BYTES])> {
    let (path, mut bytes) = ("global/pg_control", [0; CONTROL_BYTES]);
    files.read(path, 0, &mut bytes).context(path)?;
    Ok((Control::parse(&bytes).with_context(|| format!("{path} is damaged"))?, bytes))
}

fn text(files: &mut impl Files, path: &str) -> Option<String> {
    let mut bytes = vec![0; CHUNK_BYTES as usize];
    let length = files.read(path, 0, &mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes[..length]).into_owned())
}

fn backup_start(files: &mut impl Files) -> Option<(Lsn, u32)> {
    let label = text(files, "backup_label")?;
    let (lsn, file) = label.strip_prefix("START WAL LOCATION: ")?.split_once(" (file ")?;
    Some((Lsn::parse(lsn)?, u32::from_str_radix(file.get(..8)?, 16).ok()?))
}

/// The newest timeline that descends from `first`, and its ancestors back to that. The oldest comes first.
fn timelines(files: &mut impl Files, first: u32) -> Vec<u32> {
    let (mut lineage, mut found, mut timeline) = (vec![first], first, first);
    while timeline < found.saturating_add(TIMELINE_GAP) {
        timeline += 1;
        let Some(history) = text(files, &format!("pg_wal/{timeline:08X}.history")) else { continue };
        found = timeline;
        let ancestors = history.lines().filter_map(|line| line.split_whitespace().next()?.parse().ok());
        let ancestors = Vec::from_iter(ancestors.skip_while(|ancestor| *ancestor != first));
        if !ancestors.is_empty() {
            lineage = [ancestors, vec![timeline]].concat();
        }
    }
    lineage
}

struct Wal<'a, F> {
    files: &'a mut F,
    sizes: Sizes,
    /// Once one has been read, those before it are dropped.
    timelines: Vec<u32>,
}

impl<F: Files> Wal<'_, F> {
    /// The WAL from the page at `lsn` to the end of its chunk, and the place of its timeline, if that page is written.
    fn chunk(&mut self, lsn: Lsn) -> Result<Option<(Vec<u8>, usize)>> {
        let mut bytes = vec![0; (CHUNK_BYTES - lsn.0 % CHUNK_BYTES) as usize];
        let offset = lsn.0 % u64::from(self.sizes.wal_segment_bytes);
        for (place, &timeline) in self.timelines.iter().enumerate().rev() {
            let path = format!("pg_wal/{}", WalPage { timeline, lsn }.file_name(&self.sizes));
            let length = match self.files.read(&path, offset, &mut bytes) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                read => read.context(path)?,
            };
            if field(&bytes[..length], 8) == Some(lsn.0.to_le_bytes()) {
                bytes.truncate(length);
                return Ok(Some((bytes, place)));
            }
        }
        Ok(None)
    }

    /// Takes in the records from `end` on, and moves that past them. Returns the first page that is of no use.
    fn scan(&mut self, end: &mut Lsn, watched: &Watched, recent: &mut Recent) -> Result<Lsn> {
        let (sizes, mut scanner) = (self.sizes, Scanner::new(self.sizes));
        let mut at = Lsn(end.0 - end.0 % u64::from(sizes.wal_page_bytes));
        let mut window = Window { start: at, bytes: Vec::new(), sizes };
        while let Some((chunk, timeline)) = self.chunk(at)? {
            self.timelines.drain(..timeline);
            window.push(at, &chunk);
            let mut malformed = None;
            let fed = scanner.feed(at, &chunk, &mut |record| {
                if record.start >= *end {
                    *end = record.end;
                    if take(record, &window, watched, recent).is_none() {
                        malformed = Some(record.start);
                    }
                }
            });
            if let Some(lsn) = malformed {
                bail!("the WAL record at {lsn} is of an unknown form");
            }
            ensure!(!recent.is_too_large(), "the catalogs have changed too much since the last checkpoint");
            if let Err(Stop { page, .. }) = fed {
                return Ok(page);
            }
            // After a switch, the next record is in the next segment.
            at = Lsn(at.0.saturating_add(chunk.len() as u64)).max(scanner.position().unwrap_or(at));
            *end = if window.end() < at { at } else { *end };
        }
        Ok(at)
    }

    /// Whether a later page of the segment, or the first of one of the next two, is written.
    fn goes_on(&mut self, page: Lsn) -> Result<bool> {
        let (page_bytes, segment_bytes) =
            (self.sizes.wal_page_bytes, u64::from(self.sizes.wal_segment_bytes));
        let next = |bytes: u64| (page.0 - page.0 % bytes).saturating_add(bytes);
        let segment = next(segment_bytes);
        for lsn in
            [next(page_bytes.into()), next(CHUNK_BYTES), segment, segment.saturating_add(segment_bytes)]
        {
            if self.chunk(Lsn(lsn))?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The last two chunks.
struct Window {
    start: Lsn,
    bytes: Vec<u8>,
    sizes: Sizes,
}

impl Window {
    fn end(&self) -> Lsn {
        Lsn(self.start.0.saturating_add(self.bytes.len() as u64))
    }

    fn push(&mut self, at: Lsn, chunk: &[u8]) {
        let kept = if at == self.end() { self.bytes.len().min(CHUNK_BYTES as usize) } else { 0 };
        self.bytes.drain(..self.bytes.len() - kept);
        self.bytes.extend(chunk);
        self.start = Lsn(at.0 - kept as u64);
    }

    /// A record's bytes, without the headers of the pages that it runs through.
    fn whole(&self, record: &Record) -> Option<Vec<u8>> {
        let (page_bytes, mut at) = (u64::from(self.sizes.wal_page_bytes), record.start.0);
        let mut whole = Vec::new();
        while let left @ 1.. = u64::from(record.length) - whole.len() as u64 {
            if at.is_multiple_of(page_bytes) {
                let is_first = at.is_multiple_of(self.sizes.wal_segment_bytes.into());
                at += if is_first { PAGE_HEADER_BYTES.0 } else { PAGE_HEADER_BYTES.1 };
            }
            let (offset, length) = (at.checked_sub(self.start.0)?, left.min(page_bytes - at % page_bytes));
            whole.extend(self.bytes.get(offset as usize..(offset + length) as usize)?);
            at += length;
        }
        Some(whole)
    }
}

/// `None` if the record is malformed.
fn take(record: &Record, window: &Window, watched: &Watched, recent: &mut Recent) -> Option<()> {
    let block_bytes = window.sizes.block_bytes;
    if let Event::End { xid, committed, subtransactions, .. } = record.event {
        for &xid in subtransactions.iter().chain([&xid]) {
            set_outcome(&mut recent.outcomes, xid, committed, block_bytes);
        }
    } else if let Event::Create { relation, .. } = record.event {
        recent.created.extend(watched.contains(relation).then_some(relation));
    } else if record.kind.rmgr == RELMAP {
        let main = window.whole(record)?.split_off((record.length - record.main_bytes) as usize);
        let folder = Relation { database: word(&main, 0)?, tablespace: word(&main, 4)?, filenumber: 0 };
        recent.maps.insert(folder, main.get(12..)?.to_vec());
    }
    for block in record.blocks {
        if block.block.fork == Fork::MAIN && watched.contains(block.block.relation) {
            for change in redo::changes(record, &window.whole(record)?, block, block_bytes as usize)? {
                recent.add(block.block.relation, block.block.number, record.end, change);
            }
        }
    }
    Some(())
}
