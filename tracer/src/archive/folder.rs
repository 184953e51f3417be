//! Makes one row of segments of the files that a search has found for a cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use evidence::Lsn;
use evidence::archive::gap::Cause;
use evidence::archive::unread::Unread;
use pg::wal::Identity;

use super::head::{self, address, fill, written_end};
use super::name::{Form, Name, Segment};
use super::segments::{Segments, Store};
use super::unpack::Content;
use super::walk::{Copy, Search, Shelf};
use pg::timeline::Lineage;

/// So many segments, spread over a folder, vote on whose it is.
const VOTERS: usize = 9;
/// Bounds the segments that are opened in search of one with a header.
const MOST_TRIED: usize = 200;

/// The files to read, by where each begins.
struct Folder(BTreeMap<Lsn, Box<Path>>, u32);

impl Store for Folder {
    fn open(&mut self, segment: Segment) -> Result<Result<Content, Cause>> {
        let path = segment.start(self.1).and_then(|start| self.0.get(&start));
        Ok(path.map_or(Err(Cause::Missing), |path| Content::open(path)))
    }

    fn has_files(&self) -> bool {
        true
    }

    fn next(&self, start: Lsn) -> Lsn {
        self.0.range(start..).next().map_or(Lsn(u64::MAX), |(next, _)| *next)
    }
}

/// The file of each segment of one cluster, whatever its timeline.
pub(crate) struct Files {
    pub identity: Identity,
    paths: BTreeMap<Segment, Box<Path>>,
}

impl Files {
    /// Those in `folder`, or if it has none, those further down.
    pub(crate) fn under(folder: &Path) -> Result<Self> {
        let Search { mut shelves, mut failures, .. } = Search::of(&[folder.into()]);
        shelves.retain(|shelf| !shelf.copies.is_empty());
        if shelves.iter().any(|shelf| shelf.path == folder) {
            shelves.retain(|shelf| shelf.path == folder);
        }
        let (mut ours, mut copies) = (None, Vec::new());
        for mut shelf in shelves {
            shelf.copies.sort();
            match shelf.identity(None) {
                Ok(it) if *ours.get_or_insert(it) == it => copies.extend(shelf.copies),
                Ok(_) => bail!("it holds the WAL of several clusters. Name this server's folder in it"),
                Err(error) => failures.push(match identity_of(&shelf.copies[0]) {
                    Err(Cause::Encrypted | Cause::Packed(_) | Cause::NotWal) => anyhow!(
                        "its segments do not start like WAL. Decrypt them, and unpack them unless they are gzip, \
                         lz4, zstd or bzip2"
                    ),
                    _ => error,
                }),
            }
        }
        let identity = ours.ok_or_else(|| failures.pop().unwrap_or(anyhow!("it holds no WAL segments")))?;
        copies.sort();
        Ok(Self { identity, paths: copies.into_iter().rev().map(|copy| (copy.segment, copy.path)).collect() })
    }

    pub(crate) fn path(&self, name: &str) -> Option<&Path> {
        self.paths.get(&Segment::parse(name)?).map(|path| &**path)
    }
}

fn identity_of(copy: &Copy) -> Result<Identity, Cause> {
    head::identity(Content::open(&copy.path)?)
}

impl Shelf {
    /// That of most segments, or of those with the `known` system identifier. The copies must be sorted.
    pub(super) fn identity(&self, known: Option<u64>) -> Result<Identity> {
        let (mut votes, mut failure) = (Vec::new(), None);
        for most in [VOTERS, MOST_TRIED] {
            let sample = self.copies.iter().step_by(self.copies.len().div_ceil(most).max(1));
            for copy in sample {
                match identity_of(copy) {
                    Ok(it) if known.is_none_or(|known| known == it.system_identifier) => votes.push(it),
                    Ok(it) => failure = Some((copy, Cause::OtherCluster(it.system_identifier))),
                    Err(cause) => _ = failure.get_or_insert((copy, cause)),
                }
            }
            if let Some(winner) = votes.iter().max_by_key(|it| votes.iter().filter(|vote| vote == it).count())
            {
                return Ok(*winner);
            }
        }
        Err(match failure {
            Some((copy, cause)) => anyhow!(cause.tell(&copy.path.display().to_string(), false)),
            None => anyhow!("{} holds history files, and no WAL segments", self.path.display()),
        })
    }

