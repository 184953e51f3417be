//! Each printed command runs as it is, from root's shell, in the state for which it is printed.

use anyhow::Result;
use serde_json::Value;
use xtask::cluster::{Pair, Shutdown};
use xtask::process::wait_for;
use xtask::scenario::{self, Setup};
use xtask::versions::{self, USUAL};

use crate::hosts::fixture;
use crate::support::{BRISK, Trace, advice, postgres, run_commands};

/// The summary of a trace that has seen this limit for a while.
fn limited_by(pair: &Pair, limit: &str) -> Result<Value> {
    let trace = Trace::json(pair, &[BRISK, "--no-sql"])?;
    for _ in 0..3 {
        trace.interval(limit, |interval| interval["limited_by"] == limit)?;
    }
    let summary = trace.stop()?.summary();
    assert_eq!(summary["limited_by"], limit);
    Ok(summary)
}

#[test]
fn in_the_incident_the_file_comes_first_and_gives_a_before_and_an_after() -> Result<()> {
    let setup =
        Setup { scale: 5, iops: Some(300), standby: &[("shared_buffers", "4MB")], ..Setup::default() };
    let (pair, _) = scenario::named("update-5pct")?.queue(postgres(USUAL)?, &setup)?;
    // As an editor may leave it.
    let file = pair.standby.data().join("postgresql.auto.conf");
    std::fs::write(&file, std::fs::read_to_string(&file)?.trim_end())?;
    let flags = [BRISK, "--no-sql"];
    let (json, text, first) =
        (Trace::json(&pair, &flags)?, Trace::text(&pair, &flags)?, Trace::json(&pair, &flags)?);
    pair.resume()?;
    text.line("the warning", |line| line.contains("prefetch looks harmful"))?;
    first.interval("the wait", |interval| interval["limited_by"] == "disk")?;
    let summary = first.stop()?.summary();
    assert_eq!(summary["hurts_now"], true);
    let (primary, fixes) = (advice(&summary, "primary")[0], advice(&summary, "fix"));
    assert!(primary["text"].as_str().unwrap().contains("ANY 1"));
    assert!(pair.primary.sql(primary["commands"][0].as_str().unwrap())?.ends_with("|async"));
    assert!(!fixes[0].to_string().contains("psql"), "{}", fixes[0]);
    run_commands(fixes[0])?;
    text.line("the change", |line| line.contains("recovery_prefetch changed: try -> off"))?;
    json.interval("the end of the backlog", |interval| interval["replay"]["trend"] == "caught_up")?;
    text.line("the end of the backlog", |line| {
        line.starts_with(">>") && (line.contains("caught up") || line.contains("cleared its backlog"))
    })?;
    let (summary, text) = (json.finish()?.summary(), text.stop()?.stdout);
    let (before, after) = (&summary["phases"][0], &summary["phases"][1]);
    assert_eq!([&before["verdict"], &after["verdict"], &summary["verdict"]], ["harmful", "off", "harmful"]);
    assert_eq!((&after["fadvise"]["total"], &before["fadvise"]), (&0.into(), &summary["fadvise"]));
    assert!(text.contains("AFTER recovery_prefetch=off") && text.contains("BEFORE ("), "{text}");

    pair.standby.limit_read_iops(None)?;
    pair.standby.script(&["alter system reset recovery_prefetch", "select pg_reload_conf()"])?;
    pair.standby.wait_until("current_setting('recovery_prefetch') = 'try'")?;
    run_commands(fixes[1])?;
    pair.standby.wait_until("current_setting('recovery_prefetch') = 'off'")
}

#[test]
fn a_standby_that_takes_no_logins_is_offered_no_sql() -> Result<()> {
    let pair = fixture::primary(postgres(versions::one(15))?)?;
    pair.clone_standby(&[("hot_standby", "off")])?;
    pair.standby.walreceiver_pid()?;
    fixture::evict(&pair)?;
    let (trace, later) = (Trace::json(&pair, &[BRISK])?, Trace::json(&pair, &[BRISK])?);
    fixture::delete(&pair.primary)?;
    trace.interval("harm", |interval| interval["verdict"] == "harmful")?;
    let summary = trace.stop()?.summary();
    assert_eq!(advice(&summary, "fix").len(), 1);
    run_commands(advice(&summary, "fix")[0])?;
    later.interval("the change", |interval| interval["verdict"] == "off").map(drop)
}

