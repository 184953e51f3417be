//! Keeps track of the four processes that replication needs, and chooses those that a sample lists.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use evidence::{PrimaryMessage, ProcessState, Role};

use super::background::Background;
use super::look::Shortage;
use super::memory::Memory;
use super::mounts::View;
use super::process::Process;
use super::watched::{Listing, Watched};

/// Bounds how often all processes are listed to look for a checkpointer. PostgreSQL 14 has none before redo, and none
/// in crash recovery.
const SEARCH_EVERY: Duration = Duration::from_secs(2);
/// After this long without a message, a walreceiver that is busy may be what keeps them out.
const SILENCE: Duration = Duration::from_secs(1);
/// A process is short of what it waits for in this share of the time.
const SHORT: f64 = 0.05;

pub(super) struct Roles {
    views: Arc<[View]>,
    startup: Watched,
    walreceiver: Option<Watched>,
    checkpointer: Option<Watched>,
    postmaster: Watched,
    search: Background<Option<Process>>,
}

impl Roles {
    pub(super) fn new(
        startup: &Arc<Process>,
        postmaster: &Arc<Process>,
        views: Arc<[View]>,
        memory: Option<&Memory>,
    ) -> Self {
        let watch = |role, process| Watched::new(role, process, &views, memory);
        Self {
            startup: watch(Role::Startup, startup.clone()),
            walreceiver: None,
            checkpointer: checkpointer_of(postmaster).map(|it| watch(Role::Checkpointer, it.into())),
            postmaster: watch(Role::Postmaster, postmaster.clone()),
            search: Background::default(),
            views,
        }
    }

    pub(super) fn set_walreceiver(&mut self, process: Option<&Arc<Process>>, memory: Option<&Memory>) {
        let kept =
            self.walreceiver.take().filter(|known| process.is_some_and(|it| Arc::ptr_eq(it, &known.process)));
        self.walreceiver =
            kept.or_else(|| Some(Watched::new(Role::Walreceiver, process?.clone(), &self.views, memory)));
    }

    /// `message` is the upstream's latest.
    pub(super) fn sample(
        &mut self,
        keeps_up: bool,
        message: Option<PrimaryMessage>,
        memory: Option<&Memory>,
    ) -> Vec<ProcessState> {
        self.find_checkpointer(memory);
        let heard = UNIX_EPOCH + Duration::from_nanos(message.map_or(0, |it| it.received_at.0));
        let is_silent = SystemTime::now() >= heard + SILENCE;
        let listing = if keeps_up { Listing::IfHalted } else { Listing::Always };
        let postmaster = self.postmaster.process.pid;
        let each = [
            (Some(&mut self.startup), listing),
            (self.walreceiver.as_mut(), if keeps_up && is_silent { Listing::IfBusy } else { listing }),
            (self.checkpointer.as_mut(), listing),
            (Some(&mut self.postmaster), listing),
        ];
        each.into_iter().filter_map(|(watched, listing)| watched?.sample(listing, postmaster)).collect()
    }

    /// Whether any is stopped or frozen, or one that WAL passes through stands in a call.
    pub(super) fn is_held_up(&self) -> bool {
        self.all().any(Watched::is_halted)
            || self.walreceiver.iter().chain([&self.startup]).any(Watched::stands)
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

    fn all(&self) -> impl Iterator<Item = &Watched> {
        [&self.startup, &self.postmaster].into_iter().chain(&self.walreceiver).chain(&self.checkpointer)
    }

    fn find_checkpointer(&mut self, memory: Option<&Memory>) {
        self.checkpointer.take_if(|checkpointer| checkpointer.is_gone);
        if let Some(process) = self.search.finished().flatten() {
            self.checkpointer = Some(Watched::new(Role::Checkpointer, process.into(), &self.views, memory));
        } else if self.checkpointer.is_none() && self.search.is_due(SEARCH_EVERY) {
            let postmaster = self.postmaster.process.clone();
            self.search.start(move || checkpointer_of(&postmaster));
        }
    }
}

/// It is one of the first children. The session of a user of that name has a database and a client in its title.
fn checkpointer_of(postmaster: &Process) -> Option<Process> {
    postmaster.children().rev().find(|child| {
        let cmdline = child.text("cmdline").unwrap_or_default();
        let title = cmdline.split('\0').next().and_then(|title| title.rsplit_once(": "));
        let words = Vec::from_iter(title.into_iter().flat_map(|(_, rest)| rest.split_whitespace()));
        matches!(
            words[..],
            ["checkpointer"] | ["checkpointer", "performing", "shutdown" | "end-of-recovery", ..]
        )
    })
}
