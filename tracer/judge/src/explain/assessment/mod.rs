//! Turns a prediction from WAL into sentences and advice. Each says what would happen, never what did.

mod headline;
mod reasons;

use std::collections::BTreeMap;

use evidence::archive::{Gap, Kind, Origin, Unread};
use evidence::{Lsn, Relation, RelationName, Server};
use serde::Serialize;

use crate::findings::Finding;
use crate::jobs;
use crate::predict::{Prediction, Standby};

pub use self::headline::{headline, headline_of_all, subtitle};
pub use self::reasons::{advice, notes, reasons};

/// Fewer reads than this are not worth a warning.
const SOME_READS: u64 = 1000;

/// The prediction for one cluster, and all that it rests on. Its text is untrusted.
pub struct Outlook {
    pub label: String,
    pub source: Kind,
    pub server: Server,
    pub timeline: Option<u32>,
    pub standby: Standby,
    /// What keeps the standby from prefetching, as it is set.
    pub off: Option<Finding>,
    /// The finding if nothing does. `MostlyUnknown` stands for WAL that was not read.
    pub with_prefetch: Finding,
    pub prediction: Prediction,
    pub assumptions: Vec<Assumption>,
    pub gaps: Vec<Gap>,
    /// Of all gaps, also those that are too many to list.
    pub gap_bytes: u64,
    pub unread: Vec<Unread>,
    pub names: BTreeMap<Relation, RelationName>,
    /// Why a catalog could not be read.
    pub no_names: Option<String>,
    /// What could not be read of the configuration.
    pub unread_settings: Vec<String>,
    /// Whole sentences from the source, and on the range.
    pub remarks: Vec<String>,
}

impl Outlook {
    pub fn finding(&self) -> Finding {
        self.off.unwrap_or(self.with_prefetch)
    }

    /// Whether prefetch is cleared, but only thanks to the page cache.
    pub fn rests_on_cache(&self) -> bool {
        let bare = self.prediction.reads_without_cache;
        self.with_prefetch.verdict().clears() && bare.on >= 2 * bare.off + SOME_READS
    }

    pub fn range(&self) -> (Lsn, Lsn) {
        self.prediction.wal.range.unwrap_or_default()
    }

    pub fn subject(&self, job: &jobs::Job) -> jobs::Subject {
        job.subject(&self.server, |relation| self.names.get(&relation))
    }

    /// Such as `public.orders`.
    pub fn name_of(&self, relation: Relation) -> Option<String> {
        self.names.get(&relation).map(|it| format!("{}.{}", it.schema, it.name))
    }
}

/// One thing that the WAL does not show. Serialised, it is part of the JSON: names stay.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Assumption {
    pub name: &'static str,
    pub value: String,
    /// `default`, `flag`, `file` or `server`.
    pub source: &'static str,
    pub default: bool,
    /// The source, for people.
    pub from: String,
}

impl Assumption {
    pub fn new(name: &'static str, value: impl Into<String>, origin: &Origin) -> Self {
        let (source, from) = match origin {
            Origin::Default => ("default", "default"),
            Origin::Flag(flag) => ("flag", *flag),
            Origin::File(place) => ("file", &**place),
            Origin::Server => ("server", "the server"),
        };
        Self { name, value: value.into(), source, default: *origin == Origin::Default, from: from.to_owned() }
    }

    /// Adds how the value follows from its source.
    pub fn by(self, how: Option<&str>) -> Self {
        Self { from: how.map_or(self.from.clone(), |how| format!("{} ({how})", self.from)), ..self }
    }
}

/// As a person would call it.
pub fn job_title(kind: jobs::Kind) -> &'static str {
    use jobs::Kind::{Copy, Delete, IndexBuild, Insert, Lock, Other, Read, Rewrite, Update, Vacuum};
    match kind {
        Update => "UPDATE",
        Delete => "DELETE",
        Insert => "INSERT",
        Copy => "COPY",
        Vacuum => "VACUUM",
        Lock => "row locks on",
        IndexBuild => "index build",
        Rewrite => "rewrite of",
        Read => "queries on",
        Other => "other",
    }
}
