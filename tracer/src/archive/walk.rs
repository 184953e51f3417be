//! Searches a path for the folders in which a server or an archiver keeps segments.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use evidence::archive::unread::{Lack, Unread};

use super::name::{self, Form, Name, Segment};

/// Deep enough for the folder above a pgBackRest repository.
const DEEPEST: usize = 6;
/// Bounds the time that a wrong path takes, and the memory of the list, at about 150 bytes for each segment.
const MOST_ENTRIES: usize = 4_000_000;
/// Folders that hold no WAL to be replayed, each with a neighbour that proves the layout.
const PASSED_OVER: [(&str, &str); 4] =
    [("backup", "archive"), ("base", "wals"), ("errors", "wals"), ("basebackups_005", "wal_005")];

/// One file of a segment.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Copy {
    pub segment: Segment,
    pub form: Form,
    /// Whether it is in a server's `pg_wal`.
    pub live: bool,
    pub path: Box<Path>,
}

/// The files that one server or one archiver has put together.
#[derive(Default)]
pub(super) struct Shelf {
    pub path: PathBuf,
    pub is_data_directory: bool,
    pub is_live: bool,
    pub copies: Vec<Copy>,
    pub histories: BTreeMap<u32, PathBuf>,
    pub unread: Vec<Unread>,
}

#[derive(Default)]
pub(super) struct Search {
    pub shelves: Vec<Shelf>,
    /// The paths that gave nothing, and the folders that could not be listed.
    pub failures: Vec<anyhow::Error>,
    /// Those of the shelves, by their paths.
    places: HashMap<PathBuf, usize>,
    /// A link may lead to a folder a second time.
    visited: BTreeSet<PathBuf>,
    entries: usize,
    /// Counts the files taken, and the folders that were met again.
    hits: usize,
}

pub(super) fn is_data_directory(path: &Path) -> bool {
    path.join("PG_VERSION").is_file() && path.join("pg_wal").symlink_metadata().is_ok()
}

impl Search {
    /// Takes folders and files, as a shell's `*` gives them.
    pub(super) fn of(paths: &[PathBuf]) -> Self {
        let mut search = Self::default();
        let has_sibling = |path: &PathBuf| paths.iter().any(|it| it != path && it.parent() == path.parent());
        paths
            .iter()
            .filter(|path| !is_passed_over(path) || !has_sibling(path))
            .for_each(|path| search.add(path));
        search
    }

    fn add(&mut self, path: &Path) {
        let (hits, failures) = (self.hits, self.failures.len());
        let outcome = match path.metadata() {
            Err(error) => Err(unreadable(path, &error)),
            Ok(metadata) if metadata.is_dir() => {
                self.folder(path, None, 0).inspect_err(|error| self.lacks(path, error))
            }
            Ok(_) => self.named_file(path),
        };
        self.failures.extend(outcome.err());
        if path.is_dir() && self.hits == hits && self.failures.len() == failures && !is_companion(path) {
            self.failures.push(anyhow!(
                "{} holds no WAL segments, which have names such as 000000010000000000000001. Name a server's \
                 pg_wal, or the folder that its WAL is archived in",
                path.display()
            ));
        }
    }

    fn named_file(&mut self, path: &Path) -> Result<()> {
        if !self.file(home_of(parent(path)), path) && !is_companion(path) {
            bail!(
                "{} is not named like a WAL segment, such as 000000010000000000000001. Name a folder of segments. \
                 If it is a tar file, unpack it first. For a recording or a log, use `fadvise-trace report`",
                path.display()
            );
        }
        Ok(())
    }

