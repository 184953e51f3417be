//! Lays out the files that the package and the image share: the program and its licences.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use super::{Architecture, crates};
use crate::process::{Run, workspace};

pub(super) const PROGRAM: &str = "usr/bin/fadvise-trace";

/// Writes those under `root`, and `further` files of the checkout. A name that ends in `.gz` is compressed.
/// Returns the paths, relative to `root`.
pub(super) fn fill<'a>(
    root: &Path,
    binary: &Path,
    architecture: Architecture,
    further: &[(&str, &'a str)],
) -> Result<Vec<&'a str>> {
    let read = |path: &Path| {
        fs::read(workspace().join(path)).with_context(|| format!("cannot read {}", path.display()))
    };
    let copyright = [include_bytes!("copyright.txt").to_vec(), read(Path::new("LICENSE-MIT"))?].concat();
    let mut files = vec![
        (PROGRAM, read(binary)?),
        ("usr/share/doc/fadvise-trace/copyright", copyright),
        ("usr/share/doc/fadvise-trace/third-party-licenses.gz", crates::licences(architecture)?.into()),
    ];
    for (source, path) in further {
        files.push((path, read(Path::new(source))?));
    }
    for (path, bytes) in &files {
        put(&root.join(path), bytes)?;
    }
    Command::new("chmod").arg("755").arg(root.join(PROGRAM)).run()?;
    Ok(files.into_iter().map(|file| file.0).collect())
}

pub(super) fn put(path: &Path, bytes: &[u8]) -> Result<()> {
    fs::create_dir_all(path.parent().context("a file is in a folder")?)?;
    if path.extension().is_some_and(|extension| extension == "gz") {
        fs::write(path.with_extension(""), bytes)?;
        return gzip(&path.with_extension(""));
    }
    Ok(fs::write(path, bytes)?)
}

/// Replaces a file with one whose name ends in `.gz`.
pub(super) fn gzip(path: &Path) -> Result<()> {
    Command::new("gzip").args(["--best", "--no-name"]).arg(path).run()
}

/// The time of every file, so that one commit gives one package and one image.
pub(super) fn date() -> Result<String> {
    env::var("SOURCE_DATE_EPOCH").or_else(|_| {
        let time = Command::new("git").current_dir(workspace()).args(["log", "-1", "--format=%ct"]).text();
        time.context("outside a git checkout, set SOURCE_DATE_EPOCH to the date for the package's files")
    })
}
