//! Holds the nodes or the recordings that `top` shows, and the moment at which it shows them.

use std::cell::Ref;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use evidence::{Clock, Incident, SECOND, Time};
use judge::cluster::Node;
use judge::incidents;
use report::Cluster;
use report::render::html::History;

use crate::cli::moment::Moment;
use crate::cli::options::Reading;
use crate::cli::source::Source;
use crate::nodes::{Link, Via};
use crate::playback::{self, Player, Tape};

/// Bounds the memory for the past of live nodes. That is some hours of a calm cluster.
const MOST_BYTES: usize = 128 << 20;
/// A live node that has sent nothing for this long does not answer.
const SILENT: Duration = Duration::from_secs(4);
/// An incident is shown this long after its start, by when it has a diagnosis and a forecast.
const INTO_INCIDENT: u64 = 5 * SECOND;
/// Bounds the wait of a key for the list of incidents.
const PATIENCE: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pace {
    Live,
    Playing,
    Paused,
}

struct Track {
    name: String,
    player: Player,
    link: Option<Link>,
    /// By how much the times of a live node are ahead of ours.
    ahead: i64,
}

pub(super) struct Deck {
    tracks: Vec<Track>,
    pub at: Time,
    pace: Pace,
    /// Those of recordings, and the search for them while it goes on.
    incidents: Vec<Incident>,
    search: Option<JoinHandle<Result<Vec<Incident>>>>,
}

fn now() -> Time {
    Time(jiff::Timestamp::now().as_nanosecond() as u64)
}

fn shift(time: Time, nanos: i64) -> Time {
    Time(time.0.saturating_add_signed(nanos))
}

/// A data directory is a node, also if it is not ours to look into.
fn is_recorded(given: &String) -> bool {
    let path = Path::new(given);
    path.is_file()
        || path.read_dir().is_ok()
            && ["PG_VERSION", "postgresql.conf"].iter().all(|it| !path.join(it).exists())
}

impl Deck {
    pub(super) fn open(given: &[String], via: &Via) -> Result<Self> {
        let track = |name, tape, link| Track { name, player: Player::new(tape), link, ahead: 0 };
        if !given.iter().any(is_recorded) {
            let links = Link::to_all(&crate::cli::cluster::addresses(given)?, via, None, MOST_BYTES)?;
            let tracks = links
                .into_iter()
                .map(|it| track(it.given.clone(), Tape::Memory(it.memory.clone()), Some(it)))
                .collect();
            return Ok(Self { tracks, at: now(), pace: Pace::Live, incidents: Vec::new(), search: None });
        }
        let odd = given.iter().find(|it| !is_recorded(it));
        ensure!(
            odd.is_none(),
            "{:?} is no recording and no folder of them. Give either nodes or recordings",
            odd.unwrap_or(&String::new())
        );
        let paths = Vec::from_iter(given.iter().map(PathBuf::from));
        let series = |source: Source| {
            let what = || {
                format!(
                    "{} is no recording as it was written. Unpack it, or use `fadvise-trace report`",
                    source.name()
                )
            };
            source.series()?.with_context(what)
        };
        let all = Source::together(&paths, &Reading::default())?
            .into_iter()
            .map(series)
            .collect::<Result<Vec<_>>>()?;
        let tracks = all.iter().map(|it| track(it.label.clone(), Tape::of(it.clone()), None)).collect();
        let at = all.iter().map(|it| it.last).max().unwrap_or_default();
        let search = move || Ok(all.iter().map(playback::incidents).collect::<Result<Vec<_>>>()?.concat());
        let search = std::thread::Builder::new().spawn(search).context("cannot start a thread")?;
        Ok(Self { tracks, at, pace: Pace::Paused, incidents: Vec::new(), search: Some(search) })
    }

    fn is_live(&self) -> bool {
        self.tracks.iter().any(|it| it.link.is_some())
    }

    fn span(&self) -> (Time, Time) {
        let spans = || {
            self.tracks
                .iter()
                .filter_map(|it| it.player.tape.span().map(|span| (shift(span.0, -it.ahead), span.1)))
        };
        let last = if self.is_live() { now() } else { spans().map(|it| it.1).max().unwrap_or(self.at) };
        // The first second has no diagnosis yet.
        (spans().map(|it| it.0.plus(SECOND)).min().unwrap_or(last).min(last), last)
    }

