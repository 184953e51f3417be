//! The task that logs in, asks for the names that are due and logs out, one connection at a time.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::sync::mpsc::{Receiver, UnboundedSender};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_postgres::error::SqlState;

use super::catalog::{self, Database};
use super::queue::{Backoff, Queue};
use super::session::{self, Route, Session};
use super::{NotCalm, reason};
use crate::model::{Relation, RelationName};

/// Lets the relations that are wanted together share a login.
const GATHER: Duration = Duration::from_millis(50);
/// The pause between rounds starts at [`GATHER`] and doubles up to this, which bounds the rate of logins.
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// So many queries that time out are tried again at once. On a starved disk, each leaves more of the catalogs in
/// memory for the next.
const PROMPT_RETRIES: u32 = 6;

/// How often to look whether the traced server has become calm,
const CALM_LOOK: Duration = Duration::from_millis(250);
/// and after how many looks to try anyway, since another address may answer by then.
const CALM_LOOKS: u32 = 240;

/// What the task tells its owner.
pub enum Event {
    Name(RelationName),
    /// No name can be had at present, and why. `None` ends that.
    Server(Option<String>),
    /// The same for one database.
    Database(u32, Option<String>),
    /// Each of the first `taken` relations has had an answer of some kind.
    Settled {
        taken: u64,
    },
}

pub struct Worker {
    route: Route,
    wanted: Receiver<Relation>,
    unwanted: Receiver<Relation>,
    events: UnboundedSender<Event>,
    queue: Queue,
    taken: u64,
    timeouts: u32,
}

impl Worker {
    pub fn new(
        route: Route,
        wanted: Receiver<Relation>,
        unwanted: Receiver<Relation>,
        events: UnboundedSender<Event>,
    ) -> Self {
        Self { route, wanted, unwanted, events, queue: Queue::default(), taken: 0, timeouts: 0 }
    }

    pub async fn run(mut self) {
        let (mut pause, mut backoff) = (GATHER, Backoff::default());
        while self.wait_for_work().await {
            sleep(GATHER).await;
            while !self.queue.is_full()
                && let Ok(relation) = self.wanted.try_recv()
            {
                self.take(relation);
            }
            while let Ok(relation) = self.unwanted.try_recv() {
                self.queue.found(relation);
            }
            match self.watched_round().await {
                Ok(()) => {
                    self.tell(Event::Server(None));
                    self.tell_if_settled();
                    backoff = Backoff::default();
                    pause = MAX_PAUSE.min(pause * 2);
                    sleep(pause).await;
                }
                Err(error) if error.is::<NotCalm>() => {
                    self.tell(Event::Server(Some(reason::explain(&error))));
                    self.wait_for_calm().await;
                }
                Err(error) => {
                    self.tell(Event::Server(Some(reason::explain(&error))));
                    sleep(if self.is_slow_start(&error) { GATHER } else { backoff.next() }).await;
                }
            }
        }
    }

    /// False when the owner is gone.
    async fn wait_for_work(&mut self) -> bool {
        loop {
            let due = self.queue.next_due();
            if due.is_some_and(|due| due <= Instant::now()) {
                return true;
            }
            tokio::select! {
                relation = self.wanted.recv(), if !self.queue.is_full() => match relation {
                    Some(relation) => {
                        self.take(relation);
                        self.tell_if_settled();
                    }
                    None => return false,
                },
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            }
        }
    }

    async fn wait_for_calm(&self) {
        for _ in 0..CALM_LOOKS {
            sleep(CALM_LOOK).await;
            if self.route.permit.check().is_ok() {
                return self.tell(Event::Server(None));
            }
        }
    }

    fn take(&mut self, relation: Relation) {
        self.queue.add(relation, Instant::now());
        self.taken += 1;
    }

    /// A round that hangs is reported and kept: giving up would not end its backend, and a retry would add one.
    async fn watched_round(&mut self) -> Result<()> {
        let (events, plan) = (self.events.clone(), self.route.plan()?);
        let mut round = pin!(self.round());
        if let Ok(outcome) = timeout(reason::PATIENCE, &mut round).await {
            return outcome;
        }
        let _ = events.send(Event::Server(Some(reason::silence(&plan))));
        round.await
    }

    async fn round(&mut self) -> Result<()> {
        let mut batches = self.queue.batches(Instant::now());
        if batches.is_empty() {
            return Ok(());
        }
        let oids: Vec<u32> = batches.keys().copied().chain([0]).collect();
        let session = self.route.enter_any().await?;
        let databases = catalog::databases(&session, &oids).await;
        let mut calm = Ok(());
        if let Ok(databases) = &databases {
            let current = databases.iter().filter(|database| database.current).map(|database| database.oid);
            for oid in current.chain([0]) {
                let Some(batches) = batches.remove(&oid) else { continue };
                let outcome = self.ask(&session, &batches).await;
                calm = calm.and(self.conclude(oid, &batches, outcome));
            }
        }
        session.close().await;
        calm?;
        for database in databases? {
            let Some(batches) = batches.remove(&database.oid) else { continue };
            let name = String::from_utf8_lossy(&database.name);
            let outcome =
                self.visit(&database, &batches).await.with_context(|| format!("database \"{name}\""));
            self.conclude(database.oid, &batches, outcome)?;
        }
        // Their databases are dropped, or not visible yet.
        self.queue.postpone(batches.values().flatten().flatten(), Instant::now());
        Ok(())
    }

    async fn visit(&mut self, database: &Database, batches: &[Vec<Relation>]) -> Result<()> {
        ensure!(database.allows_connections, reason::Final("it does not allow connections"));
        let name = str::from_utf8(&database.name).ok().context(reason::Final("its name is not UTF-8"))?;
        let session = self.route.enter(name).await?;
        let outcome = self.ask(&session, batches).await;
        session.close().await;
        outcome
    }

    async fn ask(&mut self, session: &Session, batches: &[Vec<Relation>]) -> Result<()> {
        for batch in batches {
            for name in catalog::names(session, batch).await? {
                if self.queue.found(name.relation) {
                    self.tell(Event::Name(name));
                }
            }
        }
        Ok(())
    }

    /// A question that was not put counts for nothing.
    fn conclude(
        &mut self,
        database: u32,
        batches: &[Vec<Relation>],
        outcome: Result<()>,
    ) -> Result<(), NotCalm> {
        if outcome.as_ref().is_err_and(|error| error.is::<NotCalm>()) {
            return Err(NotCalm);
        }
        let now = Instant::now();
        self.queue.postpone(batches.iter().flatten(), now);
        match &outcome {
            Ok(()) => self.queue.unbar(database),
            Err(error) if self.is_slow_start(error) => {}
            Err(_) => self.queue.bar(database, now),
        }
        self.tell(Event::Database(database, outcome.err().map(|error| reason::explain(&error))));
        Ok(())
    }

    /// Whether a query timed out, and only a few have so far.
    fn is_slow_start(&mut self, error: &anyhow::Error) -> bool {
        let timed_out = session::state(error) == Some(&SqlState::QUERY_CANCELED);
        self.timeouts += u32::from(timed_out);
        timed_out && self.timeouts <= PROMPT_RETRIES
    }

    fn tell_if_settled(&self) {
        if self.queue.untried() == 0 {
            self.tell(Event::Settled { taken: self.taken });
        }
    }

    fn tell(&self, event: Event) {
        // Only an owner that is gone does not listen, and it has aborted this task.
        let _ = self.events.send(event);
    }
}
