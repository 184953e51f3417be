//! Finds the server that the user means, or says why there is none and what to do.

use std::fmt::Write;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use evidence::{Pid, Server};

use super::census::{self, startup_processes};
use super::process::Process;
use super::program::Program;
use super::root::{Root, inode_of};
use super::{DataDirectory, Postmaster, Primary, Target, mounts};

/// The remedy for a process that may not be inspected.
pub(crate) const PRIVILEGES: &str = "run with sudo, or with CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH";

/// Bounds the wait for a server that is between two roles.
const CHANGE_WITHIN: Duration = Duration::from_secs(1);

/// A server in one of its roles.
pub(crate) enum Running {
    Recovering(Box<Target>),
    Primary(Box<Primary>),
}

impl Running {
    pub(crate) fn server(&self) -> &Server {
        match self {
            Self::Recovering(target) => target.server(),
            Self::Primary(primary) => primary.server(),
        }
    }

    /// Becomes readable when that role ends.
    pub(crate) fn pidfd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Recovering(target) => target.pidfd(),
            Self::Primary(primary) => primary.pidfd(),
        }
    }

    pub(crate) fn data_directory(&self) -> DataDirectory {
        match self {
            Self::Recovering(target) => target.data_directory(),
            Self::Primary(primary) => primary.data_directory(),
        }
    }

    pub(super) fn postmaster(&self) -> &Process {
        match self {
            Self::Recovering(target) => &target.postmaster,
            Self::Primary(primary) => &primary.postmaster,
        }
    }
}

impl From<Target> for Running {
    fn from(target: Target) -> Self {
        Self::Recovering(target.into())
    }
}

/// How the user names a server.
#[derive(Clone, Debug)]
pub(crate) enum Choice {
    /// The postmaster, or any of its children.
    Pid(Pid),
    /// As the tracer or the server sees it, or the folder with the server's configuration.
    DataDirectory(PathBuf),
    /// The only one in recovery, or else the only primary.
    Any,
}

impl Choice {
    /// Whether a process is known to be in another data directory than the one chosen.
    pub(crate) fn excludes(&self, pid: Pid) -> bool {
        let (Self::DataDirectory(path), Ok(postmaster)) = (self, open(pid).and_then(postmaster_of)) else {
            return false;
        };
        let is_readable = Root::of(&postmaster).and_then(|root| root.handle("global")).is_ok();
        is_readable && !works_in(&postmaster, path) && !calls_it(&postmaster, path)
    }
}

pub(crate) fn find(choice: &Choice) -> Result<Running> {
    match choice {
        Choice::Pid(pid) => {
            let process = open(*pid)?;
            if census::is_startup(&process) == Some(true) {
                return Target::of(process).map(Running::from);
            }
            running(&postmaster_of(process)?)
        }
        Choice::DataDirectory(path) => running(&postmaster_in(path)?),
        Choice::Any => match startup_processes() {
            none if none.is_empty() => {
                only(&Vec::from_iter(census::postmasters().iter().map(|it| it.pid)), "run here")
            }
            startups => only(&startups, "are in recovery"),
        },
    }
}

/// A path by which [`Choice::DataDirectory`] finds the server of `pid`, also after a restart. It is as the tracer
/// sees it where possible, because containers tend to use the same path.
pub(crate) fn data_directory_of(pid: Pid) -> Result<PathBuf> {
    let postmaster = postmaster_of(open(pid)?)?;
    let root = Root::of(&postmaster).map_err(|error| refusal(pid, &error))?;
    let through_our_mounts = || {
        let theirs = mounts::of(&postmaster);
        let mount = mounts::holding(&theirs, &root.handle(".").ok()?)?;
        let within = mount.root.join(root.directory.strip_prefix(&mount.point).ok()?);
        let ours = mounts::of(&Process::own().ok()?).into_iter().filter(|ours| ours.device == mount.device);
        ours.filter_map(|ours| ours.shows(&within)).find(|path| works_in(&postmaster, path))
    };
    let linked = postmaster.link("cwd").ok().filter(|path| works_in(&postmaster, path));
    Ok(linked.or_else(through_our_mounts).unwrap_or(root.directory))
}

/// The postmaster and the label of each server on this host.
pub(crate) fn all() -> Result<Vec<(Pid, String)>> {
    let label = |it: &Process| super::describe::Opened::of(it).ok().and_then(|it| it.server.label);
    let all = Vec::from_iter(
        census::postmasters().iter().map(|it| (it.pid, label(it).unwrap_or(format!("pid {}", it.pid)))),
    );
    anyhow::ensure!(
        !all.is_empty(),
        "no PostgreSQL server runs here: name the nodes of the cluster{}",
        unless_hidden()
    );
    Ok(all)
}

pub(super) fn open(pid: Pid) -> Result<Process> {
    Process::open(pid).map_err(|error| refusal(pid, &error))
}

/// Explains a failure to read a process's folder in `/proc`.
pub(super) fn refusal(pid: Pid, error: &io::Error) -> anyhow::Error {
    if error.kind() == io::ErrorKind::PermissionDenied {
        anyhow!("no permission to inspect process {pid}: {PRIVILEGES}")
    } else if error.kind() == io::ErrorKind::NotFound || error.raw_os_error() == Some(libc::ESRCH) {
        anyhow!("no process has pid {pid}: leave out --pid to find the server by itself{}", unless_hidden())
    } else {
        anyhow!("cannot inspect process {pid}: {error}")
    }
}

/// `/proc` can be mounted so that it hides other users' processes.
fn unless_hidden() -> &'static str {
    if rustix::process::geteuid().is_root() { "" } else { ", and run with sudo" }
}

