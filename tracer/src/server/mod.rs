//! Finds a server and inspects it from outside: no SQL, no write, no signal, no ptrace attach.

mod background;
mod buffers;
mod census;
mod cgroup;
mod connection;
mod counters;
mod describe;
mod ease;
mod files;
mod find;
mod freezer;
mod holds;
mod lifetime;
mod limits;
mod local;
mod look;
mod manager;
mod memory;
mod messages;
mod missing;
mod mounts;
mod neighbours;
mod open_file;
mod outflow;
mod primary;
mod process;
mod program;
mod quotas;
mod reading;
mod receiver;
mod roles;
mod root;
mod sample;
mod segments;
mod sessions;
mod storage;
#[cfg(test)]
mod tests;
mod watched;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use counters::Cpu;
use describe::Opened;
use ease::Progress;
use evidence::{Object, Pid, Server, Settings, Setup, Storage, WaitEvent};
use judge::predict::Standby;
use look::Looks;
use memory::Memory;
use outflow::Outflows;
use pg::DIRECT_IO_SINCE;
use pg::title;
use process::Process;
use roles::Roles;
use root::Root;
use segments::LocalEnd;
use storage::Survey;
use watched::Family;

pub(crate) use buffers::Buffers;
pub(crate) use census::{Marker, markers};
pub(crate) use ease::Ease;
pub(crate) use find::{Choice, PRIVILEGES, Running, all, data_directory_of, find};
pub(crate) use lifetime::*;
pub(crate) use local::*;
pub(crate) use messages::Catalogs;
pub(crate) use primary::Primary;
pub(crate) use process::has_exited;
pub(crate) use segments::Segments;
pub(crate) use storage::has_large_folios;

/// A process, as the probes recognise it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    pub pid: Pid,
    /// The pid in the process's own namespace.
    pub inner_pid: u32,
    /// Of `/proc/PID/ns/pid`, as `stat` gives them.
    pub namespace_device: u64,
    pub namespace_inode: u64,
}

impl Identity {
    /// The tracer's own.
    pub(crate) fn own() -> io::Result<Self> {
        Process::own()?.identity()
    }
}

/// A startup process and its server.
pub(crate) struct Target {
    process: Arc<Process>,
    postmaster: Arc<Process>,
    pidfd: OwnedFd,
    identity: Identity,
    root: Arc<Root>,
    server: Server,
    memory: io::Result<Memory>,
    /// The address of the state of recovery, in shared memory.
    recovery: Option<u64>,
    title: File,
    cpu: Cpu,
    /// Whether the kernel counts each task's reads.
    io_accounting: bool,
    /// The task's own counts. Those of the process include its children's.
    io: Option<File>,
    survey: Survey,
    local_end: LocalEnd,
    roles: Roles,
    looks: Looks,
    limits: limits::Limits,
    /// `None` in crash recovery, where nothing may connect or be archived yet.
    outflows: Option<Outflows>,
    progress: Progress,
    /// As of the last sample.
    pub ease: Ease,
}

impl Target {
    #[cfg(all(test, feature = "live-tests"))]
    pub(crate) fn open(startup: Pid) -> Result<Self> {
        Self::of(find::open(startup)?)
    }

    fn of(process: Process) -> Result<Self> {
        let pid = process.pid;
        let refusal = |error: io::Error| find::refusal(pid, &error);
        let Opened { pidfd, root, server, program, memory } = Opened::of(&process)?;
        let major = server.major;
        let (postmaster, process) = (Arc::new(process.parent().map_err(refusal)?), Arc::new(process));
        let family = Family { postmaster: postmaster.clone(), views: mounts::views(&process, &root).into() };
        let outflows = program.ok().filter(|_| !server.crash_recovery).and_then(|program| {
            Outflows::open(&postmaster, &program, root.clone(), major, server.sizes, false).ok()
        });
        Ok(Self {
            outflows,
            looks: Looks::new(&process, &root, &family.views, memory.as_ref().ok(), &server),
            limits: limits::Limits::default(),
            roles: Roles::new(process.clone(), family, memory.as_ref().ok(), major),
            progress: Progress::default(),
            ease: Ease::Strained,
            io: process.file(&format!("task/{pid}/io")).ok(),
            postmaster,
            pidfd,
            identity: process.identity().map_err(refusal)?,
            server,
            recovery: memory.as_ref().ok().and_then(Memory::find_recovery),
            memory,
            title: process.file("cmdline").map_err(refusal)?,
            cpu: Cpu::of(&process),
            io_accounting: process.inode("io").is_ok(),
            survey: Survey::take(&process, &root),
            local_end: LocalEnd::default(),
            root,
            process,
        })
    }

    pub(crate) fn server(&self) -> &Server {
        &self.server
    }

    pub(crate) fn identity(&self) -> Identity {
        self.identity
    }

