//! Writes the metrics in Prometheus's text format. `docs/metrics.md` lists them: their names and labels stay.

use std::collections::BTreeMap;
use std::fmt::Write;

use evidence::archiver::Failure;
use evidence::units::seconds;
use evidence::{SenderState, Walreceiver};
use report::outflow::{self, Archiving, Outflow, Slot, SyncState};
use report::{Cause, Class, Figures, Kind, Limit, ServerRole, Stage, Trend, Verdict};

use super::lacks::EVIDENCE;
use super::registry::{self, Latest, Snapshot, Standby};
use super::tally::{BOUNDS, Tally};

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Bounds the replicas of one server, and its slots.
pub(super) const MOST_NAMES: usize = 64;

/// One of a server's series: its further labels, and its value if that is known.
type Series = (String, Option<f64>);

pub(super) fn render(Snapshot { at, standbys, untraced }: &Snapshot) -> String {
    let mut page = Page {
        text: String::new(),
        standbys: standbys.iter().map(|(label, it)| (format!("standby=\"{}\"", escape(label)), it)).collect(),
    };
    page.heading("build_info", "gauge", "Always 1, with the version of fadvise-trace.");
    let _ = writeln!(page.text, "fadvise_trace_build_info{{version=\"{}\"}} 1", env!("CARGO_PKG_VERSION"));
    page.heading("untraced_servers", "gauge", "Servers that were found and cannot be traced.");
    let _ = writeln!(page.text, "fadvise_trace_untraced_servers {untraced}");
    page.family("attached", "gauge", "Whether the server is being traced.", |it| {
        flag(Some(it.trace.is_some()))
    });
    page.family("server_up", "gauge", "Whether the server runs. A promotion leaves it at 1.", |it| {
        flag(it.is_up())
    });
    page.family("role", "gauge", "1 for the role of a server that runs, else 0.", |it| {
        let series = |now| ServerRole::ALL.map(|role| one_of("role", role.word(), role == now));
        it.role.map(series).into_iter().flatten()
    });
    page.family("evidence_missing", "gauge", "Whether the trace lacks this evidence.", |it| {
        let series = it.lacking.into_iter().flatten().zip(EVIDENCE.map(|(_, word)| word));
        let primary = it.latest.as_ref().filter(|_| it.role == Some(ServerRole::Primary));
        let unread = primary.map(|it| (!it.figures.primary.as_ref().is_some_and(is_whole), "primary"));
        series.chain(unread).map(|(lacking, word)| one_of("evidence", word, lacking))
    });
    page.family("recording_up", "gauge", "Whether the recording reaches its disk.", |it| {
        flag(it.recording.as_ref().map(|health| health.is_good(*at)))
    });
    counters(&mut page);
    gauges(&mut page);
    outflow_gauges(&mut page);
    page.latencies();
    page.text
}

fn counters(page: &mut Page) {
    let by_file = |relation, wal| {
        [("relation", relation), ("wal", wal)].map(|(file, value)| (label("file", file), count(value)))
    };
    page.counter("fadvise_calls_total", "Prefetch calls, by what became of them.", |it| {
        Class::ALL.map(|class| {
            (label("class", class.word()), count(it.has_probes.then_some(it.classes[class as usize])))
        })
    });
    page.counter("disk_reads_total", "Reads that the startup process submitted to storage.", |it| {
        by_file(it.relation_reads, it.wal_reads)
    });
    page.counter("disk_read_bytes_total", "Bytes that the startup process read from storage.", |it| {
        by_file(it.relation_bytes, it.wal_bytes)
    });
    page.counter("wasted_reads_total", "Disk reads by prefetch of blocks that replay did not read.", |it| {
        only(count(it.wasted_reads))
    });
    page.counter("wasted_read_bytes_total", "Bytes of the wasted reads.", |it| only(count(it.wasted_bytes)));
    page.counter(
        "estimated_reads_without_prefetch_total",
        "An estimate of the disk reads of relations that replay would make without prefetch.",
        |it| only(count(it.estimated_reads)),
    );
    page.counter("replay_seconds_total", "The startup process's time, by what it went to.", |it| {
        Limit::ALL.map(|limit| {
            (label("cause", limit.words().label), it.has_replayed.then_some(it.seconds[limit as usize]))
        })
    });
    page.counter("lost_events_total", "System calls that the tracer missed.", |it| {
        only(count(it.has_probes.then_some(it.lost_events)))
    });
    page.counter(
        "probed_seconds_total",
        "The time with the probes on. Calls and reads are counted only then.",
        |it| only(Some(it.probed_seconds)),
    );
    page.counter(
        "predicted_needless_reads_total",
        "Without probes, a prediction of prefetch's needless disk reads.",
        |it| only(count(it.predicted_needless_reads)),
    );
}

