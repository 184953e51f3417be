//! The real `pg_receivewal`, Barman and pgBackRest, and the programs that pack for `archive_command`.

use std::process::Command;

use xtask::process::Run;

use super::*;

#[test]
fn each_archiver_gives_what_the_plain_archive_gives() -> Result<()> {
    let it = Primary::new(xtask::versions::one(19))?;
    let expected = figures(&it.assess(&[&"archive"])?);
    assert_eq!(figures(&it.assess(&[&"--restore-command", &"password=s3cr cp archive/%f %p"])?), expected);

    let fetch = "--restore-command=test %f != 000000010000000000000001 && cp archive/%f %p";
    let by_time = one(it.run(&[&fetch, &it.times[0], &it.times[1], &"--format=json"])?)?;
    assert_eq!(by_time["wal"]["records"], expected[1]["records"]);

    // It stops within the last segment of the range, which so stays partial.
    for method in ["none", "gzip", "lz4"] {
        it.pair.folder(method)?;
        it.pair.primary.sql(&format!("select pg_copy_physical_replication_slot('kept', '{method}')"))?;
        let end = it.range[1].replace("--to", "--endpos");
        let arguments =
            ["--no-loop", "--no-sync", "--directory", method, "--slot", method, "--compress", method, &end];
        it.pair.primary.client("pg_receivewal").args(arguments).text()?;
        assert!(
            fs::read_dir(it.path(method))?
                .flatten()
                .any(|it| it.path().extension() == Some("partial".as_ref()))
        );
        assert_eq!(figures(&it.assess(&[&method])?), expected);
    }

    for compression in ["gzip", "bzip2"] {
        let home = it.path(&format!("barman-{compression}"));
        fs::create_dir_all(home.join("db/incoming"))?;
        for segment in it.segments()?.iter().rev().take(8) {
            fs::copy(segment, home.join("db/incoming").join(segment.file_name().unwrap()))?;
        }
        let (home, dsn) = (home.display(), it.pair.primary.dsn());
        let settings = format!(
            "[barman]\nbarman_user = root\nbarman_home = {home}\nlog_file = {home}/log\n[db]\nconninfo = {dsn}\n\
             backup_method = postgres\narchiver = on\ncompression = {compression}\n"
        );
        fs::write(it.path("barman.conf"), settings)?;
        Command::new("barman")
            .arg("--config")
            .arg(it.path("barman.conf"))
            .args(["archive-wal", "db"])
            .text()?;
        Command::new("chmod").args(["-R", "a+rX", &home.to_string()]).text()?;
        assert_eq!(fs::read_dir(format!("{home}/db/incoming"))?.count(), 0);
        assert_eq!(figures(&it.assess(&[&home.to_string()])?), expected);
    }

    let harmless = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/logs/archive");
    let archive = it.path("archive").display().to_string();
    let both =
        |flag| as_root(harmless.as_ref(), &[&archive, STANDBY[1], "--page-cache=1MB", "--format=json", flag]);
    assert_eq!([both("--fail-on=harmful")?.status, both("--cold")?.status], [Some(3), Some(0)]);
    let rows = both("--iops=100")?.stdout;
    let verdicts = rows.lines().map(|row| serde_json::from_str::<Value>(row).unwrap()["verdict"].take());
    assert_eq!(Vec::from_iter(verdicts), ["harmful", "neutral"]);

    // The later of two folders of segments cannot be listed.
    it.shell("mkdir part; cp -r archive part/0000000100000000; mkdir -m 0 part/0000000100000001")?;
    let part: Value = serde_json::from_str(&it.run(&[&"part", &"--format=json"])?.stdout)?;
    assert!(part["verdict"] == "inconclusive" && part["unread"][0]["cause"] == "folder", "{part}");

    let closed = it.path("closed");
    fs::create_dir(&closed)?;
    it.segments()?.iter().try_for_each(|it| fs::copy(it, closed.join(it.file_name().unwrap())).map(drop))?;
    let refused = it.run(&[&"closed"])?;
    assert!(
        refused.status == Some(1) && refused.stderr.contains("permission denied. Run as the user"),
        "{refused:?}"
    );
    Ok(())
}

/// Debian 12's pgBackRest knows no later PostgreSQL than 15.
#[test]
fn full_pgbackrest_is_read_in_each_compression_and_through_its_own_command_if_encrypted() -> Result<()> {
    let it = Primary::new(15)?;
    let expected = figures(&it.assess(&[&"archive"])?);
    let (root, server) = (it.pair.root().display(), &it.pair.primary);
    for kind in ["none", "gz", "lz4", "zst", "bz2", "secret"] {
        let manner = match kind {
            "secret" => "repo1-cipher-type=aes-256-cbc\nrepo1-cipher-pass=s3cr".to_owned(),
            _ => format!("compress-type={kind}"),
        };
        let settings = format!(
            "[global]\nrepo1-path={root}/repo-{kind}\nlock-path={root}/locks\nlog-level-file=off\n{manner}\n[db]\n\
             pg1-path={}\npg1-port={}\npg1-socket-path={root}\npg1-user=postgres\n",
            server.data().display(),
            server.port()
        );
        fs::write(it.path("pgbackrest.conf"), settings)?;
        let pgbackrest = format!("pgbackrest --config={root}/pgbackrest.conf --stanza=db");
        let script =
            format!("{pgbackrest} stanza-create && for it; do {pgbackrest} archive-push $it || exit; done");
        let owner = it.pair.root().metadata()?;
        let mut command = Command::new("sh");
        command
            .args(["-c", &script, "sh"])
            .args(it.segments()?)
            .uid(owner.uid())
            .gid(owner.gid())
            .current_dir("/")
            .text()?;
        let repository = format!("repo-{kind}");
        if kind == "secret" {
            let refused = it.run(&[&repository])?;
            assert!(refused.status == Some(1) && refused.stderr.contains("is encrypted"), "{refused:?}");
            let command = format!("{pgbackrest} archive-get %f \"%p\"");
            assert_eq!(figures(&it.assess(&[&"--restore-command", &command])?), expected);
        } else {
            assert_eq!(figures(&it.assess(&[&repository])?), expected);
        }
    }
    Ok(())
}
