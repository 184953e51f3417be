//! Downloads and unpacks Debian packages without installing them, and without changing what apt knows.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use tempfile::TempDir;

use super::apt;
use crate::process::Run;

/// An apt whose lists and downloads are in a folder of their own.
pub struct Downloads {
    folder: TempDir,
    options: Vec<String>,
}

impl Downloads {
    /// With this machine's package sources.
    pub fn new(architecture: &str) -> Result<Self> {
        let options = ["Architecture", "Architectures"].map(|name| format!("APT::{name}={architecture}"));
        Self::update(tempfile::tempdir()?, options.into())
    }

    /// With these lines as the only sources, and as if no package were installed.
    pub fn from_sources(lines: &str) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let sources = folder.path().join("sources.list");
        fs::write(&sources, lines)?;
        let options = vec![
            format!("Dir::Etc::SourceList={}", sources.display()),
            "Dir::Etc::SourceParts=-".to_owned(),
            "Dir::State::Status=/dev/null".to_owned(),
        ];
        Self::update(folder, options)
    }

    fn update(folder: TempDir, mut options: Vec<String>) -> Result<Self> {
        ensure!(apt::is_present(), "there is no apt-get, and this is made from Debian's packages");
        for partial in ["lists/partial", "partial"] {
            fs::create_dir_all(folder.path().join(partial))?;
        }
        let path = folder.path().display();
        options.extend([
            format!("Dir::State::lists={path}/lists"),
            format!("Dir::Cache={path}"),
            format!("Dir::Cache::archives={path}"),
            // Without a cache, each command would read all the lists again.
            "Dir::Cache::pkgcache=pkgcache.bin".to_owned(),
            "Acquire::Retries=3".to_owned(),
            "Debug::NoLocking=true".to_owned(),
        ]);
        let downloads = Self { folder, options };
        // One broken source need not stop us: the download will tell.
        if let Err(error) = downloads.command("apt-get").arg("update").text() {
            eprintln!("warning: {error:#}");
        }
        Ok(downloads)
    }

    /// `apt-get` or `apt-cache`.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).env("LC_ALL", "C");
        command.args(self.options.iter().flat_map(|option| ["-o", option]));
        command
    }

    /// Unpacks all that was downloaded.
    pub fn unpack(&self, tree: &Path) -> Result<()> {
        for entry in fs::read_dir(&self.folder)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "deb") {
                Command::new("dpkg-deb").arg("--extract").arg(path).arg(tree).run()?;
            }
        }
        Ok(())
    }
}
