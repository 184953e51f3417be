//! Reads the state of a server at one moment.

use super::counters::reread;
use super::look::Occasion;
use super::memory::{Memory, Position};
use super::title::Role;
use super::{LocalEnd, Segments, Target, holds};
use crate::model::{Lsn, Redo, Sample, WalPage, Walreceiver};
use crate::pg::wait_event;

impl Target {
    /// Reads nothing from disk on the calling thread.
    pub fn sample(&mut self) -> Sample {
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
            child: (!streams).then(|| holds::child(&self.process)).flatten(),
            cpu_quota: quotas.and_then(|quotas| quotas.cpu()),
            memory_limit: quotas.and_then(|quotas| quotas.memory()),
            look,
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
