//! What the tests with a real server share.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::fs::{Mode, OFlags};
use tokio::runtime::{Builder, Handle};
use xtask::cluster::{Options, Pair, Server, Settings, Shutdown};
use xtask::process::wait_for;

use crate::model::Relation;
use crate::model::{Pid, RelationName};
use crate::names::{Login, Permit, Sql, sql};
use crate::server::Local;

/// Bounds each wait, in seconds.
pub const PATIENCE: u64 = 120;

pub static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let handle = runtime.handle().clone();
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    handle
});

/// A primary that logs each connection, and has a table `t`.
pub fn start(major: u32, settings: Settings) -> Result<Pair> {
    let options = Options::new(xtask::tools::postgres(major)?);
    let pair = options
        .settings(&[("log_connections", "on"), ("shared_buffers", "8MB")])
        .settings(settings)
        .start()?;
    pair.primary.sql("create table t (n int)")?;
    Ok(pair)
}

pub fn local(pair: &Pair, server: &Server) -> Result<Local> {
    let path = format!("{}/.s.PGSQL.{}", pair.root().display(), server.port());
    let owner = server.data().metadata()?;
    let control = fs::read(server.data().join("global/pg_control"))?;
    Ok(Local {
        socket_path: Some(path.clone()),
        open_socket: Arc::new(move || {
            Ok(rustix::fs::open(&path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
        }),
        port: Some(server.port()),
        postmaster: Pid(server.postmaster_pid()?),
        uid: owner.uid(),
        gid: owner.gid(),
        owner: Some("postgres".into()),
        system_identifier: Some(u64::from_ne_bytes(control[..8].try_into()?)),
    })
}

/// An SQL expression for the numbers of a row of `pg_class`.
pub const NUMBERS: &str = "(select concat_ws(' ', coalesce(nullif(reltablespace, 0), dattablespace), \
    case when relisshared then 0 else d.oid end, pg_relation_filenode(pg_class.oid)) \
    from pg_database d where datname = current_database())";

pub fn numbered(numbers: &str) -> Result<Relation> {
    let numbers = numbers.split(' ').map(str::parse).collect::<Result<Vec<_>, _>>()?;
    Ok(Relation { tablespace: numbers[0], database: numbers[1], filenumber: numbers[2] })
}

pub fn relation(server: &Server, database: &str, name: &str) -> Result<Relation> {
    numbered(
        &server
            .script_in(database, &[&format!("select {NUMBERS} from pg_class where relname like '{name}'")])?,
    )
}

/// Replaces `pg_hba.conf`. A restart, unlike a reload, is over when it returns.
pub fn admit(server: &Server, rules: &str) -> Result<()> {
    server.stop(Shutdown::Fast)?;
    fs::write(server.data().join("pg_hba.conf"), rules)?;
    server.start()
}

pub fn write(path: &Path, contents: &str, mode: u32) -> Result<()> {
    fs::write(path, contents)?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(mode))?)
}

pub fn connections(server: &Server) -> usize {
    server.log().matches("connection received").count()
}

/// Leave to use the traced server, for the length of any test.
pub fn calm() -> Permit {
    let permit = Permit::default();
    permit.set(Some(Instant::now() + Duration::from_secs(3600)));
    permit
}

pub async fn check(login: &Login, local: Local) -> Result<String, String> {
    sql::check(login, local, calm()).await.map_err(|error| error.to_string())
}

/// As `database:schema.name`, and then `of schema.table` for TOAST.
pub fn spelled(RelationName { database, schema, name, owner, .. }: &RelationName) -> String {
    let owner = owner.as_ref().map(|owner| format!(" of {owner}")).unwrap_or_default();
    format!("{}:{schema}.{name}{owner}", database.as_deref().unwrap_or(""))
}

/// Every relation with a file, as the server names it.
pub fn all_names(server: &Server, databases: &[&str]) -> Result<BTreeMap<Relation, String>> {
    let sql = format!(
        "select {NUMBERS}, concat(case when not relisshared then current_database() end, ':', nspname, '.', relname, \
         (select ' of ' || s.nspname || '.' || o.relname from pg_class o join pg_namespace s on s.oid = o.relnamespace \
         where o.reltoastrelid in (pg_class.oid, (select indrelid from pg_index where indexrelid = pg_class.oid)))) \
         from pg_class join pg_namespace n on n.oid = relnamespace where pg_relation_filenode(pg_class.oid) > 0"
    );
    let mut names = BTreeMap::new();
    for database in databases {
        for (numbers, name) in
            server.script_in(database, &[&sql])?.lines().filter_map(|row| row.split_once('|'))
        {
            names.insert(numbered(numbers)?, name.to_owned());
        }
    }
    Ok(names)
}

/// A lookup through SQL alone, and all that it has said.
pub struct Watcher {
    pub lookup: Sql,
    pub names: BTreeMap<Relation, RelationName>,
}

impl Watcher {
    pub fn new(login: &Login, local: Local) -> Self {
        Self::with(login, local, calm())
    }

    pub fn with(login: &Login, local: Local, permit: Permit) -> Self {
        Self { lookup: Sql::start(&RUNTIME, login, local, permit), names: BTreeMap::new() }
    }

    pub fn until(&mut self, what: &str, done: impl Fn(&Self) -> bool) -> Result<()> {
        let waited = wait_for(what, PATIENCE, || {
            for name in self.lookup.poll() {
                assert_eq!(self.names.insert(name.relation, name), None);
            }
            Ok(done(self))
        });
        waited.map_err(|error| error.context(self.reason().to_owned()))
    }

    pub fn name(&mut self, relation: Relation) -> Result<String> {
        self.lookup.want(relation);
        self.until("a name", |watcher| watcher.names.contains_key(&relation))?;
        Ok(spelled(&self.names[&relation]))
    }

    /// Waits until this is in the reason given, and returns all of it.
    pub fn fails(&mut self, relation: Relation, cause: &str) -> Result<String> {
        self.lookup.want(relation);
        self.until(cause, |watcher| watcher.reason().contains(cause) && !watcher.lookup.busy())?;
        assert!(!self.names.contains_key(&relation));
        Ok(self.reason().into())
    }

    pub fn reason(&self) -> &str {
        self.lookup.failure().unwrap_or("")
    }
}

/// The lines of a server's log that a client can cause. It writes others when it sees fit.
pub fn visits(server: &Server) -> Vec<String> {
    let of_a_client = |line: &&str| {
        ["connection received", "connection auth", "statement:", "execute "]
            .iter()
            .any(|it| line.contains(it))
    };
    server.log().lines().filter(of_a_client).map(String::from).collect()
}
