//! Finds or installs PostgreSQL's server programs.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{apt, conda, folder, install, installed, lock, unreleased};
use crate::process::{Run, as_root, on_path};
use crate::versions::{PREFETCHING, USUAL};

const REPOSITORY_SCRIPT: &str = "/usr/share/postgresql-common/pgdg/apt.postgresql.org.sh";

/// The `bin` folder of a major version, installed first if need be.
pub fn postgres(major: u32) -> Result<PathBuf> {
    if let Some(bin) = find(major)? {
        return Ok(bin);
    }
    if on_path("micromamba").is_some() {
        match conda(&name(major), &[&format!("postgresql={major}")]) {
            Ok(prefix) => return Ok(prefix.join("bin")),
            Err(error) => eprintln!("warning: {error:#}"),
        }
    }
    if major > USUAL
        && !apt::offers(&name(major))?
        && let Some(mirror) = unreleased::mirror()
    {
        return Ok(install(&name(major), |prefix| unreleased::unpack(&mirror, major, prefix))?.join("bin"));
    }
    if !apt::offers(&name(major))? {
        offer_repository()?;
    }
    if apt::offers(&name(major))? {
        install_package(major)?;
    }
    find(major)?.with_context(|| {
        format!(
            "PostgreSQL {major} is not installed, and apt has no package of it. Put micromamba on PATH, \
             add the PostgreSQL project's apt repository ({REPOSITORY_SCRIPT}, in the package \
             postgresql-common), or install it with the prefix {}",
            folder().join(name(major)).display()
        )
    })
}

/// The `bin` folder of some version that prefetches: the newest at hand up to the usual one, else one that can be
/// installed.
pub fn any_postgres() -> Result<PathBuf> {
    let majors = || (*PREFETCHING.start()..=USUAL).rev();
    for major in majors() {
        if let Some(bin) = find(major)? {
            return Ok(bin);
        }
    }
    for major in majors() {
        if on_path("micromamba").is_some() || apt::offers(&name(major))? {
            return postgres(major);
        }
    }
    postgres(USUAL)
}

fn name(major: u32) -> String {
    format!("postgresql-{major}")
}

/// Debian's and Red Hat's folders come first: packaged servers are what the tracer meets in production.
fn find(major: u32) -> Result<Option<PathBuf>> {
    let packaged = [format!("/usr/lib/postgresql/{major}/bin"), format!("/usr/pgsql-{major}/bin")];
    match packaged.into_iter().map(PathBuf::from).find(|bin| bin.join("postgres").is_file()) {
        Some(bin) => Ok(Some(bin)),
        None => Ok(installed(&name(major))?.map(|prefix| prefix.join("bin"))),
    }
}

/// Debian's script adds the PostgreSQL project's repository. That changes what later upgrades install, so it
/// runs only where somebody can answer its question.
fn offer_repository() -> Result<()> {
    if apt::is_present() && io::stdin().is_terminal() {
        apt::install(&["postgresql-common", "ca-certificates", "gnupg"])?;
        as_root(REPOSITORY_SCRIPT)?.run()?;
    }
    Ok(())
}

/// Left alone, the package would also create a cluster and start it on port 5432.
pub fn install_package(major: u32) -> Result<()> {
    let _lock = lock()?;
    apt::install(&["postgresql-common"])?;
    let setting = Path::new("/etc/postgresql-common/createcluster.d/fadvise-trace.conf");
    let write = r#"mkdir -p "${0%/*}" && echo 'create_main_cluster = false' >"$0""#;
    as_root("sh")?.args(["-c", write]).arg(setting).run()?;
    let result = apt::install(&[&name(major)]);
    as_root("rm")?.arg(setting).run()?;
    result
}
