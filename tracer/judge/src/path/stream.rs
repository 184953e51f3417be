//! Follows the walreceiver: what it does, what reaches it, and why it fails.

use std::collections::VecDeque;

use evidence::units::{per_second, seconds, share};
use evidence::{Lsn, Message, Occupation, SECOND, Sample, Time, Walreceiver};

use super::overdue::Overdue;
use crate::findings::{Repeated, StreamSigns};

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
pub struct Stream {
    moments: VecDeque<Moment>,
    streaming_since: Option<Time>,
    occupation: Option<(Occupation, Time)>,
    pub unreceived: Overdue,
    pub failure: Option<Repeated>,
}

impl Repeated {
    /// Adds a message to those before it, if it says the same.
    pub fn after(earlier: Option<Self>, message: &Message) -> Self {
        let times = earlier.filter(|it| it.message.phrases == message.phrases).map_or(0, |it| it.times);
        Self { message: message.clone(), times: times + 1 }
    }
}

impl Stream {
    pub fn follow(&mut self, at: Time, sample: &Sample) {
        let streams = sample.walreceiver == Some(Walreceiver::Streaming);
        self.streaming_since = streams.then(|| self.streaming_since.unwrap_or(at));
        if let Some(since) = self.streaming_since {
            self.failure.take_if(|it| at.since(since.max(it.message.at)) >= RECOVERED);
        }
        let same = self.occupation.filter(|(earlier, _)| Some(*earlier) == sample.receiver_in);
        self.occupation = same.or(sample.receiver_in.map(|occupation| (occupation, at)));
        let ends = sample.received.zip(sample.primary.map(|message| message.wal_end));
        self.unreceived.follow(at, ends.map(|(received, announced)| (announced, received)));
        self.moments.retain(|moment| at.since(moment.at) < WINDOW);
        self.moments.push_back(Moment { at, occupation: sample.receiver_in, ends });
    }

    /// Fills in what it knows.
    pub fn signs(&self, at: Time) -> StreamSigns {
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
        StreamSigns {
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
