//! A prediction from WAL together with its sentences. Text in it is not escaped: that is the renderer's job.

use std::ops::Deref;

use judge::explain::assessment::{self, Outlook};

use crate::{Advice, Verdict};

pub struct Assessment {
    /// The prediction, in one sentence without a full stop.
    pub headline: String,
    pub reasons: Vec<String>,
    pub advice: Vec<Advice>,
    /// Where it may be wrong, and what was left out.
    pub notes: Vec<String>,
    outlook: Outlook,
}

impl Assessment {
    pub fn of(outlook: Outlook) -> Self {
        Self {
            headline: assessment::headline(&outlook),
            reasons: assessment::reasons(&outlook),
            advice: assessment::advice(&outlook),
            notes: assessment::notes(&outlook),
            outlook,
        }
    }

    pub fn verdict(&self) -> Verdict {
        self.finding().verdict()
    }

    /// The worse a cluster fares, the greater: by verdict, then by the delay and the reads that prefetch adds.
    pub fn severity(&self) -> impl Ord + use<> {
        let (reads, pace) = (self.prediction.disk.reads, self.prediction.pace.as_ref());
        let delay = pace.and_then(|pace| pace.backlog).map_or(0.0, |it| it.on.seconds - it.off.seconds);
        let verdict = (self.verdict() == Verdict::Harmful, self.verdict() == Verdict::Inconclusive);
        (verdict, self.off.is_none(), delay as u64, reads.on.saturating_sub(reads.off), reads.on)
    }
}

impl Deref for Assessment {
    type Target = Outlook;

    fn deref(&self) -> &Outlook {
        &self.outlook
    }
}
