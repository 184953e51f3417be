//! Writes the notes of the timeline.

use evidence::Time;
use evidence::units::{bytes, count, counted, duration, timestamp};
use serde::Serialize;

use super::lag;
use super::unprobed::BY_PREDICTION;
use crate::findings::{Blocked, Cause, Event, Happening, Kind, LimitChange, Queued, SettingChange, Upstream};

/// Something that changed.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Note {
    #[serde(skip)]
    pub at: Time,
    pub time: Option<String>,
    pub kind: Change,
    pub text: String,
}

/// What a note in the timeline is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    SettingChanged,
    LimitChanged,
    Harmful,
    LimitedBy,
    Cause,
    Blocked,
    CaughtUp,
    /// Replay has no more WAL, although the standby may be behind.
    OutOfWal,
    ReadsQueued,
    WalreceiverDown,
    WalreceiverUp,
    PromotionRequested,
    NewUpstream,
    NewTimeline,
    EventsLost,
    ProbesOn,
    ProbesOff,
    TraceEnded,
    TraceResumed,
}

impl Note {
    pub fn of(event: &Event) -> Self {
        let (kind, text) = match &event.what {
            Happening::SettingChanged(SettingChange { name, from, to }) => {
                (Change::SettingChanged, format!("{name} changed: {from} -> {to}"))
            }
            Happening::LimitChanged(LimitChange { of_writes, in_bytes, from, to }) => {
                let rate = |limit: u64| if *in_bytes { bytes(limit as f64) } else { count(limit) } + "/s";
                let [from, to] = [from, to].map(|limit| limit.map_or("none".to_owned(), rate));
                let kind = if *of_writes { "writes" } else { "reads" };
                (Change::LimitChanged, format!("the limit on {kind} changed: {from} -> {to}"))
            }
            Happening::Harmful { path, name, hurts, .. } => {
                let place = name.as_ref().map_or(path.clone(), |name| match (&name.parent, &name.owner) {
                    (Some(parent), _) => format!("{parent} (now in {path})"),
                    (_, Some(owner)) => format!("TOAST of {owner} ({path})"),
                    _ => format!("{} ({path})", name.name),
                });
                let harm = if *hurts == Some(false) {
                    "is wasteful, but does not hurt now"
                } else {
                    "looks harmful"
                };
                (Change::Harmful, format!("prefetch {harm}: {place}"))
            }
            Happening::LimitedBy(limit) => {
                (Change::LimitedBy, format!("replay is limited by {}", limit.words().phrase))
            }
            Happening::Cause { cause: cause @ (Cause::None | Cause::NoWrites | Cause::Unknown), .. } => {
                let state = if *cause == Cause::Unknown {
                    "there is trouble, and its cause has no name here"
                } else {
                    "the trouble has passed"
                };
                (Change::Cause, format!("{state} ({})", cause.word()))
            }
            Happening::Probes { attached: true } => {
                (Change::ProbesOn, "the probes stay on, because replay waits".to_owned())
            }
            Happening::Probes { .. } => {
                (Change::ProbesOff, "the probes are back to short windows".to_owned())
            }
            Happening::Cause { cause, predicted } => {
                let title = super::diagnosis::clause(cause.rule().title)
                    + if *predicted { BY_PREDICTION } else { "" };
                (Change::Cause, format!("{title} ({})", cause.word()))
            }
            Happening::Blocked(blocked) => (Change::Blocked, blocked.sentence()),
            Happening::Drained(Upstream::Level) => (Change::CaughtUp, "caught up".to_owned()),
            Happening::Drained(Upstream::Quiet(seconds)) => (
                Change::CaughtUp,
                format!("caught up, by the primary's last message, {} ago", duration(*seconds)),
            ),
            Happening::Drained(Upstream::Ahead(more)) => (
                Change::OutOfWal,
                format!("replay has run out of WAL, and the primary is {} ahead", bytes(*more as f64)),
            ),
            Happening::Drained(
                Upstream::CutOff | Upstream::NoPrimary | Upstream::Silent(_) | Upstream::Doubted,
            ) => (Change::OutOfWal, "replay has run out of WAL, and none is streaming in".to_owned()),
            Happening::Drained(_) => (Change::CaughtUp, "replay has cleared its backlog".to_owned()),
            Happening::ReadsQueued(reads) => (Change::ReadsQueued, queued(*reads)),
            Happening::WalreceiverDown(replay) => {
                let outage = replay.drain_seconds.and(lag::outage(replay));
                let outage = outage.map_or(String::new(), |outage| format!(", and none starts {outage}"));
                (Change::WalreceiverDown, format!("the walreceiver is down{outage}"))
            }
            Happening::PromotionRequested(replay) => {
                let title = super::promotion::title(replay).unwrap_or_default();
                (Change::PromotionRequested, title.replacen('A', "a", 1))
            }
            Happening::NewUpstream(address) => {
                (Change::NewUpstream, format!("the upstream is now {address}"))
            }
            Happening::NewTimeline(timeline) => {
                (Change::NewTimeline, format!("the timeline is now {timeline}"))
            }
            Happening::WalreceiverUp => (Change::WalreceiverUp, "the walreceiver is streaming".to_owned()),
            Happening::EventsLost { events, first: true } => (
                Change::EventsLost,
                format!("{} lost, so some counts are too low or unknown", counted(*events, "event")),
            ),
            Happening::EventsLost { events, .. } => {
                (Change::EventsLost, format!("{} lost since then", counted(*events, "event")))
            }
            Happening::TraceEnded { exited: true } => {
                (Change::TraceEnded, "the startup process exited".to_owned())
            }
            Happening::TraceEnded { .. } => (Change::TraceEnded, "tracing stopped".to_owned()),
            Happening::TraceResumed { new_process, primary } => {
                let process = match (primary, new_process) {
                    (true, _) => ", on the server as a primary",
                    (_, true) => ", on a new startup process",
                    _ => "",
                };
                (Change::TraceResumed, format!("tracing resumed{process}"))
            }
        };
        Self { at: event.at, time: timestamp(event.at, event.clock, 3), kind, text }
    }
}

/// Says that neither an empty backlog nor the fix is an all-clear.
pub(super) fn queued(reads: Queued) -> String {
    let (state, effect) = match reads.drained {
        Some(upstream) => (lag::drained(upstream), "Logins and cold queries may hang"),
        None => ("stopped prefetching", "Replay may stay slow"),
    };
    let seconds = duration(reads.seconds);
    format!(
        "{state}, but prefetch reads are still queued: about {seconds} at the limit (estimate). {effect} until then"
    )
}

impl Blocked {
    pub fn sentence(&self) -> String {
        let place = self.path.as_ref().map_or(String::new(), |path| format!(" ({path})"));
        format!("replay has been blocked in one {} for {}{place}", self.syscall, duration(self.seconds))
    }
}

impl Kind {
    pub fn phrase(self) -> String {
        self.word().replace('_', " ").replace("wal ", "WAL ")
    }
}
