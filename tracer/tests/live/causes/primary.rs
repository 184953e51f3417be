//! Trouble as a primary meets it. SQL gives the truth, and the trace sends none.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Instant;

use anyhow::Result;
use rustix::process::Signal;
use serde_json::Value;
use xtask::cluster::{Link, Pair, Quota, Settings, Shutdown};
use xtask::process::wait_for;
use xtask::versions::{ALL, each, one};

use super::{Case, Running, SWITCH, UPDATE, filler, reconfigure, small_pair};
use crate::support::{advice, postgres, real, run_commands, signal};

const SMALL: Settings = &[("max_wal_size", "32MB"), ("min_wal_size", "32MB"), ("wal_keep_size", "0")];

fn set(pair: &Pair, settings: Settings) -> Result<()> {
    pair.primary.configure(settings)?;
    pair.primary.reload()
}

/// Its standby is called `node_b`, and commits wait for it.
fn synchronous_pair(major: u32, settings: Settings) -> Result<Pair> {
    let pair = small_pair(postgres(major)?.settings(settings), &[("cluster_name", "node_b")])?;
    set(&pair, &[("synchronous_standby_names", "NODE_B")])?;
    pair.primary.wait_until("(select sync_state = 'sync' from pg_stat_replication)")?;
    Ok(pair)
}

fn commit(pair: &Pair) -> Result<Running> {
    Running::start(pair.primary.client("psql").args(["-c", "insert into t values (1)"]))
}

fn fill(pair: &Pair, segments: usize) -> Result<String> {
    pair.primary.script(&["insert into t values (1)", SWITCH].repeat(segments))
}

/// No remedy that loses data is a command to paste.
fn has_no_commands(summary: &Value) {
    assert!(
        summary["advice"].as_array().unwrap().iter().all(|it| it["commands"] == Value::Array(Vec::new())),
        "{summary}"
    );
}

#[test]
fn a_healthy_primary_says_what_a_commit_pays() -> Result<()> {
    let pair = synchronous_pair(one(18), &[])?;
    let _writer = Running::writer(&pair, UPDATE)?;
    let case = Case::of_primary(&pair)?;
    case.trace.interval("the replies", |it| it["primary"]["standbys"][0]["flush_seconds"].is_f64())?;
    let found = case.close("none")?;
    let identifier = pair.primary.sql("select system_identifier from pg_control_system()")?;
    assert_eq!(
        [&found.summary["server"]["role"], &found.summary["server"]["system_identifier"]],
        ["primary", &identifier]
    );
    assert_eq!(
        found.shows("node_b (streaming, sync").summary["primary"]["wal"]["seconds_to_full"],
        Value::Null
    );
    assert!(
        found.text.contains("synchronous_commit=remote_write") && !found.text.contains("refetch"),
        "{}",
        found.text
    );
    Ok(())
}

#[test]
fn hung_commits_are_counted_with_every_connection_in_use_and_no_titles() -> Result<()> {
    let pair = synchronous_pair(
        one(17),
        &[("max_connections", "6"), ("superuser_reserved_connections", "0"), ("update_process_title", "off")],
    )?;
    pair.standby.stop(Shutdown::Fast)?;
    let case = Case::of_primary(&pair)?;
    case.await_with("no_sync_standby", |it| it["text"].to_string().contains("The next commit will hang"))?;
    let _commits = (0..6).map(|_| commit(&pair)).collect::<Result<Vec<_>>>()?;
    case.trace.interval("six commits", |it| {
        it["primary"]["commits"]["waiting"] == 6 && real(&it["primary"]["commits"]["longest_seconds"]) >= 1.0
    })?;
    assert!(pair.primary.sql("select 1").is_err());
    let found = case.close("no_sync_standby")?;
    assert!(
        found.shows("needs 1 of").summary["situation"].to_string().contains("6 of the 6 connections"),
        "{}",
        found.text
    );
    has_no_commands(&found.summary);
    Ok(())
}

