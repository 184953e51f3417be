//! Switches over to a standby that has all of the WAL, and has not replayed it.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::say;
use crate::cluster::{Pair, Shutdown};
use crate::process::wait_for;

/// Replay is paused with a backlog, and its disk is capped.
pub(super) fn show(
    pair: &Pair,
    program: &Path,
    to_fix: bool,
    is_interrupted: impl Fn() -> bool,
) -> Result<()> {
    let run = |words: &str| {
        say(&format!("Running `fadvise-trace {words}` on the standby"));
        let status =
            Command::new(program).args(words.split(' ')).arg("-D").arg(pair.standby.data()).status()?;
        ensure!(matches!(status.code(), Some(0 | 3)), "the tracer ended with {status}");
        Ok(())
    };
    pair.resume()?;
    let unflushed =
        pair.primary.sql("select pg_current_wal_flush_lsn() - flush_lsn from pg_stat_replication")?;
    say(&format!("The standby lacks {unflushed} bytes of WAL, so a switchover looks safe"));
    run("check --max-promotion 10s")?;

    say("Switching over anyway: the primary stops, and the standby is told to promote");
    let began = Instant::now();
    pair.primary.stop(Shutdown::Fast)?;
    pair.run(
        "pg_ctl",
        &["promote".as_ref(), "--no-wait".as_ref(), "-D".as_ref(), pair.standby.data().as_os_str()],
    )?;
    run("--duration 5s")?;
    if to_fix {
        super::fix(pair)?;
    }
    wait_for("the promotion", 600, || {
        Ok(is_interrupted() || !pair.standby.data().join("standby.signal").exists())
    })?;
    say(&format!("Replay has ended. Writes were down for {:.1} s", began.elapsed().as_secs_f64()));
    Ok(())
}
