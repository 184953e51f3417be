//! Compares what is read of the WAL's way out of a server with what its own views say.

use std::fs;
use std::process::{Child, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result};
use evidence::{Archiver, Keeping, Lsn, Outflow, Pid, Quorum, Sender, Slot, Step};
use rustix::process::{Signal, kill_process};
use xtask::cluster::{Options, Pair, Server, Settings, Shutdown};
use xtask::process::wait_for;
use xtask::versions::{ALL, each, one};

use super::lsn;
use crate::server::files::Control;
use crate::server::outflow::Outflows;
use crate::server::process::{Process, raw};
use crate::server::program::Program;
use crate::server::root::Root;

const SENDERS: &str = "select pid, application_name, client_addr, state, sent_lsn, write_lsn, flush_lsn, replay_lsn, \
    (extract(epoch from flush_lag) * 1e6)::int8, sync_priority, (extract(epoch from reply_time) * 1e6)::int8 \
    from pg_stat_replication";
const SLOTS: &str = "select slot_name, slot_type = 'logical', active_pid, restart_lsn, confirmed_flush_lsn, \
    wal_status is not distinct from 'lost' from pg_replication_slots";

fn start(major: u32, settings: Settings) -> Result<Pair> {
    let options = Options::new(xtask::tools::postgres(major)?).initdb(&["--wal-segsize=1"]);
    options.settings(&[("wal_level", "logical"), ("update_process_title", "off")]).settings(settings).start()
}

fn open(server: &Server, is_primary: bool) -> Result<Outflows> {
    let postmaster = Process::open(Pid(server.postmaster_pid()?))?;
    let (root, program) = (Arc::new(Root::of(&postmaster)?), Program::of(&postmaster)?);
    let sizes = Control::read(&root).context("no pg_control")?.sizes;
    Ok(Outflows::open(&postmaster, &program, root, Some(server.major()?), sizes, is_primary)?)
}

fn until(
    outflows: &mut Outflows,
    what: &str,
    mut holds: impl FnMut(&Outflow) -> Result<bool>,
) -> Result<Outflow> {
    let (mut sample, mut kept) = (Outflow::default(), None);
    let waited = wait_for(what, 30, || {
        sample = outflows.sample();
        kept = sample.keeping.clone().or(kept.take());
        holds(&sample)
    });
    waited.with_context(|| format!("the last sample was {sample:?}, after {kept:?}"))?;
    Ok(sample)
}

fn kept(outflows: &mut Outflows, what: &str, holds: impl Fn(&Keeping) -> Result<bool>) -> Result<Keeping> {
    until(outflows, what, |it| it.keeping.as_ref().map_or(Ok(false), &holds))?.keeping.context("no keeping")
}

fn archiver(outflows: &mut Outflows, what: &str, holds: impl Fn(&Archiver) -> bool) -> Result<Archiver> {
    kept(outflows, what, |it| Ok(it.archiver.as_ref().is_some_and(&holds)))?.archiver.context("no archiver")
}

fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// As `psql` prints them, but for the zeros that PostgreSQL 19 puts in a position.
fn rows(server: &Server, query: &str) -> Result<Vec<String>> {
    let plain = |cell: &str| Lsn::parse(cell).map_or(cell.to_owned(), |lsn| lsn.to_string());
    Ok(server.sql(query)?.lines().map(|row| Vec::from_iter(row.split('|').map(plain)).join("|")).collect())
}

fn sender_row(it: &Sender) -> String {
    let [sent, write, flush, replay] = [it.sent, it.confirmed[0], it.confirmed[1], it.confirmed[2]].map(cell);
    let (state, address) = (format!("{:?}", it.state).to_lowercase(), cell(it.address.as_ref()));
    let (lag, replied) = (cell(it.lag_micros[1]), cell(it.replied.map(|time| time.0 / 1000)));
    format!(
        "{}|{}|{address}|{state}|{sent}|{write}|{flush}|{replay}|{lag}|{}|{replied}",
        it.pid, it.name, it.priority
    )
}

