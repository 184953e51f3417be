//! Tells whether the server lets users in.

use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use evidence::Logins;
use pg::outflow::Layout;

use crate::server::memory::Memory;
use crate::server::root::Root;

/// Of `HotStandbyState`. Once the snapshot is ready it stays so, whatever overflows later.
const SNAPSHOT_PENDING: u32 = 2;
const SNAPSHOT_READY: u32 = 3;
/// The offset of `freeProcs` in `PROC_HDR`, and of the next entry's address in each of its links.
const FREE_LIST: u64 = 40;
const NEXT: u64 = 8;
/// The settings that keep connections for some roles. The first was renamed to the second in PostgreSQL 16.
const RESERVED: [&str; 3] = ["ReservedBackends", "SuperuserReservedConnections", "ReservedConnections"];
/// Bounds the walk of that list for a sample.
const MOST_RESERVED: u32 = 256;
/// Bounds how often `postmaster.pid` is read.
const EVERY: Duration = Duration::from_millis(900);
/// The line of that file with the postmaster's status, from 0.
const STATUS_LINE: usize = 7;

/// Whether a shutdown has begun. Only `postmaster.pid` says so. The file system may hang, so another thread reads it.
#[derive(Default)]
pub(in crate::server) struct Shutdown(Mutex<Status>);

#[derive(Default)]
struct Status {
    reading: Option<JoinHandle<bool>>,
    began: Option<Instant>,
    is_stopping: bool,
}

impl Shutdown {
    /// As of the last reading that has ended.
    pub(in crate::server) fn has_begun(&self, root: &Arc<Root>) -> bool {
        let Ok(mut status) = self.0.lock() else { return false };
        if let Some(reading) = status.reading.take_if(|reading| reading.is_finished()) {
            // A shutdown cannot be called off.
            status.is_stopping |= reading.join().unwrap_or(false);
        }
        if status.reading.is_none() && status.began.is_none_or(|at| at.elapsed() >= EVERY) {
            let root = root.clone();
            let read = move || {
                let text = root.text("postmaster.pid").unwrap_or_default();
                text.lines().nth(STATUS_LINE).map(str::trim) == Some("stopping")
            };
            (status.began, status.reading) =
                (Some(Instant::now()), std::thread::Builder::new().spawn(read).ok());
        }
        status.is_stopping
    }
}

impl Memory {
    /// For the startup process. `None` once it has exited, and until it knows which kind of recovery this is.
    pub(in crate::server) fn logins(&self, root: &Arc<Root>, major: Option<u32>) -> Option<Logins> {
        let flag = |name| self.variable(name).map(|[byte]| byte != 0);
        let state = self.integer("standbyState")?;
        Some(match state {
            _ if self.shutdown.has_begun(root) => Logins::Closing,
            _ if !flag("EnableHotStandby")? => Logins::Off,
            _ if !flag("ArchiveRecoveryRequested")? => flag("InRecovery")?.then_some(Logins::Off)?,
            SNAPSHOT_READY if flag("reachedConsistency")? => {
                if self.is_full(major) {
                    Logins::Full
                } else {
                    Logins::Open
                }
            }
            SNAPSHOT_PENDING if flag("reachedConsistency")? => Logins::SnapshotPending,
            _ => Logins::NotYet,
        })
    }

    fn is_full(&self, major: Option<u32>) -> bool {
        let reserved = RESERVED.iter().filter_map(|name| self.integer(name)).fold(0, u32::saturating_add);
        let free = || self.free_connections(&Layout::of(major?)?, reserved.min(MOST_RESERVED));
        // A login during a walk can cut it short.
        free().is_some() && free().is_some()
    }

    /// `None` if there are more than `most`. Walsenders and workers have lists of their own.
    pub(in crate::server) fn free_connections(&self, layout: &Layout, most: u32) -> Option<u32> {
        let head = self.pointer("ProcGlobal")?.checked_add(FREE_LIST)?;
        let (first, end) = if layout.free_list_is_ring { (NEXT, head) } else { (0, 0) };
        let links = std::iter::successors(self.u64_at(head, first), |&link| self.u64_at(link, NEXT));
        (0..=most).zip(links).find_map(|(count, link)| (link == end).then_some(count))
    }
}