#[test]
fn the_late_step_and_the_job_ahead_are_named_and_the_forecast_holds() -> Result<()> {
    let pair = synchronous_pair(one(18), &[])?;
    pair.primary.sql("create table history (id int, pad text)")?;
    set(&pair, &[("synchronous_commit", "remote_apply")])?;
    pair.pause()?;
    let (case, held) = (Case::of_primary(&pair)?, commit(&pair)?);
    let paused = case.await_cause("sync_standby_behind")?;
    assert_eq!(
        [&paused["primary"]["commits"]["step"], &paused["primary"]["standbys"][0]["late_step"]],
        ["replay"; 2]
    );
    pair.resume()?;
    drop((case, held));

    let link = Link::new(&pair)?;
    let sender = pair.primary.sql("select pid from pg_stat_replication")?;
    reconfigure(&pair, &[("primary_conninfo", &link.conninfo)])?;
    pair.primary.wait_until(&format!(
        "(select bool_and(pid <> {sender} and sync_state = 'sync') from pg_stat_replication)"
    ))?;
    link.set_rate(2 << 20);
    let load = "insert into history select g, repeat('x', 100) from generate_series(1, 150000) g";
    pair.primary.script(&["set synchronous_commit = local", load])?;
    let (case, _waiting) = (Case::of_primary(&pair)?, commit(&pair)?);
    case.await_with("sync_standby_behind", |it| it["culprit"]["relation"] == "public.history")?;
    let (found, began) = (case.close("sync_standby_behind")?, Instant::now());
    assert!(
        found.shows("The late step is sending").summary["primary"]["commits"]["job"]["xid"].is_u64(),
        "{}",
        found.text
    );
    pair.primary.wait_until("not exists (select from pg_stat_activity where wait_event = 'SyncRep')")?;
    let (forecast, took) =
        (real(&found.summary["primary"]["commits"]["seconds_left"]), began.elapsed().as_secs_f64());
    assert!((forecast - took).abs() < 0.3 * took + 1.5, "{forecast} {took}");
    Ok(())
}

#[test]
fn a_primary_that_does_not_flush_its_own_wal_gets_no_all_clear() -> Result<()> {
    each(ALL).into_iter().try_for_each(does_not_flush)
}

fn does_not_flush(major: u32) -> Result<()> {
    let pair = small_pair(postgres(major)?.settings(&[("fsync", "on")]), &[])?;
    let walwriter =
        pair.primary.sql("select pid from pg_stat_activity where backend_type = 'walwriter'")?.parse()?;
    signal(walwriter, Signal::STOP)?;
    let stopped = Case::of_primary(&pair)?.close("process_stopped");
    signal(walwriter, Signal::CONT)?;
    assert_eq!(stopped?.shows("The walwriter").culprit("pid"), walwriter);

    // Only the standby has a cgroup.
    pair.standby.sql("select pg_promote()")?;
    let case = Case::start(&pair, &["-D", &pair.standby.data().to_string_lossy()])?;
    pair.standby.impose(Quota::Writes(4 << 10))?;
    let _load = Running::start(
        pair.standby.client("psql").args(["-c", "insert into t select generate_series(1, 5000)"]),
    )?;
    let hung =
        case.trace.interval("the commit", |it| real(&it["primary"]["commits"]["longest_seconds"]) >= 1.0);
    let found = hung.and_then(|_| case.close("slow_wal_disk"));
    pair.standby.impose(Quota::Writes(0))?;
    assert!(found?.shows("on pg_wal/").text.starts_with("COMMITS HANG: THIS PRIMARY'S DISK"));
    Ok(())
}

#[test]
fn a_synchronous_standby_that_confirms_no_flush_is_not_called_absent() -> Result<()> {
    let pair = small_pair(postgres(one(17))?, &[])?;
    let folder = pair.primary.data().join("pg_snapshots");
    let _receiver = Running::start(pair.primary.client("pg_receivewal").arg("-D").arg(folder))?;
    set(&pair, &[("synchronous_standby_names", "pg_receivewal")])?;
    let case = Case::of_primary(&pair)?;
    case.await_with("no_sync_standby", |it| it["text"].to_string().contains("confirms no flush"))?;
    assert!(case.close("no_sync_standby")?.text.contains("--synchronous"));
    Ok(())
}

