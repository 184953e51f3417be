//! The one table of root causes: how each is named, what shows it, what to do, and how to keep it from coming back.

use super::remedies::{self, Remedy};
use super::{of_replay, of_upstream};
use crate::findings::{Cause, Findings, Signs};

pub struct Row {
    /// The first line of a report, while it holds.
    pub title: &'static str,
    /// What follows "held back by".
    pub phrase: &'static str,
    pub evidence: fn(&Signs) -> Vec<String>,
    pub remedy: Cure,
    pub prevention: Option<&'static str>,
}

pub enum Cure {
    /// There is nothing to do, or other advice says what.
    None,
    Always(&'static str),
    Depends(fn(&Findings, &Signs) -> Remedy),
}

impl Cause {
    #[expect(clippy::too_many_lines, reason = "it is a table")]
    pub fn row(self) -> Row {
        use Cure::{Always, Depends};
        let row = |title, phrase, evidence, remedy| Row { title, phrase, evidence, remedy, prevention: None };
        let prevented = |prevention, row| Row { prevention: Some(prevention), ..row };
        match self {
            Self::None => row("Replay keeps up", "nothing", of_upstream::level, Cure::None),
            Self::NoWrites => row(
                "The primary looks idle, and this standby has replayed all that it sent",
                "nothing",
                of_upstream::idle,
                Cure::None,
            ),
            Self::PrimaryUnreachable => row(
                "This standby cannot connect to its primary",
                "a primary that it could not reach",
                of_upstream::failure,
                Always(
                    "Check that the primary is up, and that the host and the port in primary_conninfo lead to it from \
                     here. The standby keeps trying by itself.",
                ),
            ),
            Self::LoginRefused => row(
                "The primary refuses this standby's login",
                "a refused login",
                of_upstream::failure,
                Depends(remedies::login),
            ),
            Self::SlotMissing => prevented(
                "A failover does not copy a physical slot. Create it on each server that may become the primary.",
                row(
                    "The primary has no usable replication slot for this standby",
                    "a missing replication slot",
                    of_upstream::slot,
                    Depends(remedies::slot),
                ),
            ),
            Self::WalRemoved => prevented(
                "Use a replication slot, and bound it with max_slot_wal_keep_size.",
                row(
                    "The primary no longer has the WAL that this standby needs",
                    "WAL that the primary had removed",
                    of_upstream::failure,
                    Always(
                        "If an archive or another server still has this segment, have restore_command fetch it from there. \
                         Only if none has it, take a new base backup.",
                    ),
                ),
            ),
            Self::TimelineDiverged => prevented(
                "In a failover, promote the standby that has received the most WAL.",
                row(
                    "This standby is past the point where the primary's timeline forked",
                    "a timeline that it cannot follow",
                    of_upstream::fork,
                    Always(
                        "Check that primary_conninfo leads to the right server. If it does, this standby needs pg_rewind \
                         or a new base backup. Both discard the transactions that only it has, so first copy what you \
                         need.",
                    ),
                ),
            ),
            Self::SlowTransfer => row(
                "WAL arrives too slowly from the primary",
                "WAL that arrived too slowly",
                of_upstream::transfer,
                Always(
                    "Look at the network's bandwidth and losses, and at whether the primary's walsender waits for a \
                     disk or a CPU. wal_compression on the primary makes the WAL smaller.",
                ),
            ),
            Self::SilentLink => prevented(
                "A lower wal_receiver_timeout makes the standby give up a dead link sooner.",
                row(
                    "The link to the primary is silent",
                    "a silent link",
                    of_upstream::silence,
                    Always(
                        "Check the network, any firewall or proxy on the way, and whether the primary's walsender \
                         hangs. The walreceiver connects anew after wal_receiver_timeout.",
                    ),
                ),
            ),
            Self::SlowWalDisk => row(
                "This standby's disk is too slow to take the WAL",
                "a slow disk for WAL",
                of_upstream::wal_disk,
                Always("Raise the limit on writes to the disk of pg_wal, or move other load off it."),
            ),
            Self::DiskFull => prevented(
                "Alert on the free space of pg_wal's disk.",
                row(
                    "The disk of pg_wal is full",
                    "a full disk",
                    of_upstream::full_disk,
                    Always(
                        "Enlarge that disk, or free space on it. Never remove files from pg_wal by hand. An unused \
                         replication slot on this standby may be what keeps them.",
                    ),
                ),
            ),
            Self::RestoreSlow => row(
                "restore_command is too slow",
                "a slow restore_command",
                of_upstream::slow_restore,
                Depends(remedies::slow_restore),
            ),
            Self::RestoreFailing => row(
                "restore_command fails for the next segment",
                "a restore_command that failed",
                of_upstream::failing_restore,
                Depends(remedies::failing_restore),
            ),
            Self::RestoreHung => row(
                "restore_command does not return",
                "a restore_command that hung",
                of_upstream::hung_restore,
                Depends(remedies::hung_restore),
            ),
            Self::DoubleFetch => row(
                "Prefetch makes restore_command fetch segments twice",
                "segments that were fetched twice",
                of_upstream::double_fetch,
                Cure::None,
            ),
            Self::InvalidWal => row(
                "The next WAL record is damaged",
                "a damaged WAL record",
                of_replay::damage,
                Depends(remedies::damage),
            ),
            Self::PrefetchWaste => {
                row("Prefetch is slowing replay", "prefetch's needless work", of_replay::time, Cure::None)
            }
            Self::DiskReads => {
                row("Replay waits for disk reads", "disk reads", of_replay::reads, Depends(remedies::reads))
            }
            Self::DiskWrites => row(
                "Replay waits for disk writes",
                "disk writes",
                of_replay::writes,
                Always(
                    "Replay waits for the disk. Raise its limit on writes, or move other load off it. With more \
                     shared_buffers, replay writes fewer blocks itself.",
                ),
            ),
            Self::MemoryLimit => row(
                "The memory limit makes replay read the same blocks again",
                "a memory limit",
                of_replay::memory,
                Always(
                    "Raise the memory limit of the server's container or unit. It also bounds the page cache.",
                ),
            ),
            Self::Cpu => {
                row("Replay is limited by CPU", "a lack of CPU", of_replay::cpu, Depends(remedies::cpu))
            }
            Self::CpuQuota => row(
                "The CPU quota throttles replay",
                "a CPU quota",
                of_replay::quota,
                Always(
                    "Raise the CPU limit of the server's container or unit. Replay needs up to one whole core.",
                ),
            ),
            Self::RecoveryConflict => prevented(
                "A lower limit on the delay bounds the wait, and cancels such queries sooner. hot_standby_feedback avoids \
                 most conflicts with snapshots, and lets the primary's tables bloat.",
                row(
                    "A query on this standby blocks replay",
                    "a recovery conflict",
                    of_replay::conflict,
                    Depends(remedies::conflict),
                ),
            ),
            Self::WaitingForProcess => row(
                "Replay waits for a process that does not respond",
                "a process that did not respond",
                of_replay::barrier,
                Depends(remedies::barrier),
            ),
            Self::WaitingForCheckpointer => row(
                "Replay waits for the checkpointer",
                "the checkpointer",
                of_replay::checkpointer,
                Always(
                    "Replay goes on when the checkpointer has emptied its queue, which it does between its writes and \
                     syncs. Raise the disk's limit on writes, or move other load off it.",
                ),
            ),
            Self::CopyingDatabase => prevented(
                "Create large databases with STRATEGY wal_log, which spreads the work over many records.",
                row(
                    "Replay is copying a whole database",
                    "the copy of a database",
                    of_replay::copy,
                    Always(
                        "Let it finish: a restart would begin the copy again. A higher limit on writes makes it quicker.",
                    ),
                ),
            ),
            Self::ApplyDelay => row(
                "recovery_min_apply_delay holds replay back",
                "recovery_min_apply_delay",
                of_replay::delay,
                Always(
                    "recovery_min_apply_delay holds replay back on purpose. If that is not wanted, set it to 0 and reload. \
                     That applies at once all that it holds back, including any mistake that it was meant to undo.",
                ),
            ),
            Self::Pause => row("Replay is paused", "a pause", of_replay::pause, Depends(remedies::pause)),
            Self::ParameterMismatch => prevented(
                "Raise such a setting on the standbys first, and on the primary last.",
                row(
                    "Replay is paused because a setting is below the primary's",
                    "a setting below the primary's",
                    of_replay::pause,
                    Depends(remedies::pause),
                ),
            ),
            Self::RecoveryTarget => row(
                "Replay is paused, and a recovery target is set",
                "a pause with a recovery target",
                of_replay::pause,
                Depends(remedies::pause),
            ),
            Self::SyncingFiles => prevented(
                "recovery_init_sync_method=syncfs makes this quicker where the data has a file system of its own.",
                row(
                    "The server syncs its data directory before redo",
                    "the sync of the data directory",
                    of_replay::before_redo,
                    Always("Let it finish: a restart would begin the sync again."),
                ),
            ),
            Self::RemovingFiles => prevented(
                "Spill files in pg_replslot come from logical decoding of large transactions. A higher \
                 logical_decoding_work_mem makes fewer.",
                row(
                    "The server removes old files before redo",
                    "the removal of old files",
                    of_replay::before_redo,
                    Always("Let it finish. A restart saves no work."),
                ),
            ),
            Self::BackupNotEnded => prevented(
                "pg_basebackup ends its backup by itself.",
                row(
                    "This standby takes no logins, because its base backup was never ended",
                    "a backup that was not ended",
                    of_replay::open_backup,
                    Always(
                        "Call pg_backup_stop() on the primary, in the session that started the backup. If that session \
                         is gone, take a new base backup. Do not remove backup_label or edit pg_control: the copy may \
                         be corrupt.",
                    ),
                ),
            ),
            Self::FinalCheckpoint => row(
                "Redo is done, and its closing checkpoint is running",
                "the closing checkpoint",
                of_replay::checkpointer,
                Always(
                    "Let it finish: a restart would begin redo again. A higher limit on writes makes it quicker.",
                ),
            ),
            Self::RecoveryEndCommand => row(
                "Redo is done, and the server waits for recovery_end_command",
                "recovery_end_command",
                of_upstream::running_command,
                Always(
                    "Redo is done, and the server waits for recovery_end_command before it takes writes. See what that command waits for.",
                ),
            ),
            Self::Unknown => row("The cause is not known", "something unknown", of_replay::time, Cure::None),
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(crate) fn page(name: &str) -> String {
        std::fs::read_to_string(format!("{}/../docs/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
    }

    /// The first cell of each row of a page's tables.
    pub(crate) fn first_cells(page: &str) -> Vec<&str> {
        page.lines().filter_map(|line| Some(line.strip_prefix("| ")?.split_once(" |")?.0)).collect()
    }

    #[test]
    fn the_docs_have_a_row_for_every_cause_and_no_other() {
        for (name, heading) in [("runbook.md", "### By cause"), ("causes.md", "## The causes")] {
            let page = page(name);
            let section = page.split_once(heading).unwrap().1.split("\n#").next().unwrap();
            let rows = first_cells(section).split_off(1);
            assert_eq!(rows, Cause::ALL.map(|cause| format!("`{}`", cause.word())), "{name}");
        }
    }
}
