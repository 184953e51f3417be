//! `check` and `/check` hold only what is known to hold.

use std::fs;
use std::process::Command;

use anyhow::Result;
use rustix::process::Signal;
use xtask::cluster::{Link, Shutdown};
use xtask::process::wait_for;
use xtask::versions::one;
use xtask::watch::{Host, exchange};

use super::{check, named_pair, object, set};
use crate::support::{PROGRAM, Running, Trace, Traced, copy_of_program, filler, postgres, real};

const LIMITS: [&str; 3] = ["--max-behind=16MB", "--max-lag=1s", "--max-promotion=5s"];

#[test]
fn each_limit_holds_on_both_sides_until_replay_stops() -> Result<()> {
    let pair = named_pair(postgres(one(18))?, &[])?;
    for server in [&pair.primary, &pair.standby] {
        for limits in [&LIMITS[..], &[]] {
            let run = check(server, &[limits, &["--wait=1m"]].concat())?;
            assert!(run.status == Some(0) && run.stdout.lines().count() == 1, "{run:?}");
        }
    }
    let answer = object(&check(&pair.standby, &["--format=json"])?);
    assert!(answer["type"] == "check" && real(&answer["promotion_seconds"]) < 1.0, "{answer}");

    pair.queue(|| pair.primary.sql(&filler(20)))?;
    for (server, limit) in
        [(&pair.primary, 0), (&pair.primary, 1), (&pair.primary, 2), (&pair.standby, 0), (&pair.standby, 1)]
    {
        assert_eq!(check(server, &[LIMITS[limit]])?.status, Some(3));
    }
    assert_eq!(check(&pair.primary, &["--max-behind=30MB"])?.status, Some(0));
    let mut unprivileged = pair.command(&copy_of_program(&pair)?.to_string_lossy());
    let without_probes = Traced::of(unprivileged.args(["check", "-D"]).arg(pair.standby.data()))?;
    assert!(
        without_probes.status == Some(3) && without_probes.stdout.contains("(pause)"),
        "{without_probes:?}"
    );

    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| check(&pair.primary, &[LIMITS[0], "--wait=2m"]));
        std::thread::sleep(std::time::Duration::from_secs(4));
        assert!(!waiting.is_finished());
        pair.resume()?;
        assert_eq!(waiting.join().unwrap()?.status, Some(0));
        Ok(())
    })
}

#[test]
fn what_cannot_be_known_does_not_hold() -> Result<()> {
    let pair = named_pair(postgres(one(16))?, &[])?;
    let link = Link::new(&pair)?;
    let sender = pair.primary.sql("select pid from pg_stat_replication")?;
    set(&pair.standby, &[("primary_conninfo", &link.conninfo)])?;
    pair.primary.wait_until(&format!(
        "(select bool_and(pid <> {sender} and state = 'streaming') from pg_stat_replication)"
    ))?;
    drop(link);
    pair.primary.wait_until(
        "not exists (select from pg_stat_replication) or pg_logical_emit_message(true, 'x', 'x') is null",
    )?;
    for server in [&pair.standby, &pair.primary] {
        let run = check(server, &["--max-behind=1GB"])?;
        assert!(run.status == Some(3) && run.stdout.contains("is not known"), "{run:?}");
    }
    pair.standby.stop(Shutdown::Fast)?;
    let down = check(&pair.standby, &["--max-promotion=1h"])?;
    assert!(down.status == Some(3) && down.stdout.contains("(server_down)"), "{down:?}");
    Ok(())
}

#[test]
fn the_commands_that_a_promotion_runs_are_counted_or_named() -> Result<()> {
    let pair = named_pair(postgres(one(18))?, &[])?;
    let log = pair.standby.data().join("runs");
    let slow = ("restore_command", "echo %f >> runs; sleep 1; exit 1");
    set(&pair.standby, &[slow, ("recovery_end_command", "sleep 9")])?;
    let ending = check(&pair.standby, &["--max-promotion=1h"])?;
    assert!(ending.status == Some(3) && ending.stdout.contains("recovery_end_command"), "{ending:?}");
    assert!(ending.stderr.contains("run restore_command about 5 times"), "{ending:?}");

    set(&pair.standby, &[("recovery_end_command", "")])?;
    let trace = Trace::json(&pair, &["--probes=always"])?;
    trace.interval("the stream", |it| it["replay"]["restore_commands_ahead"] == 1)?;
    pair.primary.sql("select pg_terminate_backend(pid) from pg_stat_replication")?;
    let timed = trace.interval("a timed run", |it| {
        it["replay"]["restore_command_seconds"].is_number() && it["replay"]["restore_commands_ahead"] == 1
    })?;
    let runs =
        real(&timed["replay"]["promotion_seconds"]) / real(&timed["replay"]["restore_command_seconds"]);
    fs::remove_file(&log)?;
    pair.standby.sql("select pg_promote()")?;
    assert_eq!(runs.round() as usize, fs::read_to_string(log)?.lines().count());
    Ok(())
}

