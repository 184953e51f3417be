//! Asks a server for names, in the background.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use foldhash::HashSet;
use tokio::sync::mpsc;

use super::session::Route;
use super::worker::{Event, Worker};
use super::{Local, Login, NotCalm, Permit, catalog, queue, reason};
use crate::model::{Relation, RelationName};

/// Bounds the memory of what was asked for, at 13 bytes each. Past it, a relation may be looked up once more.
const MAX_REMEMBERED: usize = 100_000;
/// Bounds the databases whose failures are remembered. Only one is shown at a time.
const MAX_FAILURES: usize = 64;

/// Looks names up on one server. No method blocks, and dropping it closes the connection.
pub struct Sql {
    description: String,
    pub(super) permit: Permit,
    task: tokio::task::AbortHandle,
    wanted: mpsc::Sender<Relation>,
    unwanted: mpsc::Sender<Relation>,
    events: mpsc::UnboundedReceiver<Event>,
    pub(super) asked: HashSet<Relation>,
    /// How many relations went to the task, and how many of those have had an answer.
    sent: u64,
    settled: u64,
    server_failure: Option<String>,
    database_failures: BTreeMap<u32, String>,
}

impl Sql {
    /// Connects only when a name is wanted. The runtime needs its I/O and time drivers.
    pub fn start(runtime: &tokio::runtime::Handle, login: &Login, local: Local, permit: Permit) -> Self {
        let route = Route::new(login, local, permit.clone());
        let description = route
            .plan()
            .map_or_else(|error| format!("not logging in: {error:#}"), |how| format!("logging in {how}"));
        let (wanted, requests) = mpsc::channel(queue::MAX_WAITING);
        let (unwanted, withdrawals) = mpsc::channel(queue::MAX_WAITING);
        let (answers, events) = mpsc::unbounded_channel();
        Self {
            description: reason::one_line(&description),
            permit,
            task: runtime.spawn(Worker::new(route, requests, withdrawals, answers).run()).abort_handle(),
            wanted,
            unwanted,
            events,
            asked: HashSet::default(),
            sent: 0,
            settled: 0,
            server_failure: None,
            database_failures: BTreeMap::new(),
        }
    }

    /// Such as `logging in as postgres on /run/postgresql/.s.PGSQL.5432`.
    pub fn describe(&self) -> String {
        self.description.clone()
    }

    /// Asks for a name, once. While thousands are waiting it does nothing, and a later call counts.
    pub fn want(&mut self, relation: Relation) {
        if self.asked.contains(&relation) || self.wanted.try_send(relation).is_err() {
            return;
        }
        if self.asked.len() >= MAX_REMEMBERED {
            self.asked.clear();
        }
        self.asked.insert(relation);
        self.sent += 1;
    }

    /// Saves the server a query for a name that is no longer needed.
    pub fn forget(&mut self, relation: Relation) {
        if self.asked.remove(&relation) {
            let _ = self.unwanted.try_send(relation);
        }
    }

    /// The names found since the last call.
    pub fn poll(&mut self) -> Vec<RelationName> {
        let mut names = Vec::new();
        while let Ok(event) = self.events.try_recv() {
            match event {
                Event::Name(name) => names.push(name),
                Event::Server(failure) => self.server_failure = failure,
                Event::Database(oid, None) => drop(self.database_failures.remove(&oid)),
                Event::Database(oid, Some(failure)) => {
                    self.database_failures.insert(oid, failure);
                    if self.database_failures.len() > MAX_FAILURES {
                        self.database_failures.pop_last();
                    }
                }
                Event::Settled { taken } => self.settled = taken,
            }
        }
        names
    }

    /// Why some names cannot be had at present, and the remedy.
    pub fn failure(&self) -> Option<&str> {
        self.server_failure.as_ref().or(self.database_failures.values().next()).map(String::as_str)
    }

    /// Whether [`Self::poll`] may soon give more: some relation awaits its first answer, and the login has
    /// neither failed nor hung. Only polling turns it false.
    pub fn busy(&self) -> bool {
        self.settled < self.sent && self.server_failure.is_none()
    }
}

impl Drop for Sql {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Logs in once and reads the catalog, within a few seconds, and says how. An error is [`NotCalm`], or else gives
/// the cause and the remedy.
pub async fn check(login: &Login, local: Local, permit: Permit) -> Result<String> {
    let route = Route::new(login, local, permit);
    let explained = |error: anyhow::Error| {
        if error.is::<NotCalm>() { NotCalm.into() } else { anyhow!(reason::explain(&error)) }
    };
    let plan = route.plan().map_err(explained)?;
    let attempt = async {
        let session = route.enter_any().await?;
        let outcome = catalog::names(&session, &[Relation::default()]).await;
        let how = reason::one_line(&session.how);
        session.close().await;
        outcome.map(|_| format!("logged in {how}"))
    };
    match tokio::time::timeout(reason::PATIENCE, attempt).await {
        Ok(outcome) => outcome.map_err(explained),
        Err(_) => Err(anyhow!(reason::silence(&plan))),
    }
}
