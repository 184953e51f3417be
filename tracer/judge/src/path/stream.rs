//! Follows the walreceiver: what it does, what reaches it, and why it fails.

use std::collections::VecDeque;

use evidence::units::{per_second, seconds, share};
use evidence::{Lsn, Occupation, SECOND, Sample, Time, Walreceiver};

use super::clocks::Clocks;
use super::overdue::Overdue;
use crate::signs::{LASTING, Said, StreamSigns};

/// Shares and rates are of this much time.
const WINDOW: u64 = 4 * SECOND;
/// A walreceiver that has streamed this long has got over its last error.
const RECOVERED: u64 = SECOND;

struct Moment {
    at: Time,
    occupation: Option<Occupation>,
    /// What had arrived, and what the primary had announced.
    ends: Option<(Lsn, Lsn)>,
}

#[derive(Default)]
pub(crate) struct Stream {
    moments: VecDeque<Moment>,
    streaming_since: Option<Time>,
    occupation: Option<(Occupation, Time)>,
    pub unreceived: Overdue,
    /// The WAL that SQL has shown on the primary, and that no message has announced.
    unannounced: Overdue,
    /// When the last message came, if the upstream had then sent all that it had.
    level_at: Option<Time>,
    pub(crate) clocks: Clocks,
    pub failure: Option<Said>,
}

impl Stream {
    /// `asked` is the primary's end of WAL by SQL.
    pub(crate) fn follow(&mut self, at: Time, sample: &Sample, asked: Option<Lsn>) {
        let streams = sample.walreceiver == Some(Walreceiver::Streaming);
        self.streaming_since = streams.then(|| self.streaming_since.unwrap_or(at));
        if let Some(since) = self.streaming_since {
            self.failure.take_if(|it| at.since(since.max(it.at)) >= RECOVERED);
        }
        let same = self.occupation.filter(|(earlier, _)| Some(*earlier) == sample.receiver_in);
        self.occupation = same.or(sample.receiver_in.map(|occupation| (occupation, at)));
        let ends = sample.received.zip(sample.primary.map(|message| message.wal_end));
        self.unreceived.follow(
            at,
            ends.map(|(received, announced)| (announced.max(asked.unwrap_or_default()), received)),
        );
        self.unannounced.follow(at, asked.zip(ends.map(|(received, announced)| announced.max(received))));
        self.level_at =
            sample.primary.filter(|it| Some(it.wal_end) <= sample.received).map(|it| it.received_at);
        self.moments.retain(|moment| at.since(moment.at) < WINDOW);
        self.moments.push_back(Moment { at, occupation: sample.receiver_in, ends });
    }

    /// Fills in what it knows.
    pub(crate) fn signs(&self, at: Time) -> StreamSigns {
        // Only the time in which WAL has been overdue shows what holds it up.
        let overdue = self.unreceived.seconds(at);
        let lately = || self.moments.iter().filter(|moment| seconds(at.since(moment.at)) <= overdue.max(1.0));
        let part = |occupation| {
            let count = lately().filter(|moment| moment.occupation == Some(occupation)).count();
            share(count as u64, lately().count() as u64).unwrap_or(0.0)
        };
        let mut known = self.moments.iter().filter_map(|moment| Some((moment.at, moment.ends?)));
        let span = known.next().zip(known.next_back());
        let rate = |end: fn((Lsn, Lsn)) -> Lsn| {
            span.and_then(|((then, before), (now, after))| {
                per_second(end(after).since(end(before)), now.since(then))
            })
        };
        let (delay, clock_ahead, unannounced) =
            (self.clocks.delay(at), self.clocks.ahead(), self.unannounced.seconds(at));
        let is_prompt = delay.is_none() && clock_ahead.is_none_or(|ahead| ahead > 0.0);
        let has_denied = self.level_at.is_some_and(|heard| unannounced - seconds(at.since(heard)) >= LASTING);
        StreamSigns {
            unannounced: is_prompt && has_denied,
            stale_commits: self.clocks.stale_commits(),
            may_lag: self.clocks.is_suspect(),
            delay,
            clock_ahead,
            works: self.streaming_since.is_some() && self.failure.is_none(),
            overdue,
            bytes_per_second: rate(|(received, _)| received),
            primary_bytes_per_second: rate(|(_, announced)| announced),
            occupation: self.occupation.map(|(occupation, since)| (occupation, seconds(at.since(since)))),
            writing_share: part(Occupation::Writing),
            listening_share: part(Occupation::Listening),
            failure: self.failure.clone(),
            ..StreamSigns::default()
        }
    }
}
