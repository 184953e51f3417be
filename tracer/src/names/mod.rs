//! Finds the names of relations through SQL, in the background.

mod catalog;
mod conninfo;
mod login;
mod passfile;
mod queue;
mod reason;
mod session;
mod socket;
mod tls;
mod worker;

use std::collections::BTreeMap;

use foldhash::HashSet;
pub use login::Login;
use session::Route;
use tokio::sync::mpsc;
use worker::{Event, Worker};

use crate::model::{Evidence, Fact, Relation};
use crate::server::Local;

/// Bounds the memory of what was asked for, at 13 bytes each. Past it, a relation may be looked up once more.
const MAX_REMEMBERED: usize = 100_000;
/// Bounds the databases whose failures are remembered. Only one is shown at a time.
const MAX_FAILURES: usize = 64;

/// Looks names up on one server. No method blocks, and dropping it closes the connection.
pub struct Lookup {
    description: String,
    task: tokio::task::AbortHandle,
    wanted: mpsc::Sender<Relation>,
    events: mpsc::UnboundedReceiver<Event>,
    asked: HashSet<Relation>,
    /// How many relations went to the task, and how many of those have had an answer.
    sent: u64,
    settled: u64,
    server_failure: Option<String>,
    database_failures: BTreeMap<u32, String>,
    /// The reason last given.
    missing: Option<String>,
}

impl Lookup {
    /// Connects only when a name is wanted. The runtime needs its I/O and time drivers.
    pub fn start(runtime: &tokio::runtime::Handle, login: &Login, local: Local) -> Self {
        let route = Route { login: login.clone(), local };
        let description = route
            .plan()
            .map_or_else(|error| format!("not logging in: {error:#}"), |how| format!("logging in {how}"));
        let (wanted, requests) = mpsc::channel(queue::MAX_WAITING);
        let (answers, events) = mpsc::unbounded_channel();
        Self {
            description: reason::printable(&description),
            task: runtime.spawn(Worker::new(route, requests, answers).run()).abort_handle(),
            wanted,
            events,
            asked: HashSet::default(),
            sent: 0,
            settled: 0,
            server_failure: None,
            database_failures: BTreeMap::new(),
            missing: None,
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

    /// The names found since the last call, and a [`Fact::Missing`] if the reason for lacking some has changed.
    pub fn poll(&mut self) -> Vec<Fact> {
        let mut facts = Vec::new();
        while let Ok(event) = self.events.try_recv() {
            match event {
                Event::Name(name) => facts.push(Fact::Name(name)),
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
        let reason = self.server_failure.as_ref().or(self.database_failures.values().next());
        if reason != self.missing.as_ref() {
            self.missing = reason.cloned();
            facts.push(Fact::Missing { evidence: Evidence::Names, reason: self.missing.clone() });
        }
        facts
    }

    /// Whether [`Self::poll`] may soon give more: some relation awaits its first answer, and the login has
    /// neither failed nor hung. Only polling turns it false.
    pub fn busy(&self) -> bool {
        self.settled < self.sent && self.server_failure.is_none()
    }
}

impl Drop for Lookup {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Logs in once and reads the catalog, within a few seconds. Says how, or gives the cause and the remedy.
pub async fn check(login: &Login, local: Local) -> Result<String, String> {
    let route = Route { login: login.clone(), local };
    let plan = route.plan().map_err(|error| reason::explain(&error))?;
    let attempt = async {
        let session = route.enter_any().await?;
        let outcome = catalog::names(&session.client, &[Relation::default()]).await;
        let how = reason::printable(&session.how);
        session.close().await;
        outcome.map(|_| format!("logged in {how}"))
    };
    match tokio::time::timeout(reason::PATIENCE, attempt).await {
        Ok(outcome) => outcome.map_err(|error| reason::explain(&error)),
        Err(_) => Err(reason::silence(&plan)),
    }
}

#[cfg(test)]
mod tests;
