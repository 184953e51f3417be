//! Finds the timelines and the two ends of an archive by trying names, since a restore command cannot list it.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;
use std::ops::Range;

use anyhow::{Result, bail};
use evidence::archive::gap::Cause;
use evidence::archive::unread::{Lack, Unread};
use evidence::archiver::Failure;
use evidence::units::count;
use evidence::{Lsn, Sizes};
use pg::wal::Identity;

use super::head::written_end;
use super::name::{Name, Segment};
use super::probe::{Found, Probe, whole};
use super::seek::Bound;
use super::segments::{Segments, Store};
use pg::timeline::Lineage;

/// Bounds the search for the latest timeline, for a command that succeeds with any name.
const MOST_TIMELINES: usize = 10_000;
/// So many history files in a row may have expired. The second number counts if the first leads to no WAL.
const EXPIRED: [u32; 2] = [32, 256];
/// Past an end of the archive, so many segments are each asked for, and a sample of so many.
const NEAR: i64 = 128;
const FAR: i64 = 1 << 16;
/// So many segments of another timeline are asked for, from where it parts from ours.
const PAST_A_FORK: i64 = 8;
/// So many names reach through the first terabyte of a cluster's WAL.
const GUESSES: usize = 28;

/// The timelines that may be followed.
#[derive(Clone, Copy)]
struct Timelines {
    first: u32,
    /// Whether the user has asked for the first.
    chosen: bool,
}

impl Timelines {
    /// The history files that may follow those that have come.
    fn next(self, probe: &Probe, reach: u32) -> Vec<Name> {
        let from = probe.histories.keys().last().map_or(self.first, |it| it.saturating_add(1)).max(2);
        let last = if self.chosen { self.first } else { from.saturating_add(reach) };
        Vec::from_iter((from..=last).map(Name::History).take(MOST_TIMELINES - probe.histories.len()))
    }

    /// The newest first, and then timelines up to `last` that have no history file.
    fn lineages(self, probe: &Probe, last: u32) -> Vec<Lineage> {
        let bare = self.first..=if self.chosen { self.first } else { last.max(self.first) };
        let bare = bare.filter(|it| !probe.histories.contains_key(it)).map(Lineage::only);
        probe.histories.values().rev().cloned().chain(bare).collect()
    }

    /// A segment that is there: the one at `given`, or for want of a position any.
    fn anchor(self, probe: &mut Probe, given: Option<Bound>) -> Result<(Segment, Identity)> {
        let (usual, mut failure) = (Sizes::default().wal_segment_bytes, None);
        for (reach, last) in [(EXPIRED[0], 0), (EXPIRED[1], EXPIRED[0])] {
            while probe.first(&self.next(probe, reach))?.is_some() {}
            let lineages = self.lineages(probe, last);
            let names = match given {
                Some(Bound::Segment(segment)) => vec![segment],
                // The name depends on a size that only a segment can tell.
                Some(Bound::Lsn(lsn)) => Vec::from_iter(
                    ([usual].into_iter().chain((20..=30).map(|shift| 1 << shift)))
                        .flat_map(|size| lineages.iter().map(move |it| Segment::on(it, lsn, size))),
                ),
                _ => successors(Some(1), |it: &u64| Some(it + it.div_ceil(2)))
                    .take(GUESSES)
                    .map(|number| Segment::on(&lineages[0], Lsn(number * u64::from(usual)), usual))
                    .collect(),
            };
            let found = probe.first(&Vec::from_iter(names.iter().copied().map(whole)))?;
            if let Some((at, identity)) = found.zip(probe.identity) {
                return Ok((names[at], identity));
            }
            failure = probe.failure(&names);
            let may_be_missing = |cause: &Cause| cause.failure().is_some_and(|it| it != Failure::Broken);
            if !failure.as_ref().is_some_and(|(_, cause)| may_be_missing(cause)) {
                break;
            }
            if matches!(given, Some(Bound::Segment(_))) {
                break;
            }
        }
        match failure {
            Some((segment, Cause::Encrypted | Cause::Packed(_) | Cause::NotWal)) => bail!(
                "what the restore command fetches for {segment} is not WAL. Have the command decrypt and unpack \
                 it, as a standby's restore_command must"
            ),
            Some((segment, cause)) if cause.failure().is_none_or(|it| it == Failure::Broken) => {
                bail!(cause.tell(&format!("segment {segment}"), false))
            }
            _ => bail!(
                "{}. A command cannot list the archive, so give --from the name of a segment that the archive \
                 has, or an LSN in one",
                failure
                    .map_or("no segment comes".into(), |(it, why)| why.tell(&format!("segment {it}"), false))
            ),
        }
    }
}

