//! Follows what keeps WAL in `pg_wal`, and forecasts when its disk is full.

use std::collections::BTreeMap;

use evidence::units::seconds;
use evidence::{Archiver, Keeping, Lsn, Outflow, Restore, SECOND, Sizes, Time};

use super::series::Series;
use crate::signs::outflow::{Archive, Archiving, Consumer, Keeper, Kind, Slot, Wal};
use crate::signs::{LASTING, NamedSuspect};

/// A look at the disk shows how things stand for this long.
const FRESH: u64 = 20 * SECOND;
/// A run of `archive_command` hangs after so many seconds, and after so many times what the longest other one took.
const HUNG: (f64, f64) = (5.0, 3.0);
/// An archiver's queue of so many segments is long.
const LONG_QUEUE: u64 = 3;
/// A burst of writes that ended this long ago is over.
const LATELY: u64 = 10 * SECOND;
/// Without anything that holds WAL back, the next checkpoint frees some within about so many seconds.
const CHECKPOINT: f64 = 300.0;
/// Other files come and go. They count by themselves only once they have grown for this long, and will fill the disk
/// within so many seconds.
const CROWDED: (u64, f64) = (3 * SECOND, 60.0);

#[derive(Default)]
pub(crate) struct Retention {
    end: Series,
    last: Option<(Time, Keeping)>,
    /// What all else on the disk takes, apart from a constant.
    others: Series,
    summarized: Series,
    /// Each slot's restart position, and what its consumer has confirmed.
    slots: BTreeMap<String, [Series; 2]>,
    /// The start of the oldest segment that is not archived, and since when that one has waited for an idle archiver.
    archived: Series,
    idle_since: Option<(Lsn, Time)>,
    /// The seconds of the longest run that has ended.
    longest_run: f64,
    pub failure: Option<Restore>,
}

impl Retention {
    pub(crate) fn follow(&mut self, at: Time, outflow: &Outflow, sizes: &Sizes) {
        self.end.follow(at, outflow.wal_end.map(|end| end.0));
        let Some(keeping) = &outflow.keeping else { return };
        self.others.follow(at, keeping.free_bytes.map(|free| u64::MAX - free.saturating_add(keeping.bytes)));
        self.summarized.follow(at, keeping.summarized.map(|it| it.0));
        let slots = keeping.slots.as_deref().unwrap_or_default();
        self.slots.retain(|name, _| slots.iter().any(|it| it.name == *name));
        for slot in slots {
            let [restart, confirmed] = self.slots.entry(slot.name.clone()).or_default();
            restart.follow(at, slot.restart.map(|it| it.0));
            confirmed.follow(at, slot.confirmed.or(slot.restart).map(|it| it.0));
        }
        if let Some(archiver) = &keeping.archiver {
            let (oldest, segment) = (archiver.oldest.map(|it| it.lsn), u64::from(sizes.wal_segment_bytes));
            self.archived
                .follow(at, oldest.map(|it| it.0).or(outflow.wal_end.map(|end| end.0 / segment * segment)));
            self.failure.take_if(|run| oldest.is_none_or(|oldest| run.segment.lsn < oldest));
            let same = self.idle_since.filter(|(earlier, _)| Some(*earlier) == oldest);
            self.idle_since =
                same.or(oldest.map(|oldest| (oldest, at))).filter(|_| archiver.idle && !archiver.stopped);
            let earlier = self
                .last
                .as_ref()
                .and_then(|(_, it)| it.archiver.as_ref())
                .filter(|it| it.oldest != archiver.oldest);
            self.longest_run = earlier
                .and_then(|it| it.child.as_ref())
                .map_or(0.0, |it| seconds(it.nanos))
                .max(self.longest_run);
        }
        self.last = Some((at, keeping.clone()));
    }

