//! Reads the state of a running primary, through its postmaster.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use evidence::{Keeping, Logins, Lsn, Pid, Role, Sample, Server};

use super::buffers::Buffers;
use super::describe::Opened;
use super::look::QueuedWal;
use super::memory::Memory;
use super::outflow::Outflows;
use super::process::{Process, has_exited};
use super::root::Root;
use super::watched::{Family, Listing, Watched};
use super::{DataDirectory, Identity, census, find, missing, mounts};

/// Bounds the first sample's wait for a look at `pg_wal`.
const KEEPING_WITHIN: Duration = Duration::from_millis(500);

/// It lasts until the postmaster exits, or starts anew after a crash.
pub(crate) struct Primary {
    pub(super) postmaster: Arc<Process>,
    pidfd: OwnedFd,
    /// A crash ends this one too. It is gone late in a shutdown.
    checkpointer: Option<(Watched, OwnedFd)>,
    /// The postmaster and the walwriter.
    others: Vec<Watched>,
    flusher: Option<Watched>,
    family: Family,
    root: Arc<Root>,
    server: Server,
    memory: Option<Memory>,
    outflows: io::Result<Outflows>,
    queued: QueuedWal,
    /// A checkpoint is late once the WAL has passed this.
    checkpoint_due: Option<Lsn>,
}

impl Primary {
    pub(super) fn of(postmaster: Process) -> Result<Self> {
        let Opened { pidfd, root, server, program, memory } = Opened::of(&postmaster)?;
        let server = Server { primary: true, crash_recovery: false, has_primary: None, ..server };
        let outflows = program.and_then(|program| {
            Outflows::open(&postmaster, &program, root.clone(), server.major, server.sizes, true)
        });
        let (postmaster, memory) = (Arc::new(postmaster), memory.ok());
        let family =
            Family { views: mounts::views(&postmaster, &root).into(), postmaster: postmaster.clone() };
        let checkpointer = census::checkpointer_of(&postmaster).map(|process| {
            let pidfd = process.pidfd().map_err(|error| find::refusal(process.pid, &error))?;
            anyhow::Ok((family.watch(Role::Checkpointer, process.into(), memory.as_ref()), pidfd))
        });
        let walwriter = census::walwriter_of(&postmaster).map(|it| (Role::Walwriter, it.into()));
        let others = [(Role::Postmaster, postmaster.clone())].into_iter().chain(walwriter);
        Ok(Self {
            checkpointer: checkpointer.transpose()?,
            others: others.map(|(role, process)| family.watch(role, process, memory.as_ref())).collect(),
            flusher: None,
            family,
            queued: QueuedWal::new(root.clone(), server.sizes),
            checkpoint_due: None,
            postmaster,
            pidfd,
            root,
            server,
            memory,
            outflows,
        })
    }

    pub(crate) fn server(&self) -> &Server {
        &self.server
    }

    /// Becomes readable at a crash, and towards the end of a shutdown.
    pub(super) fn pidfd(&self) -> BorrowedFd<'_> {
        self.checkpointer.as_ref().map_or(&self.pidfd, |(_, pidfd)| pidfd).as_fd()
    }

    pub(crate) fn may_have_ended(&self) -> bool {
        has_exited(self.pidfd()) || has_exited(&self.pidfd)
    }

    /// The cause and the remedy, if samples will never have an outflow.
    pub(crate) fn why_unreadable(&self) -> Option<String> {
        self.outflows.as_ref().err().map(missing::why_no_memory)
    }

    pub(crate) fn data_directory(&self) -> DataDirectory {
        let buffers =
            self.memory.as_ref().and_then(|it| Buffers::of(&self.postmaster, it, &self.server, None));
        DataDirectory::new(self.root.clone(), self.server.clone(), buffers)
    }

    /// That of one of the postmaster's children.
    pub(crate) fn child(&self, pid: Pid) -> Option<Identity> {
        let process = Process::open(pid).ok()?;
        (process.stat().ok()?.parent == self.postmaster.pid).then(|| process.identity().ok())?
    }

    /// A sample that has what keeps the WAL, unless the disk is slow.
    pub(crate) fn first_sample(&mut self) -> Sample {
        let began = Instant::now();
        loop {
            let sample = self.sample();
            let is_whole = sample.outflow.as_ref().is_none_or(|it| it.keeping.is_some());
            if is_whole || began.elapsed() >= KEEPING_WITHIN {
                return sample;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Reads nothing from disk on the calling thread.
    pub(crate) fn sample(&mut self) -> Sample {
        let (mut sample, mut listing) = (Sample::default(), Listing::IfStuck);
        if let Ok(outflows) = &mut self.outflows {
            let outflow = outflows.sample();
            if let Some(Keeping { redo, max_wal_bytes, .. }) = &outflow.keeping {
                self.checkpoint_due = redo.map(|redo| Lsn(redo.0.saturating_add(2 * max_wal_bytes)));
            }
            if self.checkpoint_due.is_some_and(|due| outflow.wal_end > Some(due)) {
                listing = Listing::Always;
            }
            let writer = outflow.flush.and_then(|it| it.writer);
            let watch = || {
                Some(self.family.watch(
                    Role::Flusher,
                    Process::open(writer?).ok()?.into(),
                    self.memory.as_ref(),
                ))
            };
            self.flusher = self.flusher.take().filter(|it| Some(it.process.pid) == writer).or_else(watch);
            sample.look = self.queued.follow(&outflow, || outflows.timeline());
            (sample.timeline, sample.outflow) = (outflows.timeline(), Some(outflow.into()));
        }
        let checkpointer = self.checkpointer.as_mut().and_then(|(watched, _)| watched.sample(listing));
        let flusher = self.flusher.as_mut().and_then(|it| it.sample(Listing::Always));
        let others = self.others.iter_mut().filter_map(|it| it.sample(Listing::IfStuck));
        sample.processes = checkpointer.into_iter().chain(others).chain(flusher).collect();
        let is_closing = self.memory.as_ref().is_some_and(|it| it.shutdown.has_begun(&self.root));
        sample.logins = is_closing.then_some(Logins::Closing);
        sample
    }
}
