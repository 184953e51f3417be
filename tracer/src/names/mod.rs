//! Finds the names of relations in the background: in the catalog files, and through SQL where those lack one.

mod calm;
mod catalog;
mod conninfo;
pub mod direct;
pub mod files;
mod login;
mod passfile;
mod primary;
mod queue;
mod reason;
mod session;
mod socket;
mod sql;
#[cfg(test)]
mod tests;
mod tls;
mod worker;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

pub use calm::{Calm, NotCalm, Permit, SPELL};
use files::{Answer, Reader};
use foldhash::{HashMap, HashSet};
pub use login::Login;
pub use primary::PrimaryEnd;
pub use sql::{Sql, check};

use crate::model::{Evidence, Fact, Relation, RelationName};
use crate::server::{DataDirectory, Local};

/// How long the files may take before a primary is asked too, and the traced server no longer.
pub const FILES_FIRST: Duration = Duration::from_secs(2);

/// How far the search for a name has come.
#[derive(Clone, Copy, PartialEq)]
enum Search {
    /// The files are being read, since then.
    Reading(Instant),
    /// They are taking long.
    Slow,
    /// They gave no name.
    Lacking,
}

/// Looks names up for one server. No method blocks, and dropping it ends its work.
pub struct Lookup {
    /// Or why its thread did not start.
    reader: Result<Reader, String>,
    sql: Option<Sql>,
    /// The relations without a name. The reader bounds them.
    unnamed: HashMap<Relation, Search>,
    /// Those that SQL has named while their first reading goes on.
    overtaken: HashSet<Relation>,
    /// The databases whose files cannot be read.
    troubles: BTreeMap<u32, String>,
    /// The reason last given.
    missing: Option<String>,
}

impl Lookup {
    /// Reads nothing until a name is wanted.
    pub fn start(directory: DataDirectory, sql: Option<Sql>) -> Self {
        let reader = Reader::start(directory)
            .map_err(|error| format!("cannot start a thread ({error}): raise the limit on processes."));
        Self::new(reader, sql)
    }

    fn new(reader: Result<Reader, String>, sql: Option<Sql>) -> Self {
        let (unnamed, overtaken) = Default::default();
        Self { reader, sql, unnamed, overtaken, troubles: BTreeMap::new(), missing: None }
    }

    /// Where names come from.
    pub fn describe(&self) -> String {
        let sql = self.sql.as_ref().map(|sql| format!("; for any that they lack, {}", sql.describe()));
        format!("from the catalog files{}", sql.unwrap_or_default())
    }

    /// Asks for a name that is not known. While thousands are waiting it does nothing, and a later call counts.
    pub fn want(&mut self, relation: Relation) {
        match (self.unnamed.get(&relation), &mut self.sql) {
            (None, _) if self.reader.as_ref().is_ok_and(|reader| reader.want(relation)) => {
                self.unnamed.insert(relation, Search::Reading(Instant::now()));
            }
            (Some(Search::Slow | Search::Lacking), Some(sql)) => sql.want(relation),
            _ => {}
        }
    }

    /// The names found or corrected since the last call, and a [`Fact::Missing`] if the reason for lacking some
    /// has changed.
    pub fn poll(&mut self) -> Vec<Fact> {
        let (mut facts, mut for_sql) = (Vec::new(), Vec::new());
        while let Some(answer) = self.reader.as_ref().ok().and_then(Reader::answer) {
            if let Answer::Unnamed(relation) = answer {
                for_sql.push(relation);
            }
            facts.extend(self.hear_files(answer));
        }
        for (relation, search) in &mut self.unnamed {
            if matches!(search, Search::Reading(since) if since.elapsed() >= FILES_FIRST) {
                *search = Search::Slow;
                for_sql.push(*relation);
            }
        }
        if let Some(sql) = &mut self.sql {
            let slow = self.unnamed.values().any(|search| *search == Search::Slow);
            sql.permit.withhold(slow || !self.overtaken.is_empty());
            for_sql.into_iter().filter(|it| self.unnamed.contains_key(it)).for_each(|it| sql.want(it));
            facts.extend(sql.poll().into_iter().filter_map(|name| self.hear_sql(name)));
        }
        facts.extend(self.tell(self.reason(false)));
        facts
    }

    /// Whether [`Self::poll`] may soon give more. Only polling turns it false.
    pub fn busy(&self) -> bool {
        self.unnamed.values().any(|search| matches!(search, Search::Reading(_)))
            || !self.unnamed.is_empty() && self.sql.as_ref().is_some_and(Sql::busy)
    }

    /// The last word on why names are lacking, if it is news.
    pub fn finish(&mut self) -> Option<Fact> {
        self.tell(self.reason(true))
    }

    fn hear_files(&mut self, answer: Answer) -> Option<Fact> {
        match answer {
            Answer::Name(name) => {
                // This reading began before SQL answered. Only a later one can know better.
                let stale =
                    self.overtaken.contains(&name.relation) && !self.unnamed.contains_key(&name.relation);
                self.close(name.relation);
                return (!stale).then_some(Fact::Name(name));
            }
            Answer::Unnamed(relation) => {
                self.overtaken.remove(&relation);
                self.unnamed.entry(relation).and_modify(|search| *search = Search::Lacking);
            }
            Answer::Closed(relation) => self.close(relation),
            Answer::Trouble(database, Some(trouble)) => drop(self.troubles.insert(database, trouble)),
            Answer::Trouble(database, None) => drop(self.troubles.remove(&database)),
        }
        None
    }

    fn hear_sql(&mut self, name: RelationName) -> Option<Fact> {
        if self.unnamed.remove(&name.relation)? != Search::Lacking {
            self.overtaken.insert(name.relation);
        }
        Some(Fact::Name(name))
    }

    fn close(&mut self, relation: Relation) {
        self.overtaken.remove(&relation);
        if let Some((_, sql)) = self.unnamed.remove(&relation).zip(self.sql.as_mut()) {
            sql.forget(relation);
        }
    }

    fn tell(&mut self, reason: Option<String>) -> Option<Fact> {
        (reason != self.missing).then(|| {
            self.missing.clone_from(&reason);
            Fact::Missing { evidence: Evidence::Names, reason }
        })
    }

    /// Until the trace has `ended`, an answer that is on its way is no lack.
    fn reason(&self, ended: bool) -> Option<String> {
        if let Err(reason) = &self.reader {
            return Some(reason.clone());
        }
        let any = |wanted| self.unnamed.values().any(|search| *search == wanted);
        let trouble = self.unnamed.keys().filter_map(|relation| self.troubles.get(&relation.database)).min();
        let files = match trouble {
            Some(trouble) => trouble,
            None if any(Search::Slow) => reason::SLOW_FILES,
            None if any(Search::Lacking) => reason::NOT_IN_FILES,
            None if ended && !self.unnamed.is_empty() => {
                return Some("the trace ended before the catalog files were read. Trace for longer.".into());
            }
            None => return None,
        };
        let sql = match &self.sql {
            None => "--no-sql was given. Leave it out, or point --dsn at the primary",
            Some(sql) if ended && sql.busy() => "no answer had come when the trace ended. Trace for longer",
            // Otherwise the server does not know them either: they are dropped, or not committed.
            Some(sql) => sql.failure()?,
        };
        Some(format!("{files}. SQL: {sql}."))
    }
}
