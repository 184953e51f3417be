//! What a tracer is given to follow: a running server, a data directory that awaits one, or both.

use std::path::Path;

use anyhow::Result;
use evidence::Server;

use super::{Directory, Postmaster};
use crate::server::find::{self, Choice, Running};

pub(crate) struct Subject {
    pub server: Server,
    /// With its postmaster, unless that was gone before it could be opened.
    pub running: Option<(Running, Option<Postmaster>)>,
    /// Where to wait for each later startup process.
    pub directory: Option<Directory>,
}

impl Subject {
    /// Only a server that is chosen by its data directory is waited for, and followed through its restarts.
    pub(crate) fn find(choice: &Choice) -> Result<Self> {
        let Choice::DataDirectory(path) = choice else { return find::find(choice).map(Self::once) };
        let directory = Directory::at(path).inspect(Directory::settle);
        let down = || directory.clone().filter(Directory::awaits_replay).map(Self::down);
        // In a restart loop, the server may come or go while we look.
        if let Some(subject) = down() {
            return Ok(subject);
        }
        let found = find::find(choice).map(|running| Self::lasting(running, Some(path)));
        found.or_else(|error| down().ok_or(error))
    }

    /// The same, but any server is followed through its restarts.
    pub(crate) fn find_lasting(choice: &Choice) -> Result<Self> {
        match choice {
            Choice::DataDirectory(_) => Self::find(choice),
            _ => Ok(Self::lasting(find::find(choice)?, None)),
        }
    }

    fn once(running: Running) -> Self {
        let (server, postmaster) = (running.server().clone(), Postmaster::of(&running).ok());
        Self { server, running: Some((running, postmaster)), directory: None }
    }

    /// The user may have `given` a path for it.
    pub(crate) fn lasting(running: Running, given: Option<&Path>) -> Self {
        Self { directory: Directory::of(&running, given), ..Self::once(running) }
    }

    pub(crate) fn down(directory: Directory) -> Self {
        Self { server: directory.server(), running: None, directory: Some(directory) }
    }
}
