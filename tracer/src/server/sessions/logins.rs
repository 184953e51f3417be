//! Tells whether the server lets users in.

use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use evidence::Logins;

use crate::server::memory::Memory;
use crate::server::root::Root;

/// Of `HotStandbyState`. Once the snapshot is ready it stays so, whatever overflows later.
const SNAPSHOT_PENDING: u32 = 2;
const SNAPSHOT_READY: u32 = 3;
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
    pub(in crate::server) fn logins(&self, root: &Arc<Root>) -> Option<Logins> {
        let flag = |name| self.variable(name).map(|[byte]| byte != 0);
        let state = self.integer("standbyState")?;
        Some(match state {
            _ if self.shutdown.has_begun(root) => Logins::Closing,
            _ if !flag("EnableHotStandby")? => Logins::Off,
            _ if !flag("ArchiveRecoveryRequested")? => flag("InRecovery")?.then_some(Logins::Off)?,
            SNAPSHOT_READY if flag("reachedConsistency")? => Logins::Open,
            SNAPSHOT_PENDING if flag("reachedConsistency")? => Logins::SnapshotPending,
            _ => Logins::NotYet,
        })
    }
}