fn slot_row(it: &Slot) -> String {
    let [logical, lost] = [it.logical, it.invalidated].map(|flag| if flag { 't' } else { 'f' });
    format!("{}|{logical}|{}|{}|{}|{lost}", it.name, cell(it.consumer), cell(it.restart), cell(it.confirmed))
}

fn agrees(outflows: &mut Outflows, server: &Server, senders: usize, end: &str) -> Result<Outflow> {
    kept(outflows, "the slots of the view", |it| {
        Ok(it.slots.as_ref().map(|slots| slots.iter().map(slot_row).collect()) == Some(rows(server, SLOTS)?)
            && it.redo == Lsn::parse(&server.sql("select redo_lsn from pg_control_checkpoint()")?))
    })?;
    until(outflows, "the walsenders of the view", |it| {
        let read = Vec::from_iter(it.senders.iter().flatten().map(sender_row));
        Ok(read.len() == senders && read == rows(server, SENDERS)? && it.wal_end == Some(lsn(server, end)?))
    })
}

fn set(server: &Server, settings: Settings) -> Result<()> {
    server.configure(settings)?;
    server.reload()?;
    settings
        .iter()
        .try_for_each(|(name, value)| server.wait_until(&format!("current_setting('{name}') = '{value}'")))
}

fn fill(server: &Server, segments: usize) -> Result<()> {
    let step = ["select pg_logical_emit_message(true, 'test', '')", "select pg_switch_wal()"];
    server.script(&[&["set synchronous_commit = local"][..], &step.repeat(segments)].concat()).map(drop)
}

fn commit(server: &Server, level: &str) -> Result<Child> {
    let statement = format!("set synchronous_commit = {level}; insert into t values (1)");
    Ok(server.client("psql").args(["-Xq", "-c", &statement]).stderr(Stdio::null()).spawn()?)
}

fn signal(pid: Pid, signal: Signal) -> Result<()> {
    Ok(kill_process(raw(pid).context("no pid")?, signal)?)
}

#[test]
fn standbys_slots_and_commits_are_as_the_views_say() -> Result<()> {
    for major in each(ALL) {
        let pair = start(major, &[("max_connections", "5"), ("superuser_reserved_connections", "0")])?;
        let primary = &pair.primary;
        primary.script(&[
            "create table t (n int)",
            "select pg_create_physical_replication_slot('never_used')",
            "select pg_create_logical_replication_slot('decoded', 'pgoutput')",
            "select pg_create_physical_replication_slot('node_b', true)",
        ])?;
        pair.clone_standby(&[("primary_slot_name", "node_b"), ("cluster_name", "node_b")])?;
        let mut outflows = open(primary, true)?;
        assert_eq!(outflows.sample().quorum, Some(Quorum { step: Some(Step::Flush), ..Quorum::default() }));
        set(primary, &[("synchronous_standby_names", "FIRST 1 (other, node_b)")])?;
        primary.sql("insert into t values (1)")?;
        let sample = agrees(&mut outflows, primary, 1, "pg_current_wal_flush_lsn")?;
        let sender = &sample.senders.context("no senders")?[0];
        assert_eq!((sender.priority, sender.logical, sender.stopped), (2, false, false));
        assert_eq!((sample.commits.map(|it| it.queues), outflows.timeline()), (Some(Vec::new()), Some(1)));
        signal(sender.pid, Signal::STOP)?;
        let stopped =
            until(&mut outflows, "a stop", |it| Ok(it.senders.iter().flatten().any(|it| it.stopped)));
        signal(sender.pid, Signal::CONT)?;
        stopped?;

        let mut relay = open(&pair.standby, false)?;
        assert!(!relay.is_used());
        pair.standby.sql("select pg_create_physical_replication_slot('cascade', true)")?;
        assert!(relay.is_used());
        let sample = agrees(&mut relay, &pair.standby, 0, "pg_last_wal_receive_lsn")?;
        assert_eq!((sample.senders, sample.quorum, sample.commits), (Some(Vec::new()), None, None));

        commits_fill_every_connection(primary, &mut outflows)?;
        pair.standby.stop(Shutdown::Fast)?;
        slots_lose_their_wal(primary, &mut outflows)?;
    }
    Ok(())
}

