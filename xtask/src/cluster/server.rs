//! One server of a pair: its life, its settings, its processes and its disk.

use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::fs::{Advice, fadvise};
use rustix::process::{Pid, Signal, kill_process};

use super::cgroup::{Cgroup, Quota, Reads};
use super::site::Site;
use super::{PATIENCE, Session, Settings};
use crate::process::{Run, wait_for};

/// PostgreSQL's shutdown modes. After `Immediate`, the next start is a crash recovery.
#[derive(Clone, Copy, Debug)]
pub enum Shutdown {
    Fast,
    Immediate,
}

/// Process ids are those of our pid namespace, even if the server has its own.
pub struct Server {
    site: Arc<Site>,
    data: PathBuf,
    port: u16,
}

impl Server {
    pub(super) fn new(site: &Arc<Site>, name: &str, port: u16) -> Self {
        Self { site: Arc::clone(site), data: site.root.join(name), port }
    }

    /// The data directory.
    pub fn data(&self) -> &Path {
        &self.data
    }

    /// The number in the name of the server's socket. Nothing listens on TCP.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// A connection string for the superuser.
    pub fn dsn(&self) -> String {
        format!("host={} port={} user=postgres dbname=postgres", self.site.root.display(), self.port)
    }

    pub fn major(&self) -> Result<u32> {
        Ok(fs::read_to_string(self.data.join("PG_VERSION"))?.trim().parse()?)
    }

