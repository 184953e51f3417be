//! Turns `--from` and `--to` into positions in one cluster's WAL.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use evidence::archive::{Lack, Unread};
use evidence::units::{bytes, date_and_time};
use evidence::{Lsn, SECOND, Time};

use crate::archive::{Between, Bound, Cluster};
use crate::cli::moment::Moment;

const DAY: u64 = 86_400 * SECOND;
/// So much WAL on the wrong side of a time is worth a note.
const MUCH_BYTES: u64 = 1 << 20;
const EARLIER: &str = "Add the WAL before that, or give a later --from.";
const LATER: &str = "Add the WAL after that, or give an earlier --to.";

pub(super) struct Placed {
    pub range: Range<Lsn>,
    pub notes: Vec<String>,
    /// What was asked for, and is not in the range.
    pub unread: Vec<Unread>,
}

/// `bounds` are `--from` and `--to`.
pub(super) fn place(cluster: &mut Cluster, bounds: [Option<Bound<Moment>>; 2]) -> Result<Placed> {
    let (span, size) = (cluster.span.clone(), cluster.server.sizes.wal_segment_bytes);
    let (mut notes, mut lacking) = (Vec::new(), Vec::new());
    let time_of = |bound| if let Some(Bound::Time(moment)) = bound { Some(moment) } else { None };
    let from = time_of(bounds[0]).map(|it| date(it, cluster, None)).transpose()?;
    let to = time_of(bounds[1]).map(|it| date(it, cluster, from)).transpose()?;
    let position = |bound: Option<Bound<Moment>>| {
        let position = bound.filter(|it| !matches!(it, Bound::Time(_))).map(|it| it.position(size));
        position.map(|it| it.context("no segment of this cluster can have that name")).transpose()
    };
    let (mut start, mut end) =
        (position(bounds[0])?.map(|it| it.start), position(bounds[1])?.map(|it| it.end));
    let is_backward = from.zip(to).is_some_and(|(from, to)| to <= from)
        || start.is_some() && end.is_some_and(|_| end <= start);
    ensure!(!is_backward, "--to is not after --from. Swap them, or give dates too");

    if let Some(from) = from {
        let Between { before, after } = cluster.seek().find(from)?;
        if after.is_none() && before.is_none_or(|it| span.end.since(it.lsn) < MUCH_BYTES) {
            return outside(cluster);
        }
        start = Some(before.map_or(span.start, |it| it.lsn));
        let first = after.filter(|it| before.is_none() && it.time.since(from) > 60 * SECOND);
        lacking.extend(first.map(|it| {
            format!("The first time in the WAL is {}, after --from. {EARLIER}", date_and_time(it.time))
        }));
    }
    if let Some(to) = to {
        let Between { before, after } = cluster.seek().find(to.plus(1))?;
        let last = before.map_or(span.start, |it| it.lsn);
        end = Some(after.map_or(span.end, |_| last));
        match (before, after) {
            (None, Some(_)) => return outside(cluster),
            (Some(before), Some(after)) if after.lsn.since(last) >= MUCH_BYTES => lacking.push(format!(
                "No commit between {} and {} tells when the {} of WAL between them was written, so it is left out. \
                 To take it in, give --to {}.",
                date_and_time(before.time),
                date_and_time(after.time),
                bytes(after.lsn.since(last) as f64),
                after.lsn
            )),
            (Some(last), None) if to.since(last.time) > 60 * SECOND => {
                lacking.push(format!("The last time in the WAL is {}, before --to. {LATER}", date_and_time(last.time)));
            }
            _ => {}
        }
        if let Some((before, after)) = before.zip(after).filter(|_| end <= start && from.is_some()) {
            bail!(
                "the WAL has no commit in that range. The one before is at {}, and the next at {}. Widen --from and \
                 --to",
                date_and_time(before.time),
                date_and_time(after.time)
            );
        }
    }

    let page = u64::from(cluster.server.sizes.wal_page_bytes);
    // No cluster has WAL before its first segment.
    if start.is_some_and(|start| start.max(Lsn(size.into())) < span.start) {
        lacking.push(format!("The WAL begins at {}, after --from. {EARLIER}", span.start));
    }
    // The rest of a segment that was switched is empty.
    if end.is_some_and(|end| end.since(Lsn(span.end.0.next_multiple_of(size.into()))) > page) {
        lacking.push(format!("The WAL ends at {}, before --to. {LATER}", span.end));
    }
    let is_open =
        |at: usize, is_at_the_edge| is_at_the_edge && position(bounds[at]).is_ok_and(|it| it.is_none());
    let asked = start.filter(|it| !is_open(0, *it <= span.start)).unwrap_or(Lsn(0))
        ..end.filter(|it| !is_open(1, *it >= span.end)).unwrap_or(Lsn(u64::MAX));
    let mut unread = Vec::from_iter(cluster.wal.unread().iter().cloned());
    unread.retain_mut(|it| {
        // By a command, nothing before --from is sought but the warm-up.
        let is_warm_up =
            it.lack == Lack::CommandFailed && it.range.as_ref().is_some_and(|it| it.end <= asked.start);
        it.lack = if is_warm_up { Lack::WarmUp } else { it.lack };
        is_warm_up || it.touches(&asked)
    });
    unread.extend(lacking.into_iter().map(|reason| Unread::new(Lack::Range, reason)));
    let end = end.unwrap_or(span.end).min(span.end);
    let usual = Lsn(end.0.saturating_sub(cluster.kind.usual_bytes()) / u64::from(size) * u64::from(size));
    if start.is_none() && usual > span.start {
        let most = bytes(cluster.kind.usual_bytes() as f64);
        notes.push(format!(
            "To spare the server, only the last {most} is read. For all, give --from {}.",
            span.start
        ));
    }
    let start = start.unwrap_or(usual).max(span.start);
    if start < end { Ok(Placed { range: start..end, notes, unread }) } else { outside(cluster) }
}

