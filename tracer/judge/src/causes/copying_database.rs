//! Replay has stood for a second in one record of `CREATE DATABASE ... STRATEGY file_copy`.
//!
//! What to do: Let it finish. A restart would begin the copy again.

use super::Cause;
use super::rule::{Fit, Remedy, Rule};
use crate::signs::{LASTING, Signs};
use crate::vocabulary::{Place, Stage};
use crate::words::{replay, sentences, stream};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Replay,
    title: "Replay is copying a whole database",
    phrase: "the copy of a database",
    fit: |signs| {
        Fit::part(Place::Replay, 0.88)
            .only_if(signs.work().is_some() && signs.replay.copying && signs.replay.still >= LASTING)
    },
    refines: &[Cause::DiskReads, Cause::DiskWrites, Cause::Cpu],
    evidence,
    remedy: Remedy::Always(
        "Let it finish: a restart would begin the copy again. A higher limit on writes makes it quicker.",
    ),
    prevention: Some(
        "Create large databases with STRATEGY wal_log, which spreads the work over many records.",
    ),
    ..Rule::BASE
};

fn evidence(signs: &Signs) -> Vec<String> {
    let folder = signs.replay.copied_database.map_or(String::new(), |oid| format!(" for database {oid}"));
    let record = replay::stood(signs, &format!(", in one record that copies files{folder}"));
    [sentences([record]), replay::time(signs), sentences([stream::write_limits(signs)])].concat()
}
