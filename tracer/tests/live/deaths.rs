//! How the startup process ends, and what follows a server that fails or is down. The recording is the witness.

use std::fs::{self, File};
use std::ops::ControlFlow::Continue;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use evidence::{EndReason, Ending, Exit, Fact, Killed, Lsn, Observation, Pid, Role, Speaker, Start};
use pg::control::{IN_PRODUCTION, SHUT_DOWN_IN_RECOVERY};
use rustix::process::Signal;
use xtask::cluster::{Pair, Shutdown};
use xtask::process::wait_for;
use xtask::versions::{USUAL, one};
use xtask::watch::Host;

use crate::support::{BRISK, PROGRAM, Trace, Traced, idle_pair, postgres, program, signal};

const MODES: [&str; 2] = ["--probes=always", "--probes=never"];

/// One trace of a recording.
struct Life {
    start: Start,
    facts: Vec<Fact>,
}

impl Life {
    /// It must come last, just before the end.
    fn exit(&self) -> Option<&Exit> {
        let mut facts = self
            .facts
            .iter()
            .rev()
            .filter(|it| !matches!(it, Fact::Name(_) | Fact::Missing { .. } | Fact::Bookmark(_)));
        match (facts.next()?, facts.next()?) {
            (Fact::End { reason: EndReason::TargetExit, .. }, Fact::Exit(exit)) => Some(exit),
            _ => None,
        }
    }

    fn ending(&self) -> Option<Ending> {
        self.exit()?.ending
    }

    fn failed_with(&self, words: &str) -> bool {
        let says = |fact: &Fact| matches!(fact, Fact::Message(it) if it.failure && it.speaker == Speaker::Startup && it.text.contains(words));
        self.ending() == Some(Ending::Failed)
            && self.start.server.pid.is_some()
            && self.facts.iter().any(says)
    }

    fn down_states(&self) -> Vec<u32> {
        let state = |fact: &Fact| if let Fact::Tick(tick) = fact { tick.sample.as_ref()?.down } else { None };
        self.facts.iter().filter_map(state).map(|control| control.state).collect()
    }
}

/// Those that have reached the file so far.
fn lives(path: &Path) -> Vec<Life> {
    let mut lives = Vec::new();
    let mut each = |observation: &Observation| {
        match observation {
            Observation::Fact(fact) if let Fact::Start(start) = &**fact => {
                lives.push(Life { start: start.clone(), facts: Vec::new() });
            }
            Observation::Fact(fact) => lives.last_mut().unwrap().facts.push((**fact).clone()),
            _ => {}
        }
        Continue(())
    };
    let _ = File::open(path).map(|file| evidence::recording::reader::read(file, None, &mut each));
    lives
}

fn recording(pair: &Pair) -> PathBuf {
    pair.root().join("deaths.fadvise")
}

fn record(pair: &Pair) -> String {
    let _ = fs::remove_file(recording(pair));
    format!("--record={}", recording(pair).display())
}

fn by_directory(pair: &Pair, arguments: &[&str]) -> Result<Trace> {
    let trace = Trace::start(
        program().arg("-D").arg(pair.standby.data()).args([BRISK, &record(pair)]).args(arguments),
    )?;
    wait_for("the recording", 20, || Ok(!lives(&recording(pair)).is_empty())).map(|()| trace)
}

/// Traces by pid until `end` has had its effect.
fn exit_after(pair: &Pair, mode: &str, end: impl FnOnce() -> Result<()>) -> Result<Exit> {
    let trace = Trace::json(pair, &[mode, BRISK, &record(pair)])?;
    trace.interval("a walreceiver", |it| it["walreceiver"] == "streaming")?;
    end()?;
    assert_eq!(trace.wait()?.status, Some(0));
    let lives = lives(&recording(pair));
    assert_eq!(lives.len(), 1);
    lives[0].exit().cloned().context("no exit")
}