    /// The slots, the archiver and `pg_wal`. `end` is that of the WAL.
    pub(crate) fn signs(
        &self,
        at: Time,
        end: Option<Lsn>,
        is_primary: bool,
        sizes: &Sizes,
    ) -> (Option<Vec<Slot>>, Option<Archive>, Wal) {
        let (rate, segment) = (self.end.rate(), u64::from(sizes.wal_segment_bytes));
        let wal = Wal {
            end_lsn: end.map(|it| it.to_string()),
            bytes_per_second: rate.map(|it| it.round() as u64),
            ..Wal::default()
        };
        let Some(((then, keeping), end)) =
            self.last.as_ref().filter(|(then, _)| at.since(*then) <= FRESH).zip(end)
        else {
            return (None, None, wal);
        };
        // The positions are compared with the end of their own moment.
        let (end, age) = (keeping.wal_end.unwrap_or(end), seconds(at.since(*then)));
        let expected = keeping.max_wal_bytes.max(keeping.keep_bytes);
        let slots = keeping
            .slots
            .as_ref()
            .map(|all| Vec::from_iter(all.iter().map(|it| self.slot(at, it, keeping, end, segment))));
        let archive = keeping.archiver.as_ref().map(|it| self.archive(at, it, sizes));
        let (unarchived, since_redo) =
            (keeping.archiver.as_ref().and_then(|it| it.oldest), keeping.redo.map(|redo| end.since(redo)));
        // A standby can only make a restartpoint where its primary made a checkpoint.
        let checkpoint_is_late =
            is_primary && since_redo > Some(keeping.max_wal_bytes.saturating_add(segment).saturating_mul(2));

        // It moves on from checkpoint to checkpoint.
        let summarizer_is_late = keeping
            .redo
            .zip(keeping.summarized)
            .is_some_and(|(redo, it)| redo.since(it) > expected.saturating_add(segment).saturating_mul(2));

        let keeper = |keeper, slot: Option<&Slot>, bytes: Option<u64>| {
            Some(Keeper { keeper, slot: slot.map(|it| it.name.clone()), bytes: bytes? })
        };
        let others = [
            keeper("archiver", None, unarchived.map(|it| end.since(it.lsn))),
            keeper("checkpoint", None, since_redo),
            keeper("summarizer", None, keeping.summarized.map(|it| end.since(it))),
            keeper(
                "wal_keep_size",
                None,
                Some(keeping.keep_bytes.min(keeping.bytes.saturating_sub(keeping.spare_bytes))),
            ),
        ];
        let of_slots = slots.iter().flatten().map(|it| keeper("slot", Some(it), it.retained_bytes));
        let mut kept_by = Vec::from_iter(of_slots.chain(others).flatten().filter(|it| it.bytes > 0));
        kept_by.sort_by_key(|it| std::cmp::Reverse(it.bytes));

        let mut wal = Wal {
            bytes: Some(keeping.bytes),
            free_bytes: keeping.free_bytes,
            kept_by,
            expected_bytes: Some(expected),
            slot_limit_bytes: keeping.slot_limit_bytes,
            checkpoint_is_late,
            summarizer_is_late,
            oldest_writer: keeping
                .oldest_writer
                .as_ref()
                .filter(|it| it.certain)
                .map(|it| NamedSuspect::of(it, at, None)),
            oldest_xid: keeping.oldest_xid,
            ..wal
        };
        self.forecast(
            &mut wal,
            (keeping, age),
            (slots.as_deref().unwrap_or_default(), archive.as_ref()),
            (end, segment),
        );
        (slots, archive, wal)
    }

    /// When the disk is full, by a look at it that is `age` seconds old.
    fn forecast(
        &self,
        wal: &mut Wal,
        (keeping, age): (&Keeping, f64),
        (slots, archive): (&[Slot], Option<&Archive>),
        (end, segment): (Lsn, u64),
    ) {
        // Each of these holds WAL back: how fast it lets go, and up to how many more bytes it may keep.
        let holding =
            slots.iter().filter(|it| it.is_excessive || it.consumer == Consumer::Gone).filter_map(|it| {
                let retained = it.retained_bytes?;
                Some((
                    it.rate.unwrap_or(0.0),
                    keeping
                        .slot_limit_bytes
                        .map(|limit| limit.saturating_add(keeping.max_wal_bytes).saturating_sub(retained)),
                ))
            });
        let stuck = archive
            .filter(|it| it.state != Archiving::Works)
            .map(|_| (self.archived.rate().unwrap_or(0.0), None));
        let room = keeping.free_bytes.map(|free| {
            (free / segment * segment).saturating_add(keeping.spare_bytes + segment - end.0 % segment)
        });
        let fills = |(own, most): (f64, Option<u64>)| {
            let growth =
                Some(self.end.rate()? - own).filter(|it| *it > 0.0)? + self.others.rate().unwrap_or(0.0);
            room.filter(|room| most.is_none_or(|most| most > *room))
                .map(|room| (room as f64 / growth - age).max(0.0))
        };
        let anyway = fills((
            0.0,
            Some(
                wal.expected_bytes
                    .unwrap_or(0)
                    .saturating_sub(keeping.bytes.saturating_sub(keeping.spare_bytes)),
            ),
        ))
        .filter(|it| *it < CHECKPOINT);
        let crowding = self.others.least_rate(CROWDED.0);
        let crowded = keeping
            .free_bytes
            .zip(crowding.filter(|it| *it > 0.0))
            .map(|(free, rate)| (free as f64 / rate - age).max(0.0))
            .filter(|it| *it < CROWDED.1);
        wal.seconds_to_full = holding
            .chain(stuck)
            .chain(wal.checkpoint_is_late.then_some((0.0, None)))
            .chain(wal.summarizer_is_late.then(|| (self.summarized.rate().unwrap_or(0.0), None)))
            .filter_map(fills)
            .chain(anyway)
            .chain(crowded)
            .reduce(f64::min);
        wal.crowding = crowding.filter(|_| crowded.is_some());
    }

