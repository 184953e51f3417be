//! Tells what is known of the WAL that the primary has and the standby has not.

use super::findings::{Lag, Upstream};
use crate::model::{Lsn, SECOND, Sample, Server, Time, Walreceiver};
use crate::units::seconds;

/// The primary is ahead if so many bytes have not arrived, or if any have not after [`IN_TRANSIT`].
const FAR_AHEAD: u64 = 1 << 20;
const IN_TRANSIT: u64 = SECOND;
/// A message older than this does not show how things stand.
const STALE: u64 = 5 * SECOND;
/// By default the walreceiver pings the primary after 30 seconds without one.
const UNANSWERED: u64 = 32 * SECOND;

/// The ends of the primary's WAL that were announced lately.
#[derive(Default)]
pub struct Announcements {
    /// One that should have arrived by now.
    due: Lsn,
    next: Option<(Time, Lsn)>,
}

impl Announcements {
    pub fn lag(&mut self, at: Time, sample: &Sample, server: &Server) -> Lag {
        let Some((message, received)) = sample.primary.zip(sample.received) else {
            *self = Self::default();
            let upstream = match (sample.walreceiver, server.has_primary) {
                _ if server.crash_recovery => Upstream::Local,
                (None | Some(Walreceiver::Streaming), _) => Upstream::Unknown,
                (Some(Walreceiver::Down), Some(false)) => Upstream::NoPrimary,
                _ => Upstream::CutOff,
            };
            return Lag { upstream, ..Lag::default() };
        };
        if let Some((_, due)) = self.next.take_if(|(since, _)| at.since(*since) >= IN_TRANSIT) {
            self.due = due;
        }
        self.next.get_or_insert((at, message.wal_end));
        let wal_end = message.wal_end.max(self.due).max(received);
        let (unreceived, silence) = (wal_end.since(received), at.since(message.received_at));
        Lag {
            behind_bytes: sample.replayed.map(|replayed| wal_end.since(replayed)),
            unreceived_bytes: Some(unreceived),
            last_heard_seconds: Some(seconds(silence)),
            upstream: match () {
                () if unreceived >= FAR_AHEAD || received < self.due => Upstream::Ahead(unreceived),
                () if silence > UNANSWERED => Upstream::Silent(seconds(silence)),
                () if silence > STALE => Upstream::Quiet(seconds(silence)),
                () => Upstream::Level,
            },
        }
    }
}