    /// Whether both may hold WAL of one server, and not of two that were cloned from one.
    pub(super) fn agrees_with(&self, other: &Self, identity: &Identity) -> bool {
        let twin = |copy: &Copy| other.copies.binary_search_by_key(&copy.segment, |it| it.segment).ok();
        let mut shared = self.copies.iter().rev().filter_map(|copy| Some((copy, &other.copies[twin(copy)?])));
        (self.newest() == other.newest() || self.follows(other, identity) || other.follows(self, identity))
            && shared.find_map(|(one, two)| same_wal(one, two, identity)) != Some(false)
    }

    fn newest(&self) -> Option<u32> {
        self.copies.last().map(|copy| copy.segment.timeline)
    }

    /// Whether this has the WAL after a failover from `older`. Two archives that both go on are two clusters'.
    fn follows(&self, older: &Self, identity: &Identity) -> bool {
        let ends_at_the_fork = || {
            let (timeline, last) = (self.newest()?, older.copies.last()?.segment);
            let history = self.histories.get(&timeline).or(older.histories.get(&timeline))?;
            let fork = crate::archive::read_history(timeline, Content::open(history).ok()?)
                .ok()?
                .leaves(last.timeline)?;
            Some(last.start(identity.wal_segment_bytes)? <= fork)
        };
        ends_at_the_fork().is_some_and(|ends| ends || self.is_live || older.is_live)
    }

    /// The segments of one timeline and its ancestors, and what there is to say about that choice.
    pub(super) fn into_segments(
        mut self,
        identity: Identity,
        timeline: Option<u32>,
    ) -> Result<(Segments, Vec<String>)> {
        let size = identity.wal_segment_bytes;
        self.copies.sort();
        self.copies.dedup_by_key(|copy| copy.segment);
        let (lineage, mut notes) = self.lineage(&identity, timeline)?;
        let (mut row, mut aside) = (BTreeMap::new(), Vec::new());
        for copy in self.copies {
            match copy.segment.start(size) {
                Some(start) if Segment::on(&lineage, start, size) == copy.segment => {
                    drop(row.insert(start, copy));
                }
                Some(start) => aside.push((start, copy)),
                None => {}
            }
        }
        let others = aside.chunk_by(|one, next| one.1.segment.timeline == next.1.segment.timeline);
        let others = others.filter_map(|copies| left_out(copies, &lineage, &identity));
        match timeline {
            Some(_) => notes.extend(others.count().gt(&0).then(|| {
                format!("As asked, the WAL that timeline {} does not build on is left out.", lineage.newest())
            })),
            None => self.unread.extend(others),
        }
        let end = loop {
            let Some((&start, last)) = row.last_key_value() else {
                bail!("no segment in {} has been written yet. Name the archive", self.path.display());
            };
            let end = match Content::open(&last.path) {
                Ok(content) => {
                    written_end(content, start, &identity, last.live || last.form == Form::Partial)
                }
                // A server has just put it in place, or taken it away.
                Err(Cause::Missing) if last.live => None,
                Err(_) => Some(Lsn(start.0 + u64::from(size))),
            };
            match end {
                Some(end) => break end,
                None => drop(row.pop_last()),
            }
        };
        let span = row.keys().next().map_or(end, |first| *first)..end;
        let store = Box::new(Folder(row.into_iter().map(|(start, copy)| (start, copy.path)).collect(), size));
        Ok((Segments { store, identity, lineage, span, unread: self.unread }, notes))
    }