/// The first and the last time in the WAL.
fn times(cluster: &mut Cluster) -> Result<Option<(Time, Time)>> {
    let Some(first) = cluster.seek().first()? else { return Ok(None) };
    Ok(cluster.seek().last()?.map(|last| (first.time, last.time)))
}

/// A time of day is the first from `after` on. Else it is the one nearest to the WAL, or the latest that is in it.
fn date(moment: Moment, cluster: &mut Cluster, after: Option<Time>) -> Result<Time> {
    let mut times =
        || times(cluster)?.context("the WAL has no commit, and so no time. Give --from and --to as LSNs");
    let (nanos, earliest) = match (moment, after) {
        (Moment::Date(time), _) => return Ok(time),
        (Moment::Offset(nanos), _) => return Ok(times()?.0.plus(nanos)),
        (Moment::Back(nanos), _) => return Ok(Time(times()?.1.0.saturating_sub(nanos))),
        (Moment::TimeOfDay { nanos, .. }, Some(after)) => (nanos, after),
        (Moment::TimeOfDay { nanos, .. }, None) => {
            let (first, last) = times()?;
            (nanos, Time(first.0.midpoint(last.0).saturating_sub(DAY / 2).max(last.0.saturating_sub(DAY))))
        }
    };
    Ok(earliest.plus((nanos + DAY - earliest.0 % DAY) % DAY))
}

pub(super) fn outside<T>(cluster: &mut Cluster) -> Result<T> {
    let when = times(cluster)?.map_or("It has no commit, and so no time".to_owned(), |(first, last)| {
        format!("Its times run from {} to {}", date_and_time(first), date_and_time(last))
    });
    let Range { start, end } = cluster.span;
    let unread = String::from_iter(cluster.wal.unread().iter().map(|it| format!("{} ", it.reason)));
    bail!(
        "there is no WAL in that range. The WAL runs from {start} to {end}. {when}. {unread}Change --from and --to"
    )
}
