//! The thread that reads the catalog files, and reads them again when they change.
//!
//! One of its reads can wait for long behind the server's own throttled read of that page. So nothing joins it.

use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;
use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use foldhash::fast::FixedState;

use super::Catalogs;
use super::disk::{Disk, Sources};
use crate::model::{Relation, RelationName};
use crate::names::reason;
use crate::server::{DataDirectory, PRIVILEGES};

/// Bounds the relations whose names are kept up to date, at 60 bytes or so each. The oldest gives way.
const MOST_FOLLOWED: usize = 8192;
/// Lets the relations that are wanted together share a reading.
const GATHER: Duration = Duration::from_millis(10);
/// The time between two looks for changed files doubles, from the first of these to the second.
const LOOKS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(16));
/// Bounds the mean rate at which a database's catalogs are read for new relations, in bytes a second,
const RATE_FOR_NEW: f64 = (8 << 20) as f64;
/// and because they have changed.
const RATE_FOR_CHANGES: f64 = (512 << 10) as f64;

/// What the thread tells its owner.
pub enum Answer {
    /// A first name, or one that replaces the last.
    Name(RelationName),
    /// The first reading gave no name. A later one may.
    Unnamed(Relation),
    /// No answer is to be awaited: the name was given before, or the relation is no longer followed.
    Closed(Relation),
    /// Why a database's catalogs cannot be read, with the remedy. `None` ends that.
    Trouble(u32, Option<String>),
}

/// No method blocks, and dropping it ends the thread after its current read.
pub struct Reader {
    wanted: SyncSender<Relation>,
    answers: Receiver<Answer>,
    _alive: Arc<()>,
}

impl Reader {
    pub fn start(directory: DataDirectory) -> io::Result<Self> {
        let ((wanted, requests), (tell, answers)) = (mpsc::sync_channel(MOST_FOLLOWED / 2), mpsc::channel());
        let alive = Arc::new(());
        let owner = Arc::downgrade(&alive);
        let thread = Thread { directory, owner, tell, databases: BTreeMap::new(), order: VecDeque::new() };
        std::thread::Builder::new().name("catalogs".into()).spawn(move || thread.run(&requests))?;
        Ok(Self { wanted, answers, _alive: alive })
    }

    /// False while thousands are waiting.
    pub fn want(&self, relation: Relation) -> bool {
        self.wanted.try_send(relation).is_ok()
    }

