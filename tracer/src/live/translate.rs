//! Turns the probes' events into calls on named files, and finds the gaps between them.

use evidence::{Call, File, Gap, Object, Operation, ReceiverCall, SECOND, Sizes, Syscall, Time, WaitEvent};
use fadvise_trace_common::{Event, kind};

use super::descriptors::Descriptors;
use super::feed::{Batch, Opened};
use super::restores::Restores;
use super::sequence::Place;
use crate::probe::clock::{self, Calendar};
use crate::probe::{self, Progress};
use crate::server::Target;

const OFF: u64 = u64::MAX;

pub(super) enum Item {
    Call(Call),
    ReceiverCall(ReceiverCall),
    Gap(Gap),
    /// The process may have new settings from here on.
    Reloaded(Time),
}

pub(super) struct Translator {
    pub calendar: Calendar,
    sizes: Sizes,
    /// The slot and the generation of the startup process's events.
    pub startup: (u8, u16),
    /// When the probes came on, or [`OFF`]. Earlier events only keep the descriptors up to date.
    pub began: u64,
    descriptors: Descriptors,
    listed: u64,
    /// Whether the last listing failed.
    pub unlisted: bool,
    /// After the startup process's last event.
    place: Place,
    /// Whether the process has opened a configuration file, and not yet gone back to replay.
    pub reloading: bool,
    probes_see_disk: bool,
    pub restores: Restores,
}

impl Translator {
    /// It gives nothing until [`Self::resume`].
    pub(super) fn new(
        target: &Target,
        startup: (u8, u16),
        probes_see_disk: bool,
        calendar: Calendar,
    ) -> Self {
        Self {
            calendar,
            sizes: target.server().sizes,
            startup,
            began: OFF,
            descriptors: Descriptors::default(),
            listed: 0,
            unlisted: false,
            place: Place::default(),
            reloading: false,
            probes_see_disk,
            restores: Restores::default(),
        }
    }

    /// The probes must be following the process already.
    pub(super) fn resume(&mut self, target: &Target) {
        self.list(target);
        self.began = self.listed;
    }

    pub(super) fn pause(&mut self) {
        self.descriptors.forget();
        (self.began, self.unlisted, self.reloading, self.restores) = (OFF, false, false, Restores::default());
    }

    pub(super) fn translate(&mut self, batch: &Batch, target: &Target, items: &mut Vec<Item>) {
        let mut opened = batch.opened.iter();
        for event in &batch.events {
            let opened = if event.opened() { opened.next().copied() } else { None };
            if (event.slot, event.generation) == self.startup {
                if event.serial != self.place.events {
                    items.extend(self.gap(Place::before(event), event.start, target).map(Item::Gap));
                }
                self.place = Place::after(event);
                if self.began != OFF {
                    self.startup_call(event, opened, target, items);
                }
            } else if event.slot != self.startup.0 && event.end >= self.began {
                let (start, nanos) = self.span(event);
                items.push(Item::ReceiverCall(ReceiverCall { start, nanos, sync: event.kind == kind::SYNC }));
            }
        }
    }

    /// The gap that ends at `stamp`, if the events before `place` have not all come.
    pub(super) fn gap(&mut self, place: Place, stamp: u64, target: &Target) -> Option<Gap> {
        let events = place.events.checked_sub(self.place.events).filter(|&events| events > 0)?;
        let prefetches = place.prefetches.wrapping_sub(self.place.prefetches);
        self.place = place;
        if self.began == OFF {
            return None;
        }
        self.reloading = true;
        self.descriptors.forget();
        self.list(target);
        let at = self.calendar.date(stamp.max(self.began));
        Some(Gap { at, events, prefetches: prefetches.into() })
    }

    /// What the call in progress at `stamp` is about.
    pub(super) fn object_of(&mut self, progress: &Progress, stamp: u64) -> Object {
        self.descriptors.reach(stamp);
        match Operation::of(probe::syscall(progress.number)) {
            Operation::Other => Object::Other,
            Operation::Sync => self.object(progress.fd, 0),
            _ => self.object(progress.fd, progress.offset),
        }
    }

    fn list(&mut self, target: &Target) {
        let began = clock::now();
        let open = target.descriptors();
        (self.listed, self.unlisted) = (clock::now(), open.is_none());
        self.descriptors.listed((began, self.listed), open.unwrap_or_default());
    }

    #[inline]
    fn object(&self, fd: i32, offset: u64) -> Object {
        self.descriptors.file(fd).map_or(Object::Unknown { offset }, |file| file.object(offset, &self.sizes))
    }

    #[inline]
    fn span(&self, event: &Event) -> (Time, u64) {
        let start = event.start.max(self.began);
        (self.calendar.date(start), event.end.saturating_sub(start))
    }

    #[inline]
    fn startup_call(
        &mut self,
        event: &Event,
        opened: Option<Opened>,
        target: &Target,
        items: &mut Vec<Item>,
    ) {
        self.descriptors.reach(event.start);
        let operation = match event.kind {
            kind::PREFETCH => Operation::Prefetch,
            kind::READ => Operation::Read,
            kind::WRITE => Operation::Write,
            kind::SYNC => Operation::Sync,
            _ => Operation::Other,
        };
        let syscall = probe::syscall(event.number);
        if let Some(opened) = opened {
            self.restores.opened(opened, &self.sizes);
        } else if syscall == Syscall::WAIT4 && event.result > 0 {
            self.restores.waited(event);
        }
        match opened.filter(|_| event.result >= 0) {
            Some(Opened::Restored) => self.descriptors.change(event.result, Some(File::Other), event.end),
            Some(Opened::File(file)) => self.descriptors.change(event.result, Some(file), event.end),
            Some(Opened::Unknown) => self.descriptors.change(event.result, None, event.end),
            Some(Opened::Configuration) => self.reloading = true,
            None if event.kind == kind::CLOSE => self.descriptors.change(event.fd, None, event.end),
            None => {}
        }
        if event.end < self.began || event.start < self.began && operation != Operation::Other {
            return;
        }
        let (start, nanos) = self.span(event);
        let (mut object, mut disk_bytes) = (Object::Other, None);
        if operation != Operation::Other {
            if std::mem::take(&mut self.reloading) {
                items.push(Item::Reloaded(start));
            }
            object = self.object(event.fd, event.offset);
            disk_bytes = (self.probes_see_disk && target.sees_disk_reads(object)).then_some(event.disk_bytes);
            // Its open was in progress when the probes began, or its path could not be read.
            let stale = !self.descriptors.awaits_listing() && event.start > self.listed + SECOND;
            if matches!(object, Object::Unknown { .. }) && stale {
                self.list(target);
            }
        }
        let transfers = matches!(operation, Operation::Read | Operation::Write);
        items.push(Item::Call(Call {
            start,
            nanos,
            syscall,
            operation,
            object,
            result: if transfers { event.result } else { event.result.min(0) },
            disk_bytes: disk_bytes.filter(|_| matches!(operation, Operation::Prefetch | Operation::Read)),
            splits: if operation == Operation::Read { event.splits.min(u8::MAX.into()) as u8 } else { 0 },
            wait_event: WaitEvent(event.wait_event),
        }));
    }
}
