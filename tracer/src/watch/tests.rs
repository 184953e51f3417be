//! The registry, the exposition and the HTTP parser, without a server.

use std::time::{Duration, Instant};

use evidence::{Clock, Evidence, Pid, SenderState, Server, Source, Start, Time, Walreceiver};
use judge::findings::Probes;
use judge::{Analyzer, Options};
use proptest::prelude::*;
use report::outflow::{self, Archive, Archiving, Commits, Consumer, Outflow, Slot, SyncState, Wal};
use report::{Cause, Diagnosis, Figures, Findings, Kind, Stage};

use super::exposition::MOST_NAMES;
use super::lacks::{EVIDENCE, Lacking, Lacks, QUIET_FOR};
use super::registry::{self, FRESH_FOR, KEPT_FOR, LABEL_BYTES, MOST_SILENCE, MOST_STANDBYS, Registry};
use super::tally::Latencies;
use super::{exposition, http};

const MOMENT: Duration = Duration::from_secs(1);
const WHOLE: Lacking = [false; EVIDENCE.len()];

fn findings() -> Findings {
    let server = Server::default();
    let start = Start { at: Time(0), clock: Clock::Utc, source: Source::Ebpf, timed: true, server };
    Analyzer::new(&start, Options::default()).findings().unwrap()
}

fn diagnosis() -> Diagnosis {
    findings().diagnosis
}

