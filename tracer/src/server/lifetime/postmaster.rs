//! Holds on to a postmaster and to the children that replay needs, so that their ends can be read afterwards.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use evidence::{Killed, Pid, Role};
use pg::Version;
use procfs_core::FromRead;
use procfs_core::process::{Stat, StatFlags};
use rustix::time::{ClockId, clock_gettime};

use super::directory::{control_in, open_in};
use super::remains::Remains;
use crate::server::files::{self, LockFile, field};
use crate::server::memory::Memory;
use crate::server::process::{Process, has_exited, nanos_of_ticks};
use crate::server::program::Program;
use crate::server::{Identity, Running, Target, census, find, title};

/// Bounds the wait for the server's files, whose disk may be starved.
const FILES_WITHIN: Duration = Duration::from_secs(1);

/// A process whose end is of interest.
struct Held {
    process: Process,
    pidfd: OwnedFd,
    identity: Identity,
}

impl Held {
    fn of(process: Process) -> io::Result<Self> {
        let pidfd = process.pidfd()?;
        // This succeeds only if the process still lives, so the pidfd is of the same one.
        Ok(Self { identity: process.identity()?, process, pidfd })
    }

    /// `None` while it lives, and where the kernel does not say.
    fn status(&self) -> Option<ExitStatus> {
        self.unreaped_status().or_else(|| self.reaped_status()).map(ExitStatus::from_raw)
    }

    /// The kernel shows 0 to those who may not know, so that says nothing.
    fn unreaped_status(&self) -> Option<i32> {
        let stat = Stat::from_read(self.process.file("stat").ok()?).ok()?;
        stat.exit_code.filter(|&status| status != 0 && stat.flags & StatFlags::PF_EXITING.bits() != 0)
    }

    /// Linux keeps it from 6.15 on.
    #[expect(unsafe_code, reason = "rustix does not have this ioctl")]
    fn reaped_status(&self) -> Option<i32> {
        const PIDFD_GET_INFO: libc::Ioctl = libc::_IOWR::<[u8; 64]>(0xFF, 11);
        const PIDFD_INFO_EXIT: u64 = 1 << 3;
        // The first version of `pidfd_info` begins with a mask, and ends with the status.
        let mut info = [0; 64];
        info[..8].copy_from_slice(&PIDFD_INFO_EXIT.to_ne_bytes());
        // SAFETY: the request names the size of `info`, and the kernel writes no more.
        let result = unsafe { libc::ioctl(self.pidfd.as_raw_fd(), PIDFD_GET_INFO, info.as_mut_ptr()) };
        let has_status = result == 0 && u64::from_ne_bytes(field(&info, 0)?) & PIDFD_INFO_EXIT != 0;
        field(&info, 60).map(i32::from_ne_bytes).filter(|_| has_status)
    }
}

pub(crate) struct Postmaster {
    own: Held,
    /// The latest of each role.
    children: Vec<(Role, Held)>,
    /// The data directory, and the lock file. That can still be read once the postmaster has removed it.
    files: Arc<(OwnedFd, Option<File>)>,
}

/// What it takes to hear a startup process that has yet to be made.
pub(crate) struct Hearing {
    /// The address of `MyBackendType`, and its value in that process.
    pub startup: (u64, u32),
    /// `primary_conninfo`, which may hold a password.
    pub conninfo: String,
}

impl Postmaster {
    pub(in crate::server) fn open(process: Process) -> io::Result<Self> {
        let folder = process.folder("cwd")?;
        let lock_file = open_in(&folder, "postmaster.pid");
        Ok(Self { own: Held::of(process)?, children: Vec::new(), files: Arc::new((folder, lock_file)) })
    }

    pub(super) fn of(running: &Running) -> io::Result<Self> {
        let mut postmaster = Self::open(running.postmaster().try_clone()?)?;
        if let Running::Recovering(target) = running {
            let startup = Held {
                process: target.process.try_clone()?,
                pidfd: target.pidfd.try_clone()?,
                identity: target.identity,
            };
            postmaster.children.push((Role::Startup, startup));
        }
        postmaster.find_checkpointer();
        Ok(postmaster)
    }

    pub(crate) fn identity(&self) -> Identity {
        self.own.identity
    }

    pub(crate) fn lives(&self) -> bool {
        !has_exited(&self.own.pidfd)
    }

    pub(crate) fn hearing(&self, major: Option<u32>) -> Option<Hearing> {
        let memory = Memory::open(&self.own.process, &Program::of(&self.own.process).ok()?, major).ok()?;
        let startup = (memory.address("MyBackendType")?, Version::of(major?)?.memory.startup_type);
        Some(Hearing { startup, conninfo: memory.text("PrimaryConnInfo")? })
    }

