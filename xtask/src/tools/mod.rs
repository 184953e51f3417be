//! Finds the programs that the chores need, and installs those that are lacking.

pub mod apt;
pub mod bpf;
mod containers;
mod downloads;
mod postgres;
mod prometheus;
mod unreleased;

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Result, ensure};

pub use self::containers::{containerd, kubernetes};
pub use self::downloads::Downloads;
pub use self::postgres::{any_postgres, install_package as debian_postgres, postgres};
pub use self::prometheus::prometheus;
use crate::process::{Run, on_path};

/// Names another folder for the tools. The user that runs the servers must be able to read it.
pub const FOLDER_VARIABLE: &str = "FADVISE_TRACE_TOOLS";

/// Where tools are kept between runs.
pub fn folder() -> PathBuf {
    env::var_os(FOLDER_VARIABLE).map_or("/var/tmp/fadvise-trace-tools".into(), PathBuf::from)
}

/// The tool's folder, if it is completely installed.
fn installed(name: &str) -> Result<Option<PathBuf>> {
    let prefix = folder().join(name);
    if !prefix.join("bin").is_dir() || unfinished_mark(name).exists() {
        return Ok(None);
    }
    check_owner()?;
    Ok(Some(prefix))
}

/// The tool's folder, which `fill` creates unless an earlier or a concurrent run has done so.
pub fn install(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    if let Some(prefix) = installed(name)? {
        return Ok(prefix);
    }
    let _lock = lock()?;
    if let Some(prefix) = installed(name)? {
        return Ok(prefix);
    }
    let prefix = folder().join(name);
    eprintln!("Installing {name} in {}", prefix.display());
    fs::write(unfinished_mark(name), "").with_context(cannot_write)?;
    if prefix.exists() {
        fs::remove_dir_all(&prefix).with_context(cannot_write)?;
    }
    fill(&prefix).with_context(|| format!("cannot install {name}"))?;
    Command::new("chmod").arg("a+rx").arg(folder()).run()?;
    Command::new("chmod").args(["-R", "a+rX"]).arg(&prefix).run()?;
    fs::remove_file(unfinished_mark(name))?;
    Ok(prefix)
}

/// The folder of a tool that consists of conda-forge's `packages`.
pub fn conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    install(name, |prefix| {
        let micromamba = on_path("micromamba").context("micromamba is not on PATH")?;
        Command::new(micromamba)
            .args(["create", "--quiet", "--yes", "--override-channels", "--channel=conda-forge", "--prefix"])
            .arg(prefix)
            .args(packages)
            .stdout(io::stderr())
            .run()
    })
}

fn unfinished_mark(name: &str) -> PathBuf {
    folder().join(format!("{name}.unfinished"))
}

/// Keeps other installers out until the file is dropped.
fn lock() -> Result<File> {
    fs::create_dir_all(folder()).with_context(cannot_write)?;
    check_owner()?;
    let file = File::open(folder())?;
    file.lock()?;
    Ok(file)
}

/// Anybody can make a folder in /var/tmp, and we run what is in this one.
fn check_owner() -> Result<()> {
    let owner = fs::symlink_metadata(folder())?.uid();
    let sudoer = env::var("SUDO_UID").ok().and_then(|uid| uid.parse().ok());
    ensure!(
        owner == 0 || owner == rustix::process::geteuid().as_raw() || Some(owner) == sudoer,
        "{} belongs to another user: set {FOLDER_VARIABLE} to a folder of your own",
        folder().display()
    );
    Ok(())
}

fn cannot_write() -> String {
    format!("cannot write in {}: set {FOLDER_VARIABLE} to a folder of your own", folder().display())
}
