//! Installs packages on Debian, Ubuntu and their kin.

use std::io;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};

use crate::process::{Run, as_root, on_path};

pub fn is_present() -> bool {
    on_path("apt-get").is_some()
}

/// Installs those of `packages` that are lacking.
pub fn install(packages: &[&str]) -> Result<()> {
    let lacking: Vec<&str> = packages.iter().copied().filter(|package| !is_installed(package)).collect();
    if lacking.is_empty() {
        return Ok(());
    }
    let names = lacking.join(" ");
    ensure!(is_present(), "there is no apt-get: install your system's equivalent of: {names}");
    eprintln!("Installing with apt-get: {names}");
    update()?;
    apt_get()?.args(["install", "--yes", "--no-install-recommends"]).args(lacking).run()
}

/// The first of `alternatives` that is installed, else the first that can be.
pub fn choose<'a>(alternatives: &[&'a str]) -> Result<Option<&'a str>> {
    if let Some(package) = alternatives.iter().find(|package| is_installed(package)) {
        return Ok(Some(package));
    }
    for package in alternatives {
        if offers(package)? {
            return Ok(Some(package));
        }
    }
    Ok(None)
}

/// Whether apt is there and can install a package of exactly this name.
pub fn offers(package: &str) -> Result<bool> {
    if !is_present() {
        return Ok(false);
    }
    update()?;
    Ok(Command::new("apt-cache").args(["pkgnames", package]).text()?.lines().any(|name| name == package))
}

fn is_installed(package: &str) -> bool {
    let status =
        Command::new("dpkg-query").args(["--show", "--showformat=${db:Status-Status}", package]).text();
    status.is_ok_and(|status| status.starts_with("installed"))
}

/// Refreshes the package lists, once. One broken source need not stop us: the installation will tell.
fn update() -> Result<()> {
    static DONE: AtomicBool = AtomicBool::new(false);
    if !DONE.swap(true, Ordering::Relaxed)
        && let Err(error) = apt_get()?.arg("update").run()
    {
        eprintln!("warning: {error:#}");
    }
    Ok(())
}

fn apt_get() -> Result<Command> {
    let mut command = as_root("env")?;
    // The tests start their own sshd, HAProxy and etcd. systemd is not to start the packages' own.
    command.args([
        "SYSTEMD_OFFLINE=1",
        "DEBIAN_FRONTEND=noninteractive",
        "apt-get",
        "-qq",
        "-o",
        "DPkg::Lock::Timeout=600",
    ]);
    command.stdout(io::stderr());
    Ok(command)
}
