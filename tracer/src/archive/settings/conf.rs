//! Reads a server's configuration files and its command line, as the server does.
//!
//! No error quotes a line: it may hold a password.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::archive::text;
use crate::archive::unpack::open_regular;

/// PostgreSQL's own limit on includes within includes.
const DEEPEST: usize = 10;
/// Bounds the time that files take which include one another several times.
const MOST_FILES: usize = 1000;
const DEBIAN: &str = "/etc/postgresql";

/// The last value of each setting, by its name in lower case, and where it stands.
#[derive(Default)]
pub(crate) struct Configuration {
    pub values: BTreeMap<String, (String, String)>,
    /// What could not be read. A setting may then be another than it seems.
    pub troubles: Vec<String>,
    files: usize,
}

impl Configuration {
    pub(crate) fn of(data: &Path, major: u32) -> Self {
        let mut all = Self::default();
        let options = data.join("postmaster.opts");
        let line = open_regular(&options).ok().and_then(|file| text(file).ok()).unwrap_or_default();
        let arguments = pg::command_line::settings(&line);
        let named =
            |wanted: &str| arguments.iter().rfind(|(name, _)| name == wanted).map(|it| Path::new(&it.1));
        // A copy of a data directory may name the folder of the original, and a relative path has lost its start.
        let main = [
            named("config_file").filter(|path| path.is_absolute()).map(Path::to_owned),
            Some(data.join("postgresql.conf")),
            named("-D").filter(|path| path.is_absolute()).map(|folder| folder.join("postgresql.conf")),
        ];
        match main.into_iter().flatten().find(|path| path.exists()).or_else(|| debian(data, major)) {
            Some(main) => all.include(&main, 0, true),
            None => all.troubles.push(format!("no postgresql.conf was found for {}", data.display())),
        }
        all.include(&data.join("postgresql.auto.conf"), 0, false);
        for (name, value) in arguments {
            all.values.insert(name, (value, options.display().to_string()));
        }
        all
    }

    /// For a folder that has only the configuration, which PostgreSQL's own `-D` takes too.
    pub(crate) fn data_directory_named_in(folder: &Path) -> Option<PathBuf> {
        let mut all = Self::default();
        if !folder.join("PG_VERSION").exists() {
            all.include(&folder.join("postgresql.conf"), 0, true);
        }
        all.values.remove("data_directory").map(|(path, _)| path.into())
    }

    pub(crate) fn include(&mut self, path: &Path, depth: usize, required: bool) {
        let read = match open_regular(path) {
            Err(error) if error.kind() == ErrorKind::NotFound && !required => return,
            opened => opened.map_err(Into::into).and_then(text).and_then(|it| self.parse(path, &it, depth)),
        };
        if let Err(error) = read {
            self.trouble(format!("{} cannot be read: {error:#}", path.display()));
        }
    }

    fn trouble(&mut self, trouble: String) {
        if self.troubles.len() < DEEPEST && !self.troubles.contains(&trouble) {
            self.troubles.push(trouble);
        }
    }

    fn parse(&mut self, path: &Path, text: &str, depth: usize) -> Result<()> {
        self.files += 1;
        ensure!(depth <= DEEPEST && self.files <= MOST_FILES, "the files include one another without end");
        let folder = path.parent().context("it has no folder")?;
        for (number, line) in (1..).zip(text.lines()) {
            let place = || format!("{}:{number}", path.display());
            let Some(entry) = pg::conf::assignment(line) else {
                self.trouble(format!("{} is not of the form name = value", place()));
                continue;
            };
            let Some((name, value)) = entry else { continue };
            match &*name {
                "include" | "include_if_exists" => {
                    self.include(&folder.join(value), depth + 1, name == "include");
                }
                "include_dir" => match files_in(&folder.join(&value)) {
                    Ok(files) => files.iter().for_each(|file| self.include(file, depth + 1, true)),
                    Err(error) => self.trouble(format!("the folder in {} cannot be read: {error}", place())),
                },
                _ => drop(self.values.insert(name, (value, place()))),
            }
        }
        Ok(())
    }
}

fn files_in(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in folder.read_dir()? {
        let (path, name) = entry.map(|it| (it.path(), it.file_name().to_string_lossy().into_owned()))?;
        files.extend((name.ends_with(".conf") && !name.starts_with('.') && !path.is_dir()).then_some(path));
    }
    files.sort();
    Ok(files)
}

/// Debian keeps the files of each cluster apart from its data, which they name.
fn debian(data: &Path, major: u32) -> Option<PathBuf> {
    let data = data.canonicalize().ok()?;
    let clusters = Path::new(DEBIAN).join(major.to_string()).read_dir().ok()?;
    let named = |folder: &PathBuf| Configuration::data_directory_named_in(folder)?.canonicalize().ok();
    let folder =
        clusters.flatten().map(|cluster| cluster.path()).find(|it| named(it).as_ref() == Some(&data))?;
    Some(folder.join("postgresql.conf"))
}
