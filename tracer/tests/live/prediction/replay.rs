//! Writes a workload's WAL once, and has standbys with any settings replay it from cold.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use xtask::cluster::{Options, Pair, Settings, Shutdown};
use xtask::process::{Run, wait_for};

use super::workloads::Workload;

/// The counters of `pg_stat_recovery_prefetch`.
pub(super) const COUNTERS: [&str; 6] = ["prefetch", "hit", "skip_init", "skip_new", "skip_fpw", "skip_rep"];

/// A stopped primary that has run a workload, and a copy of it from before.
pub(super) struct Written {
    pair: Pair,
    /// Where the workload's WAL starts.
    pub start: String,
}

/// What the server and the kernel counted in one replay.
#[derive(Debug)]
pub(super) struct Replayed {
    pub counters: Vec<u64>,
    pub reads: u64,
}

impl Written {
    pub(super) fn new(options: Options, workload: &Workload) -> Result<Self> {
        let pair = options.start()?;
        run(&pair, workload.load)?;
        pair.primary.stop(Shutdown::Fast)?;
        let before = pair.root().join("before");
        copy(pair.primary.data(), &before)?;
        fs::remove_dir_all(before.join("pg_wal"))?;
        pair.primary.start()?;
        let start = pair.primary.sql("select redo_lsn from pg_control_checkpoint()")?;
        run(&pair, workload.work)?;
        pair.primary.sql("select pg_create_restore_point('end')")?;
        pair.flush()?;
        pair.primary.stop(Shutdown::Immediate)?;
        Ok(Self { pair, start })
    }

    /// The primary's data directory, which has the WAL.
    pub(super) fn data(&self) -> &Path {
        self.pair.primary.data()
    }

    /// No query runs until replay has ended, so that all reads are replay's.
    pub(super) fn replay(&self, settings: Settings) -> Result<Replayed> {
        let standby = &self.pair.standby;
        copy(&self.pair.root().join("before"), standby.data())?;
        copy(&self.data().join("pg_wal"), &standby.data().join("pg_wal"))?;
        fs::write(standby.data().join("standby.signal"), "")?;
        standby.configure(&[("port", &standby.port().to_string()), ("recovery_target_name", "end")])?;
        standby.configure(settings)?;
        // Far quicker than the sync of each file that would follow.
        rustix::fs::syncfs(fs::File::open(standby.data())?)?;
        standby.evict()?;
        let (reads, logged) = (standby.reads()?.count, standby.log().len());
        standby.start()?;
        wait_for("replay to end", 600, || {
            Ok(standby.log()[logged..].contains("pausing at the end of recovery"))
        })?;
        let reads = standby.reads()?.count - reads;
        let row = standby.sql(&format!("select {} from pg_stat_recovery_prefetch", COUNTERS.join(", ")))?;
        standby.stop(Shutdown::Immediate)?;
        fs::remove_dir_all(standby.data())?;
        Ok(Replayed { counters: row.split('|').map(str::parse).collect::<Result<_, _>>()?, reads })
    }
}

fn run(pair: &Pair, steps: &[&str]) -> Result<()> {
    steps.iter().try_for_each(|step| {
        match step.strip_prefix("pgbench ") {
            Some(arguments) => pair.pgbench(&arguments.split(' ').collect::<Vec<_>>()),
            None => pair.primary.sql(step),
        }
        .map(drop)
    })
}

/// Writes every block, so that reading the copy reads the disk.
fn copy(from: &Path, to: &Path) -> Result<()> {
    Command::new("cp").args(["-a", "--reflink=never", "--sparse=never"]).args([from, to]).run()
}
