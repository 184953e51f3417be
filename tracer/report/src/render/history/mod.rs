//! Keeps what the charts need of a trace as it streams by, in memory that does not grow with it.

pub(super) mod blocks;

use evidence::units::seconds;
use evidence::{Call, Fork, Object, Operation, SECOND, Time, Walreceiver};
use judge::Listener;
use judge::prefetch::classify::Fate;

use self::blocks::Blocks;
use crate::{Change, Class, Event, Interval, Limit, Note};

/// Bounds the columns of a chart, and so the size of the page. A long trace has half as many or more.
const MOST_COLUMNS: usize = 400;
/// Bounds the changes that are marked on the charts.
const MOST_MARKS: usize = 60;
/// A shorter interval says too little about a rate, and joins the column before it.
const SHORTEST: u64 = SECOND / 20;

/// What became of a call, as far as charts tell it apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// A read that replay made itself, and that is not known to have found its page cached.
    Read,
    Undecided,
    Used,
    /// Redundant, and not known to have wasted a disk read.
    Redundant,
    Wasted,
}

impl Outcome {
    fn of(fate: &Fate) -> Self {
        match fate.class {
            _ if fate.wasted => Self::Wasted,
            _ if fate.redundant => Self::Redundant,
            Class::Used => Self::Used,
            _ => Self::Undecided,
        }
    }
}

/// An amount for each second in which it was measured.
#[derive(Clone, Copy, Default)]
pub(super) struct Rate {
    amount: f64,
    seconds: f64,
    /// The rate of the busiest interval.
    pub peak: f64,
}

impl Rate {
    fn new(amount: Option<f64>, seconds: f64) -> Self {
        let peak = |amount| if seconds >= self::seconds(SHORTEST) { amount / seconds } else { 0.0 };
        amount.map_or(Self::default(), |amount| Self { amount, seconds, peak: peak(amount) })
    }

    fn add(&mut self, other: Self) {
        self.amount += other.amount;
        self.seconds += other.seconds;
        self.peak = self.peak.max(other.peak);
    }

    pub(super) fn mean(self) -> Option<f64> {
        (self.seconds > 0.0).then(|| self.amount / self.seconds)
    }

    /// `part` of the amount, as a rate.
    pub(super) fn of(self, part: u64) -> Option<f64> {
        Self { amount: self.amount.min(part as f64), ..self }.mean()
    }
}

/// Prefetch calls, counted when they were made and not when they were decided.
#[derive(Clone, Copy, Default)]
pub(super) struct Prefetches {
    pub used: u64,
    pub redundant: u64,
    pub wasted_reads: u64,
    pub undecided_reads: u64,
}

impl Prefetches {
    fn add(&mut self, other: Self) {
        self.used += other.used;
        self.redundant += other.redundant;
        self.wasted_reads += other.wasted_reads;
        self.undecided_reads += other.undecided_reads;
    }
}

/// One or more intervals in a row.
#[derive(Clone, Copy, Default)]
pub(super) struct Column {
    pub from: Time,
    pub to: Time,
    /// The highest.
    pub backlog: Option<u64>,
    /// Likewise: what the primary has, and has not arrived.
    pub unreceived: Option<u64>,
    /// On a primary, the most that waited. Its backlog is that of the standby which is furthest behind.
    pub commits: Option<u32>,
    pub replayed: Rate,
    pub arrived: Rate,
    /// Of relations.
    pub disk_reads: Rate,
    pub calls: Rate,
    pub prefetches: Prefetches,
    /// The reads a second that the cgroup allows on all the devices together.
    pub cap: Option<u64>,
    /// Seconds, in the order of `Causes::named`.
    pub causes: [f64; Limit::ALL.len()],
    /// The first and the last moment at which there was no walreceiver.
    pub outage: Option<(Time, Time)>,
    /// The longest break in the trace that lies within it.
    pub gap: Option<(Time, Time)>,
}

impl Column {
    fn of(interval: &Interval) -> Self {
        let figures = &interval.figures;
        let length = seconds(figures.to.since(figures.from));
        let probed = figures.probes.map_or(length, |probes| probes.seconds);
        let bytes = |rate: Option<u64>| Rate::new(rate.map(|rate| rate as f64 * length), length);
        let outflow = figures.primary.as_ref().filter(|_| interval.diagnosis.signs.primary);
        let caps = interval.devices.iter().map(judge::findings::Device::iops_cap);
        let causes = figures.time.and_then(|time| time.by_cause);
        Self {
            from: figures.from,
            to: figures.to,
            backlog: outflow.map_or(figures.replay.backlog_bytes, |it| {
                it.standbys().iter().filter_map(|it| it.behind_bytes).max()
            }),
            commits: outflow.and_then(|it| Some(it.commits.as_ref()?.waiting)),
            unreceived: figures.lag.unreceived_bytes,
            replayed: bytes(figures.replay.bytes_per_second),
            arrived: bytes(
                outflow.map_or(figures.replay.arrival_bytes_per_second, |it| it.wal.bytes_per_second),
            ),
            disk_reads: Rate::new(figures.disk.relations.relation_reads.map(|reads| reads as f64), probed),
            calls: Rate::new(figures.calls.seen.then_some(figures.calls.fadvise.total as f64), probed),
            prefetches: Prefetches::default(),
            cap: caps.reduce(|one, other| Some(one?.saturating_add(other?))).flatten(),
            causes: causes.map(|causes| causes.0).unwrap_or_default(),
            outage: (figures.walreceiver == Some(Walreceiver::Down)).then_some((figures.to, figures.to)),
            gap: None,
        }
    }

