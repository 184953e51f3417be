//! Tells what is known of the WAL that the primary has and the standby has not.

use evidence::units::seconds;
use evidence::{Lsn, SECOND, Sample, Time, Walreceiver};

use crate::findings::{Lag, Upstream};
use crate::known::Known;
use crate::signs::REAL_BACKLOG;

/// The primary is ahead if much has not arrived, or if any has not after this long.
const IN_TRANSIT: u64 = SECOND;
/// A message older than this does not show how things stand.
const STALE: u64 = 5 * SECOND;
/// The walreceiver pings the primary after half of `wal_receiver_timeout` without one. An answer may take this long.
const ANSWER: u64 = 2 * SECOND;
const DEFAULT_TIMEOUT_MILLIS: u32 = 60_000;
/// What SQL has said of the primary holds for this long.
const ASKED_FOR: u64 = 3 * SECOND;

/// The ends of the primary's WAL that were announced lately.
#[derive(Default)]
pub(crate) struct Announcements {
    /// One that should have arrived by now.
    due: Lsn,
    next: Option<(Time, Lsn)>,
    /// The last answer of SQL.
    pub asked: Option<(Time, Lsn)>,
}

impl Announcements {
    /// The last answer of SQL, if it still holds.
    pub(crate) fn answer(&self, at: Time) -> Option<Lsn> {
        self.asked.filter(|(then, _)| at.since(*then) <= ASKED_FOR).map(|(_, lsn)| lsn)
    }

    pub(crate) fn lag(&mut self, at: Time, sample: &Sample, known: &Known) -> Lag {
        let asked = self.answer(at);
        let Some((message, received)) = sample.primary.zip(sample.received) else {
            *self = Self { asked: self.asked, ..Self::default() };
            let upstream = match (sample.walreceiver, known.has_primary()) {
                _ if known.start.server.crash_recovery => Upstream::Local,
                (None | Some(Walreceiver::Streaming), _) => Upstream::Unknown,
                (Some(Walreceiver::Down), Some(false)) => Upstream::NoPrimary,
                _ => Upstream::CutOff,
            };
            let beyond = |here: Option<Lsn>| Some(asked?.since(here?));
            let (behind_bytes, unreceived_bytes) =
                (beyond(sample.replayed), beyond(sample.received.max(sample.replayed)));
            return Lag { behind_bytes, unreceived_bytes, upstream, ..Lag::default() };
        };
        if let Some((_, due)) = self.next.take_if(|(since, _)| at.since(*since) >= IN_TRANSIT) {
            self.due = due;
        }
        self.next.get_or_insert((at, message.wal_end.max(asked.unwrap_or_default())));
        let wal_end = message.wal_end.max(self.due).max(received).max(asked.unwrap_or_default());
        let timeout =
            u64::from(known.setup.wal_receiver_timeout.unwrap_or(DEFAULT_TIMEOUT_MILLIS)) * (SECOND / 1000);
        let (unreceived, silence) = (wal_end.since(received), at.since(message.received_at));
        Lag {
            behind_bytes: sample.replayed.map(|replayed| wal_end.since(replayed)),
            unreceived_bytes: Some(unreceived),
            last_heard_seconds: Some(seconds(silence)),
            upstream: match () {
                () if unreceived >= REAL_BACKLOG || received < self.due => Upstream::Ahead(unreceived),
                () if timeout > 0 && silence > timeout / 2 + ANSWER.min(timeout / 4) => {
                    Upstream::Silent(seconds(silence))
                }
                () if silence > STALE => Upstream::Quiet(seconds(silence)),
                () => Upstream::Level,
            },
            ..Lag::default()
        }
    }
}
