//! Stops, freezes and blocks the processes of a real standby, and reads what a sample says of them.

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use evidence::{FileKind, Lsn, Pid, ProcessState, Role, Sample, TimelineFork, WalPage, Walreceiver};
use rustix::process::{Signal, kill_process};
use xtask::cluster::{Pair, Shutdown};
use xtask::process::wait_for;
use xtask::versions::one;

use super::{Running, lsn, make_fifo, pair, primary, sample_until, target_of};
use crate::server::process::{self, Process};
use crate::server::{Ease, Target};

fn roles(pair: &Pair) -> Result<[(Role, u32); 4]> {
    let standby = &pair.standby;
    let checkpointer = standby.sql("select pid from pg_stat_activity where backend_type = 'checkpointer'")?;
    Ok([
        (Role::Startup, standby.startup_pid()?),
        (Role::Walreceiver, standby.walreceiver_pid()?),
        (Role::Checkpointer, checkpointer.parse()?),
        (Role::Postmaster, standby.postmaster_pid()?),
    ])
}

fn signal(pid: u32, signal: Signal) -> Result<()> {
    Ok(kill_process(process::raw(Pid(pid)).context("no pid")?, signal)?)
}

fn listed(sample: &Sample, role: Role) -> Option<&ProcessState> {
    sample.processes.iter().find(|it| it.role == role)
}

fn until_calm(target: &mut Target) -> Result<()> {
    wait_for("calm", 60, || Ok(target.sample().processes.is_empty() && target.ease == Ease::Calm))
}

#[test]
fn each_stopped_process_is_listed_on_an_idle_standby() -> Result<()> {
    let pair = pair(one(17), &[("cluster_name", "a: checkpointer")])?;
    let mut target = target_of(&pair.standby)?;
    for (role, pid) in roles(&pair)? {
        until_calm(&mut target)?;
        signal(pid, Signal::STOP)?;
        let is_stopped =
            |sample: &Sample| listed(sample, role).is_some_and(|it| it.state == 'T' && it.pid.0 == pid);
        sample_until(&mut target, "the stop", |sample| Ok(is_stopped(sample)))?;
        assert!(is_stopped(&target.sample()) && target.ease == Ease::Strained, "{role:?}");
        signal(pid, Signal::CONT)?;
    }
    until_calm(&mut target)
}

#[test]
fn a_stale_wait_event_does_not_hide_a_backlog() -> Result<()> {
    let pair = pair(one(16), &[])?;
    let (mut target, roles) = (target_of(&pair.standby)?, roles(&pair)?);
    pair.wait_for_event("RecoveryWalStream")?;
    signal(roles[0].1, Signal::STOP)?;
    sample_until(&mut target, "a look at the end", |sample| Ok(sample.look.is_some()))?;
    pair.primary.sql("create table t as select generate_series(1, 1000)")?;
    let sample = sample_until(&mut target, "a look at the backlog", |sample| {
        Ok(sample.look.as_ref().is_some_and(|look| look.ahead.bytes > 0 && look.ahead.stop.is_none()))
    })?;
    assert_eq!(Vec::from_iter(sample.processes.iter().map(|it| (it.role, it.pid.0))), roles);
    assert!(sample.processes.iter().all(|it| it.running_nanos > 0 && !it.frozen));
    signal(roles[0].1, Signal::CONT)
}

/// A cgroup below our own, with the file and the words that freeze and thaw it.
struct Freezer(PathBuf, &'static str, [&'static str; 2]);

impl Freezer {
    /// One for each version that the host has mounted.
    fn each(name: &str) -> Result<Vec<Self>> {
        let (own, mut freezers) = (Process::own()?, Vec::new());
        let membership = own.text("cgroup")?;
        for mount in crate::server::mounts::of(&own) {
            let (controller, file, words) = match mount.filesystem.as_str() {
                "cgroup2" => ("", "cgroup.freeze", ["1", "0"]),
                "cgroup" if mount.options.iter().any(|it| it == "freezer") => {
                    ("freezer", "freezer.state", ["FROZEN", "THAWED"])
                }
                _ => continue,
            };
            let (_, path) =
                crate::server::cgroup::cgroup_for(controller, &membership).context("no cgroup")?;
            let folder = mount.shows(path).context("our cgroup is not mounted")?.join(name);
            fs::create_dir_all(folder.join("inner"))?;
            freezers.push(Self(folder, file, words));
        }
        Ok(freezers)
    }
}