    pub(super) fn pace(&self) -> &'static str {
        ["LIVE", "PLAYING", "PAUSED"][self.pace as usize]
    }

    /// A second has passed. Returns whether that changes the screen.
    pub(super) fn tick(&mut self) -> bool {
        let (moves, last) = (self.pace != Pace::Paused, self.span().1);
        self.at =
            if self.pace == Pace::Live { last } else { self.at.plus(u64::from(moves) * SECOND).min(last) };
        if moves && self.at == last {
            self.pace = if self.is_live() { Pace::Live } else { Pace::Paused };
        }
        moves
    }

    pub(super) fn toggle(&mut self) {
        self.pace = if self.pace == Pace::Paused { Pace::Playing } else { Pace::Paused };
    }

    fn go_to(&mut self, at: Time) -> Result<(), String> {
        let (first, last) = self.span();
        (self.at, self.pace) = (at.clamp(first, last), Pace::Paused);
        if self.at == at {
            Ok(())
        } else {
            Err(format!("There is only {}.", evidence::units::span_of_time(first, last)))
        }
    }

    pub(super) fn step(&mut self, nanos: i64) -> Result<(), String> {
        let (first, last) = self.span();
        let to = shift(self.at, nanos);
        self.go_to(if self.at == to.clamp(first, last) { to } else { to.clamp(first, last) })
    }

    pub(super) fn go_to_end(&mut self) -> Result<(), String> {
        self.go_to(self.span().1)?;
        self.pace = if self.is_live() { Pace::Live } else { Pace::Paused };
        Ok(())
    }

    pub(super) fn go_to_typed(&mut self, text: &str) -> Result<(), String> {
        let (first, last) = self.span();
        self.go_to(
            Moment::parse(text)
                .or(Err("That is no time. Give one such as 04:30, 2026-10-20 04:30, -10m or +5m."))?
                .place(Clock::Utc, first, Some(last))
                .map_err(|error| error.to_string())?,
        )
    }

    pub(super) fn go_to_incident(&mut self, onwards: bool) -> Result<(), String> {
        let began = Instant::now();
        while self.search.as_ref().is_some_and(|it| !it.is_finished()) {
            if began.elapsed() > PATIENCE {
                return Err("The recordings are still being searched. Try again in a moment.".to_owned());
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        if let Some(Ok(found)) = self.search.take().map(JoinHandle::join) {
            self.incidents = found.map_err(|error| format!("{error:#}"))?;
        }
        let of_link = |track: &Track| {
            let bookmarks = track.link.iter().flat_map(|link| link.state().bookmarks.clone());
            incidents::tidy(bookmarks.map(|it| Incident {
                from: shift(it.from, -track.ahead),
                to: shift(it.to, -track.ahead),
                ..it
            }))
        };
        let all = incidents::of_cluster(
            self.incidents.iter().cloned().chain(self.tracks.iter().flat_map(of_link)).collect(),
        );
        let mut moments = all.iter().map(|it| it.from.plus(INTO_INCIDENT.min(it.to.since(it.from) / 3 * 2)));
        let found =
            if onwards { moments.find(|it| *it > self.at) } else { moments.rfind(|it| *it < self.at) };
        self.go_to(
            found.ok_or(format!("There is no {} incident.", if onwards { "later" } else { "earlier" }))?,
        )
    }

    pub(super) fn cluster(&mut self) -> Result<Cluster> {
        let (at, is_live) = (self.at, self.pace == Pace::Live);
        let node = |track: &mut Track| {
            let heard = track.link.as_ref().and_then(|link| link.state().heard).map(|it| it.elapsed());
            let newest = track.player.tape.span().map(|(_, last)| last);
            if let Some((heard, newest)) = heard.zip(newest).filter(|(heard, _)| *heard < SILENT) {
                let ahead =
                    (newest.0 as i64).saturating_sub(now().0 as i64).saturating_add(heard.as_nanos() as i64);
                track.ahead = if ahead.unsigned_abs() > 2 * SECOND { ahead.max(-i64::MAX) } else { 0 };
            }
            let findings = match newest {
                Some(newest) if is_live && heard.is_some_and(|it| it < SILENT) => {
                    track.player.findings(newest)?
                }
                _ if is_live => None,
                _ => track.player.findings(shift(at, track.ahead))?,
            };
            let silence = || {
                track
                    .link
                    .as_ref()
                    .filter(|_| is_live)
                    .map_or("Nothing was recorded of it at this time.".to_owned(), Link::silence)
            };
            Ok(Node { given: track.name.clone(), findings: findings.ok_or_else(silence) })
        };
        self.tracks.iter_mut().map(node).collect::<Result<_>>().map(Cluster::of)
    }

    pub(super) fn histories(&self) -> Vec<Option<Ref<'_, History>>> {
        self.tracks.iter().map(|it| it.player.history()).collect()
    }
}