    pub fn answer(&self) -> Option<Answer> {
        self.answers.try_recv().ok()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Told {
    Nothing,
    Unnamed,
    /// The hash of the name.
    Name(u64),
}

struct Database {
    relations: BTreeMap<Relation, Told>,
    /// Whether some relation awaits its first reading.
    has_new: bool,
    trouble: Option<String>,
    /// Of the last reading.
    sources: Sources,
    read_at: Instant,
    looked_at: Instant,
}

impl Database {
    fn due(&self) -> Instant {
        let rested = |rate| self.read_at + Duration::from_secs_f64(self.sources.bytes as f64 / rate);
        if self.has_new {
            return rested(RATE_FOR_NEW);
        }
        rested(RATE_FOR_CHANGES).max(self.looked_at + (self.looked_at - self.read_at).clamp(LOOKS.0, LOOKS.1))
    }
}

struct Thread {
    directory: DataDirectory,
    owner: Weak<()>,
    tell: Sender<Answer>,
    databases: BTreeMap<u32, Database>,
    /// The relations, oldest first.
    order: VecDeque<Relation>,
}

impl Thread {
    fn run(mut self, requests: &Receiver<Relation>) {
        loop {
            let next = self.databases.iter().map(|(oid, database)| (database.due(), *oid)).min();
            let wait = next.map_or(Duration::MAX, |(due, _)| due.saturating_duration_since(Instant::now()));
            match requests.recv_timeout(wait) {
                Ok(relation) => {
                    std::thread::sleep(GATHER);
                    let gathered = requests.try_iter().take(MOST_FOLLOWED / 2);
                    [relation].into_iter().chain(gathered).for_each(|relation| self.follow(relation));
                }
                Err(RecvTimeoutError::Timeout) => next.into_iter().for_each(|(_, oid)| self.visit(oid)),
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn follow(&mut self, relation: Relation) {
        let now = Instant::now();
        let database = self.databases.entry(relation.database).or_insert_with(|| Database {
            relations: BTreeMap::new(),
            has_new: true,
            trouble: None,
            sources: Sources::default(),
            read_at: now,
            looked_at: now,
        });
        if let Some(Told::Name(_)) = database.relations.get(&relation) {
            return drop(self.tell.send(Answer::Closed(relation)));
        }
        database.has_new = true;
        if database.relations.insert(relation, Told::Nothing).is_none() {
            self.order.push_back(relation);
        }
        if self.order.len() > MOST_FOLLOWED
            && let Some(oldest) = self.order.pop_front()
            && let Some(database) = self.databases.get_mut(&oldest.database)
        {
            database.relations.remove(&oldest);
            let _ = self.tell.send(Answer::Closed(oldest));
            if database.relations.is_empty() {
                self.databases.remove(&oldest.database);
                let _ = self.tell.send(Answer::Trouble(oldest.database, None));
            }
        }
    }

    fn visit(&mut self, oid: u32) {
        let Some(database) = self.databases.get_mut(&oid) else { return };
        // Only an owner that is gone does not listen, and that ends the loop.
        let tell = |answer| drop(self.tell.send(answer));
        database.looked_at = Instant::now();
        if !std::mem::take(&mut database.has_new) && !database.sources.have_changed(&self.directory) {
            return;
        }
        let mut disk = Disk::new(&self.directory, self.owner.clone());
        let wanted = Vec::from_iter(database.relations.keys().copied());
        let names =
            Catalogs::open(&mut disk, &self.directory.server).and_then(|mut all| all.names(oid, &wanted));
        let now = Instant::now();
        (database.sources, database.read_at, database.looked_at) = (disk.sources, now, now);

        let trouble = names.as_ref().err().map(explain);
        if trouble != database.trouble {
            database.trouble.clone_from(&trouble);
            tell(Answer::Trouble(oid, trouble));
        }
        for name in names.unwrap_or_default() {
            let text = (&name.database, &name.schema, &name.name, &name.owner);
            let told = Told::Name(FixedState::default().hash_one(text));
            if database.relations.insert(name.relation, told) != Some(told) {
                tell(Answer::Name(name));
            }
        }
        for (relation, told) in database.relations.iter_mut().filter(|(_, told)| **told == Told::Nothing) {
            *told = Told::Unnamed;
            tell(Answer::Unnamed(*relation));
        }
    }
}

fn explain(error: &anyhow::Error) -> String {
    let cause = reason::one_line(&format!("the catalog files cannot be read: {error:#}"));
    match error.downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(io::ErrorKind::PermissionDenied) => format!("{cause}: {PRIVILEGES}"),
        _ => cause,
    }
}

/// Names one catalog from the files, within a few seconds. Says what was read, or gives the cause.
pub fn check(directory: DataDirectory) -> Result<String, String> {
    let (alive, (done, outcome)) = (Arc::new(()), mpsc::channel());
    let owner = Arc::downgrade(&alive);
    let read = move || -> Result<String> {
        let mut disk = Disk::new(&directory, owner);
        let mut catalogs = Catalogs::open(&mut disk, &directory.server)?;
        let wanted = [catalogs.pg_database()?];
        catalogs.names(0, &wanted)?.first().context("they do not name pg_database")?;
        Ok("read from the catalog files".into())
    };
    std::thread::Builder::new()
        .spawn(move || done.send(read().map_err(|error| explain(&error))))
        .map_err(|error| format!("cannot start a thread ({error}): raise the limit on processes"))?;
    outcome
        .recv_timeout(reason::PATIENCE)
        .unwrap_or_else(|_| Err(format!("{}: try again", reason::SLOW_FILES)))
}
