//! The thread that reads the catalogs, and reads them again when they change.
//!
//! One of its reads can wait for long behind the server's own throttled read of that page. So nothing joins it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::BuildHasher;
use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use evidence::{Relation, RelationName};
use foldhash::fast::FixedState;

use super::catalogs::{Catalogs, Watched};
use super::disk::Disk;
use super::{SLOW_FILES, explain, read_all};
use crate::server::{Buffers, DataDirectory};

/// Bounds the relations whose names are kept up to date, at 60 bytes or so each. The oldest gives way.
const MOST_FOLLOWED: usize = 8192;
/// Lets the relations that are wanted together share a reading.
const GATHER: Duration = Duration::from_millis(10);
/// The time between two looks for a change.
const LOOK: Duration = Duration::from_secs(1);
/// How long a check may take.
const PATIENCE: Duration = Duration::from_secs(3);
/// Bounds the mean rate at which catalogs are read for new relations, in bytes a second,
const RATE_FOR_NEW: f64 = (8 << 20) as f64;
/// and because they have changed.
const RATE_FOR_CHANGES: f64 = (512 << 10) as f64;

/// What the thread tells its owner.
pub(super) enum Answer {
    /// A first name, or one that replaces the last.
    Name(RelationName),
    /// The first reading gave no name. A later one may.
    Unnamed(Relation),
    /// No answer is to be awaited: the name was given before, or the relation is no longer followed.
    Closed(Relation),
    /// Why a database's catalogs cannot be read, with the remedy. `None` ends that.
    Trouble(u32, Option<String>),
    /// All that a refresh has found is told.
    Refreshed,
}

enum Request {
    Name(Relation),
    Refresh,
}

/// No method blocks, and dropping it ends the thread after its current read.
pub(super) struct Reader {
    wanted: SyncSender<Request>,
    answers: Receiver<Answer>,
    _alive: Arc<()>,
}

impl Reader {
    pub(super) fn start(directory: DataDirectory) -> io::Result<Self> {
        let ((wanted, requests), (tell, answers)) = (mpsc::sync_channel(MOST_FOLLOWED / 2), mpsc::channel());
        let alive = Arc::new(());
        let owner = Arc::downgrade(&alive);
        let thread = Thread {
            directory,
            owner,
            tell,
            relations: BTreeMap::new(),
            order: VecDeque::new(),
            watched: Watched::default(),
            version: None,
            new_due: Instant::now(),
            all_due: Instant::now(),
            retry: (Instant::now(), LOOK),
        };
        std::thread::Builder::new().name("catalogs".into()).spawn(move || thread.run(&requests))?;
        Ok(Self { wanted, answers, _alive: alive })
    }

    /// False while thousands are waiting.
    pub(super) fn want(&self, relation: Relation) -> bool {
        self.wanted.try_send(Request::Name(relation)).is_ok()
    }

    /// Has the names brought up to date without the usual rest. False while thousands are waiting.
    pub(super) fn refresh(&self) -> bool {
        self.wanted.try_send(Request::Refresh).is_ok()
    }