/// `state` is what the servers of these processes have in common.
pub(super) fn only(pids: &[Pid], state: &str) -> Result<Running> {
    match pids {
        [] => bail!(
            "no PostgreSQL server runs here: run this on the server's host, or in a container that shares its pid \
             namespace{}",
            unless_hidden()
        ),
        [pid] => find(&Choice::Pid(*pid)),
        _ => Err(several(&format!("several servers {state}"), pids)),
    }
}

fn several(problem: &str, pids: &[Pid]) -> anyhow::Error {
    let mut message = format!("{problem}; pick one:");
    for &pid in pids {
        let process = Process::open(pid).ok();
        let version = process.as_ref().and_then(|process| Program::of(process).ok()?.version());
        let version = version.map(|version| format!(" {version}")).unwrap_or_default();
        let directory = process.as_ref().map(place).unwrap_or_default();
        let _ = write!(message, "\n  sudo fadvise-trace --pid {pid}  # PostgreSQL{version}{directory}");
    }
    anyhow!(message)
}

/// ` in DIRECTORY`, if that can be read.
fn place(process: &Process) -> String {
    process.inner_link("cwd").map(|directory| format!(" in {}", shown(&directory))).unwrap_or_default()
}

fn shown(path: &Path) -> String {
    path.to_string_lossy().escape_debug().to_string()
}

fn postmaster_of(process: Process) -> Result<Process> {
    if let Some(postmaster) = census::postmaster_above(&process) {
        return Ok(postmaster);
    }
    let name = process.stat().map_err(|error| refusal(process.pid, &error))?.comm;
    if process.children().any(|child| census::postmaster_above(&child).is_some()) {
        return Ok(process);
    }
    bail!(
        "process {} ({}) is not part of a running PostgreSQL server: give the pid of a postmaster or \
         one of its children, or leave out --pid",
        process.pid,
        name.escape_debug()
    )
}

pub(super) fn recovering(postmaster: &Process) -> Option<Result<Target>> {
    postmaster.children().find(|child| census::is_startup(child) == Some(true)).map(Target::of)
}

pub(super) fn running(postmaster: &Process) -> Result<Running> {
    let (began, own) = (Instant::now(), || postmaster.try_clone().map_err(|it| refusal(postmaster.pid, &it)));
    loop {
        let serves = census::serves(postmaster);
        if !serves && let Some(target) = recovering(postmaster) {
            return target.map(Running::from);
        }
        if serves || Postmaster::open(own()?).is_ok_and(|it| it.remains().is_closing_primary()) {
            return Ok(Running::Primary(Primary::of(own()?)?.into()));
        }
        if began.elapsed() >= CHANGE_WITHIN || postmaster.stat().is_err() {
            bail!(
                "the server{} (pid {}) is starting or stopping: try again, or give -D to wait for it",
                place(postmaster),
                postmaster.pid
            );
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn postmaster_in(path: &Path) -> Result<Process> {
    let (mut found, others): (Vec<_>, Vec<_>) =
        census::postmasters().into_iter().partition(|postmaster| works_in(postmaster, path));
    let refused = others.iter().find_map(|other| {
        let error =
            other.inode("cwd").err().filter(|error| error.kind() == io::ErrorKind::PermissionDenied)?;
        Some(refusal(other.pid, &error))
    });
    if found.is_empty() {
        found.extend(others.into_iter().filter(|other| calls_it(other, path)));
    }
    if found.len() > 1 {
        let pids: Vec<Pid> = found.iter().map(|postmaster| postmaster.pid).collect();
        return Err(several(&format!("several servers use the path {}", shown(path)), &pids));
    }
    found.pop().ok_or_else(|| {
        refused.unwrap_or_else(|| {
            if path
                .join("PG_VERSION")
                .metadata()
                .is_err_and(|it| it.kind() == io::ErrorKind::PermissionDenied)
            {
                anyhow!("no permission to look at {}: {PRIVILEGES}", shown(path))
            } else if ["PG_VERSION", "postgresql.conf"].iter().any(|name| path.join(name).exists()) {
                anyhow!("the server in {} is not running, or cannot be seen from this pid namespace: start it, or run \
                     this on its host", shown(path))
            } else {
                anyhow!(
                    "{} is not the data directory of a running server: check the path, or leave out -D{}",
                    shown(path),
                    unless_hidden()
                )
            }
        })
    })
}

/// Whether `path`, as the tracer sees it, is the server's data directory.
pub(super) fn works_in(postmaster: &Process, path: &Path) -> bool {
    std::fs::metadata(path)
        .is_ok_and(|folder| postmaster.inode("cwd").ok() == Some((folder.dev(), folder.ino())))
}

/// Whether `path`, as the server sees it, is its data directory or the folder of its configuration.
fn calls_it(postmaster: &Process, path: &Path) -> bool {
    let (Ok(root), Ok(path)) = (Root::of(postmaster), std::path::absolute(path)) else { return false };
    let inode = |path: &Path| inode_of(&root.handle(path).ok()?).ok();
    let Some(wanted) = inode(&path) else { return false };
    let cmdline = postmaster.text("cmdline").unwrap_or_default();
    configuration_folders(&cmdline).chain([Path::new(".")]).any(|folder| inode(folder) == Some(wanted))
}

/// The folders that a postmaster's command line names with `-D` or `config_file`.
pub(super) fn configuration_folders(cmdline: &str) -> impl Iterator<Item = &Path> {
    let arguments = cmdline.split('\0');
    let folders = arguments.clone().zip(arguments.skip(1)).filter_map(|(previous, argument)| match argument
        .split_once("config_file=")
        .or_else(|| argument.split_once("config-file="))
    {
        Some((_, file)) => Path::new(file).parent(),
        None => argument.strip_prefix("-D").or((previous == "-D").then_some(argument)).map(Path::new),
    });
    folders.filter(|folder| folder.is_absolute())
}
