//! Tells from one sample to the next whether a standby keeps up, and whether it needs watching.

use evidence::{Lsn, Redo, Sample, Walreceiver};
use pg::wait_event::Wait;

/// Whether a server needs watching.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ease {
    /// It keeps up, or waits as it was told to: for its delay, or for an archive's next segment.
    Calm,
    /// WAL has waited since the sample before, or may have, or a process on its way is held up.
    Strained,
    /// It is set to stream, and does not.
    CutOff,
}

#[derive(Default)]
pub(super) struct Progress {
    /// The end of the WAL that was known at the last sample,
    due: Option<Lsn>,
    /// and whether the standby had by then flushed all that was known at the one before.
    has_arrived: bool,
    /// Where replay was when it was last seen to wait for WAL.
    waited_at: Option<Lsn>,
    /// Where replay was when the last look could not read the next record, and how far that look got.
    incomplete: Option<(Lsn, Lsn)>,
}

impl Progress {
    /// Whether replay has applied all that was known at the sample before. Only positions count: a process that is
    /// stopped keeps its wait event.
    pub(super) fn keeps_up(&mut self, sample: &Sample) -> bool {
        let due = std::mem::replace(&mut self.due, sample.received.max(sample.primary.map(|it| it.wal_end)));
        self.has_arrived = sample.received >= due;
        streams(sample) && sample.redo != Some(Redo::Inconsistent) && sample.replayed >= due
    }

    /// `is_held_up` says that a process on the WAL's way is stopped, frozen or stuck.
    pub(super) fn ease(
        &mut self,
        sample: &Sample,
        keeps_up: bool,
        wait: Option<Wait>,
        is_held_up: bool,
        has_primary: impl FnOnce() -> bool,
    ) -> Ease {
        if let Some(look) = &sample.look {
            self.incomplete = look.replayed.zip(look.ahead.stop).filter(|_| !look.ahead.damaged);
        }
        if wait.is_some_and(Wait::is_for_wal) {
            self.waited_at = sample.replayed;
        }
        // The WAL may end within a record, which replay cannot apply.
        let lacks_rest = self
            .incomplete
            .is_some_and(|(at, stop)| Some(at) == sample.replayed && Some(stop) >= sample.received);
        let has_nothing = sample.replayed.is_some()
            && sample.replayed == self.waited_at
            && (sample.replayed >= sample.received || lacks_rest);
        let is_idle =
            has_nothing && (!streams(sample) || self.has_arrived && sample.redo != Some(Redo::Inconsistent));
        match () {
            () if !streams(sample) && has_primary() => Ease::CutOff,
            () if !is_held_up && (keeps_up || is_idle || wait == Some(Wait::ApplyDelay)) => Ease::Calm,
            () => Ease::Strained,
        }
    }
}

fn streams(sample: &Sample) -> bool {
    sample.walreceiver == Some(Walreceiver::Streaming) && !sample.streams_from_itself
}
