//! What a terminal shows while a trace runs: the header, and a line for each interval, note or call.

use evidence::quote::printable;
use evidence::units::{MIB, amount, count, duration, percent, share, time_of_day};
use evidence::{Clock, Time, Walreceiver};

use super::json::Event;
use super::tables::{NONE, cell, size};
use super::text::{Style, wrap};
use super::{primary, sections};
use crate::{Change, Interval, Lack, Note, Replay, Report, Trend};

const COLUMNS: &str = "
UTC       BEHIND     AGE  REPLAY     ETA RECEIVED  WAIT
             MiB           MiB/s            MiB/s
";
const WITH_READS: &str = "
UTC       BEHIND     AGE  REPLAY     ETA PREFETCH  DISK READS/s  WAIT
             MiB           MiB/s          calls/s   all  wasted
";
/// The columns on reads stay for this long after they last had something to show.
const READS_LINGER: u64 = 30 * evidence::SECOND;

/// The lines of a running trace, with the columns that bear on it.
#[derive(Default)]
pub struct Lines {
    titles: &'static str,
    /// When replay last prefetched, or read from disk.
    read: Option<Time>,
}

impl Lines {
    /// An interval's line, after new titles if the columns change.
    pub fn of(&mut self, it: &Interval) -> String {
        let figures = &it.figures;
        let reads = figures.calls.fadvise.total.max(figures.disk.relations.relation_reads.unwrap_or(0));
        self.read =
            (reads > 0).then_some(figures.to).or(self.read).filter(|at| figures.to.since(*at) < READS_LINGER);
        let (titles, line) = match self.read {
            _ if it.diagnosis.signs.primary => (primary::COLUMNS, primary::interval(it)),
            Some(_) => (WITH_READS, interval(it, true)),
            None => (COLUMNS, interval(it, false)),
        };
        if std::mem::replace(&mut self.titles, titles) == titles { line } else { titles.to_owned() + &line }
    }
}

/// `probes` says when they are on, unless always. `login` says how names are looked up.
pub fn header(report: &Report, probes: Option<&str>, login: Option<&str>) -> String {
    let server = &report.server;
    let identity = [
        Some(format!("PostgreSQL {}", server.version.as_deref().unwrap_or("of unknown version"))),
        server.pid.map(|pid| {
            format!("{} pid {pid}", if report.is_of_primary() { "postmaster" } else { "startup" })
        }),
        server.data_directory.clone(),
    ];
    let role = if server.crash_recovery { "recovery" } else { server.role.word() };
    let mut lines = vec![(role, identity.into_iter().flatten().collect::<Vec<_>>().join(", "))];
    lines.extend(server.manager.as_ref().map(|it| {
        let names = Vec::from_iter([&it.cluster, &it.name].into_iter().flatten().map(|it| &**it));
        ("manager", format!("{:?}: {}", it.kind, names.join(", ")).replace("NativePg:", "NativePG:"))
    }));
    let receiver = report.figures.walreceiver.map(|state| match state {
        Walreceiver::Down => "no walreceiver",
        Walreceiver::Connecting => "walreceiver connecting",
        Walreceiver::Streaming => "walreceiver streaming",
    });
    let address = server.upstream.as_ref().map_or(String::new(), |it| format!("{it}, "));
    lines.extend(receiver.map(|receiver| ("upstream", format!("{address}{receiver}"))));
    let Replay { received_lsn, replayed_lsn, backlog_bytes, .. } = &report.figures.replay;
    let positions = [
        received_lsn.as_ref().map(|it| format!("received {it}")),
        replayed_lsn.as_ref().map(|it| format!("replayed {it}")),
        backlog_bytes.map(|it| format!("{} received but not replayed", size(it))),
    ];
    let positions = Vec::from_iter(positions.into_iter().flatten());
    lines.extend((!positions.is_empty()).then(|| ("WAL", positions.join(", "))));
    let settings = report.settings.reloadable().into_iter();
    let settings: Vec<_> = settings.filter_map(|(name, value)| Some(format!("{name}={}", value?))).collect();
    lines.extend((!settings.is_empty()).then(|| ("settings", settings.join("  "))));
    lines.extend(report.devices.iter().map(|device| ("disk", sections::device(device))));
    let outflow =
        report.figures.primary.as_ref().filter(|it| report.is_of_primary() && it.standbys.is_some());
    lines.extend(outflow.map(|it| ("standbys", judge::explain::outflow::connected(it))));
    lines.extend(probes.map(|probes| ("probes", probes.to_owned())));
    lines.extend(login.map(|login| ("names", login.to_owned())));
    for missing in &report.missing {
        if let Lack::Evidence(what) = missing.what {
            lines.push(("missing", format!("{}: {}", sections::evidence(what), missing.reason)));
        }
    }
    lines.into_iter().map(|(label, text)| format!("{label:10}{}\n", printable(&text))).collect()
}