    /// Becomes readable when the startup process exits.
    pub(crate) fn pidfd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }

    /// Whether the startup process has exited, or is about to.
    pub(crate) fn is_gone(&self) -> bool {
        has_exited(self.pidfd()) || self.memory().is_some_and(Memory::is_gone)
    }

    fn memory(&self) -> Option<&Memory> {
        self.memory.as_ref().ok()
    }

    /// As the startup process holds them now. All are `None` once it has exited.
    pub(crate) fn settings(&self) -> Settings {
        self.memory().map(Memory::settings).unwrap_or_default()
    }

    /// Likewise.
    pub(crate) fn setup(&self) -> Setup {
        self.memory().map(|it| Setup { low_settings: self.limits.low(it), ..it.setup() }).unwrap_or_default()
    }

    /// The standby as the model of `assess` takes it, with at most so many bytes of buffers and of page cache.
    pub(crate) fn model(&self, buffer_bytes: u64, page_cache_bytes: u64) -> Option<Standby> {
        let (usual, settings) = (Standby::new(self.server.major?, self.server.sizes), self.settings());
        let most_buffers = (buffer_bytes / u64::from(usual.sizes.block_bytes)) as u32;
        let buffers = self.memory().and_then(|it| it.integer("NBuffers"));
        let storage = self.survey.volumes.first().map(|volume| &volume.storage);
        Some(Standby {
            shared_buffers: buffers.unwrap_or(usual.shared_buffers).clamp(16, most_buffers),
            maintenance_io_concurrency: (settings.maintenance_io_concurrency.filter(|it| *it > 0))
                .map_or(usual.maintenance_io_concurrency, |it| it.min(1000)),
            wal_decode_buffer_size: (settings.wal_decode_buffer_size)
                .map_or(usual.wal_decode_buffer_size, |it| it.clamp(64 << 10, 16 << 20)),
            readahead_bytes: storage.and_then(|it| it.readahead_bytes).unwrap_or(usual.readahead_bytes),
            large_folios: storage.is_some_and(|it| it.large_folios),
            page_cache_bytes: Some(page_cache_bytes),
            ..usual
        })
    }

    /// Whether it is known not to use direct I/O, which came in PostgreSQL 16 and takes a restart.
    pub(crate) fn reads_through_cache(&self) -> bool {
        self.settings().direct_io == Some(false)
            || self.server.major.is_some_and(|major| major < DIRECT_IO_SINCE)
    }

    /// Where the process keeps its wait event. That moves to shared memory just after the process starts.
    pub(crate) fn wait_event_address(&self) -> Option<u64> {
        self.memory()?.wait_event_address()
    }

    pub(crate) fn wait_event(&self) -> WaitEvent {
        self.memory().and_then(Memory::wait_event).unwrap_or_default()
    }

    /// The system call that the process sleeps in: its number on this architecture, and its first arguments.
    pub(crate) fn blocked_in(&self) -> Option<(u16, [u64; 4])> {
        self.roles.startup.call()?
    }

    /// As of the last sample.
    pub(crate) fn walreceiver(&self) -> Option<Identity> {
        self.roles.receiver.running.as_ref().map(|running| running.identity)
    }

    /// Looks anew at the data directory and each tablespace.
    pub(crate) fn storage(&mut self) -> Vec<Storage> {
        // What is left of a process that has exited shows neither mounts nor limits.
        let survey = Survey::take(&self.process, &self.root);
        if self.process.inode("root").is_ok() {
            self.survey = survey;
        }
        self.survey.volumes.iter().map(|volume| volume.storage.clone()).collect()
    }

    /// Whether reads of an object show in the task's `read_bytes`, as of the last [`Self::storage`].
    #[inline]
    pub(crate) fn sees_disk_reads(&self, object: Object) -> bool {
        let volume = |tablespace| self.survey.volumes.iter().find(|it| it.storage.tablespace == tablespace);
        self.io_accounting
            && Storage::of(object).into_iter().find_map(volume).is_some_and(|volume| volume.charged)
    }

    /// The open files, but for those in a tablespace that cannot be told.
    pub(crate) fn descriptors(&self) -> Option<Vec<(i32, evidence::File)>> {
        let with_path = |(oid, folder)| Some((oid, root::path_of(&folder).ok()?));
        let folders = Vec::from_iter(self.root.tablespaces().filter_map(with_path));
        let oid_at = |path: &str| folders.iter().find(|it| it.1.to_string_lossy() == path).map(|it| it.0);
        let file = |path: &Path| evidence::File::at(&path.to_string_lossy(), oid_at);
        Some(self.process.descriptors().ok()?.iter().filter_map(|(fd, at)| Some((*fd, file(at)?))).collect())
    }

    pub(crate) fn segments(&self) -> Segments {
        Segments::new(self.root.clone(), self.server.sizes)
    }
}