    fn lineage(&self, ours: &Identity, wanted: Option<u32>) -> Result<(Lineage, Vec<String>)> {
        let is_foreign =
            |copy: &Copy| identity_of(copy).is_ok_and(|it| it.system_identifier != ours.system_identifier);
        let timelines = self.copies.chunk_by(|one, next| one.segment.timeline == next.segment.timeline);
        let firsts = timelines.filter(|all| !all.iter().all(is_foreign)).map(|all| all[0].segment);
        let mut firsts = BTreeMap::from_iter(
            firsts.filter_map(|it| Some((it.timeline, it.start(ours.wal_segment_bytes)?))),
        );
        let there = BTreeSet::from_iter(firsts.keys().copied());
        let Some(target) = wanted.or(there.last().copied()).filter(|it| there.contains(it)) else {
            let there = Vec::from_iter(there.iter().map(u32::to_string)).join(", ");
            bail!("{} has no segment of that timeline. It has: {there}", self.path.display());
        };
        firsts.retain(|&timeline, _| timeline <= target);
        let trouble = match self.histories.get(&target).map(|path| Content::open(path)) {
            _ if firsts.len() == 1 => return Ok((Lineage::only(target), Vec::new())),
            Some(Ok(file)) => match crate::archive::read_history(target, file) {
                Ok(lineage) => return Ok((lineage, Vec::new())),
                Err(error) => format!("cannot be used ({error:#})"),
            },
            Some(Err(_)) => "cannot be read".to_owned(),
            None => "is missing".to_owned(),
        };
        let note = format!(
            "{} {trouble}, so each timeline is taken to go on from the one before, at its first segment.",
            Name::History(target)
        );
        // The fork is somewhere in that segment.
        let last_byte = |first: Lsn| Lsn(first.0 + u64::from(ours.wal_segment_bytes) - 1);
        Ok((Lineage::guessed(firsts.into_iter().map(|(it, first)| (it, last_byte(first)))), vec![note]))
    }
}

/// What is written in these segments of one timeline, after `ours` has left it.
fn left_out(copies: &[(Lsn, Copy)], ours: &Lineage, identity: &Identity) -> Option<Unread> {
    let (first, timeline) = copies.first().map(|(start, copy)| (*start, copy.segment.timeline))?;
    // A server renames old files ahead, so that its last ones hold nothing yet.
    let end = copies.iter().rev().find_map(|(start, copy)| match Content::open(&copy.path) {
        _ if identity_of(copy).is_ok_and(|it| it.system_identifier != identity.system_identifier) => None,
        Ok(content) => written_end(content, *start, identity, true),
        Err(Cause::Missing) if copy.live => None,
        Err(_) => Some(Lsn(start.0 + u64::from(identity.wal_segment_bytes))),
    })?;
    Unread::timeline(
        timeline,
        ours.newest(),
        ours.leaves(timeline).unwrap_or(first).max(first)..end,
        identity,
    )
}

/// Compares the pages that both files have finished. `None` if there are none.
fn same_wal(one: &Copy, two: &Copy, identity: &Identity) -> Option<bool> {
    let start = one.segment.start(identity.wal_segment_bytes)?;
    let mut contents = [Content::open(&one.path).ok()?, Content::open(&two.path).ok()?];
    let mut pages = [0, 1].map(|_| vec![0; identity.wal_page_bytes as usize]);
    let (mut finished, mut latest) = (None, None);
    for lsn in (start.0..start.0 + u64::from(identity.wal_segment_bytes)).step_by(pages[0].len()) {
        let mut both = contents.iter_mut().zip(&mut pages);
        if !both.all(|(it, page)| fill(it, page).0 == page.len() && address(page) == Some(Lsn(lsn))) {
            break;
        }
        finished = latest.replace(pages[0] == pages[1]);
        if finished == Some(false) {
            break;
        }
    }
    finished
}