#[test]
fn the_wal_that_a_stopped_summarizer_keeps_is_put_down_to_it() -> Result<()> {
    let pair = small_pair(postgres(one(17))?.settings(SMALL).settings(&[("summarize_wal", "on")]), &[])?;
    let summarizer = pair.primary.sql("select summarizer_pid from pg_get_wal_summarizer_state()")?.parse()?;
    signal(summarizer, Signal::STOP)?;
    let found = fill(&pair, 10).and_then(|_| pair.primary.sql("checkpoint")).and_then(|_| {
        let case = Case::of_primary(&pair)?;
        case.await_with("unknown", |it| it["queue"] == "retained")?;
        case.close("unknown")
    });
    signal(summarizer, Signal::CONT)?;
    assert_eq!(
        found?.shows("WAL summarizer").summary["primary"]["wal"]["kept_by"][0]["keeper"],
        "summarizer"
    );
    Ok(())
}

#[test]
fn a_quorum_is_judged_as_postgresql_does() -> Result<()> {
    let pair = synchronous_pair(one(16), &[])?;
    let third = pair.third(&[("cluster_name", "node_c")])?;
    let _writer = Running::writer(&pair, UPDATE)?;
    let case = Case::of_primary(&pair)?;
    for names in ["FIRST 1 (node_c, node_b)", "2 (*)", "ANY 1 (node_b, node_c)"] {
        set(&pair, &[("synchronous_standby_names", names)])?;
        case.trace.interval(names, |it| {
            let standbys = it["primary"]["standbys"].as_array().into_iter().flatten();
            let mut states = Vec::from_iter(
                standbys.map(|it| format!("{}|{}", it["name"], it["sync_state"]).replace('"', "")),
            );
            states.sort();
            let truth = pair
                .primary
                .sql("select application_name, sync_state from pg_stat_replication order by 1")
                .unwrap();
            states.len() == 2
                && states.join("\n") == truth
                && truth.contains("quorum") == names.starts_with("ANY")
        })?;
    }
    let receiver = third.walreceiver_pid()?;
    signal(receiver, Signal::STOP)?;
    assert_eq!(case.await_cause("standby_behind")?["diagnosis"]["culprit"]["standby"], "node_c");
    set(&pair, &[("synchronous_standby_names", "ANY 2 (node_b, node_c)")])?;
    assert_eq!(case.await_cause("sync_standby_behind")?["diagnosis"]["culprit"]["standby"], "node_c");
    signal(receiver, Signal::CONT)?;
    third.stop(Shutdown::Fast)?;
    case.await_cause("no_sync_standby").map(drop)
}

#[test]
fn a_standby_that_is_behind_is_named_and_a_stopped_walsender_is_woken() -> Result<()> {
    let pair = small_pair(postgres(one(15))?, &[("cluster_name", "reports")])?;
    pair.pause()?;
    pair.primary.sql(&filler(3))?;
    assert_eq!(
        Case::of_primary(&pair)?.close("standby_behind")?.shows("The late step is replay").culprit("standby"),
        "reports"
    );
    pair.resume()?;
    signal(pair.primary.sql("select pid from pg_stat_replication")?.parse()?, Signal::STOP)?;
    run_commands(advice(&Case::of_primary(&pair)?.close("standby_behind")?.summary, "limit")[0])?;
    pair.catch_up().map(drop)
}

