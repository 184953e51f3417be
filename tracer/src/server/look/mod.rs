//! Takes a closer look at a server that does not keep up. That may wait for a disk, so it has a thread of its own.

mod ahead;
mod history;
mod milestones;
mod queued;
mod rivals;
mod suspects;
mod usage;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use evidence::{Look, Lsn, Redo, Sizes};
use pg::wait_event::Name;

pub(super) use self::ahead::Ahead;
use self::milestones::Milestones;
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

/// How things stood at the sample that asked for a look.
#[derive(Clone, Copy)]
pub(super) struct Occasion {
    pub position: Option<Position>,
    /// Where the WAL ends, while it streams.
    pub streamed: Option<Lsn>,
    /// Whether the end of the WAL is known, and lies ahead.
    pub has_backlog: bool,
    pub waits_in: Option<Name>,
    /// Whether the title tells of a recovery conflict.
    pub conflict: bool,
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
    sizes: Sizes,
    ahead: Ahead,
    milestones: Milestones,
    meter: Meter,
    suspects: Option<Suspects>,
}

impl Looks {
    pub(super) fn new(
        startup: &Arc<Process>,
        root: &Arc<Root>,
        views: &Arc<[View]>,
        memory: Option<&Memory>,
        major: Option<u32>,
        sizes: Sizes,
    ) -> Self {
        let inspector = Inspector {
            ahead: Ahead::new(Segments::new(root.clone(), sizes), sizes),
            suspects: memory.and_then(|memory| Suspects::new(startup, memory, major)),
            milestones: Milestones::default(),
            meter: Meter::new(views.clone()),
            sizes,
            root: root.clone(),
            startup: startup.clone(),
        };
        Self { inspector: Arc::new(Mutex::new(inspector)), work: Background::default() }
    }

    /// A look that has ended since the last call.
    pub(super) fn finished(&mut self) -> Option<Box<Look>> {
        self.work.finished().flatten().map(Box::new)
    }

    /// Begins another if one is due.
    pub(super) fn ask(&mut self, occasion: Occasion, shortage: Option<Shortage>) {
        if self.work.is_due(EVERY) {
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
        // The WAL of an archive comes one segment at a time.
        let recovering = replayed.filter(|_| redo == Some(Redo::Inconsistent) && occasion.has_backlog);
        let milestones = recovering.map(|from| self.milestones.go_on(from, &mut self.ahead, self.sizes));
        let size_of = |path| Some(rustix::fs::fstat(self.root.handle(path).ok()?).ok()?.st_size as u64);
        Look {
            next_timeline: redoing.and_then(|replayed| history::next_timeline(&self.root, replayed)),
            usage,
            replayed: replayed.map(|replayed| replayed.lsn),
            ahead,
            milestones: milestones.unwrap_or_default(),
            fork: redoing.filter(|_| cut_off).and_then(|replayed| history::fork(&self.root, replayed)),
            free_bytes: self.free_bytes(),
            bounds: Control::read(&self.root).map(|control| control.bounds),
            working_on: (redo == Some(Redo::NotBegun)).then(|| self.working_on()).flatten(),
            fetched_bytes: size_of("pg_wal/RECOVERYXLOG"),
            processes: processes.unwrap_or_default(),
        }
    }

    /// A file system that has no inode left has no room either. Some count none at all.
    fn free_bytes(&self) -> Option<u64> {
        let disk = rustix::fs::fstatvfs(self.root.handle("pg_wal").ok()?).ok()?;
        let has_inodes = disk.f_files == 0 || disk.f_favail > 0;
        (disk.f_blocks > 0).then(|| disk.f_bavail.saturating_mul(disk.f_frsize) * u64::from(has_inodes))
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
