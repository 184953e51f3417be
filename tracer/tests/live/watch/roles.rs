//! `watch` follows one server through its changes of role, under one label.

use std::fs;

use anyhow::Result;
use rustix::process::Signal;
use xtask::cluster::Shutdown;
use xtask::process::wait_for;
use xtask::watch::{Host, Watch};

use super::{idle_on, label};
use crate::support::{PROGRAM, Traced, program, signal};

#[test]
fn a_promotion_a_crash_and_a_return_as_a_standby_are_followed() -> Result<()> {
    let host = Host::new()?;
    let pair = idle_on(&host)?;
    let (server, folder) = (&pair.standby, pair.root().join("recordings"));
    let mut watch = host.watch(&[PROGRAM], &[&format!("--record-dir={}", folder.display())])?;
    let changes = |watch: &Watch| watch.said(&format!("{} was ", server.data().display()));
    let await_cause = |watch: &Watch, cause: &str| {
        let series = format!(r#"cause="{cause}""#);
        watch.until(cause, |it| it.sum("cause", &series) == Some(1.0) && it.sum("attached", "") == Some(1.0))
    };
    watch.await_attaches(1)?;

    server.sql("select pg_promote()")?;
    watch.await_attaches(2)?;
    await_cause(&watch, "none")?;
    assert_eq!((watch.links()?, watch.said("waiting for /").len()), (0, 0));

    signal(server.pid_of("checkpointer")?, Signal::KILL)?;
    wait_for("the primary's return", 60, || {
        Ok(watch.said("tracing").iter().filter(|it| it.contains("primary")).count() == 2)
    })?;
    server.configure(&[("synchronous_standby_names", "absent")])?;
    server.reload()?;
    await_cause(&watch, "no_sync_standby")?;

    server.stop(Shutdown::Fast)?;
    watch.until("a server that is gone", |it| it.sum("attached", "") == Some(0.0))?;
    fs::write(server.data().join("standby.signal"), "")?;
    host.start_standby(&pair)?;
    wait_for("the standby", 60, || {
        Ok(changes(&watch).last().is_some_and(|it| it.ends_with("now a standby")))
    })?;
    let scrape = watch.until("its figures", |it| it.sum("walreceiver_up", &label(&pair)).is_some())?;
    assert_eq!(scrape.text.matches("fadvise_trace_attached{").count(), 1);
    watch.stop(Signal::TERM)?;

    // A crash recovery may be too short to be traced.
    let mut lines = changes(&watch);
    lines.retain(|line| !line.contains("crash recovery"));
    let roles = Vec::from_iter(lines.iter().filter_map(|line| Some(line.split_once(" was ")?.1)));
    assert_eq!(roles, ["a standby, and is now a primary", "a primary, and is now a standby"]);
    assert_eq!((watch.said("warning").len(), watch.said("detached").len()), (0, 1), "{:?}", watch.said(""));
    let report = Traced::of(program().args(["report", "--format=json"]).arg(&folder))?;
    assert!(report.status == Some(0) && report.stdout.contains("no_sync_standby"), "{report:?}");
    Ok(())
}

#[test]
fn a_primary_that_runs_already_is_found_and_gets_no_probe() -> Result<()> {
    let host = Host::new()?;
    let pair = idle_on(&host)?;
    pair.standby.sql("select pg_promote()")?;
    let mut watch = host.watch(&[PROGRAM], &[])?;
    watch.until("a diagnosis", |it| it.sum("cause", r#"cause="none""#) == Some(1.0))?;
    assert_eq!((watch.links()?, watch.said("tracing").len()), (0, 1));
    watch.stop(Signal::TERM)
}
