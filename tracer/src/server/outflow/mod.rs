//! Reads the WAL's way out of a server, to its standbys, its slots and its archive, without SQL and without probes.
//!
//! Shared memory and settings are read in the postmaster, which outlives a promotion and is the first to see a reload.

mod archiver;
mod commits;
mod flush;
mod keeping;
mod senders;
mod shared;
mod slots;
mod writers;

use std::io;
use std::sync::Arc;

use evidence::{Outflow, Sizes};

use self::commits::Waiters;
use self::flush::Flushers;
use self::keeping::Keeper;
use self::senders::Senders;
use self::shared::Shared;
use super::process::Process;
use super::program::Program;
use super::root::Root;

pub(crate) struct Outflows {
    shared: Arc<Shared>,
    senders: Senders,
    waiters: Waiters,
    flushers: Option<Flushers>,
    keeper: Keeper,
}

impl Outflows {
    /// It lasts as long as the postmaster and its role do.
    pub(super) fn open(
        postmaster: &Process,
        program: &Program,
        root: Arc<Root>,
        major: Option<u32>,
        sizes: Sizes,
        is_primary: bool,
    ) -> io::Result<Self> {
        let shared = Arc::new(Shared::open(postmaster, program, root, major, sizes, is_primary)?);
        let mut keeper = Keeper::new(&shared);
        if is_primary || is_used(&shared) {
            keeper.turn(false);
        }
        let flushers = is_primary.then(|| Flushers::new(&shared)).flatten();
        Ok(Self { flushers, senders: Senders::new(&shared), waiters: Waiters::default(), keeper, shared })
    }

    /// Whether the server has a walsender, a slot or an archiver.
    pub(crate) fn is_used(&self) -> bool {
        is_used(&self.shared)
    }

    /// The timeline that a primary writes, or that a standby replays.
    pub(crate) fn timeline(&self) -> Option<u32> {
        self.shared.wal_end().map(|end| end.timeline)
    }

    /// It never waits for a disk.
    pub(crate) fn sample(&mut self) -> Outflow {
        let shared = &*self.shared;
        // In this order, no position lies beyond the end, and no commit is seen to wait for what is confirmed.
        let senders = self.senders.sample(shared);
        let commits = shared.is_primary.then(|| self.waiters.sample(shared)).flatten();
        let wal_end = shared.wal_end().map(|end| end.lsn);
        Outflow {
            wal_end,
            flush: self.flushers.as_mut().and_then(|it| it.sample(shared, wal_end)),
            quorum: shared.is_primary.then(|| commits::quorum(&shared.memory)).flatten(),
            keeping: self.keeper.turn(commits.as_ref().is_some_and(|it| it.connections.is_some())),
            senders,
            commits,
        }
    }
}

fn is_used(shared: &Shared) -> bool {
    archiver::applies(shared) || senders::any(shared) || slots::any(shared)
}
