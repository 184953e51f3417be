//! Follows a data directory by its path, whether a server runs in it or not.
//!
//! It keeps nothing open, so that the directory of a server that is down can be unmounted or replaced.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use evidence::{ControlState, Pid, Server};
use pg::control::ControlFile;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::postmaster::Postmaster;
use crate::server::describe::own_host;
use crate::server::files::{self, LockFile};
use crate::server::find::{self, works_in};
use crate::server::process::{self, Process};
use crate::server::{Running, census};

/// A startup process is left alone for this long. It sets itself up meanwhile, and that of a healthy primary is over.
pub(crate) const GRACE: Duration = Duration::from_millis(200);
/// Bounds what is read of a file. The largest is `postgresql.conf`.
const FILE_BYTES: u64 = 1 << 20;
/// How often a directory is looked at where the kernel does not tell of changes.
const POLL_EVERY: Duration = Duration::from_millis(5);

/// As the tracer sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Directory(PathBuf);

impl Directory {
    /// `None` if it is no data directory.
    pub(crate) fn at(path: &Path) -> Option<Self> {
        Some(Self(path.canonicalize().ok()?)).filter(|directory| directory.control().is_some())
    }

    /// That of a running server, if the tracer has a path to it. The user may have `given` one.
    pub(super) fn of(running: &Running, given: Option<&Path>) -> Option<Self> {
        let postmaster = running.postmaster();
        let found = std::iter::once_with(|| find::data_directory_of(postmaster.pid).ok()).flatten();
        let mut paths = given.map(Path::to_owned).into_iter().chain(found);
        Self::at(&paths.find(|path| works_in(postmaster, path))?)
    }

    fn handle(&self) -> Option<OwnedFd> {
        rustix::fs::open(&self.0, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).ok()
    }

    fn text(&self, name: &str) -> Option<String> {
        String::from_utf8(read_in(self.handle()?, name)?).ok()
    }

    pub(crate) fn control(&self) -> Option<ControlState> {
        control_in(self.handle()?).as_ref().map(files::state_of)
    }

    /// What the files show.
    pub(crate) fn server(&self) -> Server {
        let (path, control) = (self.0.to_string_lossy().into_owned(), self.handle().and_then(control_in));
        let major = self.text("PG_VERSION").and_then(|text| text.trim().parse::<u32>().ok());
        let owner_ids = self.0.metadata().ok().map(|it| (it.uid(), it.gid()));
        let owner = |(uid, _)| files::user_name(&std::fs::read_to_string("/etc/passwd").ok()?, uid);
        Server {
            label: Some(path.clone()),
            data_directory: Some(path),
            major,
            version: major.map(|major| major.to_string()),
            system_identifier: control.as_ref().map(|it| it.system_identifier),
            catalog_version: control.as_ref().map(|it| it.catalog_version),
            sizes: control.map(|it| it.sizes).unwrap_or_default(),
            owner: owner_ids.and_then(owner),
            owner_ids,
            cluster_name: self.setting("cluster_name"),
            port: self.setting("port").and_then(|port| port.parse().ok()),
            host: Some(own_host()),
            crash_recovery: !["standby.signal", "recovery.signal"].iter().any(|it| self.0.join(it).exists()),
            ..Server::default()
        }
    }

    fn setting(&self, name: &str) -> Option<String> {
        files::settings(|path| {
            self.text(path.strip_prefix(&format!("{}/", self.0.display())).unwrap_or(path))
        })
        .remove(name)
    }

    /// Where it would stream from, and under which name.
    pub(crate) fn conninfo(&self) -> Option<evidence::Conninfo> {
        crate::sql::public_parts(&self.setting("primary_conninfo")?)
    }

    /// The one that the lock file names. With `search`, it is found in another pid namespace too.
    pub(crate) fn postmaster(&self, search: bool) -> Option<Postmaster> {
        let pid = LockFile::parse(&self.text("postmaster.pid")?).pid?;
        let is_it = |process: &Process| {
            census::has_postgres_name(process) == Some(true)
                && process.identity().is_ok_and(|it| it.inner_pid == pid)
                && works_in(process, &self.0)
        };
        let others = search.then_some(()).into_iter().flat_map(|()| process::all().rev());
        Postmaster::open(Process::open(Pid(pid)).into_iter().chain(others).find(is_it)?).ok()
    }

    /// Whether it is known that no primary runs here, and no startup process.
    pub(crate) fn awaits_replay(&self) -> bool {
        // A lock file may belong to a server that is hidden from us.
        let is_hidden =
            |it: &Process| it.inode("cwd").is_err_and(|it| it.kind() == std::io::ErrorKind::PermissionDenied);
        let sees_all = || {
            rustix::process::geteuid().is_root()
                && census::sees_every_pid()
                && !census::postmasters().iter().any(is_hidden)
        };
        match self.postmaster(true) {
            Some(postmaster) => {
                let remains = postmaster.remains();
                !(remains.has_startup || remains.is_primary() || remains.is_closing_primary())
            }
            None => self.text("postmaster.pid").is_none() || sees_all(),
        }
    }

    /// Gives a new startup process the time to set itself up, or to fail.
    pub(super) fn settle(&self) {
        let age = self.postmaster(true).and_then(|mut postmaster| postmaster.startup_age());
        std::thread::sleep(age.map_or(Duration::ZERO, |age| GRACE.saturating_sub(age)));
    }

    pub(crate) fn changes(&self) -> Changes {
        Changes {
            path: self.0.clone(),
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok(),
        }
    }
}

/// Tells at once when a postmaster writes its lock file, which it does some milliseconds before it starts replay.
pub(crate) struct Changes {
    path: PathBuf,
    inotify: Option<OwnedFd>,
}

impl Changes {
    /// Returns whether the directory changed before the time was up.
    pub(crate) fn wait(&self, most: Duration) -> bool {
        // The path may lead to another directory by now.
        let flags = WatchFlags::CREATE | WatchFlags::MODIFY | WatchFlags::ONLYDIR;
        let Some(inotify) =
            self.inotify.as_ref().filter(|it| inotify::add_watch(it, &self.path, flags).is_ok())
        else {
            std::thread::sleep(most.min(POLL_EVERY));
            return false;
        };
        let _ = poll(&mut [PollFd::new(inotify, PollFlags::IN)], Timespec::try_from(most).ok().as_ref());
        rustix::io::read(inotify, &mut [0; 4096]).is_ok()
    }
}

/// Opens a regular file that the server's user controls, without leaving its folder or blocking.
pub(super) fn open_in(folder: impl AsFd, name: &str) -> Option<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let scope = ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS;
    let file = File::from(rustix::fs::openat2(folder, name, flags, Mode::empty(), scope).ok()?);
    file.metadata().ok()?.is_file().then_some(file)
}

fn read_in(folder: impl AsFd, name: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    open_in(folder, name)?.take(FILE_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
}

pub(super) fn control_in(folder: impl AsFd) -> Option<ControlFile> {
    files::read_control(|path| read_in(&folder, path))
}
