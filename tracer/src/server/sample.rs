//! Reads the state of a server at one moment.

use evidence::{Glimpse, Lsn, Sample, WaitEvent, WalPage, Walreceiver};
use pg::wait_event::{self, Name, Wait};
use procfs_core::process::Io;

use super::counters::{reread, reread_as};
use super::look::{self, Occasion};
use super::memory::{Memory, Position};
use super::process::syscall_of;
use super::title::Role;
use super::{LocalEnd, Target, holds};

impl Target {
    /// What the startup process has asked of storage since it began, where that counts.
    pub(crate) fn read_bytes(&self) -> Option<u64> {
        let is_charged = self.survey.volumes.iter().all(|volume| volume.charged);
        reread_as::<Io>(self.io.as_ref().filter(|_| is_charged)?).map(|io| io.read_bytes)
    }

    /// What it does at this instant. `None` if it was seen to move on, or cannot be seen.
    pub(crate) fn glimpse(&self) -> Option<Glimpse> {
        let wait_event = self.wait_event();
        let syscall = self.roles.startup.call()?.and_then(syscall_of);
        match syscall {
            None => Some(Glimpse { syscall, wait_event: WaitEvent::default() }),
            Some(_) => (wait_event == self.wait_event()).then_some(Glimpse { syscall, wait_event }),
        }
    }

    /// Reads nothing from disk on the calling thread.
    pub(crate) fn sample(&mut self) -> Sample {
        let position = self.position();
        let (redo, replayed) = (position.map(|it| it.redo), position.and_then(|it| it.replayed));
        let state = self.roles.follow(self.memory.as_ref().ok());
        let (streams, reported) = (state == Walreceiver::Streaming, self.roles.receiver.position);
        let received = match replayed {
            Some(replayed) if !streams && reported <= Some(replayed.lsn) => self.end_of_local_wal(replayed),
            _ => {
                self.local_end = LocalEnd::default();
                // A walreceiver starts at the beginning of a segment, and says no more until the primary writes.
                reported.map(|reported| reported.max(replayed.map_or(reported, |it| it.lsn)))
            }
        };
        let waits_in = wait_event::name(self.wait_event(), self.server.major);
        let wait = waits_in.map(Name::wait);
        let (cpu, memory) = (self.cpu.times(), self.memory.as_ref().ok());
        let mut sample = Sample {
            cpu,
            replayed: replayed.map(|replayed| replayed.lsn),
            received,
            // The walreceiver of a process that has exited is not down: it is no longer of interest.
            walreceiver: cpu.map(|_| state),
            streamed: reported.filter(|_| !streams),
            conflict: reread(&self.title, Role::of) == Some(Role::Startup { conflict: true }),
            devices: self.survey.counters(),
            primary: self.roles.receiver.message.filter(|_| streams),
            restores: memory.and_then(Memory::restores),
            restore_waits_for_disk: (wait == Some(Wait::RestoreCommand))
                .then(|| holds::children_wait_for_disk(&self.process))
                .flatten(),
            pause: memory.filter(|_| wait == Some(Wait::Pause)).and_then(|it| holds::pause(it, &self.root)),
            redo,
            timeline: replayed.map(|replayed| replayed.timeline),
            last_commit: position.and_then(|it| it.last_commit),
            child: (!streams).then(|| holds::child(&self.process, &self.server.sizes)).flatten(),
            logins: memory.and_then(|it| it.logins(&self.root, self.server.major)),
            streams_from_itself: self.roles.receiver.streams_from_itself(),
            look: self.looks.finished(),
            outflow: self
                .outflows
                .as_mut()
                .filter(|it| cpu.is_some() && it.is_used())
                .map(|it| it.sample().into()),
            ..Sample::default()
        };

        self.limits.follow(&self.root);
        self.limits.coming = sample.look.as_ref().and_then(|look| look.primary_limits).or(self.limits.coming);
        let keeps_up = self.progress.keeps_up(&sample);
        sample.processes = self.roles.sample(keeps_up);
        sample.receiver_in = self.roles.receiver.occupation();
        let has_primary = || memory.and_then(Memory::has_primary) != Some(false);
        self.ease = self.progress.ease(&sample, keeps_up, wait, self.roles.is_held_up(), has_primary);

        if !keeps_up || !sample.processes.is_empty() || wait == Some(Wait::Pause) {
            let occasion = Occasion {
                position,
                streamed: received.filter(|_| streams),
                backlog: (received.filter(|end| Some(*end) > sample.replayed && self.looks.is_due()))
                    .and_then(|end| {
                        Some((end, self.model(look::MODEL_BUFFER_BYTES, self.page_cache_bytes())?))
                    }),
                waits_in,
                conflict: sample.conflict,
                is_limited: self.survey.volumes.iter().any(|it| it.storage.limits_reads()),
            };
            let command_waits = sample.restore_waits_for_disk == Some(true);
            self.looks.ask(occasion, self.roles.shortage(command_waits, &self.survey.devices));
            let quotas = &self.survey.quotas;
            (sample.cpu_quota, sample.memory_limit) = (quotas.cpu(), quotas.memory());
        }
        sample
    }

    fn page_cache_bytes(&self) -> u64 {
        if self.settings().direct_io == Some(true) {
            return 0;
        }
        self.survey.quotas.page_cache_bytes().unwrap_or(u64::MAX)
    }

    fn position(&self) -> Option<Position> {
        self.memory()?.position(self.recovery?, self.identity.inner_pid)
    }

    pub(super) fn replayed(&self) -> Option<WalPage> {
        self.position()?.replayed
    }

    fn end_of_local_wal(&mut self, replayed: WalPage) -> Option<Lsn> {
        let (sizes, segments) = (self.server.sizes, self.segments());
        let end = self.local_end.sample(replayed, segments)?;
        // The segment just restored says nothing of how much more the archive holds.
        let restored = end.since(replayed.lsn) <= u64::from(sizes.wal_segment_bytes)
            && self.memory().and_then(Memory::restores) == Some(true);
        (!restored).then_some(end)
    }
}
