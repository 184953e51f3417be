//! Finds out what a restore command can fetch, since it cannot list an archive.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use super::gap::Cause;
use super::head::{self, written_end};
use super::history::Lineage;
use super::name::{self, Segment};
use super::restore::Restore;
use super::seek::Bound;
use super::segments::{Segments, Store};
use super::unpack::Content;
use crate::model::{Lsn, Sizes};
use crate::wal::Identity;

/// Bounds the search for the latest timeline, for a command that succeeds with any name.
const MOST_TIMELINES: u32 = 10_000;
/// How far from a missing segment others are looked for, before it is taken for the archive's end.
const BEYOND: [i64; 5] = [2, 3, 4, 8, 16];
/// So many names reach through the first terabyte of a cluster's WAL.
const GUESSES: usize = 28;

struct Fetcher {
    restore: Restore,
    /// What the search for the two ends has learnt, so that nothing missing is asked for twice.
    probed: BTreeMap<Segment, Option<Cause>>,
}

impl Store for Fetcher {
    fn open(&mut self, segment: Segment) -> Result<Result<Content, Cause>> {
        match self.probed.get(&segment) {
            Some(Some(cause)) => Ok(Err(cause.clone())),
            _ => Ok(self.restore.fetch(&segment.to_string())?.and_then(Content::of)),
        }
    }
}

impl Fetcher {
    fn has(&mut self, segment: Segment) -> Result<bool> {
        if !self.probed.contains_key(&segment) {
            let outcome = self.open(segment)?.err();
            self.probed.insert(segment, outcome);
        }
        Ok(self.probed[&segment].is_none())
    }

    /// As PostgreSQL does, takes the timelines from `first` on for as long as each has a history file.
    fn lineage(&self, first: u32, latest: bool) -> Result<Lineage> {
        let mut lineage = Lineage::only(first);
        let last = if latest { first.saturating_add(MOST_TIMELINES) } else { first };
        for timeline in first.max(2)..=last {
            let name = name::history(timeline);
            lineage = match self.restore.fetch(&name)?.and_then(Content::of) {
                Ok(file) => match Lineage::read(timeline, file) {
                    Ok(lineage) => lineage,
                    Err(error) => bail!(
                        "{name} from the restore command cannot be used: {error:#}. Check that the command \
                         decrypts it, or choose a timeline with --set recovery_target_timeline=N"
                    ),
                },
                Err(_) if timeline == first => continue,
                Err(_) => break,
            };
        }
        Ok(lineage)
    }

    /// The identity of the archive, from the segment that holds `lsn`, whose name depends on a size that only a
    /// segment can tell. The cause is that for the usual size.
    fn identity_at(&mut self, lsn: Lsn, lineage: &Lineage) -> Result<Result<Identity, (Segment, Cause)>> {
        let usual = lineage.segment_at(lsn, Sizes::default().wal_segment_bytes);
        let cause = match self.open(usual)?.and_then(head::identity) {
            Err(cause @ Cause::NotFetched(_)) => cause,
            other => return Ok(other.map_err(|cause| (usual, cause))),
        };
        let mut others = Vec::from_iter((20..=30).map(|shift| lineage.segment_at(lsn, 1 << shift)));
        others.dedup();
        for other in others.into_iter().filter(|other| *other != usual) {
            if let Ok(identity) = self.open(other)?.and_then(head::identity) {
                return Ok(Ok(identity));
            }
        }
        Ok(Err((usual, cause)))
    }

    /// For want of a position: one of a few segments, each half as far again as the one before. If the archive has
    /// none of them, it is the first.
    fn any(&mut self, lineage: &Lineage) -> Result<Segment> {
        let size = Sizes::default().wal_segment_bytes;
        let name = |number: u64| lineage.segment_at(Lsn(number * u64::from(size)), size);
        for number in std::iter::successors(Some(1), |it: &u64| Some(it + it.div_ceil(2))).take(GUESSES) {
            if self.has(name(number))? {
                return Ok(name(number));
            }
        }
        Ok(name(1))
    }

