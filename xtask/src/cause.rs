//! Standbys whose replay is slow or stopped for reasons that have nothing to do with prefetch.

use anyhow::Result;

use crate::cluster::{Options, Pair, Session, Settings, Shutdown};
use crate::process::wait_for;

const UPDATE: &str = "update t set n = n + 1";

/// Truncation would take an exclusive lock, which is a conflict of its own.
const VACUUM: &str = "vacuum (truncate off) t";

/// Replay waits for a conflicting query for ever.
const NEVER_CANCEL: Settings = &[("max_standby_streaming_delay", "-1")];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A query's snapshot needs rows that replay must remove.
    SnapshotConflict,
    /// A query holds a lock on a table that replay must lock exclusively.
    LockConflict,
    /// A cursor pins a page that replay must prune.
    BufferPinConflict,
    /// `restore_command` takes 2 seconds for each of 10 segments, and there is no walreceiver.
    SlowRestoreCommand,
    /// `recovery_min_apply_delay` is an hour.
    ApplyDelay,
    /// `pg_wal_replay_pause()`, with WAL waiting.
    Pause,
    /// 20 million small records on pages in shared buffers: several seconds of one core, and no reads.
    CpuBound,
}

/// A pair whose standby suffers from a [`Cause`]. Unless the cause says how long it lasts, that is until the drop.
pub struct Staged {
    /// The standby's session that replay waits for. Dropping it ends the conflict.
    pub blocker: Option<Session>,
    pub pair: Pair,
}

impl Cause {
    pub const ALL: [Self; 7] = [
        Self::SnapshotConflict,
        Self::LockConflict,
        Self::BufferPinConflict,
        Self::SlowRestoreCommand,
        Self::ApplyDelay,
        Self::Pause,
        Self::CpuBound,
    ];

    /// What `pg_stat_activity` shows for the startup process, on PostgreSQL 15 to 18.
    pub fn wait_event(self) -> Option<&'static str> {
        match self {
            Self::SnapshotConflict => Some("RecoveryConflictSnapshot"),
            Self::LockConflict => Some("relation"),
            Self::BufferPinConflict => Some("BufferPin"),
            Self::SlowRestoreCommand => Some("RestoreCommand"),
            Self::ApplyDelay => Some("RecoveryApplyDelay"),
            Self::Pause => Some("RecoveryPause"),
            Self::CpuBound => None,
        }
    }

    /// The same on any version from 15 on.
    pub fn wait_event_on(self, major: u32) -> Option<&'static str> {
        if self == Self::BufferPinConflict && major >= 19 { Some("BufferCleanup") } else { self.wait_event() }
    }

    /// Returns once the standby is in that state.
    pub fn stage(self, options: Options) -> Result<Staged> {
        let pair = options.start()?;
        // One page, so that any cursor on the table pins the page that changes.
        pair.primary.sql("create table t as select 0 as n from generate_series(1, 50)")?;
        pair.clone_standby(if self == Self::CpuBound { &[("shared_buffers", "1GB")] } else { NEVER_CANCEL })?;
        pair.catch_up()?;
        let blocker = match self {
            Self::SnapshotConflict => {
                Some(conflict(&pair, "begin isolation level repeatable read; table t", &[UPDATE, VACUUM])?)
            }
            Self::LockConflict => Some(conflict(&pair, "begin; table t", &["begin; lock table t; commit"])?),
            Self::BufferPinConflict => {
                // No snapshot ever saw an aborted row, so only the pin is in the way of its removal.
                let litter = "begin; insert into t values (1); rollback";
                Some(conflict(&pair, "begin; declare c cursor for table t; fetch c", &[litter, VACUUM])?)
            }
            Self::SlowRestoreCommand => slow_restore_command(&pair).map(|()| None)?,
            Self::ApplyDelay => apply_delay(&pair).map(|()| None)?,
            Self::Pause => pair.queue(|| pair.primary.sql(UPDATE)).map(|_| None)?,
            Self::CpuBound => cpu_bound(&pair).map(|()| None)?,
        };
        if let Some(event) = self.wait_event_on(pair.primary.major()?) {
            pair.wait_for_event(event)?;
        }
        Ok(Staged { blocker, pair })
    }
}

fn conflict(pair: &Pair, on_standby: &str, on_primary: &[&str]) -> Result<Session> {
    let mut blocker = pair.standby.session()?;
    blocker.sql(on_standby)?;
    pair.primary.script(on_primary)?;
    pair.flush()?;
    Ok(blocker)
}

/// The primary keeps every segment, so its `pg_wal` serves as the archive.
fn slow_restore_command(pair: &Pair) -> Result<()> {
    pair.standby.stop(Shutdown::Fast)?;
    pair.primary.script(&[UPDATE, "select pg_switch_wal()"].repeat(10))?;
    let command = "case %f in *.history) exit 1;; esac; sleep 2; cp ../primary/pg_wal/%f %p";
    pair.standby.configure(&[("primary_conninfo", ""), ("restore_command", command)])?;
    pair.standby.start()
}

fn apply_delay(pair: &Pair) -> Result<()> {
    pair.standby.configure(&[("recovery_min_apply_delay", "1h")])?;
    pair.standby.reload()?;
    // The startup process may replay a commit or two before it has read the setting.
    wait_for("the delay", 120, || {
        pair.primary.sql(UPDATE)?;
        Ok(Some(&*pair.standby.startup_wait_event()?) == Cause::ApplyDelay.wait_event())
    })
}

fn cpu_bound(pair: &Pair) -> Result<()> {
    let churn = [
        "create table big (id int)",
        "insert into big select generate_series(1, 10000000)",
        "delete from big",
    ];
    pair.queue(|| pair.primary.script(&churn))?;
    pair.resume()?;
    pair.standby.wait_until("not exists (select from pg_stat_activity where wait_event = 'RecoveryPause')")
}
