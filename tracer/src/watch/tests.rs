//! The registry, the exposition and the HTTP parser, without a server.

use std::time::{Duration, Instant};

use evidence::{Clock, Evidence, Server, Source, Start, Time, Walreceiver};
use judge::findings::Probes;
use judge::{Analyzer, Options};
use proptest::prelude::*;
use report::{Cause, Figures, Kind};

use super::lacks::{EVIDENCE, Lacking, Lacks, QUIET_FOR};
use super::registry::{self, FRESH_FOR, KEPT_FOR, LABEL_BYTES, MOST_SILENCE, MOST_STANDBYS, Registry};
use super::tally::Latencies;
use super::{exposition, http};

const MOMENT: Duration = Duration::from_secs(1);
const WHOLE: Lacking = [false; EVIDENCE.len()];

/// An interval with so many used prefetches, a backlog, and a walreceiver that is down.
fn figures(used: u64) -> Figures {
    let server = Server::default();
    let start = Start { at: Time(0), clock: Clock::Utc, source: Source::Ebpf, timed: true, server };
    let mut figures = Analyzer::new(&start, Options::default()).findings().unwrap().summary.figures;
    (figures.calls.fadvise.used, figures.replay.backlog_bytes) = (used, Some(7));
    Figures { walreceiver: Some(Walreceiver::Down), ..figures }
}

fn value(registry: &Registry, now: Instant, series: &str) -> Option<f64> {
    let page = exposition::render(&registry.snapshot(now));
    let line = page.lines().find(|line| line.starts_with(&format!("fadvise_trace_{series}")))?;
    line.rsplit(' ').next()?.parse().ok()
}

