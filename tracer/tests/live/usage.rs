//! The command line, as people and programs use it.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Result;
use rustix::process::Signal;
use xtask::scenario::{self, Setup};
use xtask::versions::{NEWEST, USUAL, one};

use crate::support::{
    PROGRAM, Trace, Traced, copy_of_program, idle_pair, postgres, program, real, signal, whole,
};

#[track_caller]
fn assert_refused(command: &mut Command, words: &str) {
    let run = Traced::of(command).unwrap();
    assert!(run.status == Some(1) && run.stdout.is_empty() && run.stderr.contains(words), "{run:?}");
}

#[test]
fn what_cannot_be_traced_gets_one_message_with_the_remedy() -> Result<()> {
    let pair = idle_pair(USUAL)?;
    let pid = |pid: u32| format!("--pid={pid}");
    assert_refused(program().arg(pid(i32::MAX as u32)), "no process");
    assert_refused(program().arg(pid(std::process::id())), "not part of a running PostgreSQL");
    let copy = copy_of_program(&pair)?;
    let owner = std::os::unix::fs::MetadataExt::uid(&pair.root().metadata()?);
    assert_refused(Command::new(copy).uid(owner).arg(pid(pair.standby.startup_pid()?)), "sudo");
    Ok(())
}

#[test]
fn a_server_is_found_by_any_of_its_processes_and_by_its_directory() -> Result<()> {
    let pair = idle_pair(one(15))?;
    let pids = [pair.standby.postmaster_pid()?, pair.standby.pid_of("checkpointer")?];
    for target in pids
        .map(|pid| format!("--pid={pid}"))
        .into_iter()
        .chain([format!("-D{}", pair.standby.data().display())])
    {
        let summary = Traced::of(program().args([&target, "--duration=100ms", "--format=json"]))?.summary();
        assert_eq!(summary["server"]["pid"], pair.standby.startup_pid()?);
    }
    Ok(())
}

#[test]
fn each_way_to_end_gives_the_summary_and_status_0() -> Result<()> {
    let pair = idle_pair(USUAL)?;
    for sent in [Signal::INT, Signal::TERM, Signal::HUP] {
        let trace = Trace::json(&pair, &[])?;
        signal(trace.pid(), sent)?;
        let traced = trace.wait()?;
        assert_eq!((traced.status, &traced.summary()["end_reason"]), (Some(0), &"signal".into()));
    }
    let traced = Trace::json(&pair, &["--duration=1s", "--interval=200ms", "--fail-on=harmful"])?.wait()?;
    let (summary, intervals) = (traced.summary(), traced.objects("interval"));
    assert_eq!((traced.status, &summary["end_reason"]), (Some(0), &"duration".into()));
    let seconds: f64 = intervals.iter().map(|interval| real(&interval["seconds"])).sum();
    assert!(intervals.len() > 1 && (seconds - real(&summary["seconds"])).abs() < 1e-6);
    Ok(())
}

#[test]
fn it_behaves_in_a_pipe_and_at_a_terminal() -> Result<()> {
    let pair = idle_pair(USUAL)?;
    let trace = format!("'{PROGRAM}' --no-sql --interval=100ms --pid={}", pair.standby.startup_pid()?);
    let bash = |script: String| {
        Traced::of(Command::new("bash").args(["-o", "pipefail", "-c", &script]).env("TERM", "xterm"))
    };
    let head = bash(format!("{trace} | head -n 1"))?;
    assert!(
        head.status == Some(0) && head.stdout.starts_with("standby") && head.stderr.lines().count() == 1,
        "{head:?}"
    );
    let full = bash(format!("{trace} > /dev/full"))?;
    assert!(full.status == Some(1) && full.stderr.contains("No space left"), "{full:?}");
    for (script, coloured) in [
        (format!("{trace} --duration=200ms"), false),
        (format!("NO_COLOR= script -qec \"{trace} --duration=200ms\" /dev/null"), true),
        (format!("NO_COLOR=1 script -qec \"{trace} --duration=200ms\" /dev/null"), false),
    ] {
        let run = bash(script)?;
        assert!(
            run.status == Some(0)
                && run.stdout.contains("standby")
                && run.stdout.contains('\x1b') == coloured,
            "{run:?}"
        );
    }
    Ok(())
}

#[test]
fn a_harmful_run_prints_each_call_and_fails_on_request() -> Result<()> {
    let (pair, backlog) = scenario::named("update-5pct")?
        .queue(postgres(one(NEWEST))?, &Setup { scale: 1, ..Setup::default() })?;
    let json = Trace::json(&pair, &["--events", "--fail-on=harmful"])?;
    let text = Trace::text(&pair, &["--events"])?;
    let calls = pair.replay(&backlog)?.counters.prefetch;
    signal(json.pid(), Signal::INT)?;
    let (json, text) = (json.wait()?, text.stop()?.stdout);
    assert_eq!(json.status, Some(3));
    let (events, summary) = (json.objects("event"), json.summary());
    let named = |name: &str| events.iter().filter(|event| event["syscall"] == name).count() as u64;
    assert_eq!(
        [named("fadvise64"), named("pread64")],
        [calls, summary["pread"].as_object().unwrap().values().map(whole).sum()]
    );
    let wasted =
        json.objects("interval").iter().map(|interval| whole(&interval["disk"]["wasted_reads"])).sum::<u64>();
    assert!(calls > 1000 && wasted > 1000, "{calls} calls wasted {wasted} reads");
    assert_eq!(summary["disk"]["wasted_reads"], wasted);
    assert_eq!(text.lines().filter(|line| line.contains(" fadvise64 base/")).count() as u64, calls);
    let after_the_calls = text.rsplit(" fadvise64 base/").next().unwrap();
    assert!(after_the_calls.contains("recovery_prefetch=off"), "{after_the_calls}");
    Ok(())
}