/// An interval with so many used prefetches, a backlog, and a walreceiver that is down.
fn figures(used: u64) -> Figures {
    let mut figures = findings().summary.figures;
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
    new.add((&figures(2), &diagnosis()), &none, WHOLE, now);
    old.add(
        (&Figures { walreceiver: Some(Walreceiver::Streaming), ..figures(3) }, &diagnosis()),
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
    (unprobed.calls.seen, unprobed.probes) = (
        false,
        Some(Probes { attached: false, seconds: 0.0, share: 0.0, estimated: false, seconds_off: 1.0 }),
    );
    let entry = registry.enter("a", false, None, now).unwrap();
    entry.add((&unprobed, &diagnosis()), &Latencies::default(), WHOLE, now);
    let series =
        ["fadvise_calls_total", "call_duration_seconds_count", "probes_attached", "probed_seconds_total"];
    assert_eq!(series.map(|series| value(&registry, now, series)), [None, None, Some(0.0), Some(0.0)]);
}

#[test]
fn what_is_unknown_or_out_of_date_is_absent() {
    let (registry, now) = (Registry::default(), Instant::now());
    let (entry, mut blind) = (registry.enter("a", true, None, now).unwrap(), figures(1));
    blind.disk.relations.wasted_reads = None;
    entry.add((&blind, &diagnosis()), &Latencies::default(), WHOLE, now);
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

fn primary() -> Server {
    Server { primary: true, ..Server::default() }
}

/// The series of a primary, without what all of them share.
fn series_of(outflow: Outflow) -> Vec<String> {
    let (registry, now) = (Registry::default(), Instant::now());
    let mut entry = registry.enter("a", false, None, now).unwrap();
    let figures = Figures { primary: Some(outflow), ..figures(1) };
    entry.open(&figures, &primary());
    entry.add((&figures, &diagnosis()), &Latencies::default(), WHOLE, now);
    let page = exposition::render(&registry.snapshot(now))
        .replace(r#"standby="a","#, "")
        .replace(r#"{standby="a"}"#, "");
    page.lines().filter_map(|line| line.strip_prefix("fadvise_trace_")).map(str::to_owned).collect()
}

fn replica(name: &str, sync_state: SyncState, behind: u32) -> outflow::Standby {
    outflow::Standby {
        name: name.to_owned(),
        address: None,
        pid: Pid(1),
        kind: outflow::Kind::Physical,
        state: SenderState::Streaming,
        sync_state,
        sent_lsn: None,
        write_lsn: None,
        flush_lsn: None,
        replay_lsn: None,
        behind_bytes: Some(behind.into()),
        unsent_bytes: None,
        unflushed_bytes: None,
        unreplayed_bytes: None,
        behind_seconds: f64::from(behind) / 10.0,
        late_step: None,
        sent_bytes_per_second: None,
        write_seconds: None,
        flush_seconds: None,
        replay_seconds: None,
        late_rate: None,
        silence: 0.0,
        stopped: false,
        wait_event: None,
    }
}

#[test]
fn a_primary_has_its_own_figures_and_none_of_replay() {
    let slot = Slot {
        name: "old".to_owned(),
        kind: outflow::Kind::Physical,
        active: false,
        restart_lsn: None,
        confirmed_flush_lsn: None,
        retained_bytes: Some(900),
        consumer: Consumer::Gone,
        seconds_to_limit: None,
        is_excessive: true,
        pid: None,
        rate: None,
    };
    let archive = Archive {
        waiting_segments: 4,
        oldest_segment: None,
        bytes_per_second: None,
        state: Archiving::Failing,
        has_command: true,
        pid: None,
        stopped: false,
        still: 0.0,
        child: None,
        failure: None,
    };
    let backup = outflow::Standby { state: SenderState::Backup, ..replica("backup", SyncState::Async, 0) };
    let mut series = series_of(Outflow {
        commits: Some(Commits { waiting: 3, longest_seconds: 8.5, ..Commits::default() }),
        quorum: Some(evidence::Quorum::default()),
        standbys: Some(vec![
            replica("b\"", SyncState::Sync, 20),
            replica("b\"", SyncState::Potential, 50),
            backup,
        ]),
        slots: Some(vec![slot]),
        archive: Some(archive),
        wal: Wal { bytes: Some(1000), free_bytes: Some(70), seconds_to_full: Some(35.0), ..Wal::default() },
    });
    assert!(series.contains(&r#"evidence_missing{evidence="primary"} 0"#.to_owned()));
    series.retain(|it| {
        !["build_info", "untraced", "evidence", "cause", "probe"].iter().any(|name| it.starts_with(name))
    });
    let expected = [
        "attached 1",
        "server_up 1",
        r#"role{role="standby"} 0"#,
        r#"role{role="primary"} 1"#,
        r#"role{role="recovering"} 0"#,
        "commits_waiting 3",
        "commit_wait_seconds 8.5",
        r#"replica_behind_bytes{replica="b\""} 50"#,
        r#"replica_behind_seconds{replica="b\""} 5"#,
        r#"replica_synchronous{replica="b\""} 1"#,
        r#"slot_retained_bytes{slot="old"} 900"#,
        r#"slot_active{slot="old"} 0"#,
        "archiver_waiting_segments 4",
        "archiver_failing 1",
        "archiver_hung 0",
        "wal_bytes 1000",
        "wal_free_bytes 70",
        "wal_full_seconds 35",
    ];
    assert_eq!(series, expected);
}

#[test]
fn of_too_many_replicas_the_synchronous_and_the_furthest_behind_stay() {
    let others = (1..200).map(|number| replica(&number.to_string(), SyncState::Async, number));
    let standbys = Some(others.chain([replica("0", SyncState::Quorum, 0)]).collect());
    let series = series_of(Outflow { standbys, ..Outflow::default() });
    let count = |start: &str| series.iter().filter(|it| it.starts_with(start)).count();
    assert_eq!(count("replica_behind_bytes"), MOST_NAMES);
    assert_eq!(
        [0, 1, 199].map(|name| count(&format!("replica_behind_bytes{{replica=\"{name}\""))),
        [1, 0, 1]
    );
    assert_eq!((count("commits_waiting"), count(r#"evidence_missing{evidence="primary"} 1"#)), (0, 1));
}

#[test]
fn a_server_that_was_promoted_is_up_and_one_that_died_is_not() {
    let (registry, now) = (Registry::default(), Instant::now());
    let mut entry = registry.enter("a", false, None, now).unwrap();
    let used = r#"fadvise_calls_total{standby="a",class="used"}"#;
    let state = || {
        ["server_up", r#"role{standby="a",role="primary"}"#, "backlog_bytes", used]
            .map(|it| value(&registry, now, it))
    };
    for (server, expected) in [
        (Server::default(), [Some(1.0), Some(0.0), Some(7.0), Some(2.0)]),
        (primary(), [Some(1.0), Some(1.0), None, Some(2.0)]),
    ] {
        entry.open(&figures(0), &server);
        entry.add((&figures(2), &diagnosis()), &Latencies::default(), WHOLE, now);
        assert_eq!(state(), expected);
    }
    entry.set_down(true);
    assert_eq!(state(), [Some(0.0), None, None, Some(2.0)]);
    drop(entry);
    assert_eq!(state(), [Some(0.0), None, None, Some(2.0)]);
}

#[test]
fn the_cause_in_force_has_its_real_stage() {
    let (registry, now) = (Registry::default(), Instant::now());
    let entry = registry.enter("a", false, None, now).unwrap();
    let stopped = Diagnosis { cause: Cause::ProcessStopped, stage: Stage::Receive, ..diagnosis() };
    entry.add((&figures(0), &stopped), &Latencies::default(), WHOLE, now);
    let at = |stage| {
        value(&registry, now, &format!(r#"cause{{standby="a",stage="{stage}",cause="process_stopped"}}"#))
    };
    assert_eq!(["receive", "replay"].map(at), [Some(1.0), Some(0.0)]);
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
    registry.enter("a", false, None, now).unwrap().add((&figures(0), &diagnosis()), &latencies, WHOLE, now);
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
