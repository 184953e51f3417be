//! WAL that does not come from the primary, or comes too slowly.

use std::fs;
use std::process::Command;

use anyhow::Result;
use xtask::cluster::{Link, Pair, Shutdown};
use xtask::process::{Run, wait_for};
use xtask::versions::{ALL, each, one};

use super::{Case, EAGER, SWITCH, UPDATE, diagnose, filler, reconfigure, small_pair};
use crate::support::{postgres, real};

fn lose_segments(pair: &Pair) -> Result<()> {
    pair.standby.stop(Shutdown::Fast)?;
    pair.primary.configure(&[("wal_keep_size", "0")])?;
    pair.primary.reload()?;
    pair.primary.script(&[UPDATE, SWITCH, "checkpoint"].repeat(3)).map(drop)
}

#[test]
fn a_short_lived_walreceiver_is_heard_and_no_password_is() -> Result<()> {
    for major in each(ALL) {
        let pair = small_pair(postgres(major)?, &[])?;
        pair.primary.sql("create role copier login replication password 'the-right-one'")?;
        let rules = pair.primary.data().join("pg_hba.conf");
        fs::write(
            &rules,
            format!("local replication copier scram-sha-256\n{}", fs::read_to_string(&rules)?),
        )?;
        pair.primary.reload()?;
        let (case, primary) = (Case::open(&pair)?, pair.primary.dsn());
        case.trace.interval("a healthy standby", |it| it["diagnosis"]["stage"] == "none")?;

        // The server quotes the word that it cannot parse.
        reconfigure(&pair, &[("primary_conninfo", &format!("{primary} password=open sesame"))])?;
        case.trace
            .interval("the error", |it| it["diagnosis"]["evidence"].to_string().contains("[hidden]"))?;
        reconfigure(&pair, &[("primary_conninfo", &format!("{primary} user=copier password=xyzzy"))])?;
        let refused = case.await_cause("login_refused")?;
        assert!(refused["lag"]["last_error"].as_str().unwrap().contains("password authentication failed"));
        reconfigure(&pair, &[("primary_conninfo", &format!("{primary} port=9"))])?;
        case.await_cause("primary_unreachable")?;
        reconfigure(&pair, &[("primary_conninfo", &primary), ("primary_slot_name", "gone")])?;

        // A backend's error is not ours to keep.
        assert!(pair.standby.sql("select 'private words'::int").is_err());
        let found = case.close("slot_missing")?;
        assert_eq!(found.culprit("slot"), "gone");
        assert!(found.summary["lag"]["behind_bytes"].is_null());
        assert!(!["sesame", "xyzzy", "private words"].iter().any(|it| found.everything.contains(it)));
        let noted =
            found.summary["timeline"].as_array().unwrap().iter().filter(|note| note["kind"] == "cause");
        assert!(noted.count() >= 3, "{}", found.summary["timeline"]);
    }
    Ok(())
}

