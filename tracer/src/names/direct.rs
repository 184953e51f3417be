//! Names and a login for a command that traces no server, and may wait for its answers.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tokio::runtime::Runtime;
use tokio_postgres::SimpleQueryRow;
use tokio_postgres::error::SqlState;

use super::files::{self, Catalogs};
use super::session::{self, Route, Session};
use super::{Local, Login, Permit, catalog, reason};
use crate::model::{Pid, Relation, RelationName, Server};

/// Bounds the wait for a login, and for an answer that the server's own timeouts fail to end.
const PATIENCE: Duration = Duration::from_secs(90);
const FOR_GOOD: Duration = Duration::from_secs(10 * 365 * 86_400);

/// One connection to the server that `--dsn` names.
pub struct Connection {
    route: Route,
    session: Option<Session>,
    runtime: Runtime,
    /// Such as `as postgres on db1 port 5432`.
    pub how: String,
}

/// Why the server gave no answer, on one line.
#[derive(Debug)]
pub struct Refusal {
    pub message: String,
    /// Whether the server itself said so, and the connection still stands.
    pub state: Option<SqlState>,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}

fn wait<T>(runtime: &Runtime, work: impl Future<Output = Result<T>>) -> Result<T, Refusal> {
    let outcome = runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await });
    let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("no answer within {} s", PATIENCE.as_secs())));
    outcome
        .map_err(|error| Refusal { message: reason::cause(&error), state: session::state(&error).cloned() })
}

impl Connection {
    pub fn open(dsn: &str) -> Result<Self> {
        let local = Local {
            open_socket: Arc::new(|| Err(io::Error::other("a host in the list is empty"))),
            socket_path: None,
            port: None,
            postmaster: Pid(0),
            uid: 0,
            gid: 0,
            owner: std::env::var("USER").ok(),
            system_identifier: None,
        };
        let permit = Permit::default();
        permit.set(Some(Instant::now() + FOR_GOOD));
        let route = Route::new(&Login::new(Some(dsn))?.with_usual_sockets(), local, permit).for_any_cluster();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let session = wait(&runtime, route.enter_any())
            .map_err(|refusal| anyhow!("{refusal}. Check --dsn, the PG* variables and ~/.pgpass"))?;
        Ok(Self { how: reason::one_line(&session.how), route, session: Some(session), runtime })
    }

    /// Runs statements in one read-only transaction, and gives the rows of all of them.
    pub fn select(&self, sql: &str) -> Result<Vec<SimpleQueryRow>, Refusal> {
        let select =
            async { catalog::select(self.session.as_ref().context("it has logged out")?, sql).await };
        wait(&self.runtime, select)
    }

    /// Logs in to each database in turn, one at a time, and out for good. Says why some could not be asked.
    pub fn names(&mut self, relations: &[Relation]) -> (Vec<RelationName>, Option<String>) {
        let Some(first) = self.session.take_if(|_| !relations.is_empty()) else { return Default::default() };
        let (mut names, wanted) = (Vec::new(), by_database(relations));
        let databases = wait(&self.runtime, async {
            names.extend(catalog::names(&first, relations).await?);
            catalog::databases(&first, &Vec::from_iter(wanted.keys().copied())).await
        });
        close(&self.runtime, first);
        let mut trouble = databases.as_ref().err().map(ToString::to_string);
        for database in databases.into_iter().flatten().filter(|it| !it.current && it.allows_connections) {
            let found = wait(&self.runtime, async {
                let session = self.route.enter(&String::from_utf8_lossy(&database.name)).await?;
                let found =
                    catalog::names(&session, wanted.get(&database.oid).map_or(relations, |it| it)).await;
                session.close().await;
                found
            });
            match found {
                Ok(found) => names.extend(found),
                Err(refusal) => trouble = Some(refusal.message),
            }
        }
        (names, trouble)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.session.take().into_iter().for_each(|session| close(&self.runtime, session));
    }
}

fn close(runtime: &Runtime, session: Session) {
    let _ = runtime.block_on(async { tokio::time::timeout(reason::PATIENCE, session.close()).await });
}

fn by_database(relations: &[Relation]) -> BTreeMap<u32, Vec<Relation>> {
    let mut all = BTreeMap::<u32, Vec<_>>::new();
    relations.iter().for_each(|relation| all.entry(relation.database).or_default().push(*relation));
    all
}

/// The names that the catalog files in a data directory give, and why some could not be read.
pub fn names_in(data: &Path, server: &Server, relations: &[Relation]) -> (Vec<RelationName>, Option<String>) {
    let (mut names, mut trouble, mut folder) = (Vec::new(), None, files::Folder(data));
    for (database, wanted) in by_database(relations) {
        match Catalogs::open(&mut folder, server).and_then(|mut all| all.names(database, &wanted)) {
            Ok(found) => names.extend(found),
            Err(error) => {
                trouble = Some(reason::one_line(&format!("the catalog files cannot be read: {error:#}")))
            }
        }
    }
    (names, trouble)
}
