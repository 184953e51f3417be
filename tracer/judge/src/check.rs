//! Holds a server against the user's limits. What cannot be known does not hold. Serialised, it is the `check` of
//! `docs/json.md`: names stay.

use evidence::SenderState;
use evidence::units::{bytes, duration};
use serde::Serialize;

use crate::explain::{Explanation, diagnosis, promotion};
use crate::findings::{Cause, Diagnosis, Doubt, Figures, Place, Trend, Upstream};
use crate::path::outlook::{LAST_RESTORES, PROMOTION_SECONDS};
use crate::signs::LASTING;
use crate::signs::outflow::{Kind, Outflow, Standby, SyncState};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    pub behind_bytes: Option<u64>,
    pub lag_seconds: Option<f64>,
    pub promotion_seconds: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Check {
    pub ok: bool,
    /// All of the answer, in one line.
    pub text: String,
    pub cause: Cause,
    /// On a primary, these are the highest among its standbys.
    pub behind_bytes: Option<u64>,
    pub lag_seconds: Option<f64>,
    pub promotion_seconds: Option<f64>,
    pub warnings: Vec<String>,
    pub diagnosis: Option<Explanation>,
    /// Whether a moment more may show the server to be well.
    #[serde(skip)]
    pub is_early: bool,
}

/// A figure, or why it is not known.
type Known = Result<f64, String>;

impl Check {
    /// For a server of which there is no fresh word.
    pub fn unanswered(why: &str) -> Self {
        let (behind_bytes, lag_seconds, promotion_seconds, warnings, diagnosis) = Default::default();
        let (text, cause) = (format!("NOT OK: {why} (unknown)"), Cause::Unknown);
        Self {
            ok: false,
            text,
            cause,
            behind_bytes,
            lag_seconds,
            promotion_seconds,
            warnings,
            diagnosis,
            is_early: false,
        }
    }

    pub fn of(figures: &Figures, found: &Diagnosis, limits: Limits) -> Self {
        let signs = &found.signs;
        let [behind, lag, promotion] = match figures.primary.as_ref() {
            _ if found.place == Some(Place::Exit) => {
                [(); 3].map(|()| Err("the server is not replicating".to_owned()))
            }
            Some(outflow) if signs.primary => of_standbys(outflow, signs.traced),
            None if signs.primary => [(); 3].map(|()| Err("the primary cannot be read".to_owned())),
            _ => of_standby(figures, found, limits),
        };
        let asked = [
            (
                &behind,
                limits.behind_bytes.map(|it| it as f64),
                "the WAL left to replay",
                bytes as fn(f64) -> String,
            ),
            (&lag, limits.lag_seconds, "the lag", duration),
            (&promotion, limits.promotion_seconds, "the forecast for a promotion", duration),
        ];
        let judged = asked.into_iter().filter_map(|(known, most, what, show)| {
            Some(match (known, most?) {
                (Ok(value), most) if *value <= most => Ok(format!("{what} is {}", show(*value))),
                (Ok(value), most) => {
                    Err(format!("{what} is {}, over the limit of {}", show(*value), show(most)))
                }
                (Err(why), _) => Err(format!("{what} is not known, because {why}")),
            })
        });
        let (held, broken): (Vec<_>, Vec<_>) = judged.partition(Result::is_ok);
        let ok = if limits == Limits::default() { found.cause.is_healthy() } else { broken.is_empty() };
        let parts =
            Vec::from_iter(if ok { held } else { broken }.into_iter().map(|it| it.unwrap_or_else(|it| it)));
        let figures_said = if parts.is_empty() { String::new() } else { parts.join("; ") + ". " };
        let title = promotion::title(&figures.replay).unwrap_or_else(|| diagnosis::title(found));
        // A diagnosis is of the last seconds, and outlasts a backlog that has just gone.
        let has_passed = ok
            && behind == Ok(0.0)
            && matches!(found.place, Some(Place::Standbys | Place::Replay))
            && !found.cause.is_healthy();
        let title = if has_passed {
            format!("The backlog has just gone. It came from {}", found.cause.rule().phrase)
        } else {
            title
        };
        Self {
            ok,
            text: format!(
                "{}: {figures_said}{title} ({})",
                if ok { "OK" } else { "NOT OK" },
                found.cause.word()
            ),
            cause: found.cause,
            behind_bytes: behind.ok().map(|it| it as u64),
            lag_seconds: lag.ok(),
            promotion_seconds: promotion.ok(),
            warnings: warnings(figures, found, limits),
            diagnosis: Some(Explanation::of(found)),
            is_early: found.doubt == Some(Doubt::TooEarly),
        }
    }
}

/// Whether the upstream may lack WAL that the primary has.
fn is_relayed(found: &Diagnosis) -> bool {
    (found.cause == Cause::UpstreamLags || found.signs.stream.may_lag) && !found.signs.stream.asked
}