fn commits_fill_every_connection(primary: &Server, outflows: &mut Outflows) -> Result<()> {
    set(primary, &[("synchronous_standby_names", "ANY 2 (node_b, \"a, b\")")])?;
    let (mut session, mut waiting) = (primary.session()?, Vec::new());
    let before = lsn(primary, "pg_current_wal_flush_lsn")?;
    let mut others = |count: usize| {
        let query = "select count(*) - 1 from pg_stat_activity where backend_type = 'client backend'";
        wait_for("the other sessions", 30, || Ok(session.sql(query)? == count.to_string()))
    };
    others(0)?;
    for level in ["remote_write", "on", "on", "remote_apply"] {
        waiting.push(commit(primary, level)?);
    }
    let sample = until(outflows, "four commits in all connections", |it| {
        let Some(commits) = &it.commits else { return Ok(false) };
        let queues = Vec::from_iter(commits.queues.iter().map(|it| (it.step, it.waiting)));
        Ok(queues == [(Step::Write, 1), (Step::Flush, 2), (Step::Replay, 1)]
            && commits.connections == Some((5, 5)))
    })?;
    assert!(primary.sql("select").is_err());
    let names = vec!["node_b".to_owned(), "a, b".to_owned()];
    assert_eq!(sample.quorum, Some(Quorum { names, needed: 2, any: true, step: Some(Step::Flush) }));
    for queue in sample.commits.context("no commits")?.queues {
        assert!(before < queue.first && Some(queue.last) <= sample.wal_end, "{queue:?}");
        assert_eq!(queue.first < queue.last, queue.waiting > 1);
    }
    drop(session);
    until(outflows, "a free connection", |it| {
        Ok(it.commits.as_ref().and_then(|it| it.connections) == Some((4, 5)))
    })?;
    primary.configure(&[("synchronous_standby_names", "")])?;
    primary.reload()?;
    for mut client in waiting {
        assert!(client.wait()?.success());
    }
    assert_eq!(outflows.sample().commits, Some(evidence::Commits::default()));
    Ok(())
}

fn slots_lose_their_wal(primary: &Server, outflows: &mut Outflows) -> Result<()> {
    set(primary, &[("wal_keep_size", "0"), ("max_slot_wal_keep_size", "1MB")])?;
    fill(primary, 4)?;
    primary.sql("checkpoint")?;
    let keeping = kept(outflows, "lost slots", |it| {
        let lost = Vec::from_iter(it.slots.iter().flatten().map(|it| (it.invalidated, it.restart)));
        let files = "select sum(size), coalesce(sum(size) filter \
                (where name > pg_walfile_name(pg_current_wal_flush_lsn())), 0) from pg_ls_waldir()";
        Ok(lost == [(false, None), (true, None), (true, None)]
            && primary.sql(files)? == format!("{}|{}", it.bytes, it.spare_bytes))
    })?;
    assert_eq!(
        (keeping.max_wal_bytes, keeping.keep_bytes, keeping.slot_limit_bytes),
        (20 << 30, 0, Some(1 << 20))
    );
    assert!(keeping.free_bytes.is_some() && keeping.archiver.is_none());
    Ok(())
}

#[test]
fn a_logical_subscriber_is_synchronous_and_an_old_transaction_holds_its_slot() -> Result<()> {
    for major in each(ALL) {
        let pair = start(major, &[("max_prepared_transactions", "2")])?;
        let (primary, subscriber) = (&pair.primary, start(major, &[])?);
        primary.script(&["create table t (n int)", "create publication p for table t"])?;
        let subscribe = format!(
            "create subscription s connection '{}' publication p with (copy_data = off)",
            primary.dsn()
        );
        subscriber.primary.script(&["create table t (n int)", &subscribe])?;
        set(primary, &[("synchronous_standby_names", "s")])?;
        let (mut outflows, mut session) = (open(primary, true)?, primary.session()?);
        let begin = "set synchronous_commit = local; begin; insert into t values (1); select txid_current()";
        let prepared: u32 = primary.script(&[begin, "prepare transaction 'old'"])?.parse()?;
        let open: u32 = session.sql(&format!("set application_name = 'batch'; {begin}"))?.parse()?;
        fill(primary, 3)?;
        let sample = agrees(&mut outflows, primary, 1, "pg_current_wal_flush_lsn")?;
        assert!(sample.senders.iter().flatten().all(|it| it.logical && it.name == "s"));
        for (xid, certain) in [(prepared, false), (open, true)] {
            let keeping = kept(&mut outflows, "the oldest xid", |it| Ok(it.oldest_xid == Some(xid)))?;
            let writer = keeping.oldest_writer.context("no writer")?;
            assert_eq!((writer.application.as_deref(), writer.certain), (Some("batch"), certain));
            if !certain {
                primary.script(&["set synchronous_commit = local", "rollback prepared 'old'"])?;
            }
        }
        until(&mut outflows, "its priority", |it| {
            Ok(it.senders.iter().flatten().any(|it| it.priority == 1))
        })?;
    }
    Ok(())
}