    /// The number of the farthest segment from `at`, which is there, towards `limit`.
    fn edge(&mut self, mut at: i64, limit: i64, name: &impl Fn(i64) -> Segment) -> Result<i64> {
        let sign = (limit - at).signum();
        let mut has = |number: i64| anyhow::Ok((limit - number) * sign >= 0 && self.has(name(number))?);
        if sign == 0 || has(limit)? {
            return Ok(limit);
        }
        'search: loop {
            let mut step = 1;
            while has(at + sign * step)? {
                (at, step) = (at + sign * step, step * 2);
            }
            while step > 1 {
                step /= 2;
                at += if has(at + sign * step)? { sign * step } else { 0 };
            }
            for step in BEYOND {
                if has(at + sign * step)? {
                    at += sign * step;
                    continue 'search;
                }
            }
            return Ok(at);
        }
    }
}

/// The segments from `before` bytes ahead of `from` up to `to`, as far as the command has them.
pub fn segments(
    command: &str,
    [from, to]: [Option<Bound>; 2],
    timeline: Option<u32>,
    before: u64,
) -> Result<Segments> {
    let mut fetcher = Fetcher { restore: Restore::new(command)?, probed: BTreeMap::new() };
    let [from, to] = [from, to].map(|bound| bound.filter(|it| !matches!(it, Bound::Time(_))));
    let given = from.or(to.map(Bound::just_before));
    let named = if let Some(Bound::Segment(segment)) = given { segment.timeline } else { 1 };
    let lineage = fetcher.lineage(timeline.unwrap_or(named), timeline.is_none())?;
    let anchor = given.map_or_else(|| fetcher.any(&lineage).map(Bound::Segment), Ok)?;
    let identity = match anchor {
        Bound::Lsn(lsn) => fetcher.identity_at(lsn, &lineage)?,
        Bound::Segment(it) => fetcher.open(it)?.and_then(head::identity).map_err(|cause| (it, cause)),
        Bound::Time(_) => unreachable!("times were left out"),
    };
    let identity = match identity {
        Ok(identity) => identity,
        Err((segment, Cause::NotFetched(status))) => bail!(
            "the restore command cannot fetch {segment}: it exits with status {status}. It cannot list the archive, \
             so give --from the name of a segment that the archive has, or an LSN in one. If it has this one, run \
             the command by hand: its messages are not shown here, because they may hold a secret"
        ),
        Err((segment, Cause::Encrypted | Cause::Packed(_) | Cause::NotWal)) => bail!(
            "what the restore command fetches for {segment} is not WAL. Have the command decrypt and unpack it, as \
             a standby's restore_command must"
        ),
        Err((segment, cause)) => bail!(cause.tell(&format!("segment {segment}"), false)),
    };

    let (size, bytes) = (identity.wal_segment_bytes, u64::from(identity.wal_segment_bytes));
    let number = |bound: Bound| bound.position(size).map(|it| (it.start.0 / bytes) as i64);
    let name = |number: i64| lineage.segment_at(Lsn(number as u64 * bytes), size);
    let highest = (u64::MAX / 2 / bytes) as i64;
    let at = number(anchor).unwrap_or(1).min(highest);
    let lowest = if from.is_some() { (at - before.div_ceil(bytes) as i64).max(1) } else { 1 };
    let highest = to.map(Bound::just_before).and_then(number).unwrap_or(highest).clamp(at, highest);
    let (first, last) = (fetcher.edge(at, lowest.min(at), &name)?, fetcher.edge(at, highest, &name)?);
    let start = Lsn(last as u64 * bytes);
    let end = fetcher.open(name(last))?.ok().and_then(|it| written_end(it, start, &identity, false));
    let span = Lsn(first as u64 * bytes)..end.unwrap_or(Lsn(start.0 + bytes));
    Ok(Segments { store: Box::new(fetcher), identity, lineage, span })
}