    /// `data` is the data directory whose `pg_wal` this is.
    fn folder(&mut self, path: &Path, data: Option<&Path>, depth: usize) -> Result<()> {
        if data.is_none() && is_data_directory(path) {
            return self.folder(&path.join("pg_wal"), Some(path), depth);
        }
        let failed = |error: io::Error| unreadable(path, &error);
        if !self.visited.insert(path.canonicalize().map_err(failed)?) {
            self.hits += 1;
            return Ok(());
        }
        let mut folders = BTreeSet::new();
        for entry in fs::read_dir(path).map_err(failed)? {
            self.entries += 1;
            ensure!(
                self.entries <= MOST_ENTRIES,
                "there are over 4 million files, and the search ends in {}. Name a folder further down",
                path.display()
            );
            let entry = entry.map_err(failed)?;
            if !self.file(data.unwrap_or(home_of(path)), &entry.path())
                && entry
                    .file_type()
                    .is_ok_and(|kind| kind.is_dir() || kind.is_symlink() && entry.path().is_dir())
            {
                folders.insert(entry.file_name());
            }
        }
        for name in folders.iter().filter(|_| data.is_none() && depth < DEEPEST) {
            if self.entries <= MOST_ENTRIES
                && !name.as_encoded_bytes().starts_with(b".")
                && !is_passed_over(&path.join(name))
            {
                let folder = path.join(name);
                let outcome = self.folder(&folder, None, depth + 1).inspect_err(|it| self.lacks(&folder, it));
                self.failures.extend(outcome.err());
            }
        }
        Ok(())
    }

    /// Tells the shelf that a folder of its segments could not be listed in full.
    fn lacks(&mut self, folder: &Path, error: &anyhow::Error) {
        let unread = Unread::new(Lack::Folder, format!("A folder may hold more of this WAL: {error}."));
        self.shelf(home_of(folder)).unread.push(unread);
    }

    /// Whether it is a segment or a history file.
    fn file(&mut self, home: &Path, path: &Path) -> bool {
        match path.file_name().and_then(|name| Name::parse(name.to_str()?)) {
            Some(Name::Segment(segment, form)) => {
                self.hits += 1;
                let shelf = self.shelf(home);
                shelf.copies.push(Copy { segment, form, live: shelf.is_live, path: path.into() });
            }
            Some(Name::History(timeline)) => drop(self.shelf(home).histories.insert(timeline, path.into())),
            None => return false,
        }
        true
    }

    fn shelf(&mut self, home: &Path) -> &mut Shelf {
        let at = self.places.get(home).copied().unwrap_or_else(|| {
            self.places.insert(home.into(), self.shelves.len());
            let is_data_directory = is_data_directory(home);
            let is_live = is_data_directory || home.join("archive_status").is_dir();
            self.shelves.push(Shelf { path: home.into(), is_data_directory, is_live, ..Shelf::default() });
            self.shelves.len() - 1
        });
        &mut self.shelves[at]
    }
}

fn home_of(folder: &Path) -> &Path {
    let is_group = folder.file_name().is_some_and(|name| name::is_group(&name.to_string_lossy()));
    if is_group { parent(folder) } else { folder }
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."))
}

fn is_passed_over(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name == "lost+found"
        || PASSED_OVER.iter().any(|(it, beside)| *it == name && parent(path).join(beside).is_dir())
}

/// What a shell's `*` finds beside segments, or beside their folders.
fn is_companion(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    ["archive_status", "summaries", "identity.json"].contains(&&*name)
        || ["xlog.db", "archive.info", ".backup"].iter().any(|part| name.contains(part))
        || name::is_bystander(&name)
        || name::is_group(&name)
        || ["incoming", "streaming", "meta"].contains(&&*name) && parent(path).join("wals").is_dir()
}

pub(super) fn unreadable(path: &Path, error: &io::Error) -> anyhow::Error {
    let remedy = match error.kind() {
        ErrorKind::PermissionDenied => "Run as the user who owns it, as with sudo -u postgres",
        ErrorKind::NotFound if path.to_string_lossy().contains("://") => {
            "To fetch WAL from object storage, use --restore-command"
        }
        _ => "Check the path",
    };
    anyhow!("cannot read {}: {error}. {remedy}", path.display())
}