#[test]
fn removed_wal_is_named_wherever_the_log_goes() -> Result<()> {
    let pair = small_pair(postgres(one(17))?, &[])?;
    lose_segments(&pair)?;
    let piped = ["sh", "-c", r#""$@" 2>&1 | cat >/dev/null"#, "sh"];
    let contained = ["unshare", "--pid", "--fork", "--mount-proc"];
    let ways = [
        ("on", "stderr", &[][..]),
        ("on", "csvlog", &[]),
        ("on", "jsonlog", &[]),
        ("off", "stderr", &piped),
        ("off", "stderr", &contained),
    ];
    for (collector, destination, wrapper) in ways {
        pair.standby.configure(&[("logging_collector", collector), ("log_destination", destination)])?;
        pair.standby.start_under(wrapper)?;
        let found = diagnose(&pair, "wal_removed")?;
        found.shows(&format!(
            "segment {} has already been removed",
            found.culprit("segment").as_str().unwrap()
        ));
        pair.standby.stop(Shutdown::Fast)?;
    }

    pair.standby.start()?;
    let case = Case::with(&pair, &format!("--dsn={}", pair.primary.dsn()))?;
    case.trace.interval("the primary's position", |it| it["lag"]["behind_bytes"].is_u64())?;
    let (found, end) = (case.close("wal_removed")?, pair.primary.sql("select pg_current_wal_flush_lsn()")?);
    let behind: f64 = pair.standby.sql(&format!("select '{end}' - pg_last_wal_replay_lsn()"))?.parse()?;
    assert!((real(&found.summary["lag"]["behind_bytes"]) / behind - 1.0).abs() < 0.01);
    Ok(())
}

#[test]
fn a_broken_archive_comes_before_removed_wal_and_a_healthy_one_is_not_mentioned() -> Result<()> {
    let pair = small_pair(postgres(one(15))?, &[("log_line_prefix", "%t [%p]: %u %d ")])?;
    lose_segments(&pair)?;
    let (data, repository) = (pair.standby.data().display(), pair.folder("repository")?);
    let typo = format!(
        "pgbackrest --stanza=typo --pg1-path={data} --repo1-path={} archive-get %f %p",
        repository.display()
    );
    pair.standby.configure(&[("restore_command", &typo)])?;
    pair.standby.start()?;
    let found = diagnose(&pair, "restore_failing")?;
    // A pgBackRest that is older than the server gives up sooner.
    let error = if pair.standby.major()? == 15 { "pgBackRest error 103" } else { "pgBackRest error" };
    assert_eq!(found.shows(error).summary["diagnosis"]["also"][0], "wal_removed");
    assert!(!found.summary["advice"].to_string().contains("take a new base backup"));

    reconfigure(&pair, &[("restore_command", "cp ../repository/%f %p")])?;
    let case = Case::open(&pair)?;
    case.trace.interval("an answer", |it| it["lag"]["restore_failure"] == "not_there")?;
    let found = case.close("wal_removed")?;
    assert!(!found.shows("\"could not receive data").summary["diagnosis"].to_string().contains("restore_"));
    Ok(())
}

#[test]
fn full_syslog_is_heard() -> Result<()> {
    let pair = small_pair(postgres(16)?, &[])?;
    lose_segments(&pair)?;
    // The server gets a /dev of its own, with a socket of ours for its log.
    let socket = pair.root().join("syslog");
    let syslog = std::os::unix::net::UnixDatagram::bind(&socket)?;
    Command::new("chmod").arg("666").arg(&socket).run()?;
    std::thread::spawn(move || while syslog.recv(&mut [0; 4096]).is_ok() {});
    let prepare = r#"mount -t tmpfs none /dev && mkdir -m 1777 /dev/shm && mknod -m 666 /dev/null c 1 3 &&
        mknod -m 666 /dev/urandom c 1 9 && ln -s "$0" /dev/log && exec "$@""#;
    pair.standby.configure(&[("log_destination", "syslog")])?;
    pair.standby.start_under(&["unshare", "--mount", "sh", "-c", prepare, &socket.to_string_lossy()])?;
    diagnose(&pair, "wal_removed").map(drop)
}

#[test]
fn full_errors_are_understood_in_other_languages() -> Result<()> {
    // Debian's server has translations.
    let pair = small_pair(postgres(15)?, &[])?;
    lose_segments(&pair)?;
    let speaking = |language| ["env", "LC_ALL=", "LANG=C.UTF-8", language];
    pair.primary.stop(Shutdown::Fast)?;
    let locales = pair.root().join("locales");
    fs::create_dir(&locales)?;
    Command::new("localedef").args(["-i", "de_DE", "-f", "UTF-8"]).arg(locales.join("de_DE.UTF-8")).run()?;
    let locales = format!("LOCPATH={}", locales.display());
    let start = |server: &xtask::cluster::Server, language| {
        server.configure(&[("lc_messages", "de_DE.UTF-8")])?;
        server.start_under(&[&speaking(language)[..], &[&locales]].concat())
    };
    start(&pair.standby, "LANGUAGE=ru")?;
    let case = Case::open(&pair)?;
    case.await_cause("primary_unreachable")?;
    start(&pair.primary, "LANGUAGE=de")?;
    case.await_with("wal_removed", |it| it["evidence"].to_string().contains("wurde schon entfernt"))?;
    reconfigure(&pair, &[("primary_slot_name", "gone")])?;
    case.await_cause("slot_missing")?;
    reconfigure(&pair, &[("primary_conninfo", &format!("{} user=nobody", pair.primary.dsn()))])?;
    let found = case.close("login_refused")?;
    assert!(!found.summary["lag"]["last_error"].as_str().unwrap().contains("could not connect"));
    Ok(())
}

#[test]
fn a_standby_past_the_fork_is_named() -> Result<()> {
    for major in each([14, 19]) {
        let pair = small_pair(postgres(major)?, &[])?;
        // The primary's own copy from before its last writes takes its place, on a new timeline.
        let (data, copy) = (pair.primary.data(), pair.root().join("copy"));
        pair.primary.stop(Shutdown::Fast)?;
        Command::new("cp").arg("-a").args([data, &copy]).run()?;
        pair.primary.start()?;
        pair.primary.sql(UPDATE)?;
        pair.catch_up()?;
        pair.primary.stop(Shutdown::Fast)?;
        fs::remove_dir_all(data)?;
        fs::rename(&copy, data)?;
        fs::write(data.join("recovery.signal"), "")?;
        pair.primary.configure(&[("restore_command", "false")])?;
        pair.primary.start()?;
        let case = Case::open(&pair)?;
        case.await_with("timeline_diverged", |it| {
            it["evidence"].to_string().contains("Timeline 2 forked off timeline 1")
        })?;
        case.close("timeline_diverged")?;
    }
    Ok(())
}

#[test]
fn a_slow_link_a_dead_one_and_an_idle_primary_are_told_apart() -> Result<()> {
    let pair = postgres(one(16))?.start()?;
    let link = Link::new(&pair)?;
    pair.clone_standby(&[EAGER, ("primary_conninfo", &link.conninfo), ("wal_receiver_timeout", "5s")])?;
    pair.catch_up()?;
    let idle = diagnose(&pair, "no_writes")?.summary;
    assert_eq!([real(&idle["lag"]["seconds"]), real(&idle["lag"]["behind_bytes"])], [0.0; 2]);

    link.set_rate(0);
    assert!(diagnose(&pair, "silent_link")?.summary["lag"]["seconds"].is_null());
    let case = Case::open(&pair)?;
    link.set_rate(u64::MAX);
    pair.primary.sql(&filler(1))?;
    pair.catch_up()?;
    case.await_cause("none")?;

    link.set_rate(1 << 20);
    pair.primary.sql(&filler(60))?;
    let found = case.close("slow_transfer")?;
    let truth = "select max(pg_current_wal_flush_lsn() - replay_lsn) from pg_stat_replication";
    let behind: f64 = pair.primary.sql(truth)?.parse()?;
    assert!(
        (real(&found.summary["lag"]["behind_bytes"]) / behind - 1.0).abs() < 0.1,
        "{behind} {}",
        found.summary["lag"]
    );
    Ok(())
}

#[test]
fn full_a_connection_that_hangs_is_named() -> Result<()> {
    let pair = small_pair(postgres(17)?, &[])?;
    let case = Case::open(&pair)?;
    let link = Link::new(&pair)?;
    link.set_rate(0);
    reconfigure(&pair, &[("primary_conninfo", &link.conninfo)])?;
    case.close("primary_unreachable")?.shows("trying to connect");
    Ok(())
}

#[test]
fn full_a_full_disk_is_named() -> Result<()> {
    let pair = small_pair(postgres(18)?, &[])?;
    pair.standby.stop(Shutdown::Fast)?;
    let small = r#"cd "$0" && cp -a pg_wal ../wal && mount -t tmpfs -o "size=$(($(du -sk pg_wal | cut -f1) + 4000))k" none pg_wal &&
        cp -a ../wal/. pg_wal && cd / && exec "$@""#;
    pair.standby.start_under(&[
        "unshare",
        "--mount",
        "sh",
        "-c",
        small,
        &pair.standby.data().to_string_lossy(),
    ])?;
    pair.primary.script(&[UPDATE, SWITCH].repeat(5))?;
    wait_for("the error", 60, || Ok(pair.standby.log().contains("No space left")))?;
    diagnose(&pair, "disk_full")?.shows("No space left on device").shows("has room for");
    Ok(())
}
