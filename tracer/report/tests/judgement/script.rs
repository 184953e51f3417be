//! Writes made-up traces.

use evidence::*;
use judge::prefetch::samples::{IMAGE, Workload, call};
use judge::{Analyzer, Listener, Options};
use report::render::text::{self, Style};
use report::{Advice, Change, Interval, Report, Topic};

pub(crate) const MIB: u64 = 1 << 20;
pub(crate) const TICK: u64 = SECOND / 4;
/// Wait events of PostgreSQL 18.
pub(crate) const PAUSE: WaitEvent = WaitEvent(0x0800_002F);
pub(crate) const RESTORE_COMMAND: WaitEvent = WaitEvent(0x0800_0032);
pub(crate) const END_COMMAND: WaitEvent = WaitEvent(0x0800_002E);
pub(crate) const APPLY_DELAY: WaitEvent = WaitEvent(0x0900_0003);
pub(crate) const WAL_STREAM: WaitEvent = WaitEvent(0x0500_000A);
pub(crate) const DATA_FILE_WRITE: WaitEvent = WaitEvent(0x0A00_0018);

/// Writes the observations of a made-up trace.
pub(crate) struct Script {
    pub observations: Vec<Observation>,
    pub now: u64,
    pub sample: Sample,
    pub server: Server,
    pub source: Source,
    pub end: EndReason,
    /// Whether the primary says at each tick that it has so many bytes more.
    pub unreceived: Option<u64>,
    /// What the disk serves in each second of a wait: reads and bytes.
    pub served: (u64, u64),
    /// Added to the file number of each block that is replayed.
    pub relation: u32,
}

#[derive(Default)]
pub(crate) struct Intervals(pub Vec<Interval>);

impl Listener for Intervals {
    fn interval(&mut self, interval: &Interval) {
        self.0.push(interval.clone());
    }
}

impl Script {
    pub(crate) fn new(backlog: u64) -> Self {
        let sample = Sample {
            replayed: Some(Lsn(1 << 30)),
            received: Some(Lsn((1 << 30) + backlog)),
            walreceiver: Some(Walreceiver::Streaming),
            devices: vec![DeviceCounters {
                device: "sda".to_owned(),
                reads: 0,
                bytes: 0,
                read_nanos: None,
                limited: None,
            }],
            ..Sample::default()
        };
        let server = Server {
            major: Some(18),
            has_primary: Some(true),
            data_directory: Some("/data".to_owned()),
            socket_directory: Some("/run".to_owned()),
            port: Some(5432),
            ..Server::default()
        };
        let (end, unreceived, served) = (EndReason::Signal, Some(0), (3000, 0));
        let (observations, source) = (Vec::new(), Source::Ebpf);
        let mut script =
            Self { observations, now: 0, sample, server, source, end, unreceived, served, relation: 0 };
        script.prefetch(RecoveryPrefetch::Try);
        script.limit(None);
        script.fact(Fact::Tick(Tick { at: Time(0), call: None, sample: Some(script.sample.clone()) }));
        script
    }

    pub(crate) fn fact(&mut self, fact: Fact) {
        self.observations.push(fact.into());
    }

    pub(crate) fn limit(&mut self, read_iops_limit: Option<u64>) {
        let (device, readahead_bytes) = (Some("sda".to_owned()), Some(128 << 10));
        self.fact(Fact::Storage(Storage {
            tablespace: 0,
            device,
            readahead_bytes,
            read_iops_limit,
            ..Storage::default()
        }));
    }

    pub(crate) fn probes(&mut self, attached: bool) {
        self.fact(Fact::Probes { at: Time(self.now), attached });
    }

    /// A call that has ended by now, after so many nanoseconds.
    pub(crate) fn ended(&mut self, syscall: &str, object: Object, wait_event: WaitEvent, nanos: u64) {
        let syscall = Syscall::named(syscall);
        let call = call(Operation::of(syscall), object, 0);
        let (start, disk_bytes) = (Time(self.now - nanos), Some(0));
        self.observations.push(Observation::Call(Call {
            start,
            nanos,
            syscall,
            wait_event,
            disk_bytes,
            ..call
        }));
    }

    pub(crate) fn prefetch(&mut self, value: RecoveryPrefetch) {
        let settings = Settings {
            recovery_prefetch: Some(value),
            maintenance_io_concurrency: Some(16),
            ..Settings::default()
        };
        self.fact(Fact::Settings { at: Time(self.now), settings });
    }

