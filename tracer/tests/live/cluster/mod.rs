//! `cluster` and `check` on several real servers.

mod check;
mod forecast;
mod joining;
mod patroni;
mod promotion;
mod ssh;
mod top;

use std::ffi::OsStr;

use anyhow::Result;
use serde_json::Value;
use xtask::cluster::{Options, Pair, Server, Settings};

use crate::support::{Traced, program};

/// A primary with a small table, and its standby `db2`.
fn named_pair(options: Options, standby: Settings) -> Result<Pair> {
    let pair = options.start()?;
    pair.primary.sql("create table t as select 0 as n")?;
    pair.clone_standby(
        &[&[("cluster_name", "db2"), ("wal_retrieve_retry_interval", "200ms")], standby].concat(),
    )?;
    pair.catch_up()?;
    Ok(pair)
}

fn set(server: &Server, settings: Settings) -> Result<()> {
    server.configure(settings)?;
    server.reload()
}

/// The one object that a run printed.
fn object(run: &Traced) -> Value {
    serde_json::from_str(&run.stdout).unwrap_or_else(|_| panic!("{run:?}"))
}

/// Runs `cluster` on servers here.
fn cluster(servers: &[&Server], flags: &[impl AsRef<OsStr>]) -> Result<Value> {
    let nodes = servers.iter().map(|it| it.data());
    Ok(object(&Traced::of(
        program().args(["cluster", "--format=json", "--duration=4s"]).args(nodes).args(flags),
    )?))
}

pub(crate) fn check(server: &Server, flags: &[&str]) -> Result<Traced> {
    let run = Traced::of(program().args(["check", "-D"]).arg(server.data()).args(flags))?;
    print!("{flags:?}: {}{}", run.stdout, run.stderr);
    Ok(run)
}

/// One field of each element.
fn column<'a>(rows: &'a Value, field: &str) -> Vec<&'a Value> {
    rows.as_array().unwrap().iter().map(|row| &row[field]).collect()
}

fn path(server: &Server) -> &str {
    server.data().to_str().unwrap()
}