/// Leaves a standby down whose redo fails at each start, for want of a folder.
fn break_replay(pair: &Pair) -> Result<()> {
    pair.standby.stop(Shutdown::Fast)?;
    let folder = pair.folder("fast_disk")?;
    pair.primary.script(&[
        &format!("create tablespace fast location '{}'", folder.display()),
        "drop tablespace fast",
    ])?;
    Ok(fs::remove_dir(&folder)?)
}

/// Starts such a standby, and waits until it has given up.
fn fail_once(pair: &Pair, start: impl FnOnce() -> Result<()>) -> Result<()> {
    let failures = || pair.standby.log().matches("fast_disk\" does not exist").count();
    let before = failures();
    let _ = start();
    wait_for("the failure", 60, || Ok(failures() > before && pair.standby.postmaster_pid().is_err()))?;
    pair.standby.stop(Shutdown::Immediate)
}

fn await_failures(path: impl Fn() -> PathBuf, count: usize) -> Result<()> {
    let heard =
        || lives(&path()).iter().filter(|life| life.failed_with("fast_disk\" does not exist")).count();
    let seen = || {
        Vec::from_iter(lives(&path()).iter().map(|it| {
            (it.start.server.pid, it.ending(), it.facts.iter().any(|it| matches!(it, Fact::Message(_))))
        }))
    };
    wait_for("the error in the recording", 20, || Ok(heard() == count))
        .with_context(|| format!("{count}: {:?}", seen()))
}

#[test]
fn a_shutdown_and_a_promotion_are_told_apart() -> Result<()> {
    for mode in MODES {
        let pair = idle_pair(one(14))?;
        for shutdown in [Shutdown::Fast, Shutdown::Immediate] {
            let exit = exit_after(&pair, mode, || pair.standby.stop(shutdown))?;
            assert_eq!((exit.ending, exit.killed), (Some(Ending::ShutDown), None), "{mode}");
            assert!(exit.control.is_some_and(|it| it.timeline == 1 && it.redo > Lsn(0)));
            pair.standby.start()?;
        }
        let exit = exit_after(&pair, mode, || pair.standby.sql("select pg_promote()").map(drop))?;
        assert_eq!(
            (exit.ending, exit.control.map(|it| it.state)),
            (Some(Ending::Promoted), Some(IN_PRODUCTION))
        );
    }
    Ok(())
}

#[test]
fn the_process_that_was_killed_is_named() -> Result<()> {
    let pair = idle_pair(one(16))?;
    let roles = [Role::Startup, Role::Walreceiver, Role::Checkpointer, Role::Postmaster].map(Some);
    let cases = MODES.into_iter().flat_map(|mode| roles.map(|role| (mode, role))).chain([(MODES[0], None)]);
    for (mode, role) in cases {
        pair.standby.wait_until("exists (select from pg_stat_wal_receiver)")?;
        let mut session = pair.standby.session()?;
        let pid = match role {
            Some(Role::Postmaster) => pair.standby.postmaster_pid()?,
            Some(role) => pair.standby.pid_of(&format!("{role:?}").to_lowercase())?,
            None => session.sql("select pg_backend_pid()")?.parse()?,
        };
        let exit = exit_after(&pair, mode, || signal(pid, Signal::KILL))?;
        assert_eq!(exit.ending, Some(Ending::Failed), "{mode} {role:?}");
        // Before Linux 6.15, only the probes can tell for sure, and only of the postmaster's children.
        if keeps_exit_status() || mode == MODES[0] && role != Some(Role::Postmaster) {
            assert_eq!(exit.killed, Some(Killed { role, pid: Pid(pid), signal: 9 }), "{mode}");
        }
        drop(session);
        let _ = pair.standby.stop(Shutdown::Immediate);
        // A postmaster that nobody has reaped still seems to hold it.
        let _ = fs::remove_file(pair.root().join(format!(".s.PGSQL.{}.lock", pair.standby.port())));
        pair.standby.start()?;
    }
    Ok(())
}

fn keeps_exit_status() -> bool {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    Vec::from_iter(release.split(['.', '-']).map_while(|number| number.parse::<u32>().ok())) >= vec![6, 15]
}