#[test]
fn full_a_logical_subscriber_can_be_the_synchronous_standby() -> Result<()> {
    let (pair, other) =
        (postgres(17)?.settings(&[("wal_level", "logical")]).start()?, postgres(17)?.start()?);
    pair.primary.script(&["create table t (n int)", "create publication all_of_it for table t"])?;
    let subscribe = format!(
        "create subscription feed connection '{} dbname=postgres' publication all_of_it with (copy_data = false)",
        pair.primary.dsn()
    );
    other.primary.script(&["create table t (n int)", &subscribe])?;
    set(&pair, &[("synchronous_standby_names", "feed")])?;
    pair.primary.wait_until("(select sync_state = 'sync' from pg_stat_replication)")?;
    let mut blocker = other.primary.session()?;
    blocker.sql("begin; lock table t")?;
    let (case, _waiting) = (Case::of_primary(&pair)?, commit(&pair)?);
    let hung = case.await_cause("sync_standby_behind")?;
    assert_eq!(
        [&hung["primary"]["standbys"][0]["kind"], &hung["diagnosis"]["culprit"]["standby"]],
        ["logical", "feed"]
    );
    Ok(())
}

#[test]
fn a_slot_says_whether_its_consumer_is_gone_stuck_or_held_back() -> Result<()> {
    let pair = postgres(one(17))?
        .settings(&[SMALL, &[("wal_level", "logical"), ("max_slot_wal_keep_size", "1GB")]].concat())
        .start()?;
    pair.primary.script(&[
        "create table t (n int)",
        "create publication p",
        "select pg_create_logical_replication_slot('feed', 'pgoutput')",
    ])?;
    let mut old = pair.primary.session()?;
    let holder = old.sql("begin; insert into t values (1); select pg_backend_pid()")?;
    fill(&pair, 5)?;
    let found = Case::of_primary(&pair)?.close("slot_retains_wal")?;
    let truth = pair.primary.sql("select restart_lsn from pg_replication_slots")?;
    assert_eq!(
        [
            found.shows("consumer is gone").culprit("slot"),
            &found.summary["primary"]["slots"][0]["restart_lsn"]
        ],
        ["feed", &truth]
    );
    has_no_commands(&found.summary);

    let options = [
        "-d",
        "postgres",
        "-S",
        "feed",
        "--start",
        "-f",
        "/dev/null",
        "-s",
        "1",
        "-F",
        "1",
        "-o",
        "proto_version=1",
        "-o",
        "publication_names=p",
    ];
    let consumer = Running::start(pair.primary.client("pg_recvlogical").args(options))?;
    let case = Case::of_primary(&pair)?;
    case.await_with("slot_retains_wal", |it| {
        it["evidence"].to_string().contains("old transaction")
            && holder.ends_with(&it["culprit"]["pid"].to_string())
    })?;
    drop(case);
    signal(consumer.0.id(), Signal::STOP)?;
    fill(&pair, 5)?;
    let stuck = Case::of_primary(&pair)?
        .await_with("slot_retains_wal", |it| it["evidence"].to_string().contains("is stuck"));
    signal(consumer.0.id(), Signal::CONT)?;
    stuck.map(drop)
}

#[test]
fn full_the_time_until_the_disk_is_full_is_within_30_percent() -> Result<()> {
    let pair = postgres(18)?.settings(SMALL).start()?;
    pair.primary.sql("select pg_create_physical_replication_slot('old_node', true)")?;
    pair.primary.stop(Shutdown::Fast)?;
    let small = r#"cd "$0" && cp -a pg_wal ../wal && mount -t tmpfs -o size=200m none pg_wal && cp -a ../wal/. pg_wal && cd / && exec "$@""#;
    pair.primary.start_under(&[
        "unshare",
        "--mount",
        "sh",
        "-c",
        small,
        &pair.primary.data().to_string_lossy(),
    ])?;
    let _writer = Running::writer(&pair, "select pg_logical_emit_message(true, 'x', repeat('x', 300000))")?;
    let case = Case::of_primary(&pair)?;
    case.trace
        .interval("a third of the disk", |it| it["primary"]["wal"]["bytes"].as_u64() >= Some(80 << 20))?;
    let (forecast, began) =
        (real(&case.close("slot_retains_wal")?.summary["primary"]["wal"]["seconds_to_full"]), Instant::now());
    wait_for("a full disk", 120, || Ok(pair.primary.log().contains("No space left")))?;
    assert!((forecast / began.elapsed().as_secs_f64() - 1.0).abs() < 0.3, "{forecast} {:?}", began.elapsed());
    Ok(())
}

