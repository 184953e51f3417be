//! Reads what the archiver has yet to do, and what it is doing. It reads no word of `archive_command`.

use evidence::{Archiver, Child};

use super::keeping::{list, segment};
use super::shared::{Shared, steady, text};
use crate::server::freezer::Freezer;
use crate::server::process::Process;
use crate::server::sessions::title;
use crate::server::{holds, mounts};

/// Of `ArchiveMode`.
const ON: u32 = 1;
const ALWAYS: u32 = 2;

pub(super) fn applies(shared: &Shared) -> bool {
    let mode = shared.memory.integer("XLogArchiveMode");
    mode == Some(ALWAYS) || mode == Some(ON) && shared.is_primary
}

#[derive(Default)]
pub(super) struct Archiving {
    /// With the pid that the server knows.
    process: Option<(u32, Process)>,
    freezer: Option<Freezer>,
    /// The file that the title last named as failed. It names it otherwise during each new attempt.
    failed_on: Option<String>,
}

impl Archiving {
    /// `None` if the queue cannot be listed. It may wait for a disk.
    pub(super) fn read(&mut self, shared: &Shared) -> Option<Archiver> {
        let is_set = |variable| shared.memory.is_set(variable) == Some(true);
        let has_command = is_set("XLogArchiveCommand") || is_set("XLogArchiveLibrary");
        let mut archiver = Archiver { has_command, ..Archiver::default() };
        // History files are archived first, and all else in the order of the names.
        let mut next: Option<(bool, String)> = None;
        list(&shared.root, "pg_wal/archive_status", |name| {
            let Some(name) = name.strip_suffix(".ready") else { return };
            let rank = !name.ends_with(".history");
            if next.as_ref().is_none_or(|(least, first)| (rank, name) < (*least, first.as_str())) {
                next = Some((rank, name.to_owned()));
            }
            if let Some(page) = segment(name.strip_suffix(".partial").unwrap_or(name), &shared.sizes) {
                archiver.waiting += 1;
                archiver.oldest =
                    archiver.oldest.into_iter().chain([page]).min_by_key(|it| (it.timeline, it.lsn));
            }
        })?;
        self.find(shared);
        self.observe(shared, &mut archiver);
        let failed = [last_failed(shared), self.failed_on.clone()];
        archiver.failed = next.is_some_and(|(_, name)| failed.contains(&Some(name)));
        Some(archiver)
    }

    /// `PgArchData` begins with the number of the archiver's `PGPROC`.
    fn find(&mut self, shared: &Shared) {
        let number = shared.address(shared.archiver).and_then(|address| shared.memory.u32_at(address, 0));
        let pid = number.and_then(|number| shared.pid_at(shared.entries()?.nth(number as usize)?));
        let known =
            self.process.take().filter(|(known, process)| Some(*known) == pid && process.stat().is_ok());
        self.process = known.or_else(|| Some((pid?, shared.child(pid?)?)));
    }

    fn observe(&mut self, shared: &Shared, archiver: &mut Archiver) -> Option<()> {
        let (_, process) = self.process.as_ref()?;
        let (state, title) = (process.stat().ok()?.state, title(process)?);
        let named = |words| Some(title.rsplit_once(words)?.1.trim());
        let freezer = self
            .freezer
            .get_or_insert_with(|| Freezer::new(mounts::views(&shared.postmaster, &shared.root).into()));
        let event = shared.memory.of_sibling(process).and_then(|memory| memory.wait_event());
        let event = event.and_then(|event| pg::wait_event::name(event, Some(shared.version.major)));
        archiver.pid = Some(process.pid);
        archiver.stopped = matches!(state, 'T' | 't') || freezer.holds(process);
        archiver.idle = event.is_some_and(|name| name.event == "ArchiverMain");
        archiver.child = holds::child(process, &shared.sizes).map(|child| Child {
            segment: named("archiver archiving ").and_then(|name| segment(name, &shared.sizes)),
            ..child
        });
        self.failed_on = named("archiver failed on ").map(str::to_owned).or(self.failed_on.take());
        Some(())
    }
}

/// `pgStatLocal` begins with the address of the shared statistics.
fn last_failed(shared: &Shared) -> Option<String> {
    let statistics = shared.memory.pointer("pgStatLocal")?;
    text(&steady(|| shared.memory.read::<41>(statistics, shared.layout.last_failed?))?).map(str::to_owned)
}
