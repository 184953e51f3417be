//! Keeps track of the four processes that replication needs, and chooses those that a sample lists.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use evidence::{ProcessState, Role, Walreceiver};

use super::background::Background;
use super::census::checkpointer_of;
use super::look::Shortage;
use super::memory::Memory;
use super::process::Process;
use super::receiver::Receiver;
use super::watched::{Family, Listing, Watched};

/// Bounds how often all processes are listed to look for a checkpointer. PostgreSQL 14 has none before redo, and none
/// in crash recovery.
const SEARCH_EVERY: Duration = Duration::from_secs(2);
/// After this long without a message, a walreceiver that is busy may be what keeps them out.
const SILENCE: Duration = Duration::from_secs(1);
/// A process is short of what it waits for in this share of the time.
const SHORT: f64 = 0.05;

pub(super) struct Roles {
    family: Family,
    pub startup: Watched,
    pub receiver: Receiver,
    checkpointer: Option<Watched>,
    postmaster: Watched,
    search: Background<Option<Process>>,
}

impl Roles {
    pub(super) fn new(
        startup: Arc<Process>,
        family: Family,
        memory: Option<&Memory>,
        major: Option<u32>,
    ) -> Self {
        let watch = |role, process| family.watch(role, process, memory);
        Self {
            startup: watch(Role::Startup, startup),
            receiver: Receiver::new(major),
            checkpointer: checkpointer_of(&family.postmaster).map(|it| watch(Role::Checkpointer, it.into())),
            postmaster: watch(Role::Postmaster, family.postmaster.clone()),
            search: Background::default(),
            family,
        }
    }

    /// Finds those that have begun since the last sample. The end of a checkpointer is that of the startup process too.
    pub(super) fn follow(&mut self, memory: Option<&Memory>) -> Walreceiver {
        if let Some(process) = self.search.finished().flatten() {
            self.checkpointer = Some(self.family.watch(Role::Checkpointer, process.into(), memory));
        } else if self.checkpointer.is_none() && self.search.is_due(SEARCH_EVERY) {
            let postmaster = self.family.postmaster.clone();
            self.search.start(move || checkpointer_of(&postmaster));
        }
        self.receiver.sample(&self.family, memory)
    }

    pub(super) fn sample(&mut self, keeps_up: bool) -> Vec<ProcessState> {
        let heard = UNIX_EPOCH + Duration::from_nanos(self.receiver.message.map_or(0, |it| it.received_at.0));
        let is_silent = SystemTime::now() >= heard + SILENCE;
        let listing = if keeps_up { Listing::IfStuck } else { Listing::Always };
        let walreceiver = self.receiver.running.as_mut().map(|running| &mut running.watched);
        let each = [
            (Some(&mut self.startup), listing),
            (walreceiver, if keeps_up && is_silent { Listing::IfBusy } else { listing }),
            (self.checkpointer.as_mut(), listing),
            (Some(&mut self.postmaster), listing),
        ];
        each.into_iter().filter_map(|(watched, listing)| watched?.sample(listing)).collect()
    }

    /// Whether any is stopped or frozen, or one that WAL passes through stands in a call.
    pub(super) fn is_held_up(&self) -> bool {
        self.all().any(Watched::is_halted) || self.drainers().any(Watched::stands)
    }

    /// `None` unless one of them, or `restore_command`, has lately waited for a CPU or for one of these devices.
    pub(super) fn shortage(&self, command_waits_for_disk: bool, devices: &[String]) -> Option<Shortage> {
        let worst = |lack: fn(&Watched) -> f64| {
            let short = self.all().filter(|it| lack(it) >= SHORT);
            short.max_by(|one, other| lack(one).total_cmp(&lack(other))).map(|it| it.process.clone())
        };
        let command = || command_waits_for_disk.then(|| self.startup.process.clone());
        let (cpu, disk) = (worst(|it| it.lacks_cpu), worst(|it| it.lacks_disk).or_else(command));
        Some(Shortage {
            of_cpu: cpu.clone().or(disk.clone())?,
            of_disk: disk.or(cpu)?,
            on_the_way: self.all().map(|it| it.process.pid).collect(),
            postmaster: self.postmaster.process.pid,
            devices: devices.to_vec(),
        })
    }

    fn drainers(&self) -> impl Iterator<Item = &Watched> {
        self.receiver.running.iter().map(|running| &running.watched).chain([&self.startup])
    }

    fn all(&self) -> impl Iterator<Item = &Watched> {
        self.drainers().chain(&self.checkpointer).chain([&self.postmaster])
    }
}
