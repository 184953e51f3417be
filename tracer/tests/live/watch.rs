//! `watch`, in a pid namespace that holds only the test's own standbys.

mod alerts;
mod clients;
mod incidents;
mod recordings;
mod restarts;
mod roles;
mod troubles;
mod unit;

use std::path::{Path, PathBuf};

use anyhow::Result;
use xtask::cluster::Pair;
use xtask::versions::one;
use xtask::watch::Host;

use crate::support::postgres;

/// A pair with a table of some 1,600 pages, and a standby on `host` whose buffers hold few of them.
fn pair_on(host: &Host, major: u32) -> Result<Pair> {
    let pair = postgres(major)?.start()?;
    pair.pgbench(&["--initialize", "--quiet", "--scale=1"])?;
    host.clone_standby(&pair, &[("shared_buffers", "1MB")])?;
    pair.catch_up()?;
    Ok(pair)
}

/// A pair with no table, for where a second standby only has to exist.
fn idle_on(host: &Host) -> Result<Pair> {
    let pair = postgres(one(15))?.start()?;
    host.clone_standby(&pair, &[])?;
    Ok(pair)
}

/// Has the standby replay a change to every page of the table.
fn touch_every_page(pair: &Pair) -> Result<()> {
    let update = "update pgbench_accounts set abalance = abalance + 1 where aid % 30 = 0";
    pair.primary.script(&["checkpoint", update])?;
    pair.catch_up().map(drop)
}

/// The label that selects a standby's series.
fn label(pair: &Pair) -> String {
    format!(r#"standby="{}""#, pair.standby.data().display())
}

fn deployed(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy").join(name)
}