/// A search from a segment that is known to be there. Segments go by their numbers.
struct Search {
    probe: Probe,
    known: Segment,
    identity: Identity,
    unread: Vec<Unread>,
}

impl Search {
    fn start(&self, number: i64) -> Lsn {
        Lsn(number as u64 * u64::from(self.identity.wal_segment_bytes))
    }

    fn number(&self, lsn: Lsn) -> i64 {
        (lsn.0.min(u64::MAX / 2) / u64::from(self.identity.wal_segment_bytes)) as i64
    }

    fn name(&self, lineage: &Lineage, number: i64) -> Segment {
        Segment::on(lineage, self.start(number), self.identity.wal_segment_bytes)
    }

    fn has(&mut self, lineage: &Lineage, number: i64) -> Result<bool> {
        Ok(self.probe.recall(whole(self.name(lineage, number)))?.is_none())
    }

    /// The place of the first name that is there. A failure leaves `question` open, and `range` unread.
    fn find(
        &mut self,
        names: &[Name],
        twice: usize,
        question: &str,
        range: Range<Lsn>,
    ) -> Result<Option<usize>> {
        match self.probe.search(names, twice, self.known)? {
            Found::At(at) => return Ok(Some(at)),
            Found::Nothing => {}
            Found::Doubt(name, cause) => {
                let reason = format!("It is not known {question}. {}.", cause.doubt(&name.to_string()));
                self.unread.push(Unread { lack: Lack::CommandFailed, range: Some(range), reason });
            }
        }
        Ok(None)
    }

    /// From `at`, which is there, towards `limit`: a segment that is there while the next is not.
    fn run(&mut self, lineage: &Lineage, mut at: i64, limit: i64) -> Result<i64> {
        let (sign, mut step) = ((limit - at).signum(), 1);
        let mut has = |it: i64| anyhow::Ok(sign != 0 && (limit - it) * sign >= 0 && self.has(lineage, it)?);
        while has(at + sign * step)? {
            (at, step) = (at + sign * step, step * 2);
        }
        while step > 1 {
            step /= 2;
            at += if has(at + sign * step)? { sign * step } else { 0 };
        }
        Ok(at)
    }

    /// The farthest segment from `at` towards `limit`, across holes.
    fn edge(&mut self, lineage: &Lineage, mut at: i64, limit: i64) -> Result<i64> {
        if at == limit || self.has(lineage, limit)? {
            return Ok(limit);
        }
        loop {
            at = self.run(lineage, at, limit)?;
            let steps = successors(Some(1), |it| Some(it + if *it < NEAR { 1 } else { it / 8 }));
            let steps = steps.take_while(|it| *it <= FAR.min((limit - at).abs()));
            let beyond = Vec::from_iter(steps.map(|step| at + step * (limit - at).signum()));
            let names = Vec::from_iter(beyond.iter().map(|it| whole(self.name(lineage, *it))));
            let (question, range) = match limit < at {
                true => ("where the archive begins", self.start(limit)..self.start(at)),
                false => ("where the archive ends", self.start(at + 1)..self.start(limit + 1)),
            };
            match self.find(&names, 1, question, range)? {
                Some(found) => at = beyond[found],
                None => return Ok(at),
            }
        }
    }

    fn end(&mut self, lineage: &Lineage, last: i64) -> Result<Lsn> {
        let content = self.probe.open(self.name(lineage, last))?.ok();
        let end = content.and_then(|it| written_end(it, self.start(last), &self.identity, false));
        Ok(end.unwrap_or(self.start(last + 1)))
    }

