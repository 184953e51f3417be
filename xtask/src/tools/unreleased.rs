//! Unpacks a PostgreSQL that only Debian's development suites have, with its own copy of each library that it needs.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::{Downloads, apt};
use crate::dist::Architecture;
use crate::process::Run;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// The mirror of Debian's main archive that apt is set to use, if any.
pub(super) fn mirror() -> Option<String> {
    let mut targets = Command::new("apt-get");
    let mirrors = targets.args(["indextargets", "--format=$(REPO_URI)", "Label: Debian"]).text().ok()?;
    mirrors.lines().next().map(str::to_owned)
}

pub(super) fn unpack(mirror: &str, major: u32, prefix: &Path) -> Result<()> {
    apt::install(&["patchelf"])?;
    let source = |suite| format!("deb [signed-by={KEYRING} target=Packages] {mirror} {suite} main\n");
    let apt = Downloads::from_sources(&["unstable", "experimental"].map(source).concat())?;
    let programs = [format!("postgresql-{major}"), format!("postgresql-client-{major}")];
    let needed =
        apt.command("apt-cache").args(["depends", "--recurse", "--important"]).args(&programs).text();
    let needed = needed.with_context(|| format!("Debian's development suites have no PostgreSQL {major}"))?;
    // apt cannot be left to resolve this: on many days, some other dependency in unstable is not installable.
    let is_library = |name: &&str| ["lib", "zlib"].iter().any(|start| name.starts_with(start));
    let mut packages: BTreeSet<_> = needed.lines().filter(is_library).map(str::to_owned).collect();
    // The client library must be at least as new as the programs.
    let versions = apt.command("apt-cache").args(["madison", "libpq5"]).text()?;
    let newest = versions.split('|').nth(1).context("Debian's development suites have no libpq5")?;
    packages.remove("libpq5");
    packages.insert(format!("libpq5={}", newest.trim()));
    apt.command("apt-get").arg("download").args(programs).args(packages).text()?;
    apt.unpack(prefix)?;

    let (bin, libraries) =
        (format!("usr/lib/postgresql/{major}/bin"), prefix.join("usr/lib").join(Architecture::host()?.gnu()));
    let is_loader =
        |path: &_| Path::file_name(path).is_some_and(|it| it.as_encoded_bytes().starts_with(b"ld-linux"));
    let loader = fs::read_dir(&libraries)?.flatten().map(|entry| entry.path()).find(|path| is_loader(path));
    let loader = loader.context("libc6 has no loader")?;
    for program in fs::read_dir(prefix.join(&bin))? {
        // Unlike a RUNPATH, an RPATH also holds for what the libraries and the extensions load.
        Command::new("patchelf")
            .args([Path::new("--force-rpath"), Path::new("--set-rpath"), &libraries])
            .args([Path::new("--set-interpreter"), &loader, &program?.path()])
            .text()?;
    }
    Ok(symlink(bin, prefix.join("bin"))?)
}
