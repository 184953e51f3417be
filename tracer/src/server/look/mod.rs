//! Takes a closer look at a server that does not keep up. That may wait for a disk, so it has a thread of its own.

mod ahead;
mod cached;
mod history;
mod page_cache;
mod queued;
mod rivals;
mod sparing;
mod survey;
mod suspects;
mod turnover;
mod usage;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use evidence::{Look, Lsn, Redo, Server};
use pg::wait_event::Name;

pub(super) use self::ahead::Ahead;
pub(super) use self::survey::MODEL_BUFFER_BYTES;
use self::survey::Survey;
use self::suspects::Suspects;
use self::usage::Meter;
use super::background::Background;
use super::files::Control;
use super::memory::{Memory, Position};
use super::mounts::View;
use super::process::Process;
use super::root::Root;
use super::segments::Segments;

pub(super) use self::queued::QueuedWal;
pub(super) use self::rivals::Shortage;

/// Bounds how often it looks.
const EVERY: Duration = Duration::from_millis(900);
/// After this long without a look, the survey gives its memory back.
const IDLE: Duration = Duration::from_secs(10);
/// Bounds how often the reads in flight are counted.
const COUNT_EVERY: Duration = Duration::from_secs(5);

/// How things stood at the sample that asked for a look.
#[derive(Clone, Copy)]
pub(super) struct Occasion {
    pub position: Option<Position>,
    /// Where the WAL ends, while it streams.
    pub streamed: Option<Lsn>,
    /// If the end of the WAL is known and lies ahead: that end, and the standby that has to replay it.
    pub backlog: Option<(Lsn, judge::predict::Standby)>,
    pub waits_in: Option<Name>,
    /// Whether the title tells of a recovery conflict.
    pub conflict: bool,
    /// Whether reads can queue behind a cgroup's limit.
    pub is_limited: bool,
}

/// Takes one look after another.
pub(super) struct Looks {
    inspector: Arc<Mutex<Inspector>>,
    work: Background<Option<Look>>,
}

/// What one look leaves for the next.
struct Inspector {
    startup: Arc<Process>,
    root: Arc<Root>,
    ahead: Ahead,
    survey: Survey,
    meter: Meter,
    suspects: Option<Suspects>,
    /// When the reads in flight were last counted.
    counted: Option<Instant>,
}

impl Looks {
    pub(super) fn new(
        startup: &Arc<Process>,
        root: &Arc<Root>,
        views: &Arc<[View]>,
        memory: Option<&Memory>,
        server: &Server,
    ) -> Self {
        let (major, sizes) = (server.major, server.sizes);
        let buffers = memory.and_then(|memory| super::Buffers::of(startup, memory, server, None));
        let inspector = Inspector {
            ahead: Ahead::new(Segments::new(root.clone(), sizes), sizes),
            suspects: memory.and_then(|memory| Suspects::new(startup, memory, major)),
            survey: Survey::new(root, server, buffers),
            meter: Meter::new(views.clone()),
            counted: None,
            root: root.clone(),
            startup: startup.clone(),
        };
        Self { inspector: Arc::new(Mutex::new(inspector)), work: Background::default() }
    }

    /// A look that has ended since the last call.
    pub(super) fn finished(&mut self) -> Option<Box<Look>> {
        if self.work.is_due(IDLE)
            && let Ok(mut inspector) = self.inspector.try_lock()
        {
            inspector.survey.rest();
        }
        self.work.finished().flatten().map(Box::new)
    }

    pub(super) fn is_due(&self) -> bool {
        self.work.is_due(EVERY)
    }

    /// Begins another if one is due.
    pub(super) fn ask(&mut self, occasion: Occasion, shortage: Option<Shortage>) {
        if self.is_due() {
            let inspector = self.inspector.clone();
            self.work.start(move || Some(inspector.lock().ok()?.look(occasion, shortage)));
        }
    }
}

impl Inspector {
    fn look(&mut self, occasion: Occasion, shortage: Option<Shortage>) -> Look {
        let usage = shortage.and_then(|shortage| self.meter.measure(&shortage));
        let (redo, replayed) = occasion.position.map(|it| (it.redo, it.replayed)).unzip();
        let (replayed, cut_off) = (replayed.flatten(), occasion.streamed.is_none());
        let redoing = replayed.filter(|_| redo != Some(Redo::Done));
        let ahead = redoing.map(|from| self.ahead.look(from, occasion.streamed)).unwrap_or_default();
        let processes = self.suspects.as_mut().map(|suspects| suspects.find(occasion, ahead.database));
        let milestones =
            redoing.zip(occasion.backlog).map(|(from, (end, standby))| self.survey.go_on(from, end, standby));
        let size_of = |path| Some(rustix::fs::fstat(self.root.handle(path).ok()?).ok()?.st_size as u64);
        Look {
            next_timeline: redoing.and_then(|replayed| history::next_timeline(&self.root, replayed)),
            usage,
            replayed: replayed.map(|replayed| replayed.lsn),
            ahead,
            milestones: milestones.unwrap_or_default(),
            primary_limits: self.survey.primary_limits.take(),
            copy_end: self.survey.copy_end.take(),
            promoting: occasion.position.is_some_and(|it| it.promoting)
                || self.root.handle("promote").is_ok(),
            fork: redoing.filter(|_| cut_off).and_then(|replayed| history::fork(&self.root, replayed)),
            free_bytes: self.root.free_bytes("pg_wal"),
            bounds: Control::read(&self.root).map(|control| control.bounds),
            working_on: (redo == Some(Redo::NotBegun)).then(|| self.working_on()).flatten(),
            fetched_bytes: size_of("pg_wal/RECOVERYXLOG"),
            processes: processes.unwrap_or_default(),
            in_flight_bytes: occasion
                .backlog
                .filter(|_| occasion.is_limited)
                .and_then(|_| self.in_flight_bytes()),
        }
    }

    fn in_flight_bytes(&mut self) -> Option<u64> {
        self.counted.is_none_or(|it| it.elapsed() >= COUNT_EVERY).then_some(())?;
        self.counted = Some(Instant::now());
        page_cache::bytes_in_flight(&self.startup, &self.root)
    }

    /// A walk through folders keeps them all open, and the innermost has the highest descriptor.
    fn working_on(&self) -> Option<String> {
        let (data, mut open) = (self.startup.link("cwd").ok()?, self.startup.descriptors().ok()?);
        open.sort();
        let within = open.iter().filter_map(|(_, path)| path.strip_prefix(&data).ok());
        // A file at the top, such as the log, may be open all the time. Then it comes before the walk's first folder.
        let walk = within.skip_while(|path| path.components().count() == 1);
        let innermost = walk.last().filter(|path| !path.as_os_str().is_empty())?;
        Some(innermost.to_string_lossy().chars().take(200).collect())
    }
}
