//! A made-up incident of any length, for the tests of documents.

use evidence::*;
use judge::{Analyzer, Listener, Options};

use crate::Report;

/// Markup of every kind that a document could mistake a name for.
pub(super) const HOSTILE: &str =
    "a|b\\|`c` ```\n# \"d' </title></svg><script>e()</script><img src=f> [g](h) *i* &lt; \x1b[2J";

pub(super) const BEGINNING: Time = Time(1_792_470_744 * SECOND);

/// Prefetch wastes a scan. The walreceiver is lost at 20% of the time, and back at 80%. Tracing stops from 30% to
/// 40%, and prefetch is switched off at 60%.
pub(super) struct Incident {
    /// Of the relation, the database, the cluster, the data directory and the device.
    pub name: &'static str,
    pub ticks: u64,
    pub tick_nanos: u64,
    /// In each tick.
    pub prefetches: u64,
    /// The relations that the calls go round.
    pub relations: u32,
    pub fixed: bool,
    /// Without it, tracing does not stop.
    pub has_gap: bool,
}

impl Default for Incident {
    fn default() -> Self {
        Self {
            name: "orders",
            ticks: 200,
            tick_nanos: SECOND / 4,
            prefetches: 120,
            relations: 1,
            fixed: true,
            has_gap: true,
        }
    }
}

pub(super) fn relation(number: u32) -> Relation {
    Relation { tablespace: Relation::DEFAULT_TABLESPACE, database: 5, filenumber: 16384 + number }
}

/// One that reads from disk.
pub(super) fn prefetch(start: Time, nanos: u64, relation: Relation, number: u32) -> Call {
    Call {
        start,
        nanos,
        syscall: Syscall::FADVISE64,
        operation: Operation::Prefetch,
        object: Object::Block(BlockId { number, relation, fork: Fork::MAIN }),
        result: 0,
        disk_bytes: Some(8192),
        splits: 0,
        wait_event: WaitEvent(0),
    }
}

impl Incident {
    pub(super) fn analyse(&self, interval: Option<u64>, listener: &mut impl Listener) -> Report {
        let mut analyzer = Analyzer::new(&self.start(BEGINNING), Options { interval, ..Options::default() });
        let mut see = |observation: Observation| _ = analyzer.observe(&observation, listener);
        let time = |tick: u64| BEGINNING.plus(tick * self.tick_nanos);
        let (mut lsn, mut serial) = (Lsn(1 << 24), 0);
        self.surroundings(lsn).into_iter().for_each(|fact| see(fact.into()));
        for tick in 0..self.ticks {
            let (at, tenth) = (time(tick), tick * 10 / self.ticks);
            if self.has_gap && tenth == 3 {
                continue;
            }
            if self.has_gap && tenth == 4 && (tick - 1) * 10 / self.ticks == 3 {
                see(Fact::Start(self.start(at)).into());
                see(Fact::WalStart { lsn }.into());
            }
            let off = self.fixed && tenth >= 6;
            let recovery_prefetch = Some(if off { RecoveryPrefetch::Off } else { RecoveryPrefetch::On });
            let settings =
                Settings { recovery_prefetch, maintenance_io_concurrency: Some(10), ..Settings::default() };
            see(Fact::Settings { at, settings }.into());
            for index in 0..self.prefetches {
                let nanos = self.tick_nanos / self.prefetches;
                let (relation, number) = (relation(serial % self.relations), serial / self.relations);
                let call = prefetch(at.plus(index * nanos + 1), nanos * 9 / 10, relation, number);
                replay_image(call, lsn).into_iter().take(if off { 3 } else { 4 }).for_each(&mut see);
                (lsn, serial) = (Lsn(lsn.0 + 8192), serial + 1);
            }
            let sample = Sample {
                replayed: Some(lsn),
                received: Some(Lsn((1 << 24) + self.ticks * self.prefetches * 8192)),
                walreceiver: Some(if (2..8).contains(&tenth) {
                    Walreceiver::Down
                } else {
                    Walreceiver::Streaming
                }),
                ..Sample::default()
            };
            see(Fact::Tick(Tick { at: time(tick + 1), call: None, sample: Some(sample) }).into());
        }
        see(Fact::End { at: time(self.ticks), reason: EndReason::Signal }.into());
        analyzer.findings().map(Report::of).unwrap()
    }

    fn start(&self, at: Time) -> Start {
        let name = Some(self.name.to_owned());
        let server =
            Server { major: Some(18), cluster_name: name.clone(), data_directory: name, ..Server::default() };
        Start { at, clock: Clock::Utc, source: Source::Ebpf, timed: true, server }
    }

    fn surroundings(&self, lsn: Lsn) -> [Fact; 3] {
        let name = || self.name.to_owned();
        [
            Fact::WalStart { lsn },
            Fact::Name(RelationName {
                owner: None,
                parent: None,
                relation: relation(0),
                database: Some(name()),
                schema: "public".into(),
                name: name(),
            }),
            Fact::Storage(Storage {
                tablespace: Relation::DEFAULT_TABLESPACE,
                device: Some(name()),
                readahead_bytes: Some(128 << 10),
                read_iops_limit: Some(500),
                ..Storage::default()
            }),
        ]
    }
}

/// A WAL page with an image of a block and a change to it, the read of that page, and then `prefetch`.
fn replay_image(prefetch: Call, page: Lsn) -> [Observation; 4] {
    let Object::Block(block) = prefetch.object else { unreachable!() };
    let reference = |offset, flags| {
        let (record, kind) = (Lsn(page.0 + offset), RecordKind { rmgr: 10, info: 0x20 });
        Observation::Reference(Reference {
            record,
            last_page: page,
            kind,
            block,
            flags: ReferenceFlags(flags),
        })
    };
    let read = Call {
        nanos: 0,
        syscall: Syscall::PREAD64,
        operation: Operation::Read,
        object: Object::Wal(WalPage { timeline: 1, lsn: page }),
        result: 8192,
        disk_bytes: Some(0),
        ..prefetch
    };
    let image = ReferenceFlags::IMAGE | ReferenceFlags::APPLY;
    [reference(24, image), reference(8000, 0), Observation::Call(read), Observation::Call(prefetch)]
}
