//! Takes a closer look at a server that does not keep up. That may wait for a disk, so it has a thread of its own.

mod ahead;
mod history;
mod survey;
mod suspects;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use evidence::{Look, Lsn, Redo, Sizes};
use pg::wait_event::Name;

use self::ahead::Ahead;
use self::survey::Survey;
use self::suspects::Suspects;
use super::files::Control;
use super::memory::{Memory, Position};
use super::process::Process;
use super::root::Root;
use super::segments::Segments;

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

pub(super) struct Looker {
    idle: Option<Scout>,
    busy: Option<JoinHandle<(Scout, Look)>>,
    began: Option<Instant>,
}

struct Scout {
    startup: Process,
    root: Arc<Root>,
    sizes: Sizes,
    ahead: Ahead,
    survey: Survey,
    suspects: Option<Suspects>,
}

impl Looker {
    pub(super) fn new(
        startup: &Process,
        root: &Arc<Root>,
        memory: Option<&Memory>,
        major: Option<u32>,
        sizes: Sizes,
    ) -> Self {
        let scout = startup.try_clone().ok().map(|startup| Scout {
            ahead: Ahead::new(Segments::new(root.clone(), sizes), sizes),
            suspects: memory.and_then(|memory| Suspects::new(&startup, memory, major)),
            survey: Survey::default(),
            sizes,
            root: root.clone(),
            startup,
        });
        Self { idle: scout, busy: None, began: None }
    }

    /// Gives a look that has ended since the last call. With an occasion, it begins another if one is due.
    pub(super) fn turn(&mut self, occasion: Option<Occasion>) -> Option<Box<Look>> {
        let ended = self.busy.take_if(|busy| busy.is_finished()).and_then(|busy| busy.join().ok());
        let (scout, look) = ended.unzip();
        self.idle = self.idle.take().or(scout);
        if let Some(occasion) = occasion.filter(|_| self.began.is_none_or(|at| at.elapsed() >= EVERY))
            && let Some(mut scout) = self.idle.take()
        {
            self.began = Some(Instant::now());
            let work = move || {
                let look = scout.look(occasion);
                (scout, look)
            };
            self.busy = std::thread::Builder::new().name("look".to_owned()).spawn(work).ok();
        }
        look.map(Box::new)
    }
}

impl Scout {
    fn look(&mut self, occasion: Occasion) -> Look {
        let (redo, replayed) = occasion.position.map(|it| (it.redo, it.replayed)).unzip();
        let (replayed, cut_off) = (replayed.flatten(), occasion.streamed.is_none());
        let redoing = replayed.filter(|_| redo != Some(Redo::Done));
        let ahead = redoing.map(|from| self.ahead.look(from, occasion.streamed)).unwrap_or_default();
        let processes = self.suspects.as_mut().map(|suspects| suspects.find(occasion, ahead.database));
        // The WAL of an archive comes one segment at a time.
        let recovering = replayed.filter(|_| redo == Some(Redo::Inconsistent) && occasion.has_backlog);
        let milestones = recovering.map(|from| self.survey.go_on(from, &mut self.ahead, self.sizes));
        let size_of = |path| Some(rustix::fs::fstat(self.root.handle(path).ok()?).ok()?.st_size as u64);
        Look {
            next_timeline: None,
            usage: None,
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
