//! Compares what is read from outside a server with what it says through SQL.

use std::fs;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use evidence::{
    Evidence, File, Lsn, Pause, Pid, PrimaryMessage, RecoveryPrefetch, Relation, Settings, Time, Walreceiver,
};
use pg::Version;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Signal, kill_process};
use xtask::cluster::{Pair, Shutdown};
use xtask::process::wait_for;
use xtask::versions::{ALL, each, one};

use super::{lsn, pair, primary, sample_until, target_of};
use crate::server::files::Control;
use crate::server::memory::Memory;
use crate::server::{Target, program};

const ROWS: &str = "create table t as select generate_series(1, 60000) as n";

fn agrees_with_sql(major: u32) -> Result<()> {
    let settings = [("cluster_name", "a b: c"), ("max_standby_streaming_delay", "-1")];
    let pair = pair(major, &settings)?;
    let mut target = target_of(&pair.standby)?;
    describes_the_server(&pair, &target, major)?;
    follows_settings(&pair, &target, major)?;
    agrees_while(&pair, &mut target, "RecoveryWalStream")?;

    let backlog = pair.queue(|| pair.primary.sql(ROWS))?;
    agrees_while(&pair, &mut target, "RecoveryPause")?;
    sample_until(&mut target, "the pause and the primary's end of WAL", |sample| {
        let end = pair.standby.sql("select latest_end_lsn from pg_stat_wal_receiver")?;
        let age = |at: Time| SystemTime::now().duration_since(UNIX_EPOCH + Duration::from_nanos(at.0));
        let agrees = |it: PrimaryMessage| {
            Some(it.wal_end) == Lsn::parse(&end) && age(it.received_at).is_ok_and(|age| age.as_secs() < 600)
        };
        Ok(sample.pause == Some(Pause::Requested) && sample.primary.is_some_and(agrees))
    })?;
    pair.resume()?;
    pair.wait_replayed(&backlog.end)?;

    let mut query = pair.standby.session()?;
    query.sql("begin; select count(*) from t")?;
    pair.primary.sql("drop table t")?;
    sample_until(&mut target, "a conflict", |sample| Ok(sample.conflict))?;
    agrees_while(&pair, &mut target, "relation")?;
    drop(query);
    pair.catch_up()?;
    assert!(!target.sample().conflict);

    pair.primary.stop(Shutdown::Fast)?;
    sample_until(&mut target, "no walreceiver", |sample| Ok(sample.walreceiver == Some(Walreceiver::Down)))?;
    assert_eq!(target.walreceiver(), None);

    pair.standby.sql("select pg_promote()")?;
    let mut exit = [PollFd::from_borrowed_fd(target.pidfd(), PollFlags::IN)];
    assert_eq!(poll(&mut exit, Some(&Timespec { tv_sec: 60, tv_nsec: 0 }))?, 1);
    assert_eq!((target.sample().replayed, target.settings()), (None, Settings::default()));
    assert_eq!(target.storage().len(), 1);
    Ok(())
}

fn describes_the_server(pair: &Pair, target: &Target, major: u32) -> Result<()> {
    let server = target.server();
    let described = format!(
        "{}|{}|{}|{}|{}|{}",
        server.version.as_deref().context("no version")?,
        server.system_identifier.context("no identifier")?,
        server.catalog_version.context("no catalog version")?,
        server.port.context("no port")?,
        server.socket_directory.as_deref().context("no socket")?,
        server.data_directory.as_deref().context("no directory")?,
    );
    let asked = pair.standby.sql(
        "select split_part(current_setting('server_version'), ' ', 1), system_identifier, catalog_version_no,
                current_setting('port'), current_setting('unix_socket_directories'),
                current_setting('data_directory') from pg_control_system()",
    )?;
    assert_eq!(described, asked);
    let limits = Control::read(&target.root).context("no control file")?.primary_limits;
    let asked = pair.primary.sql(
        "select current_setting('max_connections'), current_setting('max_worker_processes'),
                current_setting('max_wal_senders'), current_setting('max_prepared_transactions'),
                current_setting('max_locks_per_transaction')",
    )?;
    assert_eq!(limits.map(|limit| limit.to_string()).join("|"), asked);
    assert_eq!(
        target.memory().and_then(|memory| memory.integer("MyBackendType")),
        Version::of(major).map(|it| it.memory.startup_type)
    );
    assert_eq!((server.major, server.pid), (Some(major), Some(Pid(pair.standby.startup_pid()?))));
    assert_eq!((server.cluster_name.as_deref(), &server.label), (Some("a b: c"), &server.data_directory));
    assert_eq!(server.program_directory.as_deref(), pair.bin().canonicalize()?.to_str());
    assert_eq!(server.sizes, evidence::Sizes { wal_segment_bytes: 1 << 20, ..Default::default() });
    assert!(!server.crash_recovery && !server.contained && server.owner.is_some());
    assert_eq!(target.missing(), []);
    Ok(())
}

