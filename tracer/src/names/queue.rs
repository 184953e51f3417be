//! Decides when to ask for which names, so that the server sees few logins.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::model::Relation;

/// Bounds the relations that wait for a name, at 60 bytes or so each.
pub const MAX_WAITING: usize = 4096;
/// Bounds one query's work, and keeps its answer within a socket's buffer: a backend that cannot write waits
/// with its snapshot held.
const MAX_BATCH: usize = 200;
/// Bounds the queries for a relation that is not visible. They lie 1, 2, 4 and so on seconds apart: 8 minutes in all.
const MAX_TRIES: u32 = 10;

/// The wait after a failure. Bounds the lines that we add to the server's log: 5 in the first 20 minutes.
#[derive(Clone, Copy, Default)]
pub struct Backoff(u32);

impl Backoff {
    pub fn next(&mut self) -> Duration {
        self.0 = (self.0 + 1).min(5);
        Duration::from_secs(4u64.pow(self.0))
    }
}

struct Waiting {
    tries: u32,
    due: Instant,
}

/// The relations that wait for a name.
#[derive(Default)]
pub struct Queue {
    waiting: BTreeMap<Relation, Waiting>,
    /// The databases that failed, and when to try each again.
    barred: BTreeMap<u32, (Backoff, Instant)>,
}

impl Queue {
    /// When full, gives up on the relation tried most often. The caller bounds those never tried.
    pub fn add(&mut self, relation: Relation, now: Instant) {
        if self.waiting.len() >= MAX_WAITING {
            let stalest = self.waiting.iter().max_by_key(|(_, waiting)| waiting.tries);
            if let Some((&stalest, Waiting { tries: 1.., .. })) = stalest {
                self.waiting.remove(&stalest);
            }
        }
        self.waiting.insert(relation, Waiting { tries: 0, due: now });
    }

    /// How many have had no answer of any kind. A database's failure is one.
    pub fn untried(&self) -> usize {
        let fresh = |(relation, waiting): &(&Relation, &Waiting)| {
            waiting.tries == 0 && !self.barred.contains_key(&relation.database)
        };
        self.waiting.iter().filter(fresh).count()
    }

    pub fn is_full(&self) -> bool {
        self.waiting.len() >= MAX_WAITING && self.waiting.values().all(|waiting| waiting.tries == 0)
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.schedule().map(|(_, due)| due).min()
    }

    /// What to ask for now, by database.
    pub fn batches(&self, now: Instant) -> BTreeMap<u32, Vec<Vec<Relation>>> {
        let mut due = BTreeMap::<_, Vec<_>>::new();
        for (relation, _) in self.schedule().filter(|(_, due)| *due <= now) {
            due.entry(relation.database).or_default().push(relation);
        }
        due.into_iter().map(|(oid, all)| (oid, all.chunks(MAX_BATCH).map(<[_]>::to_vec).collect())).collect()
    }

    fn schedule(&self) -> impl Iterator<Item = (Relation, Instant)> {
        self.waiting.iter().map(|(relation, waiting)| {
            let barred = self.barred.get(&relation.database);
            (*relation, barred.map_or(waiting.due, |(_, until)| waiting.due.max(*until)))
        })
    }

    /// Whether it was waiting.
    pub fn found(&mut self, relation: Relation) -> bool {
        self.waiting.remove(&relation).is_some()
    }

    /// Puts off those of the relations that still wait.
    pub fn postpone<'a>(&mut self, relations: impl IntoIterator<Item = &'a Relation>, now: Instant) {
        for relation in relations {
            let Some(waiting) = self.waiting.get_mut(relation) else { continue };
            waiting.due = now + Duration::from_secs(1 << waiting.tries);
            waiting.tries += 1;
            if waiting.tries == MAX_TRIES {
                self.waiting.remove(relation);
            }
        }
    }

    /// Leaves a database alone for a while, whichever of its relations are wanted.
    pub fn bar(&mut self, database: u32, now: Instant) {
        if self.barred.len() >= MAX_WAITING {
            self.barred.retain(|_, (_, until)| *until > now);
        }
        let (backoff, until) = self.barred.entry(database).or_insert((Backoff::default(), now));
        *until = now + backoff.next();
    }

    pub fn unbar(&mut self, database: u32) {
        self.barred.remove(&database);
    }
}

#[test]
fn a_relation_that_never_appears_is_given_up() {
    let (mut queue, start) = (Queue::default(), Instant::now());
    queue.add(Relation::default(), start);
    let mut tries = Vec::new();
    while let Some(due) = queue.next_due() {
        tries.push((due - start).as_secs());
        queue.postpone(&queue.batches(due)[&0][0], due);
    }
    assert_eq!(tries, [0, 1, 3, 7, 15, 31, 63, 127, 255, 511]);
}