fn gauges(page: &mut Page) {
    page.family("cause", "gauge", "1 for the root cause of the trouble, else 0.", |standby| {
        standby.latest.as_ref().map(causes).unwrap_or_default()
    });
    page.family("probes_attached", "gauge", "Whether the probes are on.", |standby| {
        flag(standby.latest.as_ref().and_then(|it| it.figures.probes).map(|probes| probes.attached))
    });
    page.gauge("behind_bytes", "The primary's WAL that is not yet replayed.", |it| {
        only(count(it.lag.behind_bytes))
    });
    page.gauge("lag_seconds", "The age of the oldest commit that is not yet replayed.", |it| {
        only(it.lag.seconds)
    });
    page.gauge("last_heard_seconds", "The time since the primary's last message.", |it| {
        only(it.lag.last_heard_seconds)
    });
    page.gauge("verdict", "1 for the verdict on prefetch over the last 10 seconds, else 0.", |it| {
        Verdict::ALL.map(|verdict| one_of("verdict", verdict.word(), verdict == it.verdict))
    });
    page.gauge("limited_by", "1 for what limited replay in the last second, else 0.", |it| {
        Limit::ALL.map(|limit| one_of("limit", limit.word(), limit == it.limited_by))
    });
    page.gauge("conversion_ratio", "Prefetch's disk reads over those that readahead would take.", |it| {
        only(it.conversion.ratio)
    });
    page.gauge("backlog_bytes", "WAL that was received and not yet replayed.", |it| {
        only(count(it.replay.backlog_bytes))
    });
    page.gauge("drain_seconds", "How long the walreceiver would stay down if it died now.", |it| {
        only(it.replay.drain_seconds)
    });
    page.gauge("promotion_seconds", "A forecast of how long a promotion would take from now.", |it| {
        only(it.replay.promotion_seconds)
    });
    page.gauge("promoting", "Whether a promotion has been asked for, and waits for replay.", |it| {
        flag(Some(it.replay.promoting))
    });
    page.gauge("replay_stalled", "Whether there is a backlog and replay makes no progress.", |it| {
        flag(it.replay.trend.map(|trend| trend == Trend::Stalled))
    });
    page.gauge(
        "archive_broken",
        "Whether the last run of restore_command could not ask the archive.",
        |it| flag(Some(it.lag.restore_failure == Some(Failure::Broken))),
    );
    page.gauge("walreceiver_up", "Whether the walreceiver is streaming.", |it| {
        flag(it.walreceiver.map(|state| state == Walreceiver::Streaming))
    });
}

/// The cause in force at its real stage, and each cause at its usual one, so that those series have no gaps.
fn causes(latest: &Latest) -> Vec<Series> {
    let now = (latest.diagnosis.stage, latest.diagnosis.cause);
    let others = Cause::ALL.into_iter().map(|cause| (cause.rule().stage, cause)).filter(|it| *it != now);
    let series = |it: (Stage, Cause)| {
        (label("stage", it.0.word()) + &label("cause", it.1.word()), Some(f64::from(it == now)))
    };
    std::iter::once(now).chain(others).map(series).collect()
}

