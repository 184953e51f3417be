//! Packs a binary, its manual and the files in `tracer/deploy` as a Debian package.
//!
//! The package has no scripts, so installing it starts and enables nothing.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::tree::{self, date, put};
use super::{Architecture, NAME, VERSION};
use crate::process::Run;
use crate::tools::apt;

/// Files of the checkout, and where they are installed.
pub const FILES: &[(&str, &str)] = &[
    ("tracer/deploy/fadvise-trace.1", "usr/share/man/man1/fadvise-trace.1.gz"),
    ("tracer/deploy/completions/fadvise-trace.bash", "usr/share/bash-completion/completions/fadvise-trace"),
    (
        "tracer/deploy/completions/fadvise-trace.fish",
        "usr/share/fish/vendor_completions.d/fadvise-trace.fish",
    ),
    ("tracer/deploy/completions/_fadvise-trace", "usr/share/zsh/vendor-completions/_fadvise-trace"),
    ("tracer/deploy/fadvise-trace.service", "usr/lib/systemd/system/fadvise-trace.service"),
    ("tracer/deploy/haproxy.cfg", "usr/share/fadvise-trace/haproxy.cfg"),
    ("tracer/deploy/alerts.yml", "usr/share/fadvise-trace/alerts.yml"),
    ("tracer/deploy/dashboard.json", "usr/share/fadvise-trace/dashboard.json"),
];

const DESCRIPTION: &str = "\
find out why a PostgreSQL standby lags
 Attaches eBPF probes to a standby's startup process, joins its fadvise and
 pread calls to the WAL, and reports what recovery_prefetch wastes, what limits
 replay, and what to do. It changes nothing on the server.";

/// Writes the package in `folder`, and returns its path.
pub fn build(binary: &Path, architecture: Architecture, folder: &Path) -> Result<PathBuf> {
    apt::install(&["dpkg"])?;
    let tree = tempfile::tempdir()?;
    let files = tree::fill(tree.path(), binary, architecture, FILES)?;
    let mut kibibytes = 0;
    for path in &files {
        kibibytes += fs::metadata(tree.path().join(path))?.len().div_ceil(1024);
    }

    let sums = Command::new("md5sum").current_dir(&tree).args(files).text()? + "\n";
    let debian = architecture.debian();
    let control = format!(
        "Package: {NAME}\nVersion: {VERSION}\nArchitecture: {debian}\nMaintainer: {NAME}\n\
         Installed-Size: {kibibytes}\nSection: database\nPriority: optional\nDescription: {DESCRIPTION}\n"
    );
    put(&tree.path().join("DEBIAN/control"), control.as_bytes())?;
    put(&tree.path().join("DEBIAN/md5sums"), sums.as_bytes())?;
    Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(tree.path()).run()?;

    let package = folder.join(format!("{NAME}_{VERSION}_{debian}.deb"));
    Command::new("dpkg-deb")
        .args(["--build", "--root-owner-group", "-Zxz"])
        .args([tree.path(), &package])
        .env("SOURCE_DATE_EPOCH", date()?)
        .text()?;
    Ok(package)
}

/// A dpkg that installs under `root`, with a database of its own there, so that the machine stays as it was.
pub fn dpkg(root: &Path) -> Result<Command> {
    let database = root.join("var/lib/dpkg");
    fs::create_dir_all(&database)?;
    fs::File::options().create(true).append(true).open(database.join("status"))?;
    let mut command = Command::new("dpkg");
    command.arg("--root").arg(root);
    // Container images tell dpkg to leave out the documentation.
    command.args(["--force-not-root", "--force-bad-path", "--log=/dev/null", "--path-include=*"]);
    Ok(command)
}
