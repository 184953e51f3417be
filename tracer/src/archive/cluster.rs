//! Opens the WAL of each cluster that the user has named, with what its source knows of the server.

use evidence::archive::Kind;
use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use evidence::{Lsn, Relation, RelationName, Server};
use pg::wal::Identity;

use super::head::supported;
use super::seek::{Bound, Seek};
use super::segments::Segments;
use super::settings::{Configuration, Settings};
use super::walk::{Search, Shelf, is_data_directory, unreadable};
use super::{Wal, fetched, host};

pub(crate) struct Cluster {
    /// Its paths, or its login. Never a secret.
    pub label: String,
    pub kind: Kind,
    pub major: u32,
    pub server: Server,
    pub timeline: Option<u32>,
    pub wal: Box<dyn Wal>,
    /// What there is of the WAL.
    pub span: Range<Lsn>,
    pub settings: Settings,
    pub data: Option<PathBuf>,
    /// Whole sentences on what was left out, or cannot be seen.
    pub notes: Vec<String>,
}

impl Cluster {
    /// The clusters in these folders and files, and what gave none. Each is opened only when its turn comes.
    pub(crate) fn in_paths(paths: &[PathBuf], timeline: Option<u32>) -> impl Iterator<Item = Result<Self>> {
        let mut search = Search::of(paths);
        let mut groups: Vec<(Identity, Vec<String>, Shelf)> = Vec::new();
        let mut by_system = HashMap::<u64, Vec<usize>>::new();
        for mut shelf in search.shelves.into_iter().filter(|shelf| !shelf.copies.is_empty()) {
            shelf.copies.sort();
            let control = shelf.is_data_directory.then(|| host::control(&shelf.path)).flatten();
            let identity = match shelf.identity(control.and_then(|it| it.system_identifier)) {
                Ok(identity) => identity,
                Err(error) => {
                    search.failures.push(error);
                    continue;
                }
            };
            let label = shelf.path.display().to_string();
            let kin = by_system.entry(identity.system_identifier).or_default();
            let is_same = |(theirs, _, other): &(Identity, _, Shelf)| {
                *theirs == identity
                    && !(shelf.is_data_directory && other.is_data_directory)
                    && shelf.agrees_with(other, &identity)
            };
            if let Some(&at) = kin.iter().find(|at| is_same(&groups[**at])) {
                groups[at].1.push(label);
                groups[at].2.take_in(shelf);
            } else {
                kin.push(groups.len());
                groups.push((identity, vec![label], shelf));
            }
        }
        let open = move |(identity, labels, shelf): (Identity, Vec<String>, Shelf)| {
            let label = labels.join(" + ");
            let major = supported(identity.major, &format!("the WAL in {label}"))?;
            let data = shelf.is_data_directory.then(|| shelf.path.clone());
            let (segments, notes) = shelf.into_segments(identity, timeline)?;
            let cluster = Self { notes, ..Self::of(label, Kind::Files, major, segments) };
            Ok(if let Some(data) = data { cluster.with_data_directory(data) } else { cluster })
        };
        search.failures.into_iter().map(Err).chain(groups.into_iter().map(open))
    }

    pub(crate) fn in_data_directory(data: &Path, timeline: Option<u32>) -> Result<Self> {
        let data = Configuration::data_directory_named_in(data).unwrap_or(data.to_owned());
        if !is_data_directory(&data) {
            data.read_dir().map_err(|error| unreadable(&data, &error))?;
            anyhow::bail!(
                "{} is not a data directory: it lacks PG_VERSION or pg_wal. For a folder of WAL, leave out -D",
                data.display()
            );
        }
        let first = Self::in_paths(std::slice::from_ref(&data), timeline).next();
        first.unwrap_or_else(|| Err(anyhow!("{} holds no WAL", data.display())))
    }

    /// `bounds` are `--from` and `--to`, and `warm` tells whether WAL from before them is of use.
    pub(crate) fn by_command(
        command: &str,
        bounds: [Option<Bound>; 2],
        timeline: Option<u32>,
        warm: bool,
    ) -> Result<Self> {
        let kind = Kind::RestoreCommand;
        let (segments, note) =
            fetched::segments(command, bounds, timeline, if warm { kind.warm_up_bytes() } else { 0 })?;
        let major = supported(segments.identity.major, "the WAL from the restore command")?;
        Ok(Self {
            notes: Vec::from_iter(note),
            ..Self::of("the restore command".to_owned(), kind, major, segments)
        })
    }

    pub(crate) fn on_server(dsn: &str) -> Result<Self> {
        host::inspect(dsn)
    }

    fn of(label: String, kind: Kind, major: u32, segments: Segments) -> Self {
        let (sizes, system_identifier) = (segments.sizes(), Some(segments.identity.system_identifier));
        Self {
            label,
            kind,
            major,
            server: Server { major: Some(major), system_identifier, sizes, ..Server::default() },
            timeline: Some(segments.lineage.newest()),
            span: segments.span.clone(),
            wal: Box::new(segments),
            settings: Settings::defaults(major, sizes),
            data: None,
            notes: Vec::new(),
        }
    }

    fn with_data_directory(self, data: PathBuf) -> Self {
        let server = host::control(&data).map_or(self.server, |it| Server { major: Some(self.major), ..it });
        let settings = Settings::of_data_directory(&data, self.major, server.sizes);
        Self { kind: Kind::DataDirectory, server, settings, data: Some(data), ..self }
    }

    pub(crate) fn seek(&mut self) -> Seek<'_> {
        Seek {
            wal: &mut *self.wal,
            span: self.span.clone(),
            grain: self.server.sizes.wal_segment_bytes.into(),
        }
    }

    /// The readahead size of the data directory's disk, and the file that says so.
    pub(crate) fn readahead(&self) -> Option<(u32, String)> {
        host::readahead(self.data.as_ref()?)
    }

    /// For want of the standby's own kernel and file system, by those of this host.
    pub(crate) fn has_large_folios(&self) -> bool {
        host::has_large_folios(&self.data.as_ref().map_or("/var".into(), |data| data.join("base")))
    }

    /// The names that can be had, and why some cannot.
    pub(crate) fn names(&mut self, relations: &[Relation]) -> (Vec<RelationName>, Option<String>) {
        match &self.data {
            Some(data) => host::names_in(data, &self.server, relations),
            None => self.wal.names(relations),
        }
    }
}

impl Shelf {
    fn take_in(&mut self, other: Self) {
        // Those that come before all the others stay in their places.
        let first = other.copies.first().map_or(0, |first| self.copies.partition_point(|it| it < first));
        self.copies.extend(other.copies);
        self.copies[first..].sort();
        self.histories.extend(other.histories);
        self.unread.extend(other.unread);
        self.is_live |= other.is_live;
        if other.is_data_directory {
            (self.path, self.is_data_directory) = (other.path, true);
        }
    }
}