    /// Replays the records within a tick.
    pub(crate) fn replay(&mut self, records: Vec<(u32, u8, u64)>, disk_bytes: Option<u32>, nanos: u64) {
        let mut submitted = 0;
        self.fact(Fact::WalStart { lsn: Lsn(0) });
        for mut observation in (Workload { records, concurrency: 16, buffers: 1000 }).replay().observations {
            if let Observation::Call(Call { object: Object::Block(block), .. })
            | Observation::Reference(Reference { block, .. }) = &mut observation
            {
                block.relation.filenumber += self.relation;
            }
            if let Observation::Call(call) = &mut observation {
                let prefetch = call.operation == Operation::Prefetch;
                call.disk_bytes = disk_bytes.map(|bytes| if prefetch { bytes } else { 0 });
                (call.start, call.nanos) = (Time(self.now), if prefetch { nanos } else { 1 });
                self.now += call.nanos;
                submitted += u64::from(call.disk_bytes.unwrap_or(0));
            }
            self.observations.push(observation);
        }
        // A disk that is not being watched serves all at once.
        if self.served.1 == 0 {
            self.sample.devices[0].bytes += submitted;
        }
        self.tick(None);
    }

    pub(crate) fn tick(&mut self, call: Option<CallInProgress>) {
        self.now = (self.now / TICK + 1) * TICK;
        if let Some((more, received)) = self.unreceived.zip(self.sample.received) {
            self.sample.primary = Some(PrimaryMessage {
                wal_end: Lsn(received.0 + more),
                received_at: Time(self.now),
                sent_at: None,
            });
        }
        self.fact(Fact::Tick(Tick { at: Time(self.now), call, sample: Some(self.sample.clone()) }));
    }

    /// Spends whole seconds in one call, while so many bytes of WAL are replayed and received each second.
    pub(crate) fn wait(&mut self, seconds: u64, wait_event: WaitEvent, replayed: u64, received: u64) {
        self.wait_in(
            match wait_event {
                DATA_FILE_WRITE => "pwrite64",
                RESTORE_COMMAND | END_COMMAND => "wait4",
                _ => "epoll_wait",
            },
            seconds,
            wait_event,
            replayed,
            received,
        );
    }

    pub(crate) fn wait_in(
        &mut self,
        syscall: &str,
        seconds: u64,
        wait_event: WaitEvent,
        replayed: u64,
        received: u64,
    ) {
        let syscall = Syscall::named(syscall);
        let call = CallInProgress { since: Time(self.now), syscall, object: Object::Other, wait_event };
        for _ in 0..4 * seconds {
            self.sample.replayed.as_mut().unwrap().0 += replayed / 4;
            self.sample.received.as_mut().unwrap().0 += received / 4;
            self.sample.devices[0].reads += self.served.0 / 4;
            self.sample.devices[0].bytes += self.served.1 / 4;
            self.tick(Some(call));
        }
    }

    pub(crate) fn analyse(&self, options: Options, listener: &mut impl Listener) -> Option<Report> {
        let server = self.server.clone();
        let start = Start { at: Time(0), clock: Clock::Utc, source: self.source, timed: true, server };
        let mut analyzer = Analyzer::new(&start, options);
        let end = Fact::End { at: Time(self.now), reason: self.end }.into();
        let _ = self.observations.iter().chain([&end]).try_for_each(|it| analyzer.observe(it, listener));
        analyzer.findings().map(Report::of)
    }

    pub(crate) fn report(&self) -> Report {
        self.analyse(Options::default(), &mut ()).unwrap()
    }
}

pub(crate) fn covered() -> Vec<(u32, u8, u64)> {
    (0..2000).flat_map(|block| [(block, IMAGE, 8000), (block, 0, 80)]).collect()
}

pub(crate) fn plain(stride: u32) -> Vec<(u32, u8, u64)> {
    (1..2000).map(|block| (block * stride, 0, 80)).collect()
}

impl std::fmt::Debug for Script {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} observations", self.observations.len())
    }
}

pub(crate) fn advice(report: &Report, topic: Topic) -> Vec<&Advice> {
    report.advice.iter().filter(|advice| advice.topic == topic).collect()
}

pub(crate) fn notes(report: &Report, kind: Change) -> Vec<&str> {
    report.timeline.iter().filter(|note| note.kind == kind).map(|note| &*note.text).collect()
}

/// The whole summary in lower case, on one line.
pub(crate) fn words(report: &Report) -> String {
    let text = text::summary(report, Style { colour: false, timeline: true, verbose: true });
    Vec::from_iter(text.to_lowercase().split_whitespace()).join(" ")
}
