//! Reads the small files that describe a server: `pg_control`, `PG_VERSION`, `postmaster.pid` and `passwd`.

use std::collections::BTreeMap;

use evidence::{Bounds, ControlState, SECOND, Sizes, Time};
use pg::control::ControlFile;

use super::root::Root;

pub(crate) use pg::control::{CONTROL_BYTES, field};

/// How often to read `pg_control`, which the server rewrites in place.
const CONTROL_READS: usize = 3;

/// What `pg_control` says of a server that runs.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Control {
    pub system_identifier: u64,
    pub catalog_version: u32,
    pub sizes: Sizes,
    /// See [`ControlFile::primary_limits`].
    pub primary_limits: [u32; 5],
    pub bounds: Bounds,
}

impl Control {
    pub(crate) fn read(root: &Root) -> Option<Self> {
        read_control(|path| root.bytes(path).ok()).map(Self::of)
    }

    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        ControlFile::parse(bytes).map(Self::of)
    }

    fn of(file: ControlFile) -> Self {
        let ControlFile { system_identifier, catalog_version, sizes, primary_limits, .. } = file;
        let bounds =
            Bounds { redo: file.redo, consistent_at: file.consistent_at, open_backup: file.open_backup };
        Self { system_identifier, catalog_version, sizes, primary_limits, bounds }
    }
}

pub(super) fn read_control(read: impl Fn(&str) -> Option<Vec<u8>>) -> Option<ControlFile> {
    (0..CONTROL_READS).find_map(|_| ControlFile::parse(&read("global/pg_control")?))
}

pub(super) fn state_of(&ControlFile { state, written, redo, timeline, .. }: &ControlFile) -> ControlState {
    ControlState { state, written, redo, timeline }
}

/// What `postmaster.pid` says of its postmaster, which writes it line by line.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct LockFile {
    /// In its own pid namespace.
    pub pid: Option<u32>,
    pub started: Option<Time>,
    pub status: Option<Status>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    /// It takes logins.
    Ready,
    /// Somebody has asked it to shut down.
    Stopping,
    Other,
}

impl LockFile {
    pub(super) fn parse(text: &str) -> Self {
        let line = |index| text.lines().nth(index).map(str::trim);
        Self {
            pid: line(0).and_then(|pid| pid.parse().ok()),
            started: line(2).and_then(|seconds| seconds.parse::<u64>().ok()?.checked_mul(SECOND)).map(Time),
            status: line(7).map(|status| match status {
                "ready" => Status::Ready,
                "stopping" => Status::Stopping,
                _ => Status::Other,
            }),
        }
    }
}

pub(super) fn major_version(root: &Root) -> Option<u32> {
    root.text("PG_VERSION").ok()?.trim().parse().ok()
}

/// The port and the first socket directory in `postmaster.pid`.
pub(super) fn parse_lock_file(text: &str) -> (Option<u16>, Option<String>) {
    let mut lines = text.lines().skip(3);
    let port = lines.next().and_then(|port| port.trim().parse().ok());
    (port, lines.next().filter(|directory| !directory.is_empty()).map(str::to_owned))
}

/// Whether the status in `postmaster.pid` says that the server takes logins.
pub(super) fn is_ready(lock_file: &str) -> Option<bool> {
    LockFile::parse(lock_file).status.map(|status| status == Status::Ready)
}

pub(super) fn user_name(passwd: &str, uid: u32) -> Option<String> {
    passwd.lines().find_map(|line| {
        let mut fields = line.split(':');
        let name = fields.next().filter(|name| !name.is_empty())?;
        (fields.nth(1)?.parse() == Ok(uid)).then(|| name.to_owned())
    })
}

/// What a process in a user namespace calls `uid`, by its `uid_map` as read from outside.
pub(super) fn inner_uid(uid_map: &str, uid: u32) -> Option<u32> {
    uid_map.lines().find_map(|line| {
        let mut numbers = line.split_whitespace().map(|number| number.parse::<u32>().ok());
        let (inner, outer, count) = (numbers.next()??, numbers.next()??, numbers.next()??);
        inner.checked_add(uid.checked_sub(outer).filter(|&offset| offset < count)?)
    })
}

/// The settings that a start would certainly give a server, by its files and its last command line.
pub(super) fn settings(read: impl Fn(&str) -> Option<String>) -> BTreeMap<String, String> {
    let arguments = pg::command_line::settings(&read("postmaster.opts").unwrap_or_default());
    let main =
        arguments.iter().rfind(|(name, _)| name == "config_file").map_or("postgresql.conf", |it| &it.1);
    let text = [main, "postgresql.auto.conf"].map(|file| read(file).unwrap_or_default()).join("\n");
    let mut values = BTreeMap::new();
    for (name, value) in text.lines().filter_map(|line| pg::conf::assignment(line)?).chain(arguments) {
        // The file that an include names may set any of them anew.
        if name.starts_with("include") {
            values.clear();
        }
        values.insert(name, value);
    }
    values
}
