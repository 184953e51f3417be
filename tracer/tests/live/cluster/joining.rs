//! Trouble is followed from node to node, live and in the nodes' recordings.

use std::fs;

use anyhow::Result;
use rustix::process::Signal;
use serde_json::Value;
use xtask::cluster::{Link, Shutdown};
use xtask::scenario::{self, Setup};
use xtask::versions::one;

use super::{cluster, column, named_pair, object, path, set};
use crate::support::{Running, Traced, filler, postgres, program, real, signal, whole};

const NO_FLAGS: &[&str] = &[];

#[test]
fn hung_commits_are_followed_to_prefetch_and_its_job_on_the_standby() -> Result<()> {
    let standby = &[("shared_buffers", "8MB"), ("cluster_name", "db2")];
    let setup = Setup { scale: 3, iops: Some(150), standby, ..Setup::default() };
    let (pair, _) = scenario::named("update-5pct")?.queue(postgres(one(18))?, &setup)?;
    let third = pair.third(&[("cluster_name", "db3")])?;
    set(&pair.primary, &[("synchronous_standby_names", "db2")])?;
    pair.standby.limit_read_iops(None)?;
    let mut session = pair.standby.session()?;
    session.sql("select pg_get_wal_replay_pause_state()")?;
    pair.standby.limit_read_iops(setup.iops)?;
    session.sql("select pg_wal_replay_resume()")?;
    pair.primary
        .sql("select pg_terminate_backend(pid) from pg_stat_replication where application_name = 'db2'")?;
    let _commit = Running::start(pair.primary.client("psql").args(["-c", "create table hangs ()"]))?;

    let folder = pair.root().join("recordings");
    let seen =
        cluster(&[&third, &pair.standby, &pair.primary], &["--record-dir".as_ref(), folder.as_os_str()])?;
    let report = |format| {
        Traced::of(
            program().args(["report", format]).args(fs::read_dir(&folder)?.flatten().map(|it| it.path())),
        )
    };
    let text = report("--format=text")?.stdout;
    println!("{text}");
    assert_eq!(
        [&seen["type"], &seen["diagnosis"]["cause"], &seen["diagnosis"]["node"]],
        ["cluster", "prefetch_waste", path(&pair.standby)]
    );
    assert_eq!(column(&seen["chain"], "cause"), ["no_sync_standby", "prefetch_waste"]);
    assert_eq!(column(&seen["nodes"], "node"), [&third, &pair.standby, &pair.primary].map(path));
    assert!(
        text.starts_with("COMMITS HANG ON")
            && text.contains("public.pgbench_accounts")
            && text.contains("recovery_prefetch")
    );
    let row = seen["tree"].as_array().unwrap().iter().find(|it| it["node"] == path(&pair.standby)).unwrap();
    assert!(
        row["sync"] == "wanted"
            && whole(&row["behind_bytes"]) > 20 << 20
            && real(&row["promotion_seconds"]) > 10.0,
        "{row}"
    );

    let later = object(&report("--format=json")?);
    assert_eq!(
        [&later["diagnosis"]["cause"], &later["diagnosis"]["node"]],
        ["prefetch_waste", path(&pair.standby)]
    );
    if std::env::var_os("FADVISE_TRACE_ACCEPT").is_some() {
        let kept = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/cluster");
        if fs::create_dir(kept).is_ok() {
            for (number, entry) in fs::read_dir(&folder)?.enumerate() {
                fs::copy(entry?.path(), format!("{kept}/{number}.fadvise"))?;
            }
        }
    }
    Ok(())
}

#[test]
fn a_cascaded_standby_is_measured_from_the_primary() -> Result<()> {
    let pair = named_pair(postgres(one(16))?, &[])?;
    let leaf = pair.follower(&pair.standby, "leaf", &[("cluster_name", "db3")])?;
    let servers = [&leaf, &pair.primary, &pair.standby];
    let well = cluster(&servers, NO_FLAGS)?;
    assert_eq!(well["diagnosis"]["cause"], "none", "{}", well["chain"]);
    assert_eq!(
        column(&well["tree"], "upstream"),
        [&Value::Null, &path(&pair.primary).into(), &path(&pair.standby).into()]
    );

    let link = Link::new(&pair)?;
    let sender = pair.primary.sql("select pid from pg_stat_replication")?;
    set(&pair.standby, &[("primary_conninfo", &link.conninfo)])?;
    pair.primary.wait_until(&format!(
        "(select bool_and(pid <> {sender} and state = 'streaming') from pg_stat_replication)"
    ))?;
    link.set_rate(200 << 10);
    pair.primary.sql(&filler(40))?;
    let seen = cluster(&servers, NO_FLAGS)?;
    println!("{}\n{}\n{}", seen["headline"], seen["chain"], seen["tree"]);
    let replayed = leaf.sql("select pg_last_wal_replay_lsn()")?;
    let truth: f64 = pair.primary.sql(&format!("select pg_current_wal_lsn() - '{replayed}'"))?.parse()?;
    assert!(
        (real(&seen["nodes"][0]["lag"]["behind_bytes"]) / truth - 1.0).abs() < 0.1,
        "{truth}: {}",
        seen["tree"]
    );
    assert_eq!(seen["nodes"][0]["diagnosis"]["cause"], "upstream_lags");
    assert_eq!(
        [&seen["diagnosis"]["cause"], &seen["diagnosis"]["node"]],
        ["slow_transfer", path(&pair.standby)]
    );
    Ok(())
}