#[test]
fn an_archiver_is_seen_to_lack_a_command_to_fail_to_hang_and_to_rest() -> Result<()> {
    for major in each(ALL) {
        // PostgreSQL 14 tells of a failure only in the title.
        let titles = if major == 14 { "on" } else { "off" };
        let pair = start(major, &[("archive_mode", "on"), ("update_process_title", titles)])?;
        let primary = &pair.primary;
        let oldest = primary.sql("select pg_walfile_name(pg_current_wal_lsn())")?;
        fill(primary, 2)?;
        let mut outflows = open(primary, true)?;
        let pid = Pid(primary.pid_of("archiver")?);
        let seen = archiver(&mut outflows, "an archiver", |it| it.pid == Some(pid) && it.idle)?;
        let ready = fs::read_dir(primary.data().join("pg_wal/archive_status"))?.count() as u64;
        assert_eq!((seen.has_command, seen.failed, seen.waiting), (false, false, ready));
        let sizes = evidence::Sizes { wal_segment_bytes: 1 << 20, ..Default::default() };
        assert!(seen.oldest.is_some_and(|page| page.file_name(&sizes) <= oldest));

        let gate = pair.folder("gate")?;
        let command =
            format!("cd {}; test -f hang && while ! test -f go; do sleep 0.1; done", gate.display());
        set(primary, &[("archive_command", &command)])?;
        archiver(&mut outflows, "a failure", |it| it.has_command && it.failed)?;
        fs::write(gate.join("hang"), "")?;
        fill(primary, 1)?;
        archiver(&mut outflows, "a run", |it| {
            !it.idle && it.child.as_ref().is_some_and(|it| it.nanos > 200_000_000)
        })?;
        fs::write(gate.join("go"), "")?;
        archiver(&mut outflows, "rest", |it| {
            *it == Archiver { has_command: true, pid: Some(pid), idle: true, ..Archiver::default() }
        })?;
        signal(pid, Signal::STOP)?;
        let stopped = archiver(&mut open(primary, true)?, "a stop", |it| it.stopped);
        signal(pid, Signal::CONT)?;
        stopped?;
    }
    Ok(())
}

#[test]
fn a_primary_in_a_pid_namespace_is_read_across_a_crash() -> Result<()> {
    let pair = start(one(19), &[])?;
    let primary = &pair.primary;
    primary.sql("select pg_create_physical_replication_slot('node_b', true)")?;
    pair.clone_standby(&[("primary_slot_name", "node_b"), ("wal_retrieve_retry_interval", "100")])?;
    primary.stop(Shutdown::Fast)?;
    primary.start_under(&["unshare", "--pid", "--fork"])?;
    let mut outflows = open(primary, true)?;
    for crashes in [true, false] {
        let sample = until(&mut outflows, "the walsender as the consumer", |it| {
            let consumer = it.keeping.as_ref().and_then(|it| it.slots.as_ref()?.first()?.consumer);
            Ok(consumer.is_some()
                && consumer == it.senders.iter().flatten().next().map(|it| it.pid)
                && it.wal_end.is_some()
                && it.wal_end == lsn(primary, "pg_current_wal_flush_lsn").ok()
                && consumer == Some(Pid(primary.pid_of("walsender")?)))
        })?;
        if crashes {
            signal(sample.senders.context("no senders")?[0].pid, Signal::KILL)?;
        }
    }
    Ok(())
}
