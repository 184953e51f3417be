//! A throwaway PostgreSQL primary and standby on private Unix sockets, with ground truth on their replay.
//!
//! ```no_run
//! # fn main() -> anyhow::Result<()> {
//! let pair = xtask::cluster::Pair::new(xtask::tools::postgres(xtask::versions::USUAL)?)?;
//! pair.primary.sql("create table t as select generate_series(1, 1000) as n")?;
//! pair.clone_standby(&[("recovery_prefetch", "on")])?;
//! let backlog = pair.queue(|| pair.primary.script(&["checkpoint", "update t set n = n + 1"]))?;
//! pair.standby.evict()?;
//! let truth = pair.replay(&backlog)?;
//! # Ok(()) }
//! ```

mod cgroup;
mod confinement;
mod link;
mod server;
mod session;
mod site;
mod template;
mod truth;

use std::ffi::OsStr;
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::{env, fs};

use anyhow::Result;

pub use self::cgroup::{Quota, Reads};
pub use self::confinement::Confinement;
pub use self::link::Link;
pub use self::server::{Server, Shutdown};
pub use self::session::Session;
use self::site::Site;
pub use self::template::FOLDER_VARIABLE as TEMPLATES_VARIABLE;
use self::template::Template;
pub use self::truth::{Counters, Meter, Truth};
use crate::process::{Run, wait_for};

/// Bounds every wait for a server, in seconds: long enough for a loaded machine, and no test hangs for good.
const PATIENCE: u64 = 600;

const INITDB: [&str; 5] =
    ["--username=postgres", "--auth=trust", "--no-sync", "--locale=C", "--encoding=UTF8"];

/// Server settings, as names and unquoted values.
pub type Settings<'a> = &'a [(&'a str, &'a str)];

/// How to make a [`Pair`].
#[derive(Clone, Debug)]
pub struct Options {
    bin: PathBuf,
    parent: PathBuf,
    initdb: Vec<String>,
    settings: Vec<(String, String)>,
}

impl Options {
    /// `bin` is the folder of the server programs.
    pub fn new(bin: impl Into<PathBuf>) -> Self {
        Self { bin: bin.into(), parent: "/var/tmp".into(), initdb: Vec::new(), settings: Vec::new() }
    }

    /// The folder in which the pair makes its own. The servers' user must be able to enter it.
    pub fn parent(mut self, folder: impl Into<PathBuf>) -> Self {
        self.parent = folder.into();
        self
    }

    /// Adds arguments for `initdb`.
    pub fn initdb(mut self, arguments: &[&str]) -> Self {
        self.initdb.extend(arguments.iter().map(|&argument| argument.to_owned()));
        self
    }

    /// Adds settings for both servers. The last value of a name wins.
    pub fn settings(mut self, settings: Settings) -> Self {
        self.settings.extend(settings.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        self
    }

    /// Creates and starts the primary.
    pub fn start(&self) -> Result<Pair> {
        let pair = self.empty()?;
        self.initialize(&pair)?;
        self.launch(&pair)?;
        Ok(pair)
    }

    /// Creates and starts a primary with what `load` puts in its data directory. A later call in this build of this
    /// program, with the same options and `name`, may get a copy instead.
    pub fn start_loaded(&self, name: impl Hash, load: impl FnOnce(&Pair) -> Result<()>) -> Result<Pair> {
        let programs = [self.bin.join("postgres"), env::current_exe()?];
        let Some(template) = Template::of(&programs, (&self.initdb, &self.settings, name))? else {
            let pair = self.start()?;
            return load(&pair).map(|()| pair);
        };
        let pair = self.empty()?;
        let (primary, data) = (&pair.primary, pair.primary.data());
        if !template.copy_to(data)? {
            self.initialize(&pair)?;
            let settings = data.join("postgresql.auto.conf");
            let pristine = fs::read(&settings)?;
            self.launch(&pair)?;
            load(&pair)?;
            // The checkpoint at shutdown then removes the WAL of the load.
            primary.configure(&[("wal_keep_size", "0"), ("wal_recycle", "off")])?;
            primary.reload()?;
            primary.wait_until("current_setting('wal_recycle') = 'off'")?;
            primary.stop(Shutdown::Fast)?;
            fs::write(settings, pristine)?;
            template.keep(data)?;
        }
        self.launch(&pair)?;
        Ok(pair)
    }

    fn empty(&self) -> Result<Pair> {
        let site = Arc::new(Site::create(&self.bin, &self.parent)?);
        Ok(Pair {
            primary: Server::new(&site, "primary", 5501),
            standby: Server::new(&site, "standby", 5502),
            site,
            next_port: AtomicU16::new(5512),
        })
    }

    /// Makes the primary's data directory.
    fn initialize(&self, pair: &Pair) -> Result<()> {
        let programs = ["postgres", "initdb"].map(|name| self.bin.join(name));
        let data = pair.primary.data();
        let initdb = || pair.command("initdb").args(INITDB).args(&self.initdb).arg(data).text().map(drop);
        match Template::of(&programs, (INITDB, &self.initdb))? {
            Some(template) if template.copy_to(data)? => Ok(()),
            Some(template) => initdb().and_then(|()| template.keep(data)),
            None => initdb(),
        }
    }

    fn launch(&self, Pair { primary, site, .. }: &Pair) -> Result<()> {
        primary.configure(&[
            ("listen_addresses", ""),
            ("unix_socket_directories", &site.root.to_string_lossy()),
            ("port", &primary.port().to_string()),
            ("fsync", "off"),
            ("autovacuum", "off"),
            // No checkpoint but those asked for, and every segment is kept.
            ("checkpoint_timeout", "1h"),
            ("max_wal_size", "20GB"),
            ("wal_keep_size", "20GB"),
        ])?;
        primary
            .configure(&self.settings.iter().map(|(name, value)| (&**name, &**value)).collect::<Vec<_>>())?;
        primary.start()
    }
}

/// WAL that a paused standby has received and not replayed, between two LSNs as PostgreSQL prints them.
/// It ends with a commit record.
#[derive(Clone, Debug)]
pub struct Backlog {
    pub start: String,
    pub end: String,
}

/// A running primary, and the place for its standby. Both vanish when the pair is dropped or this process dies.
pub struct Pair {
    pub primary: Server,
    pub standby: Server,
    site: Arc<Site>,
    next_port: AtomicU16,
}

impl Pair {
    /// Starts a primary with default [`Options`].
    pub fn new(bin: impl Into<PathBuf>) -> Result<Self> {
        Options::new(bin).start()
    }

