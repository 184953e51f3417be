//! Has the probes follow one server's startup process and walreceiver, and lets go of them again.

use std::sync::Arc;

use anyhow::Result;

use crate::probe::{Follow, Hold, Role, Switch};
use crate::server::{Identity, Target};

/// When the probes are on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Mode {
    Always,
    Auto,
    Never,
}

impl Mode {
    /// What to tell at the start of a trace.
    pub(crate) fn describe(self) -> Option<&'static str> {
        match self {
            Self::Always => None,
            Self::Auto => Some("attached only while there is trouble"),
            Self::Never => Some("none; what prefetch does is predicted from the WAL"),
        }
    }
}

pub(super) struct Probing {
    pub mode: Mode,
    startup: Arc<Follow>,
    receiver: Arc<Follow>,
    followed_receiver: Option<Identity>,
    switch: Switch,
    hold: Option<Hold>,
}

impl Probing {
    /// With [`Mode::Always`], it fails if the programs cannot be attached.
    pub(super) fn new(
        mode: Mode,
        startup: Arc<Follow>,
        receiver: Arc<Follow>,
        switch: Switch,
    ) -> Result<Self> {
        let hold = (mode == Mode::Always).then(|| switch.hold()).transpose()?;
        Ok(Self { mode, startup, receiver, followed_receiver: None, switch, hold })
    }

    /// Returns the slot and the generation of the startup process's events.
    pub(super) fn assign(&self, target: &Target) -> (u8, u16) {
        let generation = self.startup.assign(target.identity(), Role::Startup);
        // A page that is larger than a block can be in the cache with parts of it still unread.
        let whole_pages = rustix::param::page_size() <= target.server().sizes.block_bytes as usize;
        if whole_pages && target.reads_through_cache() {
            self.startup.expect_cached_reads();
        }
        (self.startup.index(), generation)
    }

    pub(super) fn is_on(&self) -> bool {
        self.hold.is_some()
    }

    pub(super) fn begin(&mut self, target: &Target) -> Result<()> {
        self.hold = Some(self.switch.hold()?);
        // Without the programs, nothing has let go of a process that has exited, and its pid may be another's.
        if target.is_gone() {
            return Ok(());
        }
        self.find_wait_event(target);
        self.startup.resume(target.identity(), target.blocked_in().map(|call| (call, target.wait_event())));
        if let Some((postmaster, address)) = target.family() {
            self.startup.listen(postmaster, address);
        }
        self.follow_receiver(target);
        Ok(())
    }

    pub(super) fn end(&mut self) {
        self.startup.stop();
        self.receiver.stop();
        (self.followed_receiver, self.hold) = (None, None);
    }

    /// The address moves just after the process starts.
    pub(super) fn find_wait_event(&self, target: &Target) {
        self.startup.set_wait_event_address(target.wait_event_address());
    }

    /// Has the probes follow the walreceiver of the last sample.
    pub(super) fn follow_receiver(&mut self, target: &Target) {
        let receiver = target.walreceiver().filter(|_| self.is_on());
        if std::mem::replace(&mut self.followed_receiver, receiver) != receiver {
            self.receiver.stop();
            if let Some(process) = receiver {
                self.receiver.start(process, Role::Walreceiver);
            }
        }
    }
}

impl Drop for Probing {
    fn drop(&mut self) {
        self.end();
    }
}