fn outflow_gauges(page: &mut Page) {
    page.outflow(
        "commits_waiting",
        "Commits that wait for a synchronous standby, or for a flush on this server that stands.",
        |it| only(it.commits.as_ref().map(|it| it.waiting.into())),
    );
    page.outflow("commit_wait_seconds", "The oldest of those commits has waited at least this long.", |it| {
        only(it.commits.as_ref().map(|it| it.longest_seconds))
    });
    page.outflow(
        "replica_behind_bytes",
        "This server's WAL that a replica has not yet replayed or confirmed.",
        |it| by_replica(it, |it| count(it.behind_bytes)),
    );
    page.outflow(
        "replica_behind_seconds",
        "The oldest WAL that a replica lacks has waited at least this long.",
        |it| by_replica(it, |it| Some(it.behind_seconds)),
    );
    page.outflow("replica_synchronous", "Whether a replica's reply can end a commit's wait.", |it| {
        by_replica(it, |it| Some(is_synchronous(it).into()))
    });
    page.outflow("slot_retained_bytes", "The WAL that a replication slot keeps.", |it| {
        by_slot(it, |it| count(it.retained_bytes))
    });
    page.outflow("slot_active", "Whether a slot's consumer is connected.", |it| {
        by_slot(it, |it| Some(it.active.into()))
    });
    page.outflow("archiver_waiting_segments", "Segments that wait for the archiver.", |it| {
        only(count(it.archive.as_ref().map(|it| it.waiting_segments)))
    });
    let archiver_is = |it: &Outflow, state| {
        flag(it.archive.as_ref().filter(|it| it.state != Archiving::Unknown).map(|it| it.state == state))
    };
    page.outflow(
        "archiver_failing",
        "Whether segments wait, and archive_command fails or is not set.",
        |it| archiver_is(it, Archiving::Failing),
    );
    page.outflow(
        "archiver_hung",
        "Whether the archiver is stopped, or one of its runs does not return.",
        |it| archiver_is(it, Archiving::Hung),
    );
    page.outflow("wal_bytes", "The size of pg_wal.", |it| only(count(it.wal.bytes)));
    page.outflow("wal_free_bytes", "The room that is left on the disk of pg_wal.", |it| {
        only(count(it.wal.free_bytes))
    });
    page.outflow(
        "wal_full_seconds",
        "A forecast of the time until that disk is full, while it fills.",
        |it| only(it.wal.seconds_to_full),
    );
}

/// Whether all that the alerts on a primary need could be read.
fn is_whole(Outflow { commits, quorum, standbys, slots, wal, .. }: &Outflow) -> bool {
    commits.is_some() && quorum.is_some() && standbys.is_some() && slots.is_some() && wal.bytes.is_some()
}

fn is_synchronous(it: &outflow::Standby) -> bool {
    matches!(it.sync_state, SyncState::Sync | SyncState::Quorum)
}

/// The synchronous ones come first, and then those that are furthest behind. A base backup is no replica.
fn by_replica(outflow: &Outflow, value: impl Fn(&outflow::Standby) -> Option<f64>) -> Vec<Series> {
    let mut all = Vec::from_iter(outflow.standbys().iter().filter(|it| it.state != SenderState::Backup));
    all.sort_by_key(|it| std::cmp::Reverse((is_synchronous(it), it.behind_bytes)));
    by_name("replica", all.into_iter().map(|it| (it.name.as_str(), value(it))))
}

/// Those that keep most come first.
fn by_slot(outflow: &Outflow, value: impl Fn(&Slot) -> Option<f64>) -> Vec<Series> {
    let mut all = Vec::from_iter(outflow.slots());
    all.sort_by_key(|it| std::cmp::Reverse(it.retained_bytes));
    by_name("slot", all.into_iter().map(|it| (it.name.as_str(), value(it))))
}