impl Drop for Freezer {
    fn drop(&mut self) {
        let _ = fs::write(self.0.join(self.1), self.2[1]);
        for pid in fs::read_to_string(self.0.join("inner/cgroup.procs")).unwrap_or_default().lines() {
            let _ = fs::write(self.0.with_file_name("cgroup.procs"), pid);
        }
        let _ = (fs::remove_dir(self.0.join("inner")), fs::remove_dir(&self.0));
    }
}

#[test]
fn a_process_that_is_moved_below_a_frozen_cgroup_is_listed() -> Result<()> {
    let pair = pair(one(18), &[])?;
    let (mut target, roles) = (target_of(&pair.standby)?, roles(&pair)?);
    let freezers = Freezer::each(&format!("fadvise-trace-frozen-{}", roles[3].1))?;
    assert!(!freezers.is_empty(), "this needs a cgroup freezer");
    for freezer in freezers {
        until_calm(&mut target)?;
        fs::write(freezer.0.join(freezer.1), freezer.2[0])?;
        for (count, (_, pid)) in (1..).zip(roles) {
            fs::write(freezer.0.join("inner/cgroup.procs"), pid.to_string())?;
            let frozen = |sample: &Sample| {
                Vec::from_iter(sample.processes.iter().filter(|it| it.frozen).map(|it| (it.role, it.pid.0)))
            };
            sample_until(&mut target, freezer.1, |sample| Ok(frozen(sample) == roles[..count]))?;
            assert_eq!(target.ease, Ease::Strained);
        }
        let first = target_of(&pair.standby)?.sample();
        assert_eq!(first.processes.iter().filter(|it| it.frozen).count(), 4);
        assert_eq!(first.receiver_in, Some(evidence::Occupation::Stopped));
    }
    until_calm(&mut target)
}

