//! A small workload whose every prefetch has a known class, and ways to run programs in other surroundings.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use xtask::cluster::{Options, Pair, Server, Settings};
use xtask::process::Run;

use crate::support::{BRISK, PROGRAM, Trace, postgres, program, whole};

/// Fills about 500 pages of `t`.
pub(crate) const FILL: &str = "insert into t select id, '' from generate_series(1, 30000) id";
/// The fewest calls that [`delete`] causes: about one for each page.
pub(crate) const FEWEST_CALLS: u64 = 400;
pub(crate) const JSON: [&str; 2] = ["--format=json", BRISK];
/// The capabilities that a full trace needs, as `setpriv` names them.
pub(crate) const CAPABILITIES: &str = "+bpf,+perfmon,+sys_ptrace,+dac_read_search";

/// Makes `t`, with the hint bits set. `place` is empty or a `tablespace` clause.
pub(crate) fn create(server: &Server, place: &str) -> Result<()> {
    server.script(&[&format!("create table t (id int, pad char(100)) {place}"), FILL, "vacuum t"]).map(drop)
}

/// A primary with `t`.
pub(crate) fn primary(options: Options) -> Result<Pair> {
    let pair = options.start()?;
    create(&pair.primary, "")?;
    Ok(pair)
}

/// The same with a standby, which has no page of `t` in its buffers.
pub(crate) fn pair(major: u32, standby: Settings) -> Result<Pair> {
    let pair = primary(postgres(major)?)?;
    pair.clone_standby(standby)?;
    pair.catch_up()?;
    Ok(pair)
}

/// Changes each page of `t` three times after a checkpoint, so that the second change is prefetched although
/// the first holds an image. Without full-page writes, every call is used instead.
pub(crate) fn delete(server: &Server) -> Result<()> {
    server.script(&["checkpoint", "delete from t where id % 20 = 0"]).map(drop)
}

/// Has the standby replay [`delete`], and returns how many prefetches PostgreSQL counted for it.
pub(crate) fn replay(pair: &Pair) -> Result<u64> {
    let before = prefetches(&pair.standby)?;
    delete(&pair.primary)?;
    pair.catch_up()?;
    Ok(prefetches(&pair.standby)? - before)
}

/// PostgreSQL's own count, since the server started.
pub(crate) fn prefetches(server: &Server) -> Result<u64> {
    Ok(server.sql("select prefetch from pg_stat_recovery_prefetch")?.parse()?)
}

/// Traces the server with this pid.
pub(crate) fn trace(pid: u32) -> Result<Trace> {
    Trace::start(program().args(JSON).arg(format!("--pid={pid}")))
}

/// Traces [`replay`], and requires that all of it was seen. Returns the summary.
pub(crate) fn assert_traced(pair: &Pair, trace: Trace) -> Result<Value> {
    let calls = replay(pair)?;
    let summary = trace.settle()?.summary();
    assert_all(&summary, "fpi_covered", calls);
    assert_eq!(relation(&summary, pair, "t")?["name"], "public.t", "{}", summary["missing"]);
    Ok(summary)
}

/// Requires that the trace has exactly these calls, all of one class.
#[track_caller]
pub(crate) fn assert_all(summary: &Value, class: &str, calls: u64) {
    let fadvise = &summary["fadvise"];
    assert!(calls >= FEWEST_CALLS, "PostgreSQL made only {calls} calls");
    let counts = [&fadvise["total"], &fadvise[class], &summary["lost_events"]].map(whole);
    assert_eq!(counts, [calls, calls, 0], "{fadvise} {}", summary["missing"]);
}

/// The path of a table's first file in the data directory.
pub(crate) fn path_of(pair: &Pair, table: &str) -> Result<String> {
    pair.primary.sql(&format!("select pg_relation_filepath('{table}')"))
}

/// A table's entry in a summary.
pub(crate) fn relation<'a>(summary: &'a Value, pair: &Pair, table: &str) -> Result<&'a Value> {
    let path = path_of(pair, table)?;
    let found = items(&summary["relations"]).find(|relation| relation["path"] == *path);
    found.with_context(|| format!("{path} is not among {}", summary["relations"]))
}

pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Why a summary lacks something, or nothing if it does not.
pub(crate) fn reason<'a>(summary: &'a Value, what: &str) -> &'a str {
    let missing = items(&summary["missing"]).find(|missing| missing["what"] == what);
    missing.and_then(|missing| missing["reason"].as_str()).unwrap_or_default()
}

/// Drops `t`, and nothing else, from the standby's page cache.
pub(crate) fn evict(pair: &Pair) -> Result<()> {
    let file = fs::File::open(pair.standby.data().join(path_of(pair, "t")?))?;
    file.sync_all()?;
    Ok(rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed)?)
}

/// A wrapper that runs a script in a mount namespace of its own, and then its further arguments.
pub(crate) fn after_mounting(script: &str) -> Vec<String> {
    ["unshare", "--mount", "sh", "-ec", &format!("{script}\nexec \"$@\""), "sh"].map(str::to_owned).into()
}

/// A wrapper that leaves root only these capabilities.
pub(crate) fn only(capabilities: &str) -> Vec<String> {
    ["setpriv", "--inh-caps=-all", &format!("--bounding-set=-all,{capabilities}")].map(str::to_owned).into()
}

/// The program, run by a wrapper.
pub(crate) fn under(wrapper: &[impl AsRef<std::ffi::OsStr>]) -> Command {
    let mut command = Command::new("env");
    for (name, _) in program().get_envs() {
        command.env_remove(name);
    }
    command.args(wrapper).arg(PROGRAM);
    command
}

/// Starts the standby after a script has changed what it sees. The script runs in the pair's folder.
pub(crate) fn start_after_mounting(pair: &Pair, script: &str) -> Result<()> {
    pair.standby.start_under(&Vec::from_iter(after_mounting(script).iter().map(String::as_str)))?;
    pair.catch_up().map(drop)
}

/// Puts a FIFO in a file's place, and keeps the file at `kept`.
pub(crate) fn replace_with_fifo(path: &Path, kept: &Path) -> Result<()> {
    fs::rename(path, kept)?;
    Command::new("mkfifo").arg("--mode=666").arg(path).run()
}

/// Traces the standby under a wrapper.
pub(crate) fn trace_under(wrapper: &[String], pair: &Pair) -> Result<Trace> {
    Trace::start(under(wrapper).args(JSON).arg(format!("--pid={}", pair.standby.startup_pid()?)))
}
