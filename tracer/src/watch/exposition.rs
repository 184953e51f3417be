//! Writes the metrics in Prometheus's text format. `docs/metrics.md` lists them: their names and labels stay.

use std::fmt::Write;

use evidence::Walreceiver;
use evidence::archiver::Failure;
use evidence::units::seconds;
use report::{Cause, Class, Figures, Kind, Limit, Trend, Verdict};

use super::lacks::EVIDENCE;
use super::registry::{Snapshot, Standby};
use super::tally::{BOUNDS, Tally};

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// One of a standby's series: its further labels, and its value if that is known.
type Series = (String, Option<f64>);

pub(super) fn render(Snapshot { at, standbys, untraced }: &Snapshot) -> String {
    let escape = |label: &str| label.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
    let mut page = Page {
        text: String::new(),
        standbys: standbys.iter().map(|(label, it)| (format!("standby=\"{}\"", escape(label)), it)).collect(),
    };
    page.heading("build_info", "gauge", "Always 1, with the version of fadvise-trace.");
    let _ = writeln!(page.text, "fadvise_trace_build_info{{version=\"{}\"}} 1", env!("CARGO_PKG_VERSION"));
    page.heading("untraced_servers", "gauge", "Recovering servers that were found and cannot be traced.");
    let _ = writeln!(page.text, "fadvise_trace_untraced_servers {untraced}");
    page.family("attached", "gauge", "Whether the standby is being traced.", |it| {
        flag(Some(it.trace.is_some()))
    });
    page.family("evidence_missing", "gauge", "Whether the trace lacks this evidence.", |it| {
        let series = it.lacking.into_iter().flatten().zip(EVIDENCE);
        series.map(|(lacking, (_, word))| (label("evidence", word), Some(lacking.into())))
    });
    page.family("recording_up", "gauge", "Whether the recording reaches its disk.", |it| {
        flag(it.recording.as_ref().map(|health| health.is_good(*at)))
    });
    counters(&mut page);
    gauges(&mut page);
    page.latencies();
    page.text
}

fn counters(page: &mut Page) {
    let count = |count: Option<u64>| count.map(|count| count as f64);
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
        Limit::ALL.map(|limit| (label("cause", limit.words().label), Some(it.seconds[limit as usize])))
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
    let one_of = |name, word, chosen: bool| (label(name, word), Some(chosen.into()));
    page.family("cause", "gauge", "1 for the root cause of the lag, else 0.", |standby| {
        let series = |cause: Cause, now| {
            (
                label("stage", cause.rule().stage.word()) + &label("cause", cause.word()),
                Some(f64::from(cause == now)),
            )
        };
        standby
            .latest
            .as_ref()
            .map(|(_, now)| Cause::ALL.map(|cause| series(cause, *now)))
            .into_iter()
            .flatten()
    });
    page.gauge("probes_attached", "Whether the probes are on.", |it| {
        flag(it.probes.map(|probes| probes.attached))
    });
    page.gauge("behind_bytes", "The primary's WAL that is not yet replayed.", |it| {
        only(it.lag.behind_bytes.map(|bytes| bytes as f64))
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
        only(it.replay.backlog_bytes.map(|bytes| bytes as f64))
    });
    page.gauge("drain_seconds", "How long the walreceiver would stay down if it died now.", |it| {
        only(it.replay.drain_seconds)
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

/// For fixed words only, which need no escapes.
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

    fn gauge<S: IntoIterator<Item = Series>>(&mut self, name: &str, help: &str, of: impl Fn(&Figures) -> S) {
        self.family(name, "gauge", help, |standby| {
            standby.latest.as_ref().map(|(figures, _)| of(figures)).into_iter().flatten()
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