/// A series for each of the first [`MOST_NAMES`] names. Namesakes share one, with the highest of their values.
fn by_name<'a>(key: &str, values: impl Iterator<Item = (&'a str, Option<f64>)>) -> Vec<Series> {
    let mut series = BTreeMap::new();
    for (name, value) in values {
        let labels = label(key, &escape(&registry::label(name)));
        if series.len() < MOST_NAMES || series.contains_key(&labels) {
            let highest: &mut Option<f64> = series.entry(labels).or_default();
            *highest = highest.iter().copied().chain(value).reduce(f64::max);
        }
    }
    series.into_iter().collect()
}

fn escape(text: &str) -> String {
    text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n")
}

fn count(count: Option<u64>) -> Option<f64> {
    count.map(|count| count as f64)
}

fn one_of(name: &str, word: &str, chosen: bool) -> Series {
    (label(name, word), Some(chosen.into()))
}

/// `word` is a fixed one, or has been escaped.
fn label(name: &str, word: &str) -> String {
    format!(",{name}=\"{word}\"")
}

fn only(value: Option<f64>) -> [Series; 1] {
    [(String::new(), value)]
}

fn flag(value: Option<bool>) -> [Series; 1] {
    only(value.map(f64::from))
}

struct Page<'a> {
    text: String,
    /// Each with its label, as it is written.
    standbys: Vec<(String, &'a Standby)>,
}

impl Page<'_> {
    fn heading(&mut self, name: &str, kind: &str, help: &str) {
        let _ = writeln!(self.text, "# HELP fadvise_trace_{name} {help}\n# TYPE fadvise_trace_{name} {kind}");
    }

    fn family<S>(&mut self, name: &str, kind: &str, help: &str, series: impl Fn(&Standby) -> S)
    where
        S: IntoIterator<Item = Series>,
    {
        self.heading(name, kind, help);
        for (standby, state) in &self.standbys {
            for (labels, value) in series(state) {
                if let Some(value) = value.filter(|value| value.is_finite()) {
                    let _ = writeln!(self.text, "fadvise_trace_{name}{{{standby}{labels}}} {value}");
                }
            }
        }
    }

    fn counter<S: IntoIterator<Item = Series>>(&mut self, name: &str, help: &str, of: impl Fn(&Tally) -> S) {
        self.family(name, "counter", help, |standby| of(&standby.tally));
    }

    /// A figure of replay, which a primary does not have.
    fn gauge<S: IntoIterator<Item = Series>>(&mut self, name: &str, help: &str, of: impl Fn(&Figures) -> S) {
        self.family(name, "gauge", help, |standby| {
            let latest = standby.latest.as_ref().filter(|_| standby.role != Some(ServerRole::Primary));
            latest.map(|it| of(&it.figures)).into_iter().flatten()
        });
    }

    /// A figure of the WAL's way out. A standby has these too, for its own replicas, slots and archiver.
    fn outflow<S: IntoIterator<Item = Series>>(
        &mut self,
        name: &str,
        help: &str,
        of: impl Fn(&Outflow) -> S,
    ) {
        self.family(name, "gauge", help, |standby| {
            standby.latest.as_ref().and_then(|it| it.figures.primary.as_ref()).map(&of).into_iter().flatten()
        });
    }

    fn latencies(&mut self) {
        let name = "call_duration_seconds";
        self.heading(
            name,
            "histogram",
            "How long the calls of the startup process and the walreceiver took.",
        );
        for (standby, state) in self.standbys.iter().filter(|(_, state)| state.tally.has_probes) {
            for (kind, histogram) in Kind::ALL.into_iter().zip(state.tally.latencies) {
                let mut line = |part: &str, bound: &str, value: f64| {
                    let labels = label("kind", kind.word()) + bound;
                    let _ = writeln!(self.text, "fadvise_trace_{name}_{part}{{{standby}{labels}}} {value}");
                };
                let bounds = BOUNDS.iter().map(|&micros| (micros as f64 / 1e6).to_string());
                let mut calls = 0;
                for (bound, more) in bounds.chain(["+Inf".to_owned()]).zip(histogram.calls) {
                    calls += more;
                    line("bucket", &label("le", &bound), calls as f64);
                }
                line("sum", "", seconds(histogram.nanos));
                line("count", "", calls as f64);
            }
        }
    }
}