#[test]
fn a_recovery_target_that_shuts_down_is_no_failure() -> Result<()> {
    let pair = postgres(USUAL)?.start()?;
    pair.clone_standby(&[("recovery_target_name", "here"), ("recovery_target_action", "shutdown")])?;
    let trace = by_directory(&pair, &[])?;
    pair.primary.script(&["select pg_create_restore_point('here')", "create table t ()"])?;
    trace.wait()?;
    assert_eq!(Vec::from_iter(lives(&recording(&pair)).iter().map(Life::ending)), [Some(Ending::ShutDown)]);
    Ok(())
}

#[test]
fn each_failed_start_is_heard_until_one_lasts() -> Result<()> {
    for mode in ["--probes=always", "--probes=auto"] {
        let pair = idle_pair(one(15))?;
        break_replay(&pair)?;
        let trace = by_directory(&pair, &[mode])?;
        for round in 1..=4 {
            fail_once(&pair, || pair.standby.spawn())?;
            await_failures(|| recording(&pair), round)?;
        }
        pair.folder("fast_disk")?;
        pair.standby.start()?;
        trace.line("the header", |line| line.contains("startup pid"))?;
        pair.standby.stop(Shutdown::Fast)?;
        let (traced, lives) = (trace.wait()?, lives(&recording(&pair)));
        assert_eq!((traced.status, lives.len()), (Some(0), 10), "{traced:?}");
        assert_eq!(lives[9].ending(), Some(Ending::ShutDown));
        assert_eq!(lives[0].down_states()[0], SHUT_DOWN_IN_RECOVERY);
        let (down, up) = (&lives[0].start.server, &lives[9].start.server);
        assert_eq!((down.pid, &down.label, down.major), (None, &up.label, up.major));
        assert_eq!((down.system_identifier, down.sizes), (up.system_identifier, up.sizes));
        assert!(lives.is_sorted_by_key(|life| life.start.at));
    }
    Ok(())
}

#[test]
fn without_probes_a_failed_start_is_still_told() -> Result<()> {
    let pair = idle_pair(USUAL)?;
    break_replay(&pair)?;
    let trace = by_directory(&pair, &["--probes=never"])?;
    for round in 1..=3 {
        fail_once(&pair, || pair.standby.spawn())?;
        let failures =
            || lives(&recording(&pair)).iter().filter(|it| it.ending() == Some(Ending::Failed)).count();
        wait_for("the failure", 20, || Ok(failures() == round))?;
    }
    trace.stop().map(drop)
}

#[test]
fn a_start_in_a_new_pid_namespace_is_heard() -> Result<()> {
    let pair = idle_pair(USUAL)?;
    break_replay(&pair)?;
    let trace = by_directory(&pair, &[])?;
    for round in 1..=2 {
        fail_once(&pair, || pair.standby.start_under(&["unshare", "--pid", "--fork", "--mount-proc"]))?;
        await_failures(|| recording(&pair), round)?;
    }
    trace.stop().map(drop)
}

#[test]
fn a_restart_after_a_crash_is_followed() -> Result<()> {
    let pair = idle_pair(one(17))?;
    let trace = by_directory(&pair, &["--format=json"])?;
    let (first, checkpointer) = (pair.standby.startup_pid()?, pair.standby.pid_of("checkpointer")?);
    signal(checkpointer, Signal::KILL)?;
    wait_for("the next trace", 60, || Ok(lives(&recording(&pair)).len() == 3))?;
    trace.interval("a walreceiver", |it| it["walreceiver"] == "streaming")?;
    let (second, traced) = (pair.standby.startup_pid()?, trace.stop()?);
    let lives = lives(&recording(&pair));
    let pids = Vec::from_iter(lives.iter().map(|life| life.start.server.pid));
    assert_eq!(pids, [Some(Pid(first)), None, Some(Pid(second))]);
    assert_eq!(lives[0].exit().and_then(|exit| exit.killed?.role), Some(Role::Checkpointer));
    assert_eq!(traced.objects("summary").len(), 1);
    Ok(())
}