    fn child(&self, role: Role) -> Option<&Held> {
        self.children.iter().find(|(known, _)| *known == role).map(|(_, child)| child)
    }

    fn hold(&mut self, role: Role, process: Option<Process>) {
        if let Some(child) = process.and_then(|process| Held::of(process).ok()) {
            self.children.retain(|(known, _)| *known != role);
            self.children.push((role, child));
        }
    }

    fn running_startup(&self) -> Option<Process> {
        self.own
            .process
            .titled(|cmdline| matches!(title::Role::of(cmdline), Some(title::Role::Startup { .. })))
    }

    /// It stays the same until [`Self::forget_children`], also after its exit.
    pub(crate) fn find_startup(&mut self) -> Option<Identity> {
        if self.startup().is_none() {
            self.hold(Role::Startup, self.running_startup());
        }
        self.startup()
    }

    pub(crate) fn startup(&self) -> Option<Identity> {
        self.child(Role::Startup).map(|startup| startup.identity)
    }

    pub(crate) fn has_lost_startup(&self) -> bool {
        self.child(Role::Startup).is_some_and(|startup| has_exited(&startup.pidfd))
    }

    pub(super) fn startup_age(&mut self) -> Option<Duration> {
        self.find_startup()?;
        let began =
            Duration::from_nanos(nanos_of_ticks(self.child(Role::Startup)?.process.stat().ok()?.began));
        Some(Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?.saturating_sub(began))
    }

    /// Opens its startup process for a trace, if it has one.
    pub(crate) fn target(&mut self) -> Option<anyhow::Result<Target>> {
        self.find_checkpointer();
        find::recovering(&self.own.process)
    }

    /// Opens it in the role that it has, or is about to have.
    pub(crate) fn running(&mut self) -> anyhow::Result<Running> {
        let running = find::running(&self.own.process)?;
        self.children = Self::of(&running).map(|it| it.children).unwrap_or_default();
        Ok(running)
    }

    pub(crate) fn serves(&self) -> bool {
        census::serves(&self.own.process)
    }

    fn find_checkpointer(&mut self) {
        self.hold(Role::Checkpointer, census::checkpointer_of(&self.own.process));
    }

    pub(crate) fn follow_walreceiver(&mut self, process: Identity) {
        if self.child(Role::Walreceiver).is_none_or(|known| known.identity != process) {
            self.hold(Role::Walreceiver, Process::open(process.pid).ok());
        }
    }

    pub(crate) fn forget_children(&mut self) {
        self.children.clear();
    }

    /// The role, and our pid for it, of a child that the postmaster knows by `inner_pid`.
    pub(crate) fn recognise(&self, inner_pid: u32) -> Option<(Role, Pid)> {
        let (role, child) = self.children.iter().find(|(_, child)| child.identity.inner_pid == inner_pid)?;
        Some((*role, child.identity.pid))
    }

    /// What can be read of it now. It waits for a disk only so long.
    pub(crate) fn remains(&self) -> Remains {
        // What is read later must not be older.
        let postmaster_lives = self.lives();
        let (files, (tell, told)) = (self.files.clone(), std::sync::mpsc::channel());
        let read = move || {
            let (folder, lock_file) = &*files;
            let mut bytes = [0; 4096];
            let length = lock_file.as_ref().and_then(|file| file.read_at(&mut bytes, 0).ok());
            let lock_file = LockFile::parse(&String::from_utf8_lossy(&bytes[..length.unwrap_or(0)]));
            let _ = tell.send((lock_file, control_in(folder).as_ref().map(files::state_of)));
        };
        let _ = std::thread::Builder::new().name("remains".to_owned()).spawn(read);
        let (lock_file, control) = told.recv_timeout(FILES_WITHIN).unwrap_or_default();
        let killed = |role, held: &Held| {
            Some(Killed { role: Some(role), pid: held.identity.pid, signal: held.status()?.signal()? as u8 })
        };
        let mut others = self.children.iter().filter(|(role, _)| *role != Role::Startup);
        Remains {
            startup: self.child(Role::Startup).and_then(Held::status),
            postmaster: self.own.status(),
            postmaster_lives,
            has_startup: postmaster_lives && self.running_startup().is_some(),
            killed: killed(Role::Postmaster, &self.own)
                .or_else(|| others.find_map(|(role, child)| killed(*role, child))),
            lock_file,
            control,
        }
    }
}