#[test]
fn a_trace_that_ends_late_adds_its_counts_and_leaves_the_next_alone() {
    let (registry, now, none) = (Registry::default(), Instant::now(), Latencies::default());
    let (old, new) =
        (registry.enter("a", false, None, now).unwrap(), registry.enter("a", false, None, now).unwrap());
    new.add((&figures(2), Cause::None), &none, WHOLE, now);
    old.add(
        (&Figures { walreceiver: Some(Walreceiver::Streaming), ..figures(3) }, Cause::None),
        &none,
        WHOLE,
        now,
    );
    drop(old);
    let value = |series| value(&registry, now, series);
    assert_eq!(value(r#"fadvise_calls_total{standby="a",class="used"}"#), Some(5.0));
    assert_eq!((value("attached"), value("walreceiver_up")), (Some(1.0), Some(0.0)));
}

#[test]
fn a_watch_without_probes_has_no_counts_of_calls() {
    let (registry, now, mut unprobed) = (Registry::default(), Instant::now(), figures(0));
    (unprobed.calls.seen, unprobed.probes) =
        (false, Some(Probes { attached: false, seconds: 0.0, seconds_off: 1.0 }));
    let entry = registry.enter("a", false, None, now).unwrap();
    entry.add((&unprobed, Cause::None), &Latencies::default(), WHOLE, now);
    let series =
        ["fadvise_calls_total", "call_duration_seconds_count", "probes_attached", "probed_seconds_total"];
    assert_eq!(series.map(|series| value(&registry, now, series)), [None, None, Some(0.0), Some(0.0)]);
}

#[test]
fn what_is_unknown_or_out_of_date_is_absent() {
    let (registry, now) = (Registry::default(), Instant::now());
    let (entry, mut blind) = (registry.enter("a", true, None, now).unwrap(), figures(1));
    blind.disk.relations.wasted_reads = None;
    entry.add((&blind, Cause::None), &Latencies::default(), WHOLE, now);
    for series in ["wasted_reads_total", "drain_seconds", "walreceiver_up"] {
        assert_eq!(value(&registry, now, series), None, "{series}");
    }
    assert_eq!(value(&registry, now, "backlog_bytes"), Some(7.0));
    assert_eq!(value(&registry, now + FRESH_FOR + MOMENT, "backlog_bytes"), None);
    assert_eq!(value(&registry, now + 2 * KEPT_FOR, "attached"), Some(1.0));
    drop(entry);
    assert_eq!(value(&registry, Instant::now(), "attached"), Some(0.0));
    assert_eq!(value(&registry, Instant::now() + KEPT_FOR + MOMENT, "attached"), None);
}

#[test]
fn only_a_standby_that_is_gone_makes_room() {
    let (registry, now) = (Registry::default(), Instant::now());
    let enter = |number: usize| registry.enter(&number.to_string(), false, None, now);
    let mut entries: Vec<_> = (0..MOST_STANDBYS).map(|number| enter(number).unwrap()).collect();
    assert!(enter(MOST_STANDBYS).is_err());
    entries.remove(5);
    let _newcomer = enter(MOST_STANDBYS).unwrap();
    let standbys = registry.snapshot(now).standbys;
    assert!(standbys.len() == MOST_STANDBYS && !standbys.contains_key("5"));
}

#[test]
fn a_bucket_holds_the_calls_up_to_its_bound() {
    let (registry, now, mut latencies) = (Registry::default(), Instant::now(), Latencies::default());
    for nanos in [1_000_000, 1_000_001, 60_000_000_000] {
        latencies[Kind::Sync as usize].record(nanos);
    }
    registry.enter("a", false, None, now).unwrap().add((&figures(0), Cause::None), &latencies, WHOLE, now);
    for (bound, calls) in [("0.0003", 0.0), ("0.001", 1.0), ("0.003", 2.0), ("10", 2.0), ("+Inf", 3.0)] {
        let series = format!(r#"call_duration_seconds_bucket{{standby="a",kind="sync",le="{bound}"}}"#);
        assert_eq!(value(&registry, now, &series), Some(calls), "{bound}");
    }
}

#[test]
fn each_evidence_has_its_name_in_the_json() {
    for (evidence, word) in EVIDENCE {
        assert_eq!(serde_json::to_value(evidence).unwrap(), word);
    }
}

#[test]
fn evidence_that_comes_and_goes_is_told_once_a_minute() {
    let (mut lacks, now) = (Lacks::default(), Instant::now());
    let mut after = |reason, later| {
        lacks.set(Evidence::Wal, reason);
        assert_eq!((lacks.lacking(true)[0], lacks.lacking(false)), (reason.is_some(), WHOLE));
        lacks.news("a", now + later).join("\n")
    };
    assert_eq!(after(Some("gone"), Duration::ZERO), "warning: a: the trace lacks wal: gone");
    assert_eq!(after(None, MOMENT), "a: the trace has wal again");
    for reason in [Some("gone"), None, Some("recycled")] {
        assert_eq!(after(reason, 2 * MOMENT), "");
    }
    assert_eq!(after(Some("recycled"), QUIET_FOR), "warning: a: the trace lacks wal: recycled");
    assert_eq!(after(Some("recycled"), 9 * QUIET_FOR), "");
    lacks.set(Evidence::Names, Some("no login"));
    assert_eq!(lacks.news("a", now), ["a: the trace lacks names: no login"]);
}

#[test]
fn health_follows_the_loop() {
    let registry = Registry::default();
    let health = || http::respond(b"GET /healthz?x HTTP/1.1\r\n\r\n", &registry).unwrap();
    assert!(health().starts_with("HTTP/1.1 503"));
    registry.beat(Instant::now());
    assert!(health().starts_with("HTTP/1.1 200"));
    assert!(!registry.is_healthy(Instant::now() + MOST_SILENCE));
}

proptest! {
    #![proptest_config(xtask::seeded(128))]

    #[test]
    fn a_label_stays_short_distinct_and_inside_its_quotes(full in "[a\"\\\\\n\x1b{}é ]{0,300}") {
        let (label, registry, now) = (registry::label(&full), Registry::default(), Instant::now());
        prop_assert!(label.len() <= LABEL_BYTES);
        prop_assert_ne!(&label, &registry::label(&format!("{full}b")));
        let _entry = registry.enter(&label, false, None, now).unwrap();
        let page = exposition::render(&registry.snapshot(now));
        let quoted = page.lines().find_map(|it| it.strip_prefix("fadvise_trace_attached{standby=")?.strip_suffix("} 1"));
        // For these characters, Prometheus's escapes are JSON's.
        prop_assert_eq!(serde_json::from_str::<String>(quoted.unwrap()).unwrap(), label);
    }

    #[test]
    fn a_damaged_request_waits_or_gets_a_whole_response(at in 0..35usize, byte: u8, length in 0..=35usize) {
        let mut request = *b"GET /metrics HTTP/1.1\r\nHost: ab\r\n\r\n";
        prop_assert_eq!(http::respond(&request[..at], &Registry::default()), None);
        request[at] = byte;
        if let Some(response) = http::respond(&request[..length], &Registry::default()) {
            let (head, body) = response.split_once("\r\n\r\n").unwrap();
            let length = format!("Content-Length: {}\r\n", body.len());
            prop_assert!(head.contains(&length));
        }
    }
}