fn of_standby(figures: &Figures, found: &Diagnosis, limits: Limits) -> [Known; 3] {
    let Figures { lag, replay, .. } = figures;
    let doubt = match lag.upstream {
        _ if is_relayed(found) => Some("the upstream is itself behind"),
        Upstream::Level | Upstream::Quiet(_) => None,
        // An upstream that does not get its WAL through announces only a part of it.
        _ if found.signs.stream.asked => None,
        Upstream::Ahead(_) if found.place != Some(Place::Supply) => None,
        _ => Some("WAL does not arrive from the primary as it should"),
    };
    let known = |value: Option<f64>, most: Option<f64>, why: &str| match (value, doubt) {
        // Even the part that is known is too much.
        (Some(value), _) if most.is_some_and(|most| value > most) => Ok(value),
        (Some(value), None) => Ok(value),
        (_, doubt) => Err(doubt.unwrap_or(why).to_owned()),
    };
    let promotion = match replay.promotion_seconds {
        Some(seconds) if limits.promotion_seconds.is_some_and(|most| seconds > most) => Ok(seconds),
        Some(_) if found.signs.receiver_waits_for_disk() => {
            Err("the disk is slow to take WAL, and a promotion has to write a whole segment".to_owned())
        }
        Some(seconds) => promotion::doubt(replay).map_or(Ok(seconds), Err),
        None => Err(match promotion::bar(figures) {
            Some(why) => why,
            None if replay.backlog_bytes.is_none() => "the end of the WAL to replay cannot be seen",
            None if replay.trend == Some(Trend::Stalled) => "replay does not move",
            None => "the WAL that waits has not been read yet",
        }
        .to_owned()),
    };
    [
        known(
            lag.behind_bytes.map(|it| it as f64),
            limits.behind_bytes.map(|it| it as f64),
            "the primary has not been heard",
        ),
        known(lag.seconds, limits.lag_seconds, "no commit has been found in the WAL that waits"),
        promotion,
    ]
}

/// Those that replay what they get. A backup, `pg_receivewal` and a logical consumer do not.
fn replayers(outflow: &Outflow) -> impl Iterator<Item = &Standby> {
    let replays = |it: &&Standby| it.kind == Kind::Physical && it.state != SenderState::Backup;
    outflow
        .standbys()
        .iter()
        .filter(replays)
        .filter(|it| it.replay_lsn.is_some() || it.state != SenderState::Streaming)
}

fn of_standbys(outflow: &Outflow, traced: f64) -> [Known; 3] {
    let idle =
        outflow.slots().iter().find(|it| it.kind == Kind::Physical && !it.active && it.restart_lsn.is_some());
    let absent = match idle {
        _ if outflow.standbys.is_none() || outflow.slots.is_none() => {
            Some("the standbys cannot be read".to_owned())
        }
        Some(slot) => Some(format!("the standby of the slot {} is not connected", slot.name)),
        None if outflow.lacks_standbys() => Some("a synchronous standby does not stream".to_owned()),
        None => replayers(outflow).next().is_none().then(|| "no standby is connected".to_owned()),
    };
    let worst = |each: &dyn Fn(&Standby) -> Option<f64>, why: &str| {
        let one = |it: &Standby| each(it).ok_or_else(|| format!("{} {why}", it.name));
        absent
            .clone()
            .map_or_else(|| replayers(outflow).try_fold(0.0, |most, it| Ok(one(it)?.max(most))), Err)
    };
    let behind = |it: &Standby| it.replay_lsn.as_ref().and(it.behind_bytes);
    // What was waiting at the start may have waited for any time.
    let lag =
        |it: &Standby| (behind(it)? == 0 || it.behind_seconds < traced - 0.1).then_some(it.behind_seconds);
    [
        worst(&|it| behind(it).map(|it| it as f64), "has not said how far it has replayed"),
        worst(&lag, "lacks WAL from before this check"),
        worst(
            &|it| lag(it).filter(|it| *it < LASTING).map(|it| it + PROMOTION_SECONDS),
            "has WAL to replay, and only a check on its own host can weigh that",
        ),
    ]
}

/// What does not hurt yet, and will.
fn warnings(figures: &Figures, found: &Diagnosis, limits: Limits) -> Vec<String> {
    let signs = &found.signs;
    let is_standby = !signs.primary && signs.exit.is_none() && !signs.down;
    let low = signs.setup.low_settings.iter().filter(|_| is_standby).map(|it| {
        format!(
            "{} is {} for this standby, and {} on the primary. Replay pauses or a restart fails until it is raised here.",
            it.name, it.standby, it.primary
        )
    });
    let broken = (signs.archive.was_broken && is_standby).then(|| {
        "restore_command could not ask the archive at its last run. This standby depends on the stream alone.".to_owned()
    });
    let promotes = limits.promotion_seconds.is_some() && is_standby;
    let loses = (promotes && (is_relayed(found) || !figures.lag.upstream.is_level()))
        .then(|| "The primary may have WAL that has not arrived here. A promotion would lose it.".to_owned());
    let is_untimed = promotes && signs.archive.used && figures.replay.restore_command_seconds.is_none();
    let untimed = figures.replay.restore_commands_ahead.filter(|_| is_untimed).map(|runs| {
        format!(
            "A promotion would also run restore_command about {} times. No run has been timed, so the forecast leaves them out.",
            runs.saturating_add(LAST_RESTORES)
        )
    });
    let outlast = Some(figures.replay.reads_outlast_seconds).filter(|it| promotes && *it >= 1.0).map(|it| {
        format!(
            "Needless reads would fill the disk for about {} after a promotion, and hold up cold queries.",
            duration(it)
        )
    });
    let lone = figures.primary.as_ref().filter(|_| signs.primary).and_then(|outflow| {
        let needed = outflow.quorum.as_ref().filter(|it| !it.names.is_empty())?.needed as usize;
        // A manager names another standby when one goes.
        let can_confirm = |it: &&Standby| it.sync_state != SyncState::Async || signs.managed && it.kind == Kind::Physical;
        let names = Vec::from_iter(outflow.standbys().iter().filter(can_confirm).map(|it| &*it.name));
        (names.len() == needed).then(|| {
            format!("Commits need the synchronous standby {}, and no other can take its place. If it drops, they hang.", names.join(" and "))
        })
    });
    // Within the limit, the answer itself says so.
    let is_over = promotes && figures.replay.promotion_seconds > limits.promotion_seconds;
    let doubt = promotion::caveat(&figures.replay).filter(|_| is_over);
    low.chain([broken, loses, doubt, untimed, outlast, lone].into_iter().flatten()).collect()
}
