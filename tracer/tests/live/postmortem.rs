//! Recordings, and reports on them and on logs.

mod jobs;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use rustix::process::Signal;
use serde_json::Value;
use xtask::cluster::Pair;
use xtask::oracle;
use xtask::scenario::{self, Scenario, Setup};
use xtask::versions::{self, NEWEST, USUAL, one};

use crate::support::{
    BRISK, PROGRAM, Trace, Traced, copy_of_program, postgres, program, real, report, signal, unpacked, whole,
};

const SMALL: Setup = Setup { scale: 2, prefetch: true, iops: None, cold: true, standby: &[] };
const ROW_MARKER: &str = "RowDataMarker";
const PASSWORD_MARKER: &str = "PasswordMarker";

/// Rows that must not show anywhere, in a table whose name must stay text.
const HOSTILE: Scenario = Scenario {
    name: "hostile",
    about: "update a table with a hostile name",
    settings: &[],
    load: |pair, _| {
        pair.primary.sql(&format!(
            "create table \"<b>'\"\"|`\x1b[2J\" as select n, repeat('{ROW_MARKER}', 9) from generate_series(1, 50000) n"
        ))
    },
    workload: |pair, _| pair.primary.sql("update \"<b>'\"\"|`\x1b[2J\" set n = 0 where n % 20 = 0"),
};

fn record(pair: &Pair) -> String {
    format!("--record={}", pair.root().join("trace").display())
}

fn json(path: &Path, arguments: &[&str]) -> Result<Value> {
    Ok(report(path, &[&["--format=json"], arguments].concat())?.summary())
}

#[test]
fn a_recording_is_small_and_gives_anyone_the_live_summary() -> Result<()> {
    let (pair, backlog) = scenario::named("update-5pct")?.queue(postgres(USUAL)?, &Setup::default())?;
    let (path, owner) = (pair.root().join("trace"), pair.root().metadata()?);
    let sudo = [("SUDO_UID", owner.uid().to_string()), ("SUDO_GID", owner.gid().to_string())];
    let trace = Trace::start(
        program().envs(sudo).args(["--format=json", &record(&pair), "-D"]).arg(pair.standby.data()),
    )?;
    pair.replay(&backlog)?;
    let live = trace.finish()?;
    let (summary, file) = (live.summary(), path.metadata()?);
    assert_eq!((file.mode() & 0o777, file.uid()), (0o600, owner.uid()));
    let calls = whole(&summary["fadvise"]["total"])
        + summary["pread"].as_object().unwrap().values().map(whole).sum::<u64>();
    assert!(file.len() <= 16 * calls, "{} bytes for {calls} calls", file.len());

    let (copy, before) = (copy_of_program(&pair)?, fs::read(&path)?);
    let mut as_owner = Command::new(copy);
    std::os::unix::process::CommandExt::uid(&mut as_owner, owner.uid());
    let reported = Traced::of(as_owner.args(["report", "--format=json"]).arg(&path))?;
    assert_eq!(reported.stdout.trim_end(), live.stdout.lines().last().unwrap());

    let again = Traced::of(program().args([&record(&pair), "-D"]).arg(pair.standby.data()))?;
    let over = report(&path, &["-o", path.to_str().unwrap()])?;
    assert_eq!((again.status, over.status, fs::read(&path)? == before), (Some(1), Some(1), true));
    Ok(())
}