    /// The folder of the sockets, the data directories and the logs.
    pub fn root(&self) -> &Path {
        &self.site.root
    }

    /// Makes a folder in [`Self::root`] that belongs to the servers' user.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        self.site.folder(name)
    }

    /// The folder of the server programs.
    pub fn bin(&self) -> &Path {
        &self.site.bin
    }

    /// One of PostgreSQL's programs, to be run in [`Self::root`] as the servers' user.
    pub fn command(&self, program: &str) -> Command {
        self.site.command(program)
    }

    /// Runs one of PostgreSQL's programs and returns what it printed.
    pub fn run(&self, program: &str, arguments: &[impl AsRef<OsStr>]) -> Result<String> {
        self.command(program).args(arguments).text()
    }

    /// Runs pgbench on the primary.
    pub fn pgbench(&self, arguments: &[&str]) -> Result<String> {
        self.primary.client("pgbench").args(arguments).text()
    }

    /// Copies the primary and starts the copy as its standby.
    pub fn clone_standby(&self, settings: Settings) -> Result<()> {
        self.base_backup(&[])?;
        self.standby.configure(settings)?;
        self.standby.start()
    }

    /// Makes the standby's data directory, with further arguments for `pg_basebackup`, and starts nothing.
    pub fn base_backup(&self, arguments: &[&str]) -> Result<()> {
        back_up(&self.primary, &self.standby, arguments)
    }

    /// Starts one more standby of the primary.
    pub fn third(&self, settings: Settings) -> Result<Server> {
        self.follower(&self.primary, "third", settings)
    }

    /// Starts one more standby, of any server. `name` is that of its data directory.
    pub fn follower(&self, upstream: &Server, name: &str, settings: Settings) -> Result<Server> {
        let follower = Server::new(&self.site, name, self.next_port.fetch_add(1, Relaxed));
        back_up(upstream, &follower, &[])?;
        follower.configure(settings)?;
        follower.start()?;
        Ok(follower)
    }

    /// Commits a transaction that touches no block, and returns the LSN up to which the primary has flushed.
    pub fn flush(&self) -> Result<String> {
        self.primary
            .sql("set synchronous_commit = local; select pg_logical_emit_message(true, 'xtask', '')")?;
        self.primary.sql("select pg_current_wal_flush_lsn()")
    }

    /// Waits until the standby has replayed all that the primary has written, and returns that LSN.
    pub fn catch_up(&self) -> Result<String> {
        let lsn = self.flush()?;
        self.wait_replayed(&lsn)?;
        Ok(lsn)
    }

    pub fn wait_replayed(&self, lsn: &str) -> Result<()> {
        self.standby.wait_until(&format!("pg_last_wal_replay_lsn() >= '{lsn}'"))
    }

    pub fn wait_received(&self, lsn: &str) -> Result<()> {
        self.standby.wait_until(&format!("pg_last_wal_receive_lsn() >= '{lsn}'"))
    }

    /// Waits until `pg_stat_activity` shows this wait event for the standby's startup process.
    pub fn wait_for_event(&self, event: &str) -> Result<()> {
        wait_for(event, 120, || Ok(self.standby.startup_wait_event()? == event))
    }

    /// Pauses replay, and waits until it has stopped.
    pub fn pause(&self) -> Result<()> {
        self.standby.sql("select pg_wal_replay_pause()")?;
        self.standby.wait_until("pg_get_wal_replay_pause_state() = 'paused'")
    }

    /// Lets replay go on, and returns at once.
    pub fn resume(&self) -> Result<()> {
        self.standby.sql("select pg_wal_replay_resume()").map(drop)
    }

    /// Pauses replay, runs the workload, and waits until the standby has received all of its WAL.
    /// The standby's page cache stays warm: [`Server::evict`] makes it cold.
    pub fn queue<T>(&self, workload: impl FnOnce() -> Result<T>) -> Result<Backlog> {
        let start = self.catch_up()?;
        self.pause()?;
        workload()?;
        let end = self.flush()?;
        self.wait_received(&end)?;
        Ok(Backlog { start, end })
    }

    /// Replays the backlog to its end, and returns what PostgreSQL and the kernel counted meanwhile.
    pub fn replay(&self, backlog: &Backlog) -> Result<Truth> {
        let meter = Meter::start(&self.standby)?;
        self.resume()?;
        self.wait_replayed(&backlog.end)?;
        meter.read()
    }
}

fn back_up(upstream: &Server, standby: &Server, arguments: &[&str]) -> Result<()> {
    upstream
        .client("pg_basebackup")
        .args(["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest", "--pgdata"])
        .arg(standby.data())
        .args(arguments)
        .text()?;
    standby.configure(&[("port", &standby.port().to_string())])
}