#[test]
fn a_synchronous_standby_that_follows_another_standby_is_named_as_such() -> Result<()> {
    let pair = named_pair(postgres(one(16))?, &[])?;
    let leaf = pair.follower(&pair.standby, "leaf", &[("cluster_name", "db3")])?;
    set(&pair.primary, &[("synchronous_standby_names", "db3")])?;
    let _commit = Running::start(pair.primary.client("psql").args(["-c", "create table hangs ()"]))?;
    let seen = cluster(&[&pair.primary, &pair.standby, &leaf], NO_FLAGS)?;
    println!("{}\n{}\n{}", seen["headline"], seen["chain"], seen["advice"]);
    assert_eq!(column(&seen["chain"], "cause"), ["no_sync_standby"]);
    let follows = format!("{} follows {}", path(&leaf), path(&pair.standby));
    assert!(seen["headline"].as_str().unwrap().contains(&follows));
    assert!(seen["advice"][0]["text"].as_str().unwrap().contains("primary_conninfo"));

    let without_relay = cluster(&[&pair.primary, &leaf], NO_FLAGS)?;
    let address = without_relay["nodes"][1]["server"]["upstream"].as_str().unwrap();
    assert!(without_relay["headline"].as_str().unwrap().contains(&format!("follows {address} instead")));
    assert!(column(&without_relay["peers"], "address").contains(&&address.into()));
    assert!(without_relay["tree"][1]["behind_bytes"].is_u64());

    pair.standby.stop(Shutdown::Fast)?;
    let seen = cluster(&[&pair.primary, &pair.standby, &leaf], NO_FLAGS)?;
    assert_eq!(seen["tree"][2]["upstream"], path(&pair.standby));
    assert!(seen["headline"].as_str().unwrap().contains(&follows), "{}", seen["headline"]);

    let conninfo = format!("host=relay hostaddr=127.0.0.1 port={} application_name=db3", pair.standby.port());
    set(&leaf, &[("primary_conninfo", &conninfo)])?;
    let with_a_silent_relay = cluster(&[&pair.primary, &leaf], &["--via=false", "relay"])?;
    let rows = with_a_silent_relay["tree"].as_array().unwrap();
    assert_eq!(rows.iter().find(|it| it["node"] == path(&leaf)).unwrap()["upstream"], "relay");
    Ok(())
}

#[test]
fn a_standby_that_has_not_heard_of_its_lag_gets_no_all_clear() -> Result<()> {
    let pair = named_pair(postgres(one(17))?, &[])?;
    let sender = pair.primary.sql("select pid from pg_stat_replication")?;
    signal(sender.parse()?, Signal::STOP)?;
    pair.primary.sql(&filler(4))?;
    let seen = cluster(&[&pair.primary, &pair.standby], NO_FLAGS)?;
    signal(sender.parse()?, Signal::CONT)?;
    println!("{}\n{}\n{}", seen["headline"], seen["chain"], seen["tree"]);
    assert_eq!(seen["nodes"][1]["diagnosis"]["queue"], "unreceived");
    assert_eq!(seen["diagnosis"]["node"], path(&pair.primary));
    assert_eq!(seen["advice"][0]["commands"][0], format!("kill -CONT {sender}"));
    Ok(())
}

#[test]
fn a_standby_that_is_down_is_a_row_and_the_root_cause() -> Result<()> {
    let pair = named_pair(postgres(one(15))?, &[])?;
    let _third = pair.third(&[("cluster_name", "db3")])?;
    set(&pair.primary, &[("synchronous_standby_names", "db2")])?;
    pair.standby.stop(Shutdown::Fast)?;
    let seen = cluster(&[&pair.primary, &pair.standby], &[pair.root().join("absent")])?;
    println!("{}\n{}\n{}", seen["headline"], seen["chain"], seen["nodes"][2]);
    assert_eq!(column(&seen["chain"], "cause"), ["no_sync_standby", "server_down"]);
    assert!(seen["nodes"][2]["error"].as_str().unwrap().contains("absent"));
    assert_eq!(column(&seen["peers"], "name"), ["db3"]);
    Ok(())
}

#[test]
fn two_primaries_are_named_only_if_they_are_of_one_cluster() -> Result<()> {
    let (pair, stranger) = (named_pair(postgres(one(17))?, &[])?, postgres(one(16))?.start()?);
    pair.standby.sql("select pg_promote()")?;
    let seen = cluster(&[&pair.primary, &stranger.primary, &pair.standby], NO_FLAGS)?;
    println!("{}\n{}", seen["headline"], seen["chain"]);
    assert_eq!(seen["diagnosis"]["cause"], "two_primaries");
    assert_eq!(column(&seen["chain"], "node"), [&pair.standby, &pair.primary].map(path));
    Ok(())
}

#[test]
fn with_no_node_it_takes_every_server_here_and_names_the_peers() -> Result<()> {
    let host = xtask::watch::Host::new()?;
    let pair = postgres(one(15))?.start()?;
    host.clone_standby(&pair, &[("cluster_name", "db2")])?;
    let seen = object(&Traced::of(host.command(crate::support::PROGRAM).args([
        "cluster",
        "--duration=3s",
        "--format=json",
    ]))?);
    assert_eq!(column(&seen["nodes"], "node"), [path(&pair.standby)]);
    assert_eq!(column(&seen["peers"], "role"), ["upstream"]);
    Ok(())
}