fn interval(interval: &Interval, with_reads: bool) -> String {
    let (figures, disk) = (&interval.figures, interval.figures.disk.relations);
    let seconds = figures.probes.map_or(figures.seconds.unwrap_or(0.0), |probes| probes.seconds);
    let about = if figures.probes.is_some_and(|it| it.share < 0.5) { "~" } else { "" };
    let rate = |number: u64| {
        cell((seconds > 0.05).then(|| (number as f64 / seconds).round() as u64), |it| {
            about.to_owned() + &count(it)
        })
    };
    let mib = |bytes: u64| amount((bytes as f64 / MIB * 10.0).round() / 10.0);
    let brief = |seconds: f64| duration(seconds).replace(' ', "");
    // Without a word from the primary, the backlog is a lower bound.
    let backlog = figures.replay.backlog_bytes.filter(|&bytes| bytes >= MIB as u64 / 10);
    let behind = figures.lag.behind_bytes.map(mib).or(backlog.map(|bytes| format!(">{}", mib(bytes))));
    let eta = match figures.replay.trend {
        _ if let Some(progress) = &figures.progress => cell(progress.seconds_left, |it| brief(it.ceil())),
        Some(Trend::Growing) => "growing".to_owned(),
        Some(Trend::Shrinking) => cell(figures.replay.catch_up_seconds, |it| brief(it.ceil())),
        _ => NONE.to_owned(),
    };
    let wasted = disk.wasted_reads.zip(disk.relation_reads).and_then(|(wasted, all)| share(wasted, all));
    let lost = if figures.lost_events > 0 {
        format!("  ({} lost)", count(figures.lost_events))
    } else {
        String::new()
    };
    let middle = match with_reads {
        true => format!(
            "{:>8} {:>5} {:>7}",
            rate(figures.calls.fadvise.total),
            cell(disk.relation_reads, rate),
            cell(wasted, percent)
        ),
        false => format!("{:>8}", cell(figures.replay.arrival_bytes_per_second, mib)),
    };
    format!(
        "{} {:>7} {:>7} {:>7} {eta:>7} {middle}  {}{lost}\n",
        time_of_day(figures.to, Clock::Utc, Time(0)),
        behind.as_deref().unwrap_or(NONE),
        cell(figures.lag.seconds, |it| brief(if it < 0.1 { 0.0 } else { it })),
        cell(figures.replay.bytes_per_second, mib),
        wait(interval),
    )
}

/// What took the most of an interval.
fn wait(interval: &Interval) -> String {
    if let Some(blocked) = &interval.blocked {
        let waited = duration(blocked.seconds.floor()).replace(' ', "");
        return format!("{} {waited}", blocked.wait_event.unwrap_or(blocked.syscall));
    }
    let causes = interval.figures.time.and_then(|time| time.by_cause).map(|causes| causes.named());
    let cause =
        causes.into_iter().flatten().max_by(|one, other| one.1.total_cmp(&other.1)).map(|(name, _)| name);
    let event = interval.wait_events.iter().flatten().next().map(|wait| &*wait.name);
    cause.filter(|&cause| cause == "CPU").or(event).or(cause).unwrap_or(NONE).to_owned()
}

pub fn note(note: &Note, style: Style) -> String {
    let text = match note.kind {
        Change::Harmful => format!("{}. Ctrl-C for the fix.", note.text),
        Change::LimitedBy | Change::Blocked | Change::ReadsQueued => note.text.clone(),
        _ => format!("{} {}", time_of_day(note.at, Clock::Utc, Time(0)), note.text),
    };
    style.paint("1", &format!(">> {}", wrap(&printable(&text), 77).join("\n   "))) + "\n"
}

pub fn event(event: &Event) -> String {
    let time = event.time.as_deref().and_then(|time| time.get(11..26)).unwrap_or(NONE);
    let mut line = format!("{time} {:9} {}", event.syscall, event.path.as_deref().unwrap_or(NONE));
    let prefetch = event.prefetch.as_ref();
    let parts = [
        event.block.map(|block| format!("block {block}")),
        event.lsn.clone().filter(|_| prefetch.is_none()),
        Some(duration(event.seconds)),
        (event.result < 0).then(|| format!("errno {}", event.result.unsigned_abs())),
        event.disk_bytes.filter(|&bytes| bytes > 0).map(|bytes| format!("{} from disk", size(bytes.into()))),
        prefetch.map(|prefetch| prefetch.class.word().to_owned()),
        prefetch.filter(|prefetch| prefetch.wasted == Some(true)).map(|_| "wasted".to_owned()),
        prefetch.and_then(|it| Some(format!("for {} at {}", it.record_type.as_ref()?, event.lsn.as_ref()?))),
    ];
    parts.into_iter().flatten().for_each(|part| line.extend(["  ", &part]));
    line + "\n"
}