#[test]
fn no_row_and_no_password_is_kept_and_a_hostile_name_stays_text() -> Result<()> {
    let (pair, backlog) = HOSTILE.queue(postgres(one(NEWEST))?, &SMALL)?;
    let dsn = format!("--dsn={} password={PASSWORD_MARKER}", pair.standby.dsn());
    let trace = Trace::json(&pair, &[&record(&pair), &dsn, "--events"])?;
    pair.replay(&backlog)?;
    let (live, path) = (trace.settle()?, pair.root().join("trace"));
    assert_eq!(live.summary()["relations"][0]["name"], "public.<b>'\"|`\x1b[2J");

    let (unpacked, mut texts) = (unpacked(&fs::read(&path)?)?, vec![live.stdout, live.stderr]);
    assert!(unpacked.contains("<b>'"), "the chunks were not unpacked");
    assert!(!unpacked.contains(ROW_MARKER) && !unpacked.contains(PASSWORD_MARKER));
    for format in ["text", "markdown", "html"] {
        texts.push(report(&path, &["--format", format])?.stdout);
    }
    assert!(texts[2].contains(r#"public.<b>'"|`\x1b[2J"#) && texts[4].contains("public.&lt;b&gt;"));
    for text in texts {
        assert!(![ROW_MARKER, PASSWORD_MARKER, "\x1b"].iter().any(|marker| text.contains(marker)));
    }
    Ok(())
}

#[test]
fn a_killed_tracer_leaves_all_but_the_last_two_seconds() -> Result<()> {
    let (pair, backlog) = scenario::named("update-5pct")?.queue(postgres(one(17))?, &SMALL)?;
    let trace = Trace::json(&pair, &[&record(&pair)])?;
    let calls = pair.replay(&backlog)?.counters.prefetch;
    for _ in 0..3 {
        trace.interval("another second", |_| true)?;
    }
    signal(trace.pid(), Signal::KILL)?;
    let traced: f64 =
        trace.wait()?.objects("interval").iter().map(|interval| real(&interval["seconds"])).sum();
    let summary = json(&pair.root().join("trace"), &[])?;
    assert_eq!(
        (&summary["fadvise"]["total"], &summary["end_reason"]),
        (&calls.into(), &"end_of_input".into())
    );
    assert!(calls > 1000 && real(&summary["seconds"]) >= traced - 2.0);
    assert!(summary["missing"].as_array().unwrap().iter().any(|missing| missing["what"] == "input"));
    Ok(())
}

#[test]
fn a_full_disk_ends_the_recording_and_not_the_trace() -> Result<()> {
    let (pair, backlog) = scenario::named("update-5pct")?.queue(postgres(one(16))?, &SMALL)?;
    let folder = tempfile::tempdir()?;
    let script = r#"mount -t tmpfs -o size=8k tmpfs "$1" && exec "$0" --format=json --no-sql --record "$1/trace" -D "$2""#;
    let mut contained = Command::new("unshare");
    let trace = Trace::start(
        contained.args(["--mount", "sh", "-c", script, PROGRAM]).args([folder.path(), pair.standby.data()]),
    )?;
    let calls = pair.replay(&backlog)?.counters.prefetch;
    let traced = trace.settle()?;
    assert!(calls > 1000);
    assert_eq!(traced.summary()["fadvise"]["total"], calls);
    assert_eq!(
        traced.stderr.lines().filter(|line| line.starts_with("warning")).count(),
        1,
        "{}",
        traced.stderr
    );
    Ok(())
}

#[test]
fn an_strace_log_with_its_wal_gives_the_classes_of_a_live_trace() -> Result<()> {
    let busy = Setup { standby: &[("shared_buffers", "1MB")], ..SMALL };
    let cases = [("random", USUAL, busy), ("update-5pct", 15, SMALL), ("update-5pct-no-fpw", NEWEST, SMALL)];
    for (name, major, setup) in cases.into_iter().take(if versions::is_full() { cases.len() } else { 1 }) {
        let (pair, backlog) = scenario::named(name)?.queue(postgres(major)?, &setup)?;
        let trace = Trace::json(&pair, &["--no-sql", BRISK])?;
        oracle::replay(&pair, &backlog)?;
        let (live, log) = (trace.finish()?.summary(), pair.root().join("strace.txt"));
        let with_wal = json(&log, &["--wal-dir", pair.primary.data().join("pg_wal").to_str().unwrap()])?;
        let (without, total) = (json(&log, &[])?, whole(&live["fadvise"]["total"]));
        assert!(total > 100, "{name}: only {total} calls");
        for (class, count) in live["fadvise"].as_object().unwrap() {
            assert!(
                whole(&with_wal["fadvise"][class]).abs_diff(whole(count)) <= total / 200,
                "{name}: {} live, and {}",
                live["fadvise"],
                with_wal["fadvise"]
            );
        }
        assert_eq!([&without["fadvise"]["total"], &without["fadvise"]["fpi_covered"]], [total, 0]);
        assert!(whole(&without["fadvise"]["used"]).abs_diff(whole(&live["fadvise"]["used"])) <= total / 100);
        for summary in [with_wal, without] {
            assert!(summary["disk"].as_object().unwrap().values().all(Value::is_null));
            assert_eq!(summary["verdict"], "inconclusive");
        }
    }
    Ok(())
}