    /// Takes `next` in, unless this is `width` long already or a break of that length lies between them.
    fn absorb(&mut self, next: &Self, width: u64) -> bool {
        let is_sliver = next.to.since(self.to) < SHORTEST;
        if !is_sliver && next.from.since(self.from).saturating_add(SHORTEST) >= width {
            return false;
        }
        let gaps = [self.gap, next.gap, (self.to < next.from).then_some((self.to, next.from))];
        self.gap = gaps.into_iter().flatten().max_by_key(|(from, to)| to.since(*from));
        self.to = self.to.max(next.to);
        self.backlog = self.backlog.max(next.backlog);
        self.unreceived = self.unreceived.max(next.unreceived);
        self.commits = self.commits.max(next.commits);
        self.replayed.add(next.replayed);
        self.arrived.add(next.arrived);
        self.disk_reads.add(next.disk_reads);
        self.calls.add(next.calls);
        self.prefetches.add(next.prefetches);
        self.cap = next.cap.or(self.cap);
        self.causes.iter_mut().zip(next.causes).for_each(|(sum, seconds)| *sum += seconds);
        self.outage = self.outage.into_iter().chain(next.outage).reduce(|first, last| (first.0, last.1));
        true
    }
}

#[derive(Default)]
pub struct History {
    pub(super) columns: Vec<Column>,
    /// The length that columns grow to, in nanoseconds.
    width: u64,
    /// The calls since the last column.
    open: Prefetches,
    /// Whether any call's time has a fraction of a second. Those of `strace -t` have none.
    fractions: bool,
    pub(super) marks: Vec<Note>,
    pub(super) unmarked: u64,
    pub(super) blocks: Blocks,
    /// The calls heard of. Where there is no clock, this stands in for it.
    pub(super) calls: u64,
}

impl History {
    /// How often it needs an interval, in nanoseconds.
    pub const INTERVAL: u64 = SECOND / 4;

    fn widen(&mut self, width: u64) {
        self.width = width;
        self.columns.dedup_by(|next, column| column.absorb(next, width));
    }

    /// Makes the columns no finer than the clock.
    pub(super) fn finish(&mut self) {
        if !self.fractions && self.calls > 0 {
            self.widen(self.width.max(SECOND));
            for column in &mut self.columns {
                (column.calls.peak, column.replayed.peak) = (0.0, 0.0);
            }
        }
    }

    fn prefetches_at(&mut self, at: Time) -> &mut Prefetches {
        if self.columns.last().is_none_or(|last| last.to <= at) {
            return &mut self.open;
        }
        let index = self.columns.partition_point(|column| column.to <= at).min(self.columns.len() - 1);
        &mut self.columns[index].prefetches
    }
}

impl Listener for History {
    fn interval(&mut self, interval: &Interval) {
        let next = Column { prefetches: std::mem::take(&mut self.open), ..Column::of(interval) };
        if !self.columns.last_mut().is_some_and(|last| last.absorb(&next, self.width)) && next.to > next.from
        {
            self.columns.push(next);
        }
        while self.columns.len() > MOST_COLUMNS {
            self.widen(self.width.max(Self::INTERVAL).saturating_mul(2));
        }
    }

    fn event(&mut self, event: &Event) {
        let note = Note::of(event);
        match note.kind {
            Change::SettingChanged
            | Change::WalreceiverDown
            | Change::WalreceiverUp
            | Change::PromotionRequested
            | Change::NewUpstream
            | Change::ProbesOn
            | Change::ProbesOff => {}
            _ => return,
        }
        if self.marks.len() == MOST_MARKS {
            // A walreceiver that comes and goes must not crowd out a change of settings.
            self.unmarked += 1;
            let spare = self.marks.iter().rposition(|mark| mark.kind != Change::SettingChanged);
            match spare.filter(|_| note.kind == Change::SettingChanged) {
                Some(spare) => drop(self.marks.remove(spare)),
                None => return,
            }
        }
        self.marks.push(note.clone());
    }

    #[inline]
    fn call(&mut self, call: &Call, fate: Option<&Fate>) {
        self.calls += 1;
        self.fractions = self.fractions || !call.start.0.is_multiple_of(SECOND);
        let from_disk = call.disk_bytes > Some(0);
        let outcome = match fate {
            Some(fate) => {
                let (outcome, counts) = (Outcome::of(fate), self.prefetches_at(call.end()));
                counts.used += u64::from(outcome == Outcome::Used);
                counts.redundant += u64::from(fate.redundant);
                counts.wasted_reads += u64::from(fate.wasted);
                counts.undecided_reads += u64::from(outcome == Outcome::Undecided && from_disk);
                outcome
            }
            None if call.operation == Operation::Read && call.disk_bytes != Some(0) => Outcome::Read,
            None => return,
        };
        if let Object::Block(block) = call.object
            && block.fork == Fork::MAIN
        {
            let at = if call.start == Time(0) { Time(self.calls) } else { call.start };
            self.blocks.add(block, at, outcome, from_disk);
        }
    }
}

/// The top of a chart of rates. A peak that is far above the usual `values` and the `cap` goes off the scale, because it
/// would flatten all the rest.
pub(super) fn scale_of_rates(values: impl Iterator<Item = f64>, cap: Option<f64>) -> f64 {
    let mut values = Vec::from_iter(values.filter(|it| *it > 0.0));
    values.sort_by(f64::total_cmp);
    let (Some(&usual), Some(&highest)) = (values.get(values.len() * 2 / 3), values.last()) else {
        return cap.unwrap_or(0.0);
    };
    let room = cap.map_or(4.0 * usual, |cap| (4.0 * usual).clamp(2.0 * cap, 3.0 * cap));
    highest.min(room).max(cap.unwrap_or(0.0))
}
