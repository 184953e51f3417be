//! `assess` on the WAL of real servers: every way to the same WAL must give the same prediction.

mod archivers;
mod server;
mod spools;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::cluster::{Options, Pair};
use xtask::process::copy_program;
use xtask::tools::postgres;

use crate::program::{PROGRAM, Traced, program, whole};

/// What the standby is taken to be like, whatever a source knows.
const STANDBY: [&str; 3] = ["--cold", "--set=shared_buffers=1MB", "--readahead=128kB"];

/// A primary that has updated a table after a checkpoint, and has archived that in `archive`.
struct Primary {
    pair: Pair,
    /// `--from` and `--to`.
    range: [String; 2],
    /// When the update had not begun, and when it had ended.
    times: [String; 2],
    xid: u64,
}

impl Primary {
    fn new(major: u32) -> Result<Self> {
        let archive = "mkdir -p ../archive && cp %p ../archive/tmp && mv ../archive/tmp ../archive/%f";
        let settings = [("archive_mode", "on"), ("archive_command", archive), ("shared_buffers", "2MB")];
        let pair = Options::new(postgres(major)?).initdb(&["--wal-segsize=1"]).settings(&settings).start()?;
        let primary = &pair.primary;
        primary.script(&[
            "select pg_create_physical_replication_slot('kept', true)",
            "create table orders (id int primary key, n int, pad text)",
            "insert into orders select id, 0, repeat('x', 100) from generate_series(1, 20000) id",
            "checkpoint",
        ])?;
        let (from, began) = (pair.flush()?, primary.sql("select clock_timestamp()")?);
        let update = "with u as (update orders set n = 1 where id % 20 = 0) select pg_current_xact_id()";
        let xid = primary.sql(update)?.parse()?;
        primary.script(&["create table other as select generate_series(1, 3000) id", "drop table other"])?;
        let (to, ended) = (pair.flush()?, primary.sql("select clock_timestamp()")?);
        primary.script(&["update orders set n = 2 where id % 100 = 0", "checkpoint"])?;
        let last = primary.sql("select pg_walfile_name(pg_switch_wal())")?;
        primary.wait_until(&format!("last_archived_wal >= '{last}' from pg_stat_archiver"))?;
        let range = [format!("--from={from}"), format!("--to={to}")];
        Ok(Self { pair, range, times: [format!("--from={began}"), format!("--to={ended}")], xid })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.pair.root().join(name)
    }

    /// Runs `assess` as the servers' user, who may be unable to reach the program's folder.
    fn run(&self, arguments: &[&dyn AsRef<OsStr>]) -> Result<Traced> {
        let (owner, copy) = (self.pair.root().metadata()?, self.path("fadvise-trace"));
        if !copy.exists() && fs::hard_link(PROGRAM, &copy).is_err() {
            copy_program(PROGRAM.as_ref(), &copy)?;
        }
        let mut command = std::process::Command::new(copy);
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", self.pair.root());
        command.uid(owner.uid()).gid(owner.gid()).current_dir(self.pair.root());
        Traced::of(command.arg("assess").args(arguments))
    }

    /// The assessment of the range, from one source.
    fn assess(&self, source: &[&dyn AsRef<OsStr>]) -> Result<Value> {
        let [from, to] = &self.range;
        one(self
            .run(&[source, &[from, to, &"--format=json", &STANDBY[0], &STANDBY[1], &STANDBY[2]]].concat())?)
    }

    /// The segments in the plain archive, in order.
    fn segments(&self) -> Result<Vec<PathBuf>> {
        let mut all = Vec::from_iter(fs::read_dir(self.path("archive"))?.flatten().map(|it| it.path()));
        all.retain(|path| path.file_name().is_some_and(|name| name.len() == 24));
        all.sort();
        Ok(all)
    }
}

fn one(run: Traced) -> Result<Value> {
    ensure!(run.status == Some(0) && run.stderr.is_empty(), "{run:?}");
    Ok(serde_json::from_str(&run.stdout)?)
}

/// What must not depend on the source.
#[track_caller]
fn figures(it: &Value) -> Value {
    assert!(whole(&it["counters"]["prefetch"]) > 100 && whole(&it["disk"]["wasted_reads"]) > 100, "{it}");
    assert_eq!(it["gaps"], json!([]));
    json!([it["verdict"], it["wal"], it["counters"], it["fadvise"], it["disk"], it["iops"]])
}

fn as_root(path: &Path, arguments: &[&str]) -> Result<Traced> {
    Traced::of(program().arg("assess").arg(path).args(arguments))
}