    /// Looks for WAL from the segment `first` on that `ours`, which ends in `last`, does not build on.
    fn other_timelines(&mut self, ours: &Lineage, [first, last, highest]: [i64; 3]) -> Result<()> {
        let mut forks = BTreeMap::new();
        for lineage in self.probe.histories.values() {
            forks.extend(lineage.timelines());
        }
        forks.entry(self.known.timeline).or_insert(Lsn(0));
        forks.remove(&ours.newest());
        let mut tries = Vec::new();
        for (timeline, begins) in forks {
            let fork = ours.leaves(timeline).unwrap_or(begins).max(self.start(first));
            let near =
                self.number(fork)..self.number(fork) + if fork > self.start(first) { PAST_A_FORK } else { 1 };
            let numbers = BTreeSet::from_iter(near.chain([last + 1]).filter(|it| *it <= highest));
            tries.extend(numbers.into_iter().rev().map(|number| (Lineage::only(timeline), fork, number)));
        }
        loop {
            let names = Vec::from_iter(tries.iter().map(|(other, _, it)| whole(self.name(other, *it))));
            let question = "whether another timeline has more WAL";
            let Some(at) = self.find(&names, names.len(), question, Unread::ANYWHERE)? else { return Ok(()) };
            let (other, fork, number) = tries[at].clone();
            tries.retain(|it| it.0 != other);
            let farthest = self.run(&other, number, highest)?;
            let range = fork..self.end(&other, farthest)?;
            self.unread.extend(Unread::timeline(other.newest(), ours.newest(), range, &self.identity));
        }
    }
}

/// The segments from `before` bytes ahead of `from` up to `to`, as far as the command has them, and a note on how
/// their ends were found.
pub(super) fn segments(
    command: &str,
    [from, to]: [Option<Bound>; 2],
    timeline: Option<u32>,
    before: u64,
) -> Result<(Segments, Option<String>)> {
    let mut probe = Probe::new(command)?;
    let [from, to] = [from, to].map(|bound| bound.filter(|it| !matches!(it, Bound::Time(()))));
    let given = from.or(to.map(Bound::just_before));
    let named = if let Some(Bound::Segment(segment)) = given { segment.timeline } else { 1 };
    let timelines = Timelines { first: timeline.unwrap_or(named), chosen: timeline.is_some() };
    let (known, identity) = timelines.anchor(&mut probe, given)?;
    let mut search = Search { probe, known, identity, unread: Vec::new() };
    let question = "which timelines the archive has";
    while search.find(&timelines.next(&search.probe, EXPIRED[0]), 1, question, Unread::ANYWHERE)?.is_some() {}

    let size = identity.wal_segment_bytes;
    let number = |bound: Bound| bound.position(size).map(|it| search.number(it.start));
    let (at, top) =
        (number(given.unwrap_or(Bound::Segment(known))).unwrap_or(1), search.number(Lsn(u64::MAX)));
    let lowest = if from.is_some() { (at - before.div_ceil(size.into()) as i64).max(1) } else { 1 };
    let highest = to.map(Bound::just_before).and_then(number).unwrap_or(top).max(at);
    let mut lineages = timelines.lineages(&search.probe, known.timeline);
    let names = Vec::from_iter(lineages.iter().map(|it| whole(search.name(it, at))));
    let lineage = lineages.swap_remove(search.probe.first(&names)?.unwrap_or(0));

    let (first, last) = (search.edge(&lineage, at, lowest.min(at))?, search.edge(&lineage, at, highest)?);
    let span = search.start(first)..search.end(&lineage, last)?;
    if !timelines.chosen {
        search.other_timelines(&lineage, [if from.is_some() { at } else { first }, last, highest])?;
    }
    let note = (search.unread.is_empty() && (to.is_none() || from.is_none() && first > 1)).then(|| {
        format!(
            "A command cannot list an archive. This one is taken to end where {NEAR} segments in a row are missing, \
             and so is a sample of the next {}. To have every segment of a range asked for, give --from and --to \
             as LSNs.",
            count(FAR as u64)
        )
    });
    let Search { probe, unread, .. } = search;
    Ok((Segments { store: Box::new(probe), identity, lineage, span, unread }, note))
}