#[test]
fn a_pause_over_a_setting_is_ended_by_raising_it() -> Result<()> {
    for major in versions::each(versions::ALL) {
        let pair = postgres(major)?.start()?;
        pair.clone_standby(&[("wal_retrieve_retry_interval", "100ms")])?;
        pair.primary.stop(Shutdown::Fast)?;
        pair.primary.configure(&[("max_connections", "150"), ("max_prepared_transactions", "3")])?;
        pair.primary.start()?;
        pair.wait_for_event("RecoveryPause")?;
        let summary = limited_by(&pair, "pause")?;
        let remedy = advice(&summary, "limit")[0];
        assert!(remedy["text"].as_str().unwrap().contains("max_connections is 100 here and 150"), "{remedy}");
        assert!(!summary.to_string().contains("pg_wal_replay_resume"));
        run_commands(remedy)?;
        assert_eq!(pair.standby.sql("select pg_is_in_recovery()")?, "t");
        pair.standby.stop(Shutdown::Fast)?;
        pair.standby.start()?;
        pair.catch_up()?;
    }
    Ok(())
}

#[test]
fn nothing_is_printed_that_promotes_and_recovery_end_command_has_its_own_name() -> Result<()> {
    for major in versions::each([*versions::ALL.start(), 16, *versions::ALL.end()]) {
        let pair = postgres(major)?.start()?;
        let command = "while [ ! -e ../go ]; do sleep 0.05; done";
        pair.clone_standby(&[
            ("recovery_target_name", "here"),
            ("recovery_end_command", command),
            ("restore_command", "false"),
        ])?;
        pair.primary.sql("select pg_create_restore_point('here')")?;
        pair.flush()?;
        pair.wait_for_event("RecoveryPause")?;
        let summary = limited_by(&pair, "pause")?;
        let remedy = advice(&summary, "limit")[0];
        assert!(
            remedy["text"].as_str().unwrap().contains("promotes") && remedy["commands"][0].is_null(),
            "{remedy}"
        );

        pair.resume()?;
        wait_for("the end of redo", 60, || Ok(pair.standby.log().contains("selected new timeline")))?;
        let trace = Trace::json(&pair, &[BRISK, "--no-sql"])?;
        let summary = limited_by(&pair, "recovery_end_command")?;
        assert!(advice(&summary, "primary").is_empty());
        std::fs::write(pair.root().join("go"), "")?;
        let ended = trace.wait()?.summary();
        assert_eq!(ended["end_reason"], "target_exit");
        assert!(advice(&ended, "limit").is_empty(), "{}", ended["advice"]);
    }
    Ok(())
}

#[test]
fn no_command_is_printed_that_the_command_line_overrides() -> Result<()> {
    let pair = fixture::primary(postgres(versions::one(16))?)?;
    pair.base_backup(&[])?;
    pair.standby.configure(&[("wal_retrieve_retry_interval", "100ms"), ("unix_socket_directories", "..")])?;
    pair.standby.start_under(&[
        "sh",
        "-c",
        r#"exec "$@" --max-connections=100 -c recovery_prefetch=on"#,
        "sh",
    ])?;
    pair.catch_up()?;
    fixture::evict(&pair)?;
    let trace = Trace::json(&pair, &[BRISK])?;
    fixture::delete(&pair.primary)?;
    trace.interval("harm", |interval| interval["verdict"] == "harmful")?;
    let summary = trace.stop()?.summary();
    // Both ways work, also with a socket whose folder is relative.
    assert_eq!(advice(&summary, "fix").into_iter().map(run_commands).collect::<Result<Vec<_>>>()?.len(), 2);
    Trace::json(&pair, &[BRISK])?.interval("the change", |interval| interval["verdict"] == "off")?;

    pair.primary.stop(Shutdown::Fast)?;
    pair.primary.configure(&[("max_connections", "150")])?;
    pair.primary.start()?;
    pair.wait_for_event("RecoveryPause")?;
    let summary = limited_by(&pair, "pause")?;
    let remedy = advice(&summary, "limit")[0];
    assert!(
        remedy["text"].as_str().unwrap().contains("command line") && remedy["commands"][0].is_null(),
        "{remedy}"
    );
    Ok(())
}
