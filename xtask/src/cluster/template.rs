//! Keeps data directories that took time to make, so that the next test can copy them.

use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use crate::process::Run;

/// Names the folder of the templates. `cargo xtask test` sets it; the demo and the benchmarks keep nothing.
pub const FOLDER_VARIABLE: &str = "FADVISE_TRACE_TEMPLATES";

/// Bounds the folder. The templates that were used longest ago go first.
const MOST_BYTES: u64 = 2 << 30;

/// Where `pg_control` and the first page of a WAL segment hold the system identifier.
const IN_CONTROL: usize = 0;
const IN_SEGMENT: u64 = 24;

/// The place of one data directory, which may not have been made yet.
pub(super) struct Template {
    folder: PathBuf,
    path: PathBuf,
}

impl Template {
    /// The template that `programs` make from `recipe`, if templates are kept. It is another one as soon as the
    /// recipe or one of those files changes.
    pub(super) fn of(programs: &[PathBuf], recipe: impl Hash) -> Result<Option<Self>> {
        std::env::var_os(FOLDER_VARIABLE)
            .map(|folder| Self::within(folder.into(), programs, recipe))
            .transpose()
    }

    fn within(folder: PathBuf, programs: &[PathBuf], recipe: impl Hash) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        ensure!(
            fs::symlink_metadata(&folder)?.uid() == rustix::process::geteuid().as_raw(),
            "{} belongs to another user: set {FOLDER_VARIABLE} to a folder of your own",
            folder.display()
        );
        let mut key = DefaultHasher::new();
        recipe.hash(&mut key);
        for program in programs {
            let file = fs::metadata(program).with_context(|| format!("cannot find {}", program.display()))?;
            (program, file.ino(), file.len(), file.modified()?).hash(&mut key);
        }
        Ok(Self { path: folder.join(format!("{:016x}", key.finish())), folder })
    }

    /// Makes `data` a cluster of its own with the template's content. Returns whether there was a template.
    pub(super) fn copy_to(&self, data: &Path) -> Result<bool> {
        let lock = File::open(&self.folder)?;
        lock.lock_shared()?;
        let Ok(template) = File::open(&self.path) else { return Ok(false) };
        template.set_modified(SystemTime::now())?;
        copy(&self.path, data)?;
        renumber(data)?;
        Ok(true)
    }

    /// Keeps a copy of `data`, whose server is shut down, unless a part of it lies elsewhere.
    pub(super) fn keep(&self, data: &Path) -> Result<()> {
        let has_tablespace =
            fs::read_dir(data.join("pg_tblspc")).is_ok_and(|mut links| links.next().is_some());
        if has_tablespace || data.join("pg_wal").is_symlink() {
            return Ok(());
        }
        let lock = File::open(&self.folder)?;
        lock.lock()?;
        if self.path.exists() {
            return Ok(());
        }
        // A process that is killed meanwhile must leave no half of a template under its name.
        let unfinished = self.folder.join("unfinished");
        discard(&unfinished, &unfinished)?;
        copy(data, &unfinished)?;
        File::open(&unfinished)?.set_modified(SystemTime::now())?;
        fs::rename(&unfinished, &self.path)?;
        self.trim(MOST_BYTES)
    }

    fn trim(&self, most_bytes: u64) -> Result<()> {
        let mut templates = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            templates.push((entry.metadata()?.modified()?, entry.path()));
        }
        templates.sort();
        let mut bytes = 0;
        for (_, template) in templates.iter().rev() {
            bytes += size(template)?;
            if bytes > most_bytes {
                discard(template, &self.folder.join("unfinished"))?;
            }
        }
        Ok(())
    }
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    Command::new("cp").args(["--archive", "--no-target-directory"]).args([from, to]).text().map(drop)
}

/// Removes a folder, if it is there, under another name.
fn discard(folder: &Path, name: &Path) -> Result<()> {
    if folder.exists() {
        fs::rename(folder, name)?;
        fs::remove_dir_all(name)?;
    }
    Ok(())
}

fn size(path: &Path) -> Result<u64> {
    let file = fs::symlink_metadata(path)?;
    if file.is_dir() { fs::read_dir(path)?.map(|entry| size(&entry?.path())).sum() } else { Ok(file.len()) }
}

/// Gives a cluster that is shut down a new system identifier, as if `initdb` had just made it.
fn renumber(data: &Path) -> Result<()> {
    let now = SystemTime::UNIX_EPOCH.elapsed()?;
    let new = (now.as_secs() << 32 | u64::from(now.subsec_nanos())).to_ne_bytes();
    let path = data.join("global/pg_control");
    let mut control = fs::read(&path)?;
    // The checksum follows the last field, whose place depends on the version.
    let is_checksum = |at: &usize| control[*at..].starts_with(&crc32c::crc32c(&control[..*at]).to_ne_bytes());
    let end = (8..512).step_by(4).find(is_checksum).context("pg_control has no checksum")?;
    control[IN_CONTROL..][..8].copy_from_slice(&new);
    let checksum = crc32c::crc32c(&control[..end]).to_ne_bytes();
    control[end..][..4].copy_from_slice(&checksum);
    fs::write(path, control)?;
    for entry in fs::read_dir(data.join("pg_wal"))? {
        let entry = entry?;
        if entry.file_name().len() == 24 {
            File::options().write(true).open(entry.path())?.write_all_at(&new, IN_SEGMENT)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_is_another_when_its_recipe_or_its_program_changes() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let programs = [folder.path().join("postgres")];
        let path = |recipe| Template::within(folder.path().join("kept"), &programs, recipe).map(|it| it.path);
        fs::write(&programs[0], "old")?;
        let first = path("a")?;
        assert!(first == path("a")? && first != path("b")?);
        fs::write(&programs[0], "newer")?;
        assert_ne!(first, path("a")?);
        Ok(())
    }

    #[test]
    fn the_templates_that_were_used_longest_ago_go_first() -> Result<()> {
        let (folder, data) = (tempfile::tempdir()?, tempfile::tempdir()?);
        fs::write(data.path().join("file"), [0; 100])?;
        let mut templates = Vec::new();
        for used in [3, 1, 2] {
            let template = Template::within(folder.path().to_owned(), &[], used)?;
            template.keep(data.path())?;
            File::open(&template.path)?
                .set_modified(SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(used))?;
            templates.push(template);
        }
        templates[0].trim(250)?;
        assert_eq!(Vec::from_iter(templates.iter().map(|it| it.path.exists())), [true, false, true]);
        assert_eq!(size(folder.path())?, 200);
        Ok(())
    }
}
