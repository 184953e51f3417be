//! Says what cannot be seen of a target, why, and what would help.

use std::io;

use evidence::{Evidence, Relation, Storage};
use pg::PREFETCH_SINCE;

use super::Target;
use super::find::PRIVILEGES;

impl Target {
    /// The cause and the remedy for each kind of evidence that is lacking.
    pub(crate) fn missing(&self) -> Vec<(Evidence, String)> {
        let settings = self.settings();
        let has_settings = settings.maintenance_io_concurrency.is_some()
            && (settings.recovery_prefetch.is_some()
                || self.server.major.is_some_and(|major| major < PREFETCH_SINCE));
        let no_cpu = || "the process's stat file in /proc cannot be read".to_owned();
        let reasons = [
            (Evidence::Settings, (!has_settings).then(|| self.why_not_in_memory("recovery_prefetch"))),
            (
                Evidence::WaitEvents,
                self.wait_event_address().is_none().then(|| self.why_not_in_memory("my_wait_event_info")),
            ),
            (Evidence::Cpu, self.cpu.times().is_none().then(no_cpu)),
            (Evidence::Device, self.why_no_device()),
            (Evidence::DiskReads, self.why_no_disk_reads()),
        ];
        reasons.into_iter().filter_map(|(evidence, reason)| Some((evidence, reason?))).collect()
    }

    /// Why samples lack the position of replay, if they always will.
    pub(crate) fn why_no_replay_position(&self) -> Option<String> {
        match (&self.memory, self.recovery) {
            (Ok(_), Some(_)) => None,
            (Ok(_), None) => Some(
                "the layout of this PostgreSQL's shared memory is not known: use a newer fadvise-trace, or ask \
                 the server for pg_last_wal_replay_lsn()"
                    .into(),
            ),
            (Err(_), _) => Some(self.why_not_in_memory("MainLWLockArray")),
        }
    }

    fn why_not_in_memory(&self, variable: &str) -> String {
        match &self.memory {
            Ok(_) => {
                format!("this build of PostgreSQL does not export {variable}: ask the server through SQL")
            }
            Err(error) => why_no_memory(error),
        }
    }

    /// Why a folder of the data directory cannot be entered, if it cannot.
    pub(super) fn why_out_of_reach(&self, folder: &str) -> Option<String> {
        let error = self.root.handle(format!("{folder}/.")).err()?;
        let name = if folder == "." { "the data directory" } else { folder };
        Some(match error.kind() {
            io::ErrorKind::PermissionDenied => format!("no permission to look at {name}: {PRIVILEGES}"),
            io::ErrorKind::Unsupported => format!("cannot look at {name}: {error}"),
            _ => format!("cannot look at {name} ({error}): check that the server can"),
        })
    }

    fn why_no_device(&self) -> Option<String> {
        if self.survey.volumes.is_empty() {
            return self.why_out_of_reach(".");
        }
        if let Some(volume) = self.survey.volumes.iter().find(|volume| volume.storage.device.is_none()) {
            return Some(format!(
                "{}, and /sys shows no block device for it: see the storage's own statistics",
                whereabouts(&volume.storage)
            ));
        }
        let hidden = "the server's cgroup, or one above it, is not visible from here, so a limit on its reads \
                      could go unseen: run on the host, or in the host's pid namespace";
        (!self.survey.sees_cgroup).then(|| hidden.to_owned())
    }

    fn why_no_disk_reads(&self) -> Option<String> {
        if !self.io_accounting {
            return Some(
                "the kernel does not count each task's reads: use one with CONFIG_TASK_IO_ACCOUNTING".into(),
            );
        }
        if let Some(reason) = self.why_out_of_reach(".") {
            return Some(reason);
        }
        let volume = self.survey.volumes.iter().find(|volume| !volume.charged)?;
        if matches!(volume.storage.filesystem.as_deref(), Some("nfs" | "nfs4")) {
            return Some(format!(
                "{}, whose reads this kernel may not charge to the process that asks: use Linux 6.3 or later",
                whereabouts(&volume.storage)
            ));
        }
        Some(format!(
            "{}, whose reads are not known to be charged to the process that asks: see the storage's \
             own statistics",
            whereabouts(&volume.storage)
        ))
    }
}

pub(super) fn why_no_memory(error: &io::Error) -> String {
    if error.kind() == io::ErrorKind::PermissionDenied {
        format!(
            "no permission to read the server's memory: {PRIVILEGES}, and check that kernel.yama.ptrace_scope is \
             below 3 and that no security module forbids it"
        )
    } else {
        format!("cannot read the server's memory ({error}): ask the server through SQL")
    }
}

fn whereabouts(storage: &Storage) -> String {
    let filesystem = storage.filesystem.as_deref().unwrap_or("an unknown file system").escape_debug();
    match storage.tablespace {
        Relation::DEFAULT_TABLESPACE => format!("the data directory is on {filesystem}"),
        Storage::WAL => format!("pg_wal is on {filesystem}"),
        oid => format!("tablespace {oid} is on {filesystem}"),
    }
}
