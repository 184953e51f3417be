//! Stands in for `host` on systems other than Linux.

use std::path::Path;

use anyhow::{Result, bail};
use evidence::{Relation, RelationName, Server};

use super::Cluster;

pub fn inspect(_: &str) -> Result<Cluster> {
    bail!("--dsn needs Linux. Here, name a folder of WAL, or use --restore-command")
}

pub fn names_in(_: &Path, _: &Server, _: &[Relation]) -> (Vec<RelationName>, Option<String>) {
    (Vec::new(), Some("the catalog files are read only on Linux".to_owned()))
}

pub fn control(_: &Path) -> Option<Server> {
    None
}

pub fn readahead(_: &Path) -> Option<(u32, String)> {
    None
}

pub fn has_large_folios(_: &Path) -> bool {
    false
}
