//! Has the probes follow one server's startup process, walreceiver and postmaster, or its archiver, and lets go again.

use std::sync::Arc;

use anyhow::Result;
use evidence::Server;

use crate::output::say;
use crate::probe::{Hold, Probes, ProcessSlot, Role, Switch};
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
    pub(crate) fn describe(self, server: &Server) -> Option<&'static str> {
        match self {
            Self::Never if server.primary => Some("none"),
            _ if server.primary => Some("attached only to an archiver that fails"),
            Self::Always => None,
            Self::Auto => Some("attached in short windows, and throughout while that costs replay nothing"),
            Self::Never => Some("none; what prefetch does is predicted from the WAL"),
        }
    }
}

pub(super) struct Probing {
    pub mode: Mode,
    /// Why the probes cannot see disk reads, if they cannot.
    pub blind_to_disk: Option<String>,
    /// This slot also hears the postmaster.
    pub startup: Arc<ProcessSlot>,
    receiver: Arc<ProcessSlot>,
    followed_receiver: Option<Identity>,
    switch: Switch,
    hold: Option<Hold>,
    /// Whether the last try to attach the programs failed.
    refused: bool,
}

impl Probing {
    pub(super) fn new(
        mode: Mode,
        startup: Arc<ProcessSlot>,
        receiver: Arc<ProcessSlot>,
        probes: &Probes,
    ) -> Self {
        let (switch, blind_to_disk) = (probes.switch.clone(), probes.blind_to_disk.clone());
        Self {
            mode,
            blind_to_disk,
            startup,
            receiver,
            followed_receiver: None,
            switch,
            hold: None,
            refused: false,
        }
    }

    /// Attaches the programs, or says why they cannot be.
    pub(super) fn insist(&mut self) -> Result<()> {
        self.switch.hold().map(|hold| self.hold = Some(hold))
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

    /// Returns whether the programs are attached.
    fn attach(&mut self) -> bool {
        if self.hold.is_none() {
            let hold = self.switch.hold();
            if let (Err(error), false) = (&hold, std::mem::replace(&mut self.refused, hold.is_err())) {
                say(&format!("warning: the probes stay off for now: {error:#}"));
            }
            self.hold = hold.ok();
        }
        self.is_on()
    }

    /// Returns whether the probes are on.
    pub(super) fn begin(&mut self, target: &Target) -> bool {
        // Without the programs, nothing has let go of a process that has exited, and its pid may be another's.
        if !self.attach() || target.is_gone() {
            return self.is_on();
        }
        self.find_wait_event(target);
        self.startup.resume(target.identity(), target.blocked_in().map(|call| (call, target.wait_event())));
        if let Some((inner_pid, address)) = target.family() {
            self.startup.listen(Identity { inner_pid, ..target.identity() });
            self.startup.name_startup(target.identity());
            self.startup.recognise_walreceiver(address);
        }
        self.follow_receiver(target);
        true
    }

    /// It takes the place of a startup process, so its commands are heard. Returns the generation of its events.
    pub(super) fn follow_archiver(&mut self, archiver: Identity) -> Option<u16> {
        (self.mode != Mode::Never && self.attach()).then(|| {
            self.startup.start(archiver, Role::Startup);
            self.startup.generation()
        })
    }

    /// Stops following the processes, and still listens for the next ones.
    pub(super) fn let_go(&mut self) {
        self.startup.stop();
        self.receiver.stop();
        self.followed_receiver = None;
    }

    pub(super) fn end(&mut self) {
        self.let_go();
        self.hold = None;
    }

    /// Has the programs attached, or not, while no process is followed.
    pub(super) fn stand_by(&mut self, wanted: bool) {
        if !wanted {
            self.end();
        } else if self.mode != Mode::Never && !self.refused {
            self.attach();
        }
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
