//! Remembers how the startup process last ended, also while another takes its place.

use evidence::{Ending, Exit, Lsn, SECOND, Time};

use crate::signs::ExitSigns;

/// A startup process that has lived this long has got over the death of the last.
const SURVIVED: u64 = 3 * SECOND;

#[derive(Default)]
pub(crate) struct Exits {
    last: Option<ExitSigns>,
    /// When the process that followed it was first seen.
    successor: Option<Time>,
    failures: u64,
}

impl Exits {
    /// `error` is the process's last message of a failure, and `position` is how far it had come.
    pub(crate) fn exited(
        &mut self,
        exit: &Exit,
        error: Option<String>,
        position: Option<Lsn>,
        of_primary: bool,
    ) {
        let ending = exit.ending.or(error.as_ref().map(|_| Ending::Failed));
        // One that dies at once may be gone before it is heard.
        let earlier =
            self.last.take().filter(|last| last.ending == Some(Ending::Failed) && exit.killed.is_none());
        let ending = ending.or(earlier.as_ref().and(Some(Ending::Failed)));
        let (earlier_error, earlier_position) = earlier.map(|it| (it.error, it.position)).unwrap_or_default();
        self.failures += u64::from(ending == Some(Ending::Failed));
        let (error, position) = (error.or(earlier_error), position.max(earlier_position));
        self.last = Some(ExitSigns {
            ending,
            of_primary,
            killed: exit.killed,
            error,
            position,
            failures: self.failures,
        });
        self.successor = None;
    }

    /// Whether the end of the process that is being traced has been told.
    pub(crate) fn is_told(&self) -> bool {
        self.last.is_some() && self.successor.is_none()
    }

    /// A startup process runs at this moment.
    pub(crate) fn runs(&mut self, at: Time) {
        let since = *self.successor.get_or_insert(at);
        self.last.take_if(|last| {
            last.ending != Some(Ending::Failed) || last.of_primary || at.since(since) >= SURVIVED
        });
    }

    pub(crate) fn signs(&self) -> Option<ExitSigns> {
        self.last.clone()
    }
}