    pub(super) fn answer(&self) -> Option<Answer> {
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

struct Thread {
    directory: DataDirectory,
    owner: Weak<()>,
    tell: Sender<Answer>,
    relations: BTreeMap<Relation, Told>,
    /// The relations, oldest first.
    order: VecDeque<Relation>,
    watched: Watched,
    /// That of the catalogs before all were last read, unless a reading has failed since.
    version: Option<u64>,
    /// When there has been enough rest to read for new relations, and to read all again.
    new_due: Instant,
    all_due: Instant,
    /// When to try those without a name again, and the wait before that, which doubles. Replay may have yet to reach
    /// a new table's row, and no commit need follow soon.
    retry: (Instant, Duration),
}

impl Thread {
    fn run(mut self, requests: &Receiver<Request>) {
        loop {
            let wait = match () {
                () if self.relations.is_empty() => Duration::MAX,
                () if self.has(Told::Nothing) => self.new_due.saturating_duration_since(Instant::now()),
                () => LOOK,
            };
            let first = match requests.recv_timeout(wait) {
                Err(RecvTimeoutError::Disconnected) => return,
                first => first.ok().inspect(|_| std::thread::sleep(GATHER)),
            };
            let mut refresh = false;
            for request in first.into_iter().chain(requests.try_iter().take(MOST_FOLLOWED / 2)) {
                match request {
                    Request::Name(relation) => self.follow(relation),
                    Request::Refresh => refresh = true,
                }
            }
            self.read_if_due(refresh);
            if refresh {
                self.tell(Answer::Refreshed);
            }
        }
    }

    fn has(&self, wanted: Told) -> bool {
        self.relations.values().any(|told| *told == wanted)
    }

    fn tell(&self, answer: Answer) {
        // Only an owner that is gone does not listen, and that ends the loop.
        let _ = self.tell.send(answer);
    }

    fn follow(&mut self, relation: Relation) {
        if let Some(Told::Name(_)) = self.relations.get(&relation) {
            return self.tell(Answer::Closed(relation));
        }
        self.retry = (Instant::now() + LOOK, LOOK);
        if self.relations.insert(relation, Told::Nothing).is_none() {
            self.order.push_back(relation);
        }
        if self.order.len() > MOST_FOLLOWED
            && let Some(oldest) = self.order.pop_front()
        {
            self.relations.remove(&oldest);
            self.tell(Answer::Closed(oldest));
        }
    }

    fn read_if_due(&mut self, at_once: bool) {
        let (now, version) = (Instant::now(), self.directory.buffers.as_ref().and_then(Buffers::version));
        let retries = self.has(Told::Unnamed) && (at_once || now >= self.retry.0);
        let all =
            (version.is_none() || version != self.version || retries) && (at_once || now >= self.all_due);
        let new = at_once || now >= self.new_due;
        let due = self.relations.iter().filter(|(_, told)| all || new && **told == Told::Nothing);
        let databases = BTreeSet::from_iter(due.map(|(relation, _)| relation.database));
        if databases.is_empty() {
            return;
        }
        if all {
            self.version = version;
        }
        let cost = self.read(&databases) as f64;
        let rested = |rate: f64| Instant::now() + Duration::from_secs_f64(cost / rate);
        self.new_due = rested(RATE_FOR_NEW);
        if all {
            self.all_due = rested(RATE_FOR_CHANGES);
        }
        if all && retries {
            self.retry = (now + self.retry.1 * 2, self.retry.1 * 2);
        }
    }

    /// Returns what that has cost.
    fn read(&mut self, databases: &BTreeSet<u32>) -> u64 {
        let wanted =
            Vec::from_iter(self.relations.keys().copied().filter(|it| databases.contains(&it.database)));
        let mut disk = Disk::new(&self.directory, self.owner.clone());
        let tell = |answer| drop(self.tell.send(answer));
        read_all(&mut disk, &self.directory.server, &mut self.watched, &wanted, |database, names| {
            self.version.take_if(|_| names.is_err());
            tell(Answer::Trouble(database, names.as_ref().err().cloned()));
            for name in names.unwrap_or_default() {
                let text = (&name.database, &name.schema, &name.name, &name.owner, &name.parent);
                let told = Told::Name(FixedState::default().hash_one(text));
                if self.relations.insert(name.relation, told) != Some(told) {
                    tell(Answer::Name(name));
                }
            }
            for (relation, told) in &mut self.relations {
                if relation.database == database && *told == Told::Nothing {
                    *told = Told::Unnamed;
                    tell(Answer::Unnamed(*relation));
                }
            }
        });
        disk.cost()
    }
}

/// Names one catalog from the files, within a few seconds. Says what was read, or gives the cause.
pub(crate) fn check(directory: DataDirectory) -> Result<String, String> {
    let (alive, (done, outcome)) = (Arc::new(()), mpsc::channel());
    let owner = Arc::downgrade(&alive);
    let read = move || -> Result<String> {
        let (mut disk, mut watched) = (Disk::new(&directory, owner), Watched::default());
        let mut catalogs = Catalogs::open(&mut disk, &directory.server, &mut watched)?;
        let wanted = [catalogs.pg_database()?];
        catalogs.names(0, &wanted)?.first().context("they do not name pg_database")?;
        let newer = if directory.buffers.is_some() { "shared buffers" } else { "the WAL" };
        Ok(format!("read from the catalog files and {newer}"))
    };
    std::thread::Builder::new()
        .spawn(move || done.send(read().map_err(|error| explain(&error))))
        .map_err(|error| format!("cannot start a thread ({error}): raise the limit on processes"))?;
    outcome.recv_timeout(PATIENCE).unwrap_or_else(|_| Err(format!("{SLOW_FILES}: try again")))
}