    /// All that the server has logged.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.data.with_extension("log")).unwrap_or_default()).into_owned()
    }

    /// One of PostgreSQL's client programs, set to connect to this server.
    pub fn client(&self, program: &str) -> Command {
        let mut command = self.site.command(program);
        command.env("PGHOST", &self.site.root).env("PGPORT", self.port.to_string()).env("PGUSER", "postgres");
        command
    }

    fn psql(&self, database: &str) -> Command {
        let mut psql = self.client("psql");
        psql.args(["-XAtq", "--set=ON_ERROR_STOP=1"])
            .env("PGDATABASE", database)
            .env("PGCLIENTENCODING", "UTF8");
        psql
    }

    /// Runs a statement, and returns its rows: one a line, with `|` between the columns.
    pub fn sql(&self, statement: &str) -> Result<String> {
        self.script(&[statement])
    }

    /// Runs statements on one connection, each in its own transaction.
    pub fn script(&self, statements: &[&str]) -> Result<String> {
        self.script_in("postgres", statements)
    }

    pub fn script_in(&self, database: &str, statements: &[&str]) -> Result<String> {
        self.psql(database).args(statements.iter().flat_map(|statement| ["-c", statement])).text()
    }

    pub fn session(&self) -> Result<Session> {
        Session::open(self.psql("postgres"))
    }

    /// Waits until an SQL expression is true. It polls: one long statement would hold a snapshot and block replay.
    pub fn wait_until(&self, condition: &str) -> Result<()> {
        let mut session = self.session()?;
        wait_for(condition, PATIENCE, || Ok(session.sql(&format!("select {condition}"))? == "t"))
    }

    /// Appends to `postgresql.auto.conf`, for the next start or [`Self::reload`].
    pub fn configure(&self, settings: Settings) -> Result<()> {
        let mut file = OpenOptions::new().append(true).open(self.data.join("postgresql.auto.conf"))?;
        for (name, value) in settings {
            let value = value.replace('\\', r"\\").replace('\'', "''").replace('\n', r"\n");
            file.write_all(format!("{name} = '{value}'\n").as_bytes())?;
        }
        Ok(())
    }

    /// Has the server read its settings again. It takes no SQL, and does not wait.
    pub fn reload(&self) -> Result<()> {
        signal(self.postmaster_pid()?, Signal::HUP)
    }

    /// Starts the server, and waits until it takes connections.
    pub fn start(&self) -> Result<()> {
        self.start_under(&[])
    }

    /// Like [`Self::start`], under a command that runs its further arguments, such as `unshare --pid --fork`.
    /// The wrapper runs as we do.
    pub fn start_under(&self, wrapper: &[&str]) -> Result<()> {
        self.launch(wrapper, &["ready", "standby"])
    }

    /// Starts the server without waiting for recovery.
    pub fn spawn(&self) -> Result<()> {
        self.launch(&[], &["starting", "ready", "standby"])
    }

    fn launch(&self, wrapper: &[&str], awaited: &[&str]) -> Result<()> {
        ensure!(self.processes().is_empty(), "{} is already running", self.data.display());
        let pid_file = self.data.join("postmaster.pid");
        let _ = fs::remove_file(&pid_file);
        let procs = self.cgroup().map(|folder| folder.join("cgroup.procs").to_string_lossy().into_owned());
        let mut words = Vec::new();
        if let Ok(procs) = &procs {
            words.extend(["sh", "-c", r#"echo $$ >"$0" && exec "$@""#, procs]);
        }
        words.extend(wrapper);
        let log = OpenOptions::new().create(true).append(true).open(self.data.with_extension("log"))?;
        let mut command = self.site.wrapped(&words, "postgres");
        command.arg("-D").arg(&self.data).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let mut child = command.process_group(0).spawn()?;
        let started = wait_for("the server to start", PATIENCE, || {
            ensure!(child.try_wait()?.is_none(), "{} did not start:\n{}", self.data.display(), self.log());
            let lines = fs::read_to_string(&pid_file).unwrap_or_default();
            Ok(lines.lines().nth(7).is_some_and(|status| awaited.contains(&status.trim())))
        });
        self.site.adopt(child);
        started
    }

    /// Stops the server if it runs, and waits until all its processes are gone.
    pub fn stop(&self, mode: Shutdown) -> Result<()> {
        if let Ok(pid) = self.postmaster_pid() {
            signal(pid, if matches!(mode, Shutdown::Fast) { Signal::INT } else { Signal::QUIT })?;
        }
        wait_for("the server to stop", PATIENCE, || Ok(self.processes().is_empty()))
    }

    pub fn postmaster_pid(&self) -> Result<u32> {
        let processes = self.processes();
        let is_first = |pid: &&u32| parent_of(**pid).is_some_and(|parent| !processes.contains(&parent));
        processes.iter().find(is_first).copied().with_context(|| format!("{} is down", self.data.display()))
    }

    /// Waits for the startup process, if need be.
    pub fn startup_pid(&self) -> Result<u32> {
        self.pid_of("startup")
    }

    /// Waits for the walreceiver, if need be.
    pub fn walreceiver_pid(&self) -> Result<u32> {
        self.pid_of("walreceiver")
    }

    /// Waits for a process with this word in its title, such as `checkpointer`.
    pub fn pid_of(&self, kind: &str) -> Result<u32> {
        let has_title = |pid: &u32| {
            let title = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            title.starts_with("postgres: ") && title.split([' ', '\0']).any(|word| word == kind)
        };
        let mut found = None;
        wait_for(&format!("a {kind} process"), 60, || {
            found = self.processes().into_iter().find(has_title);
            Ok(found.is_some())
        })?;
        found.context("no such process")
    }

    /// The startup process's wait event in `pg_stat_activity`, or nothing while it runs.
    pub fn startup_wait_event(&self) -> Result<String> {
        self.sql("select wait_event from pg_stat_activity where backend_type = 'startup'")
    }

    /// The processes that work in the data directory. Their pid files and SQL may speak of another namespace.
    fn processes(&self) -> Vec<u32> {
        let identity = |path: &Path| fs::metadata(path).ok().map(|folder| (folder.dev(), folder.ino()));
        let Some(data) = identity(&self.data) else { return Vec::new() };
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let ours = entries.filter(|entry| identity(&entry.path().join("cwd")) == Some(data));
        ours.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    /// Drops the server's relation files from the page cache.
    pub fn evict(&self) -> Result<()> {
        ["base", "pg_tblspc"].into_iter().try_for_each(|folder| evict(&self.data.join(folder)))
    }

    /// The same for its WAL.
    pub fn evict_wal(&self) -> Result<()> {
        evict(&self.data.join("pg_wal"))
    }

    /// The folder of the cgroup that counts and caps the server's reads. Only the standby has one.
    pub fn cgroup(&self) -> Result<&Path> {
        Ok(&self.io_cgroup()?.folder)
    }

    /// Caps the server's reads a second, or lifts the cap.
    pub fn limit_read_iops(&self, iops: Option<u32>) -> Result<()> {
        self.io_cgroup()?.limit_read_iops(iops)
    }

    /// Limits the running server. Only the memory that it takes from now on counts.
    pub fn impose(&self, quota: Quota) -> Result<()> {
        let procs = self.io_cgroup()?.impose(quota)?.join("cgroup.procs");
        // A process may have gone.
        self.processes().iter().for_each(|pid| drop(fs::write(&procs, pid.to_string())));
        Ok(())
    }

    /// What the whole server has read from its disk so far.
    pub fn reads(&self) -> Result<Reads> {
        self.io_cgroup()?.reads()
    }

    fn io_cgroup(&self) -> Result<&Cgroup> {
        ensure!(self.data.ends_with("standby"), "only the standby has a cgroup");
        self.site.cgroup.as_ref().map_err(|error| anyhow!("the standby has no I/O cgroup: {error:#}"))
    }
}

fn signal(pid: u32, signal: Signal) -> Result<()> {
    Ok(kill_process(Pid::from_raw(pid.try_into()?).context("0 is no pid")?, signal)?)
}

fn parent_of(pid: u32) -> Option<u32> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}

fn evict(path: &Path) -> Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| evict(&entry?.path()));
    }
    // A running server may remove a file at any time.
    if let Ok(file) = File::open(path) {
        file.sync_data()?;
        fadvise(&file, 0, None, Advice::DontNeed)?;
    }
    Ok(())
}
