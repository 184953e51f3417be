//! Turns `--from` and `--to` into positions in one cluster's WAL.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use crate::archive::{Between, Bound, Cluster};
use crate::cli::moment::Moment;
use crate::model::{Lsn, SECOND, Time};
use crate::units::{bytes, date_and_time};

const DAY: u64 = 86_400 * SECOND;
/// So much WAL on the wrong side of a time is worth a note.
const MUCH_BYTES: u64 = 1 << 20;

/// The range, and what there is to say about it. `bounds` are `--from` and `--to`.
pub fn place(cluster: &mut Cluster, bounds: [Option<Bound<Moment>>; 2]) -> Result<(Range<Lsn>, Vec<String>)> {
    let (span, size, mut notes) = (cluster.span.clone(), cluster.server.sizes.wal_segment_bytes, Vec::new());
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
        notes.extend(
            first.map(|it| format!("The first time in the WAL is {}, after --from.", date_and_time(it.time))),
        );
    }
    if let Some(to) = to {
        let Between { before, after } = cluster.seek().find(to.plus(1))?;
        let last = before.map_or(span.start, |it| it.lsn);
        end = Some(after.map_or(span.end, |_| last));
        match (before, after) {
            (None, Some(_)) => return outside(cluster),
            (Some(before), Some(after)) if after.lsn.since(last) >= MUCH_BYTES => notes.push(format!(
                "No commit between {} and {} tells when the {} of WAL between them was written, so it is left out. \
                 To take it in, give --to {}.",
                date_and_time(before.time),
                date_and_time(after.time),
                bytes(after.lsn.since(last) as f64),
                after.lsn
            )),
            (Some(last), None) if to.since(last.time) > 60 * SECOND => {
                notes.push(format!("The last time in the WAL is {}, before --to.", date_and_time(last.time)));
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
    if start.is_some_and(|start| start < span.start) {
        notes.push(format!(
            "The WAL begins at {}, after --from. What came before is not assessed.",
            span.start
        ));
    }
    if end.is_some_and(|end| end.since(span.end) > page) {
        notes.push(format!("The WAL ends at {}, before --to. What came after is not assessed.", span.end));
    }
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
    if start < end { Ok((start..end, notes)) } else { outside(cluster) }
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
        (Moment::TimeOfDay { nanos, .. }, Some(after)) => (nanos, after),
        (Moment::TimeOfDay { nanos, .. }, None) => {
            let (first, last) = times()?;
            (nanos, Time(first.0.midpoint(last.0).saturating_sub(DAY / 2).max(last.0.saturating_sub(DAY))))
        }
    };
    Ok(earliest.plus((nanos + DAY - earliest.0 % DAY) % DAY))
}

pub fn outside<T>(cluster: &mut Cluster) -> Result<T> {
    let when = times(cluster)?.map_or("It has no commit, and so no time".to_owned(), |(first, last)| {
        format!("Its times run from {} to {}", date_and_time(first), date_and_time(last))
    });
    let Range { start, end } = cluster.span;
    bail!("there is no WAL in that range. The WAL runs from {start} to {end}. {when}. Change --from and --to")
}
