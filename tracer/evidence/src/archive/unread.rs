//! WAL that a prediction should rest on and does not, other than the gaps in its range.

use std::ops::Range;

use pg::wal::Identity;

use crate::Lsn;
use crate::units::bytes;

/// Serialised, it is part of the JSON: names stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Lack {
    OtherTimeline,
    CommandFailed,
    Folder,
    /// `--from` or `--to` asks for more than there is, or than can be dated.
    Range,
    WarmUp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unread {
    pub lack: Lack,
    /// Where it is, or may be. `None` if it is wanted wherever it is.
    pub range: Option<Range<Lsn>>,
    /// Whole sentences, with the remedy.
    pub reason: String,
}

impl Unread {
    pub const ANYWHERE: Range<Lsn> = Lsn(0)..Lsn(u64::MAX);

    pub fn new(lack: Lack, reason: String) -> Self {
        Self { lack, range: None, reason }
    }

    /// What `other` has after it parts from `ours`, unless that is only the end of the page in which it does.
    pub fn timeline(other: u32, ours: u32, range: Range<Lsn>, identity: &Identity) -> Option<Self> {
        let length = range.end.since(range.start);
        let reason = format!(
            "Timeline {other} has {} of WAL, from {} to {}, that timeline {ours} does not build on. Say which one \
             the standby follows, with --set recovery_target_timeline={other} or {ours}.",
            bytes(length as f64),
            range.start,
            range.end
        );
        let is_more = length > 2 * u64::from(identity.wal_page_bytes);
        is_more.then_some(Self { lack: Lack::OtherTimeline, range: Some(range), reason })
    }

    pub fn touches(&self, asked: &Range<Lsn>) -> bool {
        self.range.as_ref().is_none_or(|it| it.start < asked.end && asked.start < it.end)
    }
}