fn follows_settings(pair: &Pair, target: &Target, major: u32) -> Result<()> {
    let prefetches = major >= 15;
    let before = Settings {
        recovery_prefetch: prefetches.then_some(RecoveryPrefetch::Try),
        maintenance_io_concurrency: Some(pair.standby.sql("show maintenance_io_concurrency")?.parse()?),
        wal_decode_buffer_size: prefetches.then_some(Settings::DEFAULT_DECODE_BUFFER),
        direct_io: (major >= 16).then_some(false),
    };
    assert_eq!(target.settings(), before);
    pair.standby.configure(&[("maintenance_io_concurrency", "77")])?;
    if prefetches {
        pair.standby.configure(&[("recovery_prefetch", "off")])?;
    }
    pair.standby.reload()?;
    let recovery_prefetch = prefetches.then_some(RecoveryPrefetch::Off);
    let after = Settings { recovery_prefetch, maintenance_io_concurrency: Some(77), ..before };
    wait_for("the new settings", 60, || Ok(target.settings() == after))
}

/// The primary writes a record now and then, so each comparison is repeated until it holds.
fn agrees_while(pair: &Pair, target: &mut Target, event: &str) -> Result<()> {
    pair.wait_for_event(event)?;
    wait_for(event, 60, || {
        let name = pg::wait_event::name(target.wait_event(), target.server().major);
        // The names of locks are not of interest, only their class.
        Ok(name.map_or(target.wait_event().0 >> 24 == 3, |name| name.event == event))
    })?;
    wait_for("a blocked call", 60, || Ok(target.blocked_in().is_some()))?;
    let sample = sample_until(target, "the positions in SQL", |sample| {
        Ok(sample.replayed == Some(lsn(&pair.standby, "pg_last_wal_replay_lsn")?)
            && sample.received == Some(lsn(&pair.standby, "pg_last_wal_receive_lsn")?)
            && sample.walreceiver == Some(Walreceiver::Streaming))
    })?;
    assert!(sample.cpu.is_some_and(|cpu| cpu.running > 0));
    assert_eq!(target.walreceiver().map(|identity| identity.pid), Some(Pid(pair.standby.walreceiver_pid()?)));
    Ok(())
}

#[test]
fn each_version_agrees_with_sql() -> Result<()> {
    each(ALL).into_iter().try_for_each(|major| agrees_with_sql(major).with_context(|| format!("on {major}")))
}

#[test]
fn without_memory_the_walreceiver_is_followed_by_its_title() -> Result<()> {
    let pair = pair(18, &[])?;
    let mut target = target_of(&pair.standby)?;
    target.memory = Err(std::io::ErrorKind::PermissionDenied.into());
    let lacking: Vec<_> = target.missing().into_iter().map(|(evidence, _)| evidence).collect();
    assert_eq!(lacking, [Evidence::Settings, Evidence::WaitEvents]);
    let sample = sample_until(&mut target, "the received position", |sample| {
        Ok(sample.received == Some(lsn(&pair.standby, "pg_last_wal_receive_lsn")?))
    })?;
    assert_eq!((sample.replayed, sample.walreceiver), (None, Some(Walreceiver::Streaming)));
    pair.primary.stop(Shutdown::Immediate)?;
    sample_until(&mut target, "no walreceiver", |sample| Ok(sample.walreceiver == Some(Walreceiver::Down)))?;
    Ok(())
}

#[test]
fn an_unknown_version_loses_only_what_depends_on_its_layout() -> Result<()> {
    let pair = pair(18, &[])?;
    let mut target = target_of(&pair.standby)?;
    assert_eq!(target.why_no_replay_position(), None);
    let memory = Memory::open(&target.process, &program::Program::of(&target.process)?, Some(99))?;
    (target.recovery, target.memory) = (memory.find_recovery(), Ok(memory));
    assert!(target.why_no_replay_position().is_some_and(|reason| reason.contains("layout")));
    assert_eq!(target.missing(), []);
    let sample = sample_until(&mut target, "the received position", |sample| Ok(sample.received.is_some()))?;
    assert_eq!((sample.replayed, sample.walreceiver), (None, Some(Walreceiver::Streaming)));
    Ok(())
}

#[test]
fn a_walreceiver_that_gets_no_answer_is_connecting() -> Result<()> {
    let pair = primary(18)?;
    pair.base_backup(&[])?;
    let postmaster =
        rustix::process::Pid::from_raw(pair.primary.postmaster_pid()?.try_into()?).context("no pid")?;
    kill_process(postmaster, Signal::STOP)?;
    pair.standby.configure(&[("update_process_title", "off"), ("debug_io_direct", "data")])?;
    pair.standby.start()?;
    let mut target = target_of(&pair.standby)?;
    assert_eq!(target.settings().direct_io, Some(true));
    let sample = sample_until(&mut target, "a walreceiver", |sample| {
        Ok(sample.walreceiver != Some(Walreceiver::Down))
    })?;
    assert_eq!(sample.walreceiver, Some(Walreceiver::Connecting));
    kill_process(postmaster, Signal::CONT)?;
    sample_until(&mut target, "streaming", |sample| Ok(sample.walreceiver == Some(Walreceiver::Streaming)))?;
    Ok(())
}

