//! Compares the settings that a standby must have at least as high as its primary.

use std::sync::Arc;
use std::time::Duration;

use evidence::LowSetting;

use super::background::Background;
use super::files::{self, Control};
use super::memory::Memory;
use super::root::Root;

/// The settings in [`Control::primary_limits`], each with its variable.
const SETTINGS: [(&str, &str); 5] = [
    ("max_connections", "MaxConnections"),
    ("max_worker_processes", "max_worker_processes"),
    ("max_wal_senders", "max_wal_senders"),
    ("max_prepared_transactions", "max_prepared_xacts"),
    ("max_locks_per_transaction", "max_locks_per_xact"),
];
/// How often the files are read again.
const EVERY: Duration = Duration::from_mins(1);

type Values = [u32; SETTINGS.len()];

pub(super) fn in_force(memory: &Memory) -> Option<Values> {
    Vec::from_iter(SETTINGS.iter().filter_map(|(_, variable)| memory.integer(variable))).try_into().ok()
}

pub(super) fn below(standby: Values, primary: Values) -> Vec<LowSetting> {
    let each = SETTINGS.iter().zip(standby).zip(primary).filter(|((_, standby), primary)| standby < primary);
    each.map(|(((name, _), standby), primary)| LowSetting { name: (*name).to_owned(), standby, primary })
        .collect()
}

/// What the files say: the values that a restart would bring, where that is certain, and the primary's.
type Files = ([Option<u32>; SETTINGS.len()], Values);

#[derive(Default)]
pub(super) struct Limits {
    files: Option<Files>,
    work: Background<Option<Files>>,
    /// The primary's, by WAL that may not be replayed yet.
    pub coming: Option<Values>,
}

impl Limits {
    pub(super) fn follow(&mut self, root: &Arc<Root>) {
        if self.work.is_due(EVERY) {
            let root = root.clone();
            self.work.start(move || Some((at_restart(&root), Control::read(&root)?.primary_limits)));
        }
        self.files = self.work.finished().unwrap_or(self.files);
    }

    /// Those that are too low, or will be.
    pub(super) fn low(&self, memory: &Memory) -> Vec<LowSetting> {
        let Some(((later, primary), now)) = self.files.zip(in_force(memory)) else { return Vec::new() };
        below(
            std::array::from_fn(|at| later[at].unwrap_or(now[at]).min(now[at])),
            self.coming.unwrap_or(primary),
        )
    }
}

fn at_restart(root: &Root) -> [Option<u32>; SETTINGS.len()] {
    let values = files::settings(|path| root.text(path).ok());
    SETTINGS.map(|(name, _)| values.get(name)?.parse().ok())
}