#[test]
fn a_write_to_a_full_pipe_names_the_process_that_does_not_read() -> Result<()> {
    for has_logger in [true, false] {
        let pair = primary(one(15))?;
        pair.base_backup(&[])?;
        pair.standby.configure(&[("logging_collector", if has_logger { "on" } else { "off" })])?;
        let fifo = pair.root().join("log pipe");
        make_fifo(&fifo)?;
        let cat = Running(Command::new("cat").arg(&fifo).stdout(Stdio::null()).spawn()?);
        pair.standby.start_under(&["sh", "-c", r#"exec "$@" 2>"$0""#, &fifo.to_string_lossy()])?;
        pair.catch_up()?;
        let (mut target, startup) = (target_of(&pair.standby)?, pair.standby.startup_pid()?);
        let is_logger = |child: &Process| child.text("cmdline").is_ok_and(|title| title.contains("logger"));
        let reader = target.postmaster.children().find(is_logger).map_or(cat.0.id(), |logger| logger.pid.0);
        let mut session = pair.standby.session()?;
        session.sql("select 1")?;
        signal(reader, Signal::STOP)?;
        wait_for("the stop", 60, || Ok(Process::open(Pid(reader))?.stat()?.state == 'T'))?;
        let mut pipe = fs::File::options()
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(format!("/proc/{startup}/fd/2"))?;
        while pipe.write(b"\n").is_ok() {}
        // Replay logs that it pauses.
        session.sql("select pg_wal_replay_pause()")?;
        pair.primary.sql("create table t ()")?;

        let file = |sample: &Sample| listed(sample, Role::Startup)?.file.clone();
        let sample =
            sample_until(&mut target, "the reader", |it| Ok(file(it).is_some_and(|it| it.reader.is_some())))?;
        signal(reader, Signal::CONT)?;
        let (state, file) = (listed(&sample, Role::Startup).unwrap(), file(&sample).unwrap());
        assert_eq!((state.syscall.map(evidence::Syscall::name), state.state), (Some("write"), 'S'));
        assert_eq!((file.descriptor, file.kind), (2, FileKind::Pipe));
        assert_eq!(file.path.as_deref(), fifo.to_str().filter(|_| !has_logger));
        let found = file.reader.unwrap();
        assert_eq!((found.pid.0, found.state, found.in_server), (reader, 'T', has_logger));
        assert_eq!(found.name, if has_logger { "postgres: logger" } else { "cat" });
    }
    Ok(())
}

#[test]
fn a_standby_that_streams_from_itself_is_told_from_one_that_does_not() -> Result<()> {
    // An address of its own keeps the ports of other tests out of the way.
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    let address = format!("127.{}.{middle}.{low}", high + 1);
    let pair = primary(one(18))?;
    pair.primary.configure(&[("listen_addresses", &address)])?;
    pair.primary.stop(Shutdown::Fast)?;
    pair.primary.start()?;
    pair.clone_standby(&[("listen_addresses", &address), ("wal_retrieve_retry_interval", "50ms")])?;
    fs::write(
        pair.standby.data().join("pg_hba.conf"),
        "local all all trust\nlocal replication all trust\nhost replication all all trust\n",
    )?;
    fs::copy(pair.standby.data().join("pg_hba.conf"), pair.primary.data().join("pg_hba.conf"))?;
    pair.primary.reload()?;
    pair.catch_up()?;
    let mut target = target_of(&pair.standby)?;
    for host in [address.as_str(), &pair.root().to_string_lossy()] {
        for (server, is_itself) in [(&pair.standby, true), (&pair.primary, false)] {
            let before = pair.standby.walreceiver_pid()?;
            pair.standby.configure(&[("primary_conninfo", &format!("{} host={host}", server.dsn()))])?;
            pair.standby.reload()?;
            wait_for("another walreceiver", 60, || {
                let streams = target.sample().walreceiver == Some(Walreceiver::Streaming);
                Ok(streams && target.walreceiver().is_some_and(|it| it.pid.0 != before))
            })?;
            let walreceiver = &Process::open(Pid(pair.standby.walreceiver_pid()?))?;
            assert_eq!(
                crate::server::connection::leads_to_own_server(walreceiver),
                Some(is_itself),
                "{host}"
            );
            sample_until(&mut target, host, |sample| Ok(sample.streams_from_itself == is_itself))?;
        }
    }
    Ok(())
}

#[test]
fn a_look_in_a_pause_finds_the_newest_timeline_that_replay_can_follow() -> Result<()> {
    let pair = pair(one(16), &[])?;
    pair.pause()?;
    let at = lsn(&pair.standby, "pg_last_wal_replay_lsn")?;
    for (timeline, left) in [(2, at.0 + 800), (3, at.0), (4, at.0 - 8)] {
        let path = pair.standby.data().join(format!("pg_wal/{timeline:08X}.history"));
        fs::write(path, format!("1\t{}\tno recovery target specified\n", Lsn(left)))?;
    }
    let sample = sample_until(&mut target_of(&pair.standby)?, "a look", |sample| Ok(sample.look.is_some()))?;
    assert_eq!(sample.look.unwrap().next_timeline, Some(TimelineFork { timeline: 3, at: Some(at) }));
    Ok(())
}

#[test]
fn a_record_that_reaches_beyond_the_flushed_end_is_incomplete() -> Result<()> {
    let pair = pair(one(17), &[])?;
    pair.queue(|| pair.primary.sql("create table t as select generate_series(1, 1000)"))?;
    let (from, end) =
        (lsn(&pair.standby, "pg_last_wal_replay_lsn")?, lsn(&pair.standby, "pg_last_wal_receive_lsn")?);
    let target = target_of(&pair.standby)?;
    let mut ahead = crate::server::look::Ahead::new(target.segments(), target.server().sizes);
    let mut look = |end| ahead.look(WalPage { timeline: 1, lsn: from }, Some(end));
    // No record is this short.
    let partial = look(Lsn(from.0 + 16));
    assert!(partial.stop >= Some(Lsn(from.0 + 16)) && partial.bytes == 0 && !partial.damaged, "{partial:?}");
    let whole = look(end);
    assert!(whole.stop.is_none() && whole.bytes > 0, "{whole:?}");
    Ok(())
}
