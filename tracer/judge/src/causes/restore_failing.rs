//! A standby without a primary cannot get its next segment. If the archive gave one in the last minute, two runs that
//! are 4 seconds apart have to fail.
//!
//! The exit status and the reason tell a segment that is not there from an archive that is broken. On a standby that
//! is set to stream, a segment that is not there is normal, and is not mentioned.
//!
//! What to do: If the archive is broken, repair the command. If it lacks the segment, the primary is idle or its
//! archiving fails.

use evidence::Server;
use evidence::archiver::Failure;
use evidence::units::least_duration;
use pg::phrases::Meaning;

use super::rule::{Advised, Culprit, Fit, Remedy, Rule};
use crate::signs::Signs;
use crate::vocabulary::{Place, Stage};
use crate::words::{archive, sentences, stream};

pub(super) const RULE: Rule = Rule {
    stage: Stage::Archive,
    title: "restore_command fails for the next segment",
    phrase: "a restore_command that failed",
    fit,
    evidence,
    remedy: Remedy::Depends(remedy),
    culprit,
    ..Rule::BASE
};

fn fit(signs: &Signs) -> Option<Fit> {
    let Signs { archive, stream, .. } = signs;
    match &archive.failure {
        _ if !signs.is_cut_off() => None,
        // The archive may well have what the primary has removed.
        _ if archive.is_broken() && signs.stream_error() == Some(Meaning::WalRemoved) => {
            Some(Fit::whole(Place::Supply))
        }
        Some(run) if stream.wanted => Fit::ASIDE.only_if(run.kind != Failure::NotThere),
        Some(_) => Fit::part(Place::Supply, 0.4).only_if(!signs.archive_gives()),
        None => Fit::part(Place::Supply, 0.4).only_if(!stream.wanted && signs.archive_fails_unheard()),
    }
}

fn evidence(signs: &Signs) -> Vec<String> {
    let meaning = match signs.lag.unreceived_bytes {
        _ if signs.archive.is_broken() => {
            Some("So the archive could not be asked, and may well have the segment.")
        }
        None => Some("The primary's position is not known, and an archive with nothing new looks the same."),
        Some(_) => None,
    };
    let unheard = signs.replay.segment.as_ref().map(|segment| {
        format!(
            "Replay has waited at least {} for {segment}. Without the probes, only the server's log has what \
         restore_command says.",
            least_duration(signs.replay.still)
        )
    });
    [sentences([archive::failed_run(signs).or(unheard), meaning.map(str::to_owned)]), stream::failure(signs)]
        .concat()
}

fn remedy(signs: &Signs, _: &Server) -> Advised {
    Advised::text(if signs.archive.is_broken() {
        "Repair restore_command, or its way to the archive, before you think of a new base backup. The server's log has \
     all that the command said. The standby keeps trying by itself."
    } else {
        "See whether the archive has this segment. If it has, the command looks in the wrong place or fails: the server's \
     log has all that it said. If not, the primary is idle or its archiving fails: see pg_stat_archiver there."
    })
}

fn culprit(signs: &Signs) -> Culprit {
    let failed = signs.archive.failure.as_ref().map(|run| run.segment.clone());
    Culprit { segment: failed.or(signs.replay.segment.clone()), ..Culprit::setting("restore_command") }
}