#[test]
fn a_server_that_is_down_is_awaited_quietly() -> Result<()> {
    let pair = idle_pair(USUAL)?;
    let refused = Traced::of(program().args(["--duration=1s", "-D"]).arg(pair.root()))?;
    assert!(refused.status == Some(1) && refused.stderr.contains("not the data directory"), "{refused:?}");
    pair.standby.stop(Shutdown::Fast)?;
    let traced = by_directory(&pair, &["--duration=1s"])?.wait()?;
    assert!(traced.status == Some(0) && traced.stderr.contains("shut down in recovery"), "{traced:?}");
    assert_eq!(traced.stderr.lines().count(), 2);
    let [life] = &lives(&recording(&pair))[..] else { anyhow::bail!("not one trace") };
    assert!(
        life.down_states().len() > 1
            && matches!(life.facts.last(), Some(Fact::End { reason: EndReason::Duration, .. }))
    );

    fs::remove_file(pair.standby.data().join("standby.signal"))?;
    for mode in MODES {
        let trace = by_directory(&pair, &[mode])?;
        pair.standby.start()?;
        trace.wait()?;
        assert_eq!(lives(&recording(&pair)).last().and_then(Life::ending), Some(Ending::Promoted), "{mode}");
        pair.standby.stop(Shutdown::Fast)?;
    }
    Ok(())
}

#[test]
fn watch_hears_the_failed_starts_of_a_standby_that_it_has_seen() -> Result<()> {
    let (host, pair) = (Host::new()?, postgres(USUAL)?.start()?);
    host.clone_standby(&pair, &[])?;
    let folder = pair.root().join("recordings");
    let mut watch =
        host.watch(&[PROGRAM], &["--probes=auto", &format!("--record-dir={}", folder.display())])?;
    watch.await_attaches(1)?;
    break_replay(&pair)?;
    let file =
        || fs::read_dir(&folder).unwrap().flatten().map(|it| it.path()).max_by_key(|it| lives(it).len());
    let failures = || {
        lives(&file().unwrap())
            .into_iter()
            .filter(|it| it.ending() == Some(Ending::Failed))
            .collect::<Vec<_>>()
    };
    wait_for("the wait", 20, || Ok(!watch.said("waiting for /").is_empty()))?;
    for round in 1..=3 {
        fail_once(&pair, || host.start_standby(&pair))?;
        wait_for("the failure", 20, || Ok(failures().len() == round))
            .with_context(|| watch.said("").join("\n"))?;
    }
    // The probes may have been off when the first one began.
    assert!(failures()[1..].iter().all(|life| life.failed_with("does not exist")));
    let failing = watch.until("the cause", |it| it.sum("cause", r#"cause="replay_fails""#) == Some(1.0))?;
    assert_eq!(failing.sum("attached", ""), Some(0.0));
    pair.folder("fast_disk")?;
    host.start_standby(&pair)?;
    watch.until("figures", |it| {
        it.sum("attached", "") == Some(1.0) && it.sum("walreceiver_up", "") == Some(1.0)
    })?;
    watch.stop(Signal::TERM)?;
    assert_eq!((watch.said("warning").len(), watch.said("detached").len()), (0, 1), "{:?}", watch.said(""));
    Ok(())
}

#[test]
fn the_primary_is_asked_while_the_standby_looks_level() -> Result<()> {
    let pair = idle_pair(USUAL)?;
    let trace = by_directory(&pair, &["--dsn", &pair.primary.dsn()])?;
    let walsender = pair.primary.pid_of("walsender")?;
    signal(walsender, Signal::STOP)?;
    let known = pair.primary.sql("create table t ()").and_then(|_| {
        let end =
            Lsn::parse(&pair.primary.sql("select pg_current_wal_flush_lsn()")?).context("no position")?;
        let is_it = |fact: &&Fact| matches!(fact, Fact::PrimaryEnd { lsn, .. } if *lsn >= end);
        wait_for("two answers", 20, || {
            Ok(lives(&recording(&pair)).iter().flat_map(|life| &life.facts).filter(is_it).count() > 1)
        })
    });
    signal(walsender, Signal::CONT)?;
    known.and(trace.stop().map(drop))
}
