//! Finds servers in each way, and checks what is said when there is none.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use evidence::Pid;
use rustix::process::Uid;
use xtask::cluster::Shutdown;
use xtask::versions::one;

use super::{assert_refused, pair, primary, target_of};
use crate::server::census::startup_processes;
use crate::server::find::{find, only};
use crate::server::{Choice, data_directory_of};

#[test]
fn any_process_or_path_of_a_standby_leads_to_its_startup_process() -> Result<()> {
    let pair = primary(18)?;
    // This role's backends have titles that begin and end like that of a startup process.
    pair.primary.sql("create role startup login")?;
    pair.base_backup(&[])?;
    pair.standby.configure(&[("update_process_title", "off"), ("cluster_name", "x: startup")])?;
    let configuration = pair.root().join("etc");
    fs::create_dir(&configuration)?;
    fs::write(configuration.join("postgresql.conf"), "")?;
    let argument = format!("config_file={}/postgresql.conf", configuration.display());
    pair.standby.start_under(&["sh", "-c", r#"exec "$@" -c "$0""#, &argument])?;
    pair.catch_up()?;
    let mut psql = pair.standby.client("psql");
    let mut psql = psql.args(["-X", "-U", "startup", "postgres"]).stdin(Stdio::piped()).spawn()?;
    pair.standby.wait_until("exists (select from pg_stat_activity where usename = 'startup')")?;
    let pid = |condition| pair.standby.sql(&format!("select pid from pg_stat_activity where {condition}"));
    let (startup, backend) =
        (Pid(pid("backend_type = 'startup'")?.parse()?), Pid(pid("usename = 'startup'")?.parse()?));

    symlink(pair.standby.data(), pair.root().join("link"))?;
    let pids = [startup, backend, Pid(pair.standby.postmaster_pid()?), Pid(pair.standby.walreceiver_pid()?)];
    let paths = [pair.standby.data().join("."), pair.root().join("link"), configuration];
    for choice in pids.map(Choice::Pid).into_iter().chain(paths.map(Choice::DataDirectory)) {
        assert_eq!(find(&choice)?.server().pid, Some(startup), "{choice:?}");
    }
    let postmaster = Pid(pair.primary.postmaster_pid()?);
    let of_primary = [postmaster, Pid(pair.primary.pid_of("checkpointer")?)].map(Choice::Pid);
    for choice in of_primary.into_iter().chain([Choice::DataDirectory(pair.primary.data().to_owned())]) {
        let server = find(&choice)?.server().clone();
        assert_eq!((server.primary, server.crash_recovery, server.pid), (true, false, Some(postmaster)));
    }
    for _ in 0..2 {
        let all = startup_processes();
        assert_eq!(pids.map(|pid| all.contains(&pid)), [true, false, false, false]);
    }
    assert_eq!(data_directory_of(backend)?, pair.standby.data());
    assert_eq!(data_directory_of(Pid(pair.primary.postmaster_pid()?))?, pair.primary.data());
    assert_eq!(only(&[startup], "")?.server().cluster_name.as_deref(), Some("x: startup"));

    psql.wait()?;
    pair.standby.stop(Shutdown::Fast)?;
    pair.standby.start()?;
    let all = startup_processes();
    assert!(all.contains(&target_of(&pair.standby)?.identity().pid) && !all.contains(&startup));
    Ok(())
}

#[test]
fn each_failure_has_its_cause_and_its_remedy() -> Result<()> {
    let pair = pair(one(15), &[])?;
    let startup = Pid(pair.standby.startup_pid()?);
    assert_refused(find(&Choice::Pid(Pid(u32::MAX))), &["no process has pid 4294967295", "leave out --pid"]);
    assert_refused(
        find(&Choice::Pid(Pid(std::process::id()))),
        &["is not part of a running PostgreSQL server"],
    );
    assert_refused(
        find(&Choice::DataDirectory(pair.root().join("a\x1b"))),
        &[r"a\u{1b} is not the data directory"],
    );
    assert_refused(only(&[], ""), &["no PostgreSQL server runs here", "server's host"]);
    let line = format!("\n  sudo fadvise-trace --pid {startup}  # PostgreSQL {}", one(15));
    assert_refused(only(&[startup, startup], "are in recovery"), &["several servers", &line, "/standby"]);

    let choices = [Choice::Pid(startup), Choice::DataDirectory(pair.standby.data().to_owned())];
    let as_a_stranger = std::thread::spawn(move || {
        let stranger = Uid::from_raw(54321);
        rustix::thread::set_thread_res_uid(stranger, stranger, stranger)
            .map(|()| choices.map(|choice| find(&choice)))
    });
    for found in as_a_stranger.join().ok().context("the thread failed")?? {
        assert_refused(found, &["no permission", "sudo"]);
    }

    pair.standby.stop(Shutdown::Immediate)?;
    assert_refused(target_of(&pair.standby), &["is not running", "start it"]);
    Ok(())
}

#[test]
fn a_title_alone_makes_no_startup_process() -> Result<()> {
    let mut lookalike = Command::new("cat").arg0("postgres: startup ").stdin(Stdio::piped()).spawn()?;
    let pid = Pid(lookalike.id());
    assert!(!startup_processes().contains(&pid));
    assert_refused(find(&Choice::Pid(pid)), &["is not part of a running PostgreSQL server"]);
    lookalike.wait()?;
    Ok(())
}
