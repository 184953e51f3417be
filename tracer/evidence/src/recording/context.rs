//! The facts in force, which each chunk repeats so that it can be read alone.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::{Evidence, Fact, Lsn, Relation};

/// Bounds what names add to a chunk. With more relations in use, their names take turns.
const NAMES_IN_A_CHUNK: usize = 128;

/// Bounds the memory for names where relations come and go for months: about 12 MB.
const NAMES_KEPT: usize = 50_000;

/// Each fact is kept as its line of JSON.
#[derive(Default)]
pub(super) struct Context {
    start: Vec<u8>,
    settings: Vec<u8>,
    setup: Vec<u8>,
    probes: Vec<u8>,
    storage: BTreeMap<u32, Vec<u8>>,
    missing: BTreeMap<Evidence, Vec<u8>>,
    names: HashMap<Relation, Name>,
    /// How many chunks have had their names.
    turn: u64,
    /// The references yet to come are complete for all records from here on.
    pub wal_start: Option<Lsn>,
}

struct Name {
    line: Vec<u8>,
    /// The turn in which a chunk last repeated it.
    repeated: u64,
}

impl Context {
    /// Takes note of a fact, given with its line.
    pub(super) fn learn(&mut self, fact: &Fact, line: Vec<u8>) {
        match fact {
            Fact::Start(_) => *self = Self { start: line, ..Self::default() },
            Fact::Settings { .. } => self.settings = line,
            Fact::Setup(_) => self.setup = line,
            Fact::Probes { .. } => self.probes = line,
            Fact::Storage(storage) => _ = self.storage.insert(storage.tablespace, line),
            Fact::Missing { evidence, .. } => _ = self.missing.insert(*evidence, line),
            Fact::Name(name) => {
                if self.names.len() >= NAMES_KEPT {
                    self.forget_half_of_the_names();
                }
                self.names.insert(name.relation, Name { line, repeated: 0 });
            }
            Fact::WalStart { lsn } => self.wal_start = Some(*lsn),
            Fact::Gap(_)
            | Fact::ReceiverGap { .. }
            | Fact::Tick(_)
            | Fact::Exit(_)
            | Fact::Bookmark(_)
            | Fact::Archive(_)
            | Fact::End { .. }
            | Fact::Message(_)
            | Fact::Restore(_)
            | Fact::PrimaryEnd { .. }
            | Fact::Predicted(_) => {}
        }
    }

    fn forget_half_of_the_names(&mut self) {
        let mut by_age: Vec<_> = self.names.drain().collect();
        by_age.sort_unstable_by_key(|(relation, name)| (name.repeated, relation.filenumber));
        self.names.extend(by_age.drain(NAMES_KEPT / 2..));
    }

    /// Appends all but the names.
    pub(super) fn put_state(&self, column: &mut Vec<u8>) {
        column.extend(&self.start);
        column.extend(self.wal_start.map(|lsn| line(&Fact::WalStart { lsn })).unwrap_or_default());
        column.extend(&self.settings);
        column.extend(&self.setup);
        column.extend(&self.probes);
        column.extend(self.storage.values().chain(self.missing.values()).flatten());
    }

    /// Appends the names of a chunk's relations: first those that have waited longest.
    pub(super) fn put_names(&mut self, relations: impl Iterator<Item = Relation>, column: &mut Vec<u8>) {
        self.turn += 1;
        let mut known: Vec<_> =
            relations.filter_map(|relation| Some((self.names.get(&relation)?.repeated, relation))).collect();
        known.sort_unstable();
        known.dedup();
        for (_, relation) in known.into_iter().take(NAMES_IN_A_CHUNK) {
            self.names.entry(relation).and_modify(|name| {
                name.repeated = self.turn;
                column.extend(&name.line);
            });
        }
    }
}

/// A fact as it is stored.
pub(super) fn line(fact: &Fact) -> Vec<u8> {
    // Serialising fails only for a map whose keys are not text, and a fact holds no map.
    let mut line = serde_json::to_vec(fact).unwrap_or_default();
    line.push(b'\n');
    line
}
