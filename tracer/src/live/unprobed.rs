//! Gets from one sample after another what the probes would have told.

use evidence::{CallInProgress, Lsn, Object, Predicted, Sample, Time};
use judge::predict::Standby;

use super::prediction::PrefetchModel;
use crate::server::Segments;

#[derive(Default)]
pub(super) struct Unprobed {
    model: Option<PrefetchModel>,
    replayed: Option<Lsn>,
    read_bytes: Option<u64>,
    /// The process's CPU time, and since when it has been that.
    asleep: Option<(u64, Time)>,
}

impl Unprobed {
    pub(super) fn begin(&mut self, sample: &Sample) {
        self.replayed = sample.replayed;
    }

    /// Whether replay has read from disk since the last sample.
    pub(super) fn has_read(&mut self, sample: &Sample) -> bool {
        std::mem::replace(&mut self.read_bytes, sample.read_bytes) != sample.read_bytes
    }

    /// What prefetch does for the WAL that was replayed since the last sample.
    pub(super) fn predict(
        &mut self,
        sample: &Sample,
        standby: impl FnOnce() -> Option<Standby>,
        segments: &mut Segments,
    ) -> Option<Predicted> {
        let from = std::mem::replace(&mut self.replayed, sample.replayed);
        if from == sample.replayed {
            return None;
        }
        let (standby, kept) = (standby(), self.model.take());
        let kept = kept.filter(|model| Some(model.standby) == standby);
        self.model.insert(kept.or_else(|| Some(PrefetchModel::new(standby?, from)))?).follow(sample, segments)
    }

    /// The call that the process sleeps in.
    pub(super) fn call(&mut self, at: Time, sample: &Sample) -> Option<CallInProgress> {
        let running = sample.cpu?.running;
        self.asleep.take_if(|(earlier, _)| *earlier != running);
        let (_, since) = *self.asleep.get_or_insert((running, at));
        let (glimpse, _) = sample.glimpses.last()?;
        let (syscall, wait_event) = (glimpse.syscall?, glimpse.wait_event);
        Some(CallInProgress { since, syscall, object: Object::Other, wait_event })
    }
}
