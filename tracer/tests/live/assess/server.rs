//! A running server, through its data directory and through `pg_walinspect`.

use xtask::versions::{PREFETCHING, each};

use super::*;

fn assumption<'a>(it: &'a Value, name: &str) -> &'a Value {
    it["assumptions"].as_array().unwrap().iter().find(|it| it["name"] == name).expect(name)
}

#[test]
fn a_server_gives_the_same_by_its_files_and_by_sql() -> Result<()> {
    for major in each(PREFETCHING) {
        let it = Primary::new(major)?;
        let (server, data) = (&it.pair.primary, it.pair.primary.data());
        let archived = it.assess(&[&"archive"])?;
        let count = it.pair.run(
            "pg_waldump",
            &["--path=archive", &it.range[0].replace("from", "start"), &it.range[1].replace("to", "end")],
        )?;
        assert_eq!(whole(&archived["wal"]["records"]), count.lines().count() as u64);
        assert_eq!((&archived["verdict"], whole(&archived["jobs"][0]["xid"])), (&json!("harmful"), it.xid));

        let login = server.dsn().replace("user=postgres", "user=reader password=s3cr");
        for (step, remedy) in [
            ("create role reader login", "CREATE EXTENSION pg_walinspect"),
            ("create schema \"a b\"; create extension pg_walinspect schema \"a b\"", "GRANT EXECUTE"),
        ] {
            server.sql(step)?;
            let refused = it.run(&[&"--dsn", &login])?;
            assert!(refused.status == Some(1) && refused.stderr.contains(remedy), "{refused:?}");
        }
        server.script(&[
            "grant usage on schema \"a b\" to reader",
            "grant execute on function \"a b\".pg_get_wal_records_info to reader",
        ])?;
        let elsewhere = server.dsn();
        for source in [
            &[&"-D" as &dyn AsRef<OsStr>, &data],
            &[&"--dsn", &login],
            &[&"--dsn", &elsewhere],
            &[&"archive", &data],
        ] {
            let found = it.assess(source)?;
            assert_eq!(figures(&found), figures(&archived));
            assert_eq!([&found["relations"][0]["name"], &found["jobs"][0]["relation"]], ["public.orders"; 2]);
            assert!(!found.to_string().contains("s3cr"));

            let by_time =
                one(it.run(&[&source[..], &[&it.times[0], &it.times[1], &"--format=json"]].concat())?)?;
            assert_eq!(by_time["wal"]["records"], archived["wal"]["records"]);
            assert!(whole(&by_time["wal"]["warm_up_bytes"]) > 2 << 20);
            let buffers = assumption(&by_time, "shared_buffers");
            assert_eq!((&buffers["value"], &buffers["default"]), (&json!("2MB"), &json!(false)));
            assert_eq!(assumption(&by_time, "wal_decode_buffer_size")["default"], true);
        }
        assert_eq!(server.sql("select sum(temp_files) from pg_stat_database")?, "0");
    }
    Ok(())
}

#[test]
fn pg_wal_is_read_to_its_end_while_it_is_written_and_recycled() -> Result<()> {
    let settings = [("wal_keep_size", "0"), ("min_wal_size", "40MB")];
    let options = Options::new(postgres(xtask::versions::one(16))?).initdb(&["--wal-segsize=2"]);
    let pair = options.settings(&settings).start()?;
    pair.pgbench(&["--initialize", "--quiet"])?;
    pair.primary.script(&["checkpoint", "select pg_switch_wal()", "checkpoint"])?;
    let ahead = "select count(*) from pg_ls_waldir() where name > pg_walfile_name(pg_current_wal_lsn())";
    assert!(pair.primary.sql(ahead)?.parse::<u32>()? > 2);
    let assess = || one(as_root(&pair.primary.data().join("pg_wal"), &["--format=json"])?);
    std::thread::scope(|scope| {
        let load = scope.spawn(|| pair.pgbench(&["--no-vacuum", "--transactions=1500"]));
        while !load.is_finished() {
            assert_eq!(assess()?["gaps"], json!([]));
        }
        load.join().unwrap()
    })?;
    let (end, found) = (pair.flush()?, assess()?);
    let reached =
        format!("select {}::pg_lsn >= '{end}'", found["wal"]["end_lsn"].to_string().replace('"', "'"));
    assert_eq!((&*pair.primary.sql(&reached)?, &found["gaps"]), ("t", &json!([])));
    Ok(())
}

#[test]
fn full_a_promotion_is_followed_and_a_standby_that_is_behind_gets_no_query() -> Result<()> {
    let it = Primary::new(xtask::versions::one(17))?;
    let (primary, standby) = (&it.pair.primary, &it.pair.standby);
    primary.sql("create extension pg_walinspect")?;
    it.pair.clone_standby(&[])?;
    let backlog =
        it.pair.queue(|| primary.sql("create table big as select generate_series(1, 600000) id"))?;
    let refused = it.run(&[&"--dsn", &standby.dsn()])?;
    assert!(refused.stderr.contains("Point --dsn at the primary"), "{refused:?}");
    it.pair.resume()?;
    it.pair.wait_replayed(&backlog.end)?;
    standby.sql("select pg_promote()")?;
    // The old primary goes on, and archives what is no part of the new timeline.
    for (server, rows) in [(primary, 3), (standby, 7)] {
        server.sql(&format!("update orders set n = 3 where id % {rows} = 0"))?;
        let last = server.sql("select pg_walfile_name(pg_switch_wal())")?;
        server.wait_until(&format!("last_archived_wal >= '{last}' from pg_stat_archiver"))?;
    }
    let (from, to) = (format!("--from={}", backlog.start), standby.sql("select pg_current_wal_flush_lsn()")?);
    let to = format!("--to={to}");
    let assess = |source: &str| {
        one(it.run(&[&source, &from, &to, &"--format=json", &STANDBY[0], &STANDBY[1], &STANDBY[2]])?)
    };
    let by_sql = assess(&format!("--dsn={}", standby.dsn()))?;
    for source in ["archive", "standby", "--restore-command=cp archive/%f %p"] {
        let found = assess(source)?;
        assert_eq!((&found["cluster"]["timeline"], &found["gaps"]), (&json!(2), &json!([])));
        assert_eq!(
            [&found["wal"]["records"], &found["counters"]],
            [&by_sql["wal"]["records"], &by_sql["counters"]]
        );
    }
    Ok(())
}
