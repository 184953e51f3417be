//! Finds the names of relations without SQL: in the catalog files, and in the shared buffers or the WAL for what is newer.

pub(crate) mod catalogs;
mod disk;
mod reader;
#[cfg(all(test, feature = "live-tests"))]
pub(crate) mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use catalogs::{Catalogs, Files, Watched};
use evidence::quote::printable;
use evidence::{Evidence, Fact, Relation, RelationName, Server};
use foldhash::HashMap;
use reader::{Answer, Reader};

use crate::server::{DataDirectory, PRIVILEGES};

pub(crate) use reader::check;

/// A reading that takes longer is reported.
const SLOW: Duration = Duration::from_secs(2);
const SLOW_FILES: &str = "the catalogs are large or the disk is starved, and their reading has not ended";
const NOT_IN_CATALOGS: &str = "the catalogs do not name every relation, as happens when one was dropped or \
    rewritten, or when replay has not reached the commit that makes it";

/// Looks names up for one server, in the background. No method blocks, and dropping it ends its work.
pub(crate) struct Lookup {
    /// Or why its thread did not start.
    reader: Result<Reader, String>,
    /// The relations without a name, each with the start of its first reading while that goes on. The reader bounds
    /// them.
    unnamed: HashMap<Relation, Option<Instant>>,
    refreshing: bool,
    /// The databases whose catalogs cannot be read.
    troubles: BTreeMap<u32, String>,
    /// The reason last given.
    missing: Option<String>,
}

impl Lookup {
    /// Where names come from.
    pub(crate) const SOURCE: &str = "from the catalog files and shared buffers, with no SQL";

    /// Reads nothing until a name is wanted.
    pub(crate) fn start(directory: DataDirectory) -> Self {
        let reader = Reader::start(directory)
            .map_err(|error| format!("cannot start a thread ({error}): raise the limit on processes."));
        Self {
            reader,
            unnamed: HashMap::default(),
            refreshing: false,
            troubles: BTreeMap::new(),
            missing: None,
        }
    }

    /// Asks for a name that is not known. While thousands are waiting it does nothing, and a later call counts.
    pub(crate) fn want(&mut self, relation: Relation) {
        if !self.unnamed.contains_key(&relation) && self.reader.as_ref().is_ok_and(|it| it.want(relation)) {
            self.unnamed.insert(relation, Some(Instant::now()));
        }
    }

    /// Has the names that were given checked at once.
    pub(crate) fn refresh(&mut self) {
        self.refreshing = self.reader.as_ref().is_ok_and(Reader::refresh);
    }

    /// The names found or corrected since the last call, and a [`Fact::Missing`] if the reason for lacking some
    /// has changed.
    pub(crate) fn poll(&mut self) -> Vec<Fact> {
        let mut facts = Vec::new();
        while let Some(answer) = self.reader.as_ref().ok().and_then(Reader::answer) {
            match answer {
                Answer::Name(name) => {
                    self.unnamed.remove(&name.relation);
                    facts.push(Fact::Name(name));
                }
                Answer::Unnamed(relation) => drop(self.unnamed.entry(relation).and_modify(|it| *it = None)),
                Answer::Closed(relation) => drop(self.unnamed.remove(&relation)),
                Answer::Trouble(database, Some(trouble)) => drop(self.troubles.insert(database, trouble)),
                Answer::Trouble(database, None) => drop(self.troubles.remove(&database)),
                Answer::Refreshed => self.refreshing = false,
            }
        }
        facts.extend(self.tell(self.reason(false)));
        facts
    }

    /// Whether [`Self::poll`] may soon give more. Only polling turns it false.
    pub(crate) fn busy(&self) -> bool {
        self.refreshing || self.unnamed.values().any(Option::is_some)
    }

    /// The last word on why names are lacking, if it is news.
    pub(crate) fn finish(&mut self) -> Option<Fact> {
        self.tell(self.reason(true))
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
        let trouble = self.unnamed.keys().filter_map(|relation| self.troubles.get(&relation.database)).min();
        let reason = match trouble {
            Some(trouble) => trouble,
            None if self.unnamed.values().flatten().any(|since| since.elapsed() >= SLOW) => SLOW_FILES,
            None if self.unnamed.values().any(Option::is_none) => NOT_IN_CATALOGS,
            None if ended && !self.unnamed.is_empty() => {
                "the trace ended before the catalogs were read. Trace for longer"
            }
            None => return None,
        };
        Some(format!("{reason}."))
    }
}

/// The names at the end of a data directory's WAL, and why some could not be read. Its server may be running.
pub(crate) fn names_in(
    data: &Path,
    server: &Server,
    relations: &[Relation],
) -> (Vec<RelationName>, Option<String>) {
    let (mut names, mut trouble) = (Vec::new(), None);
    if !relations.is_empty() {
        read_all(
            &mut disk::Folder(data),
            server,
            &mut Watched::default(),
            relations,
            |_, found| match found {
                Ok(found) => names.extend(found),
                Err(reason) => trouble = Some(reason),
            },
        );
    }
    (names, trouble)
}

/// Gives `each` the oid of every database that has some of the relations, with their names or the reason for none.
fn read_all(
    files: &mut impl Files,
    server: &Server,
    watched: &mut Watched,
    relations: &[Relation],
    mut each: impl FnMut(u32, Result<Vec<RelationName>, String>),
) {
    let mut catalogs = Catalogs::open(files, server, watched).map_err(|error| explain(&error));
    for database in BTreeSet::from_iter(relations.iter().map(|it| it.database)) {
        let wanted = Vec::from_iter(relations.iter().copied().filter(|it| it.database == database));
        let catalogs = catalogs.as_mut().map_err(|reason| reason.clone());
        each(database, catalogs.and_then(|it| it.names(database, &wanted).map_err(|error| explain(&error))));
    }
}

fn explain(error: &anyhow::Error) -> String {
    let cause = printable(&format!("the catalogs cannot be read: {error:#}")).into_owned();
    match error.downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(io::ErrorKind::PermissionDenied) => format!("{cause}: {PRIVILEGES}"),
        _ => cause,
    }
}