    fn slot(&self, at: Time, slot: &evidence::Slot, keeping: &Keeping, end: Lsn, segment: u64) -> Slot {
        let series = self.slots.get(&slot.name);
        let retained = slot.restart.filter(|_| !slot.invalidated).map(|restart| end.since(restart));
        let is_excessive =
            retained > Some(keeping.max_wal_bytes.max(keeping.keep_bytes).saturating_add(segment));
        let unconfirmed = slot.confirmed.map(|confirmed| end.since(confirmed)).or(retained).unwrap_or(0);
        let is_held = is_excessive && retained.is_some_and(|retained| unconfirmed < retained / 4);
        let consumer = match series {
            _ if slot.invalidated => Consumer::Invalidated,
            // One that is polled by SQL is connected only for moments.
            _ if is_held && (slot.consumer.is_some() || keeping.oldest_xid.is_some()) => {
                Consumer::HeldByTransaction
            }
            _ if slot.consumer.is_none() => Consumer::Gone,
            _ if !is_excessive && unconfirmed <= 2 * segment => Consumer::KeepsUp,
            Some([_, confirmed]) if confirmed.rate() > Some(0.0) || confirmed.still(at) < LASTING => {
                Consumer::Slow
            }
            _ => Consumer::Stuck,
        };
        let rate = series.and_then(|[restart, _]| restart.rate());
        let growth = self.end.rate().map(|written| written - rate.unwrap_or(0.0)).filter(|it| *it > 0.0);
        let left = keeping
            .slot_limit_bytes
            .zip(retained)
            .map(|(limit, retained)| limit.max(keeping.keep_bytes).saturating_sub(retained));
        Slot {
            name: slot.name.clone(),
            kind: if slot.logical { Kind::Logical } else { Kind::Physical },
            active: slot.consumer.is_some(),
            restart_lsn: slot.restart.map(|it| it.to_string()),
            confirmed_flush_lsn: slot.confirmed.map(|it| it.to_string()),
            retained_bytes: retained,
            consumer,
            seconds_to_limit: match left {
                _ if consumer == Consumer::KeepsUp => None,
                Some(0) => Some(0.0),
                left => left.zip(growth).map(|(left, growth)| left as f64 / growth),
            },
            is_excessive,
            pid: slot.consumer,
            rate,
        }
    }

    fn archive(&self, at: Time, archiver: &Archiver, sizes: &Sizes) -> Archive {
        let (rate, still) = (self.archived.rate(), self.archived.still(at));
        let patience = HUNG.0.max(HUNG.1 * self.longest_run);
        // An archiver is woken for each segment, so one that sleeps on has given up for now.
        let has_given_up = self
            .idle_since
            .zip(self.last.as_ref())
            .is_some_and(|((_, since), (then, _))| seconds(then.since(since)) >= LASTING);
        let state = match archiver.child.as_ref().map(|it| seconds(it.nanos)) {
            _ if archiver.waiting == 0 => Archiving::Works,
            run if archiver.stopped || run >= Some(patience) => Archiving::Hung,
            // The archiver itself exits at an error, and if its command is not found or is ended by a signal.
            _ if !archiver.has_command
                || archiver.pid.is_none()
                || archiver.failed
                || self.failure.is_some()
                || has_given_up =>
            {
                Archiving::Failing
            }
            None if still >= 2.0 * patience => Archiving::Hung,
            _ if archiver.waiting < LONG_QUEUE => Archiving::Works,
            _ if rate.is_none_or(|rate| rate == 0.0) => Archiving::Unknown,
            _ if rate < self.end.rate() && rate < self.end.rate_in(LATELY) => Archiving::Slow,
            _ => Archiving::Works,
        };
        Archive {
            waiting_segments: archiver.waiting,
            oldest_segment: archiver.oldest.map(|it| it.file_name(sizes)),
            bytes_per_second: rate.map(|it| it.round() as u64),
            state,
            has_command: archiver.has_command,
            pid: archiver.pid,
            stopped: archiver.stopped,
            still,
            child: archiver.child.clone(),
            failure: self.failure.clone(),
        }
    }
}
