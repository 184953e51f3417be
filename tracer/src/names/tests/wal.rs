//! Compares the names in real servers' files and WAL with those that the servers give.

use std::fs;
use std::os::unix::fs::FileExt;

use xtask::cluster::Shutdown;
use xtask::versions::{PREFETCHING, each, one};

use super::*;
use crate::names::names_in;

fn read(
    server: &Server,
    wanted: impl IntoIterator<Item = Relation>,
) -> Result<(BTreeMap<Relation, String>, String)> {
    let control = crate::server::Control::parse(&fs::read(server.data().join("global/pg_control"))?).unwrap();
    let (major, catalog_version) = (Some(server.major()?), Some(control.catalog_version));
    let described = evidence::Server { major, catalog_version, sizes: control.sizes, ..Default::default() };
    let (names, trouble) = names_in(server.data(), &described, &Vec::from_iter(wanted));
    Ok((names.into_iter().map(spelled).collect(), trouble.unwrap_or_default()))
}

#[test]
fn every_relation_has_its_name_whether_its_server_runs_lags_or_has_stopped() -> Result<()> {
    // In a full run, each meets a build that has it.
    let ways = [
        ("wal_compression", "zstd"),
        ("wal_compression", "pglz"),
        ("full_page_writes", "off"),
        ("wal_compression", "lz4"),
        ("wal_level", "logical"),
    ];
    for (way, major) in ways.into_iter().zip(each(PREFETCHING).into_iter().cycle()) {
        let pair = start(major, &[way])?;
        pair.clone_standby(&[])?;
        pair.queue(|| change_names(&pair.primary))?;
        let expected = all_names(&pair.primary)?;
        let check = |server, case| {
            let (names, trouble) = read(server, expected.keys().copied())?;
            assert_same(&names, &expected, &format!("{case}, on {major} with {way:?} {trouble}"));
            anyhow::Ok(())
        };
        check(&pair.primary, "a primary")?;
        check(&pair.standby, "a standby that has replayed none of it")?;
        pair.resume()?;
        pair.catch_up()?;
        pair.standby.stop(Shutdown::Immediate)?;
        check(&pair.standby, "a standby that has crashed")?;
        pair.primary.stop(Shutdown::Fast)?;
        check(&pair.primary, "a primary that was shut down")?;
    }
    Ok(())
}

#[test]
fn a_new_timeline_is_followed_and_a_hole_in_the_wal_leaves_no_name() -> Result<()> {
    let pair = start(one(16), &[])?;
    // It keeps the promotion's checkpoint from ending.
    pair.clone_standby(&[("checkpoint_timeout", "1d"), ("bgwriter_lru_maxpages", "0")])?;
    let (standby, old) = (&pair.standby, relation(&pair.primary, "postgres", "orders")?);
    pair.primary.sql("insert into orders select generate_series(1, 50000)")?;
    pair.catch_up()?;
    standby.sql("select pg_promote()")?;
    let middle =
        standby.script(&["select pg_switch_wal()", SWAP, "select pg_walfile_name(pg_switch_wal())"])?;
    standby.sql("insert into orders values (1)")?;
    standby.stop(Shutdown::Immediate)?;
    assert_eq!(read(standby, [old])?, ([(old, "postgres:public.orders_old".into())].into(), String::new()));

    let segment = standby.data().join("pg_wal").join(middle.lines().last().unwrap());
    let refused =
        || read(standby, [old]).map(|(names, why)| names.is_empty() && why.contains("damaged or missing"));
    fs::File::options().write(true).open(&segment)?.write_all_at(b"damage", 100)?;
    assert!(refused()?);
    fs::remove_file(segment)?;
    assert!(refused()?);
    fs::remove_dir_all(standby.data().join("pg_wal"))?;
    let (names, why) = read(standby, [old])?;
    assert!(names.is_empty() && why.contains("pg_wal lacks"), "{why}");
    Ok(())
}
