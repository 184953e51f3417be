//! Opens the files that complete a log of strace or perf, and has the log read.

#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use evidence::Observation;
use evidence::logs::{Extras, WalDir, listing};

use crate::archive::Pages;

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    /// A `pg_wal` or an archive.
    pub wal_dir: Option<PathBuf>,
    /// The output of `ls -l /proc/PID/fd`.
    pub fds: Option<PathBuf>,
}

/// Gives `each` the observations of a log's startup process, as one trace. An error comes before any of them.
pub(crate) fn read(
    input: impl BufRead,
    options: &Options,
    each: &mut impl FnMut(&Observation) -> ControlFlow<()>,
) -> Result<()> {
    let load = |path: &Path| {
        let parse = || listing::parse(BufReader::new(File::open(path)?));
        parse().with_context(|| format!("cannot use --fds {}", path.display()))
    };
    let listing = options.fds.as_deref().map(load).transpose()?.unwrap_or_default();
    let pages = options.wal_dir.as_deref().map(Pages::open).transpose()?;
    let wal = pages.map(|pages| WalDir { identity: pages.identity, segments: Box::new(pages) });
    evidence::logs::read(input, Extras { listing, wal }, each)
}