#[test]
fn an_archiver_that_fails_is_heard_and_its_secrets_are_not() -> Result<()> {
    let pair = small_pair(postgres(one(16))?.settings(&[("archive_mode", "on")]), &[])?;
    fill(&pair, 1)?;
    Case::of_primary(&pair)?.await_with("archiver_failing", |it| {
        it["evidence"].to_string().contains("neither archive_command")
    })?;
    let archive = pair.folder("archive")?;
    fs::set_permissions(&archive, PermissionsExt::from_mode(0o500))?;
    set(&pair, &[("archive_command", &format!("echo token=xyzzy >&2; cp %p {}/%f", archive.display()))])?;
    let (case, _writer) = (
        Case::of_primary(&pair)?,
        Running::writer(
            &pair,
            &format!("select pg_logical_emit_message(true, 'x', 'x'), pg_sleep(1); {SWITCH}"),
        )?,
    );
    case.await_with("archiver_failing", |it| it["evidence"].to_string().contains("Permission denied"))?;
    let found = case.close("archiver_failing")?;
    assert!(found.culprit("segment").is_string() && !found.everything.contains("xyzzy"));
    has_no_commands(&found.summary);
    Ok(())
}

#[test]
fn an_archiver_that_exits_at_its_own_error_is_not_blamed_on_its_command() -> Result<()> {
    let settings = &[("archive_mode", "on"), ("archive_command", "test -f %p")];
    let pair = small_pair(postgres(one(18))?.settings(settings), &[])?;
    fs::set_permissions(pair.primary.data().join("pg_wal/archive_status"), PermissionsExt::from_mode(0o300))?;
    fill(&pair, 4)?;
    wait_for("the archiver's exit", 60, || Ok(pair.primary.log().contains("could not open directory")))?;
    let found = Case::of_primary(&pair)?.close("archiver_failing")?;
    let fix = advice(&found.shows("at an error of its own").summary, "limit")[0]["text"].to_string();
    assert!(fix.contains("Repair what makes the archiver exit") && !fix.contains("archive_command"), "{fix}");
    Ok(())
}

#[test]
fn full_an_archiver_that_hangs_is_told_from_a_slow_one() -> Result<()> {
    let pair =
        small_pair(postgres(18)?.settings(&[("archive_mode", "on"), ("archive_command", "sleep 1.5")]), &[])?;
    let _writer = Running::writer(
        &pair,
        &format!("select pg_logical_emit_message(true, 'x', 'x'), pg_sleep(0.6); {SWITCH}"),
    )?;
    Case::of_primary(&pair)?.close("archiver_slow")?.shows("while WAL is written at");
    set(&pair, &[("archive_command", "sleep 40")])?;
    assert!(Case::of_primary(&pair)?.close("archiver_hung")?.shows("sleep").culprit("pid").is_u64());
    pair.primary.stop(Shutdown::Immediate)
}

#[test]
fn a_late_checkpoint_is_named_and_so_is_a_slot_on_a_standby() -> Result<()> {
    let pair = small_pair(postgres(one(18))?.settings(SMALL), &[])?;
    pair.standby.sql("select pg_create_physical_replication_slot('cascade', true)")?;
    let checkpointer = pair.primary.pid_of("checkpointer")?;
    signal(checkpointer, Signal::STOP)?;
    for _ in 0..8 {
        fill(&pair, 1)?;
        pair.catch_up()?;
    }
    let case = Case::of_primary(&pair)?;
    case.await_with("checkpoint_late", |it| it["culprit"]["pid"] == checkpointer)?;
    run_commands(advice(&case.close("checkpoint_late")?.summary, "limit")[0])?;
    Case::open(&pair)?.await_with("slot_retains_wal", |it| it["culprit"]["slot"] == "cascade").map(drop)
}
