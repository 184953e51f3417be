//! Reads the state of a server at one moment.

use evidence::{Glimpse, Lsn, Redo, Sample, WaitEvent, WalPage, Walreceiver};
use pg::wait_event;

use super::counters::{parse_read_bytes, reread};
use super::look::Occasion;
use super::memory::{Memory, Position};
use super::process::syscall_in;
use super::title::Role;
use super::{LocalEnd, Segments, Target, holds};

/// Whether a server needs watching.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ease {
    /// It keeps up, or waits as it was told to: for its delay, or for an archive's next segment.
    Calm,
    /// WAL has waited since the sample before, or may have.
    Strained,
    /// It is set to stream, and does not.
    CutOff,
}

impl Target {
    /// What the startup process has asked of storage since it began, where that counts.
    pub(crate) fn read_bytes(&self) -> Option<u64> {
        let is_charged = self.survey.volumes.iter().all(|volume| volume.charged);
        reread(self.io.as_ref().filter(|_| is_charged)?, parse_read_bytes)
    }

    /// What it does at this instant. `None` if it was seen to move on, or cannot be seen.
    pub(crate) fn glimpse(&self) -> Option<Glimpse> {
        let wait_event = self.wait_event();
        let syscall = reread(self.syscall.as_ref()?, |text| Some(syscall_in(text)))?;
        match syscall {
            None => Some(Glimpse { syscall, wait_event: WaitEvent::default() }),
            Some(_) => (wait_event == self.wait_event()).then_some(Glimpse { syscall, wait_event }),
        }
    }

    /// Reads nothing from disk on the calling thread.
    pub(crate) fn sample(&mut self) -> Sample {
        let position = self.position();
        let (redo, replayed) = (position.map(|it| it.redo), position.and_then(|it| it.replayed));
        let (state, reported) =
            self.receiver.sample(&self.postmaster, self.memory.as_ref().ok(), self.server.major);
        let streams = state == Walreceiver::Streaming;
        let received = match replayed {
            Some(replayed) if !streams && reported <= Some(replayed.lsn) => self.end_of_local_wal(replayed),
            _ => {
                self.local_end = LocalEnd::default();
                // A walreceiver starts at the beginning of a segment, and says no more until the primary writes.
                reported.map(|reported| reported.max(replayed.map_or(reported, |it| it.lsn)))
            }
        };
        let primary = self.receiver.message().filter(|_| streams);
        let waits_in = wait_event::name(self.wait_event(), self.server.major);
        let (event, conflict) = (
            waits_in.map(|name| name.event),
            reread(&self.title, Role::of) == Some(Role::Startup { conflict: true }),
        );

        let due = std::mem::replace(&mut self.due, received.max(primary.map(|it| it.wal_end)));
        let is_level = event == Some("RecoveryWalStream") && due <= received;
        let keeps_up =
            streams && redo != Some(Redo::Inconsistent) && (is_level || replayed.map(|it| it.lsn) >= due);
        if matches!(event, Some("RecoveryWalStream" | "RecoveryRetrieveRetryInterval")) {
            self.waited_at = replayed.map(|it| it.lsn);
        }
        self.ease = match () {
            () if keeps_up || streams && event == Some("RecoveryApplyDelay") => Ease::Calm,
            () if streams => Ease::Strained,
            () if self.setup().has_primary != Some(false) => Ease::CutOff,
            () if event == Some("RecoveryApplyDelay") => Ease::Calm,
            () if replayed.is_some_and(|it| Some(it.lsn) == self.waited_at) => Ease::Calm,
            () => Ease::Strained,
        };
        let occasion = Occasion {
            position,
            streamed: received.filter(|_| streams),
            has_backlog: received > replayed.map(|it| it.lsn),
            waits_in,
            conflict,
        };
        let look = self.looker.turn((!keeps_up).then_some(occasion));
        let quotas = (!keeps_up).then_some(&self.survey.quotas);

        let (cpu, memory) = (self.cpu.times(), self.memory());
        let restores = memory.and_then(Memory::restores);
        Sample {
            cpu,
            replayed: replayed.map(|replayed| replayed.lsn),
            received,
            // The walreceiver of a process that has exited is not down: it is no longer of interest.
            walreceiver: cpu.map(|_| state),
            streamed: reported.filter(|_| !streams),
            conflict,
            devices: self.survey.counters(),
            primary,
            restores,
            restore_waits_for_disk: (event == Some("RestoreCommand"))
                .then(|| holds::children_wait_for_disk(&self.process))
                .flatten(),
            pause: memory
                .filter(|_| event == Some("RecoveryPause"))
                .and_then(|it| holds::pause(it, &self.root)),
            redo,
            timeline: replayed.map(|replayed| replayed.timeline),
            last_commit: position.and_then(|it| it.last_commit),
            receiver_in: self.receiver.occupation(self.server.major),
            child: (!streams).then(|| holds::child(&self.process, &self.server.sizes)).flatten(),
            cpu_quota: quotas.and_then(super::quotas::Quotas::cpu),
            memory_limit: quotas.and_then(super::quotas::Quotas::memory),
            look,
            ..Sample::default()
        }
    }

    fn position(&self) -> Option<Position> {
        self.memory()?.position(self.recovery?, self.identity.inner_pid)
    }

    pub(super) fn replayed(&self) -> Option<WalPage> {
        self.position()?.replayed
    }

    fn end_of_local_wal(&mut self, replayed: WalPage) -> Option<Lsn> {
        let sizes = self.server.sizes;
        let end = self
            .local_end
            .sample(replayed, sizes.wal_page_bytes, || Segments::new(self.root.clone(), sizes))?;
        // The segment just restored says nothing of how much more the archive holds.
        let restored = end.since(replayed.lsn) <= u64::from(sizes.wal_segment_bytes)
            && self.memory().and_then(Memory::restores) == Some(true);
        (!restored).then_some(end)
    }
}