#[test]
fn after_a_restart_the_backlog_is_found_in_pg_wal() -> Result<()> {
    let pair = pair(one(17), &[])?;
    pair.standby.configure(&[("recovery_min_apply_delay", "1h")])?;
    pair.queue(|| pair.primary.script(&["create table first ()", "select pg_switch_wal()", ROWS]))?;
    pair.primary.stop(Shutdown::Immediate)?;
    pair.standby.wait_until("not exists (select from pg_stat_wal_receiver)")?;
    let end = lsn(&pair.standby, "pg_last_wal_receive_lsn")?;
    pair.standby.stop(Shutdown::Fast)?;
    pair.standby.start()?;
    pair.wait_for_event("RecoveryApplyDelay")?;
    let sample =
        sample_until(&mut target_of(&pair.standby)?, "the end", |sample| Ok(sample.received.is_some()))?;
    assert_eq!(sample.received.map(|lsn| lsn.0), Some((end.0 - 1) / 8192 * 8192));
    assert_eq!(sample.replayed, Some(lsn(&pair.standby, "pg_last_wal_replay_lsn")?));
    assert_eq!(sample.walreceiver, Some(Walreceiver::Down));
    Ok(())
}

#[test]
fn a_primary_in_crash_recovery_is_told_from_a_standby() -> Result<()> {
    let pair = primary(one(16))?;
    let start = lsn(&pair.primary, "pg_current_wal_flush_lsn")?;
    pair.primary.sql(ROWS)?;
    let end = lsn(&pair.primary, "pg_current_wal_flush_lsn")?;
    let next = pair.primary.sql("select pg_walfile_name(pg_switch_wal() + 1048576)")?;
    pair.primary.stop(Shutdown::Immediate)?;
    // Recovery waits for as long as its next segment is a FIFO that nobody writes.
    let next = pair.primary.data().join("pg_wal").join(next);
    let _ = fs::remove_file(&next);
    super::make_fifo(&next)?;
    pair.primary.spawn()?;
    pair.primary.startup_pid()?;
    let mut target = target_of(&pair.primary)?;
    assert!(target.server().crash_recovery);
    let sample = sample_until(&mut target, "replay up to the FIFO", |sample| {
        Ok(sample.replayed > Some(start) && sample.received.is_some_and(|found| end.since(found) <= 8192))
    })?;
    assert_eq!(sample.walreceiver, Some(Walreceiver::Down));
    Ok(())
}

#[test]
fn tablespaces_have_their_storage_and_their_descriptors() -> Result<()> {
    let pair = primary(one(15))?;
    let (there, here) = (pair.folder("space")?, pair.root().join("space copy"));
    pair.primary.sql(&format!("create tablespace space location '{}'", there.display()))?;
    pair.base_backup(&[&format!("--tablespace-mapping={}={}", there.display(), here.display())])?;
    pair.standby.start()?;
    pair.primary.sql("create table t tablespace space as select 1")?;
    pair.catch_up()?;
    let ids = pair.primary.sql(
        "select reltablespace, d.oid, relfilenode from pg_class, pg_database d
         where relname = 't' and datname = current_database()",
    )?;
    let ids: Vec<u32> = ids.split('|').map(str::parse).collect::<Result<_, _>>()?;
    let relation = Relation { tablespace: ids[0], database: ids[1], filenumber: ids[2] };

    let mut target = target_of(&pair.standby)?;
    let open = target.descriptors().context("no descriptors")?;
    assert!(
        open.iter()
            .any(|(_, file)| matches!(file, File::Relation { relation: open, .. } if *open == relation))
    );
    assert!(open.iter().any(|(_, file)| matches!(file, File::Wal { timeline: 1, .. })));

    pair.standby.limit_read_iops(Some(54321))?;
    let storage = target.storage();
    let limits: Vec<_> =
        storage.iter().map(|storage| (storage.tablespace, storage.read_iops_limit)).collect();
    assert_eq!(limits, [(Relation::DEFAULT_TABLESPACE, Some(54321)), (relation.tablespace, Some(54321))]);
    let seen = |tablespace| {
        let block = evidence::BlockId { relation: Relation { tablespace, ..relation }, ..Default::default() };
        target.sees_disk_reads(evidence::Object::Block(block))
    };
    assert!(seen(relation.tablespace) && seen(Relation::GLOBAL_TABLESPACE) && !seen(relation.tablespace + 1));
    let devices: Vec<_> = target.sample().devices.into_iter().map(|counters| Some(counters.device)).collect();
    assert_eq!(devices, [storage[0].device.clone()]);
    Ok(())
}