#[test]
fn a_copy_of_a_database_in_the_backlog_does_not_hold_until_it_is_replayed() -> Result<()> {
    let pair = named_pair(postgres(one(18))?, &[])?;
    pair.queue(|| pair.primary.script(&["create database copied strategy file_copy", &filler(2)]))?;
    let run = check(&pair.standby, &["--max-promotion=1h", "--wait=4s"])?;
    assert!(run.status == Some(3) && run.stdout.contains("copied a whole database"), "{run:?}");
    pair.resume()?;
    assert_eq!(check(&pair.standby, &["--max-promotion=1h", "--wait=1m"])?.status, Some(0));
    Ok(())
}

#[test]
fn a_promotion_that_would_shut_the_server_down_does_not_hold() -> Result<()> {
    let pair = postgres(one(18))?.start()?;
    pair.clone_standby(&[("recovery_target_name", "never")])?;
    let run = check(&pair.standby, &["--max-promotion=1h"])?;
    assert!(run.status == Some(3) && run.stdout.contains("a recovery target is set"), "{run:?}");
    pair.standby.sql("select pg_promote(false)")?;
    wait_for("the refusal", 60, || Ok(pair.standby.log().contains("before configured recovery target")))
}

#[test]
fn what_will_hurt_later_is_a_warning() -> Result<()> {
    let pair = named_pair(postgres(one(17))?, &[])?;
    set(&pair.primary, &[("synchronous_standby_names", "db2")])?;
    pair.primary.wait_until("(select sync_state = 'sync' from pg_stat_replication)")?;
    let lone = check(&pair.primary, &["--wait=1m"])?;
    assert!(lone.status == Some(0) && lone.stderr.contains("no other can take its place"), "{lone:?}");
    pair.standby.configure(&[("max_connections", "50")])?;
    assert!(check(&pair.standby, &[])?.stderr.contains("max_connections is 50"));
    Ok(())
}

#[test]
fn haproxy_with_the_example_drops_a_standby_that_lags_and_takes_it_back() -> Result<()> {
    let host = Host::new()?;
    let pair = postgres(one(18))?.start()?;
    host.clone_standby(&pair, &[])?;
    let mut watch = host.watch(&[PROGRAM], &[])?;
    let (example, socket) =
        (include_str!("../../../deploy/haproxy.cfg"), |port| pair.root().join(format!(".s.PGSQL.{port}")));
    let (settings, _) = example.split_once("server db2").unwrap();
    let settings = settings.replace("127.0.0.1:5433", &format!("{} mode 777", socket(5433).display()));
    let server = format!(
        "server db2 {} check addr 127.0.0.1 port {}\n",
        socket(pair.standby.port()).display(),
        watch.address.port()
    );
    fs::write(pair.root().join("haproxy.cfg"), settings + &server)?;
    let _proxy =
        Running::start(Command::new("/usr/sbin/haproxy").arg("-f").arg(pair.root().join("haproxy.cfg")))?;
    let await_status = |status: &str, passes: bool| {
        let asked = || exchange(watch.address, b"GET /check?max-behind=16MB HTTP/1.0\r\n\r\n");
        wait_for(status, 60, || Ok(asked()?.contains(status)))?;
        wait_for("HAProxy", 60, || {
            Ok(pair.standby.client("psql").args(["-p5433", "-cselect"]).output()?.status.success() == passes)
        })
    };
    await_status("200 OK", true)?;
    pair.queue(|| pair.primary.sql(&filler(20)))?;
    await_status("503 Service", false)?;
    pair.resume()?;
    await_status("200 OK", true)?;
    assert!(exchange(watch.address, b"GET /check?max-lag=soon HTTP/1.0\r\n\r\n")?.contains("400 Bad"));
    watch.stop(Signal::TERM)
}
