//! Inspects a standby in namespaces of its own, and one whose files are not what they should be.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};
use evidence::{Lsn, Pid, WalPage, Walreceiver};
use pg::wal::Segments;
use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
use xtask::versions::one;

use super::{lsn, make_fifo, pair, primary, sample_until, target_of};
use crate::server::program::Program;
use crate::server::{Target, data_directory_of};

/// Runs in the pair's folder, in new namespaces. The data directory, the WAL, the first socket and the program
/// get paths that exist only there. Then come user, pid and mount namespaces within those, as uid 1.
const CONTAINER: &str = r#"
    set -e
    echo box >/proc/sys/kernel/hostname
    mount -t tmpfs tmpfs inner
    mkdir -m 777 inner/data inner/wal inner/run
    mount --bind standby inner/data
    mount --bind wal inner/wal
    cp "$5" inner/postgres && mount --bind inner/postgres "$5"
    become="$1 $2 $3 $4" && shift 4
    exec $become unshare --map-user=1 --map-group=1 --pid --fork --mount "$@" -D "$PWD/inner/data"
"#;

/// Reads the header of the page that replay has reached, and returns the address in it beside the page's own.
fn read_page(target: &Target, at: Lsn) -> (u64, std::io::Result<u64>) {
    let page = WalPage { timeline: 1, lsn: Lsn((at.0 - 1) / 8192 * 8192) };
    let mut header = [[0; 8]; 2];
    let read = target.segments().read(page, header.as_flattened_mut());
    (page.lsn.0, read.map(|_| u64::from_ne_bytes(header[1])))
}

#[test]
fn a_standby_in_nested_namespaces_is_seen_as_it_sees_itself() -> Result<()> {
    let pair = primary(18)?;
    pair.base_backup(&[])?;
    let inner = pair.root().join("inner");
    fs::create_dir(&inner)?;
    fs::rename(pair.standby.data().join("pg_wal"), pair.root().join("wal"))?;
    symlink(inner.join("wal"), pair.standby.data().join("pg_wal"))?;
    let sockets = format!("{}/run, {}", inner.display(), pair.root().display());
    pair.standby.configure(&[("unix_socket_directories", &sockets)])?;
    let namespaces = ["unshare", "--pid", "--fork", "--mount-proc", "--uts", "--cgroup"];
    pair.standby.start_under(&[&namespaces[..], &["sh", "-c", CONTAINER, "sh"]].concat())?;
    pair.catch_up()?;

    let startup = Pid(pair.standby.startup_pid()?);
    // As an upgrade does. The process keeps the program that it runs.
    fs::remove_file(format!("/proc/{startup}/root{}/postgres", inner.display()))?;
    let mut target = super::target_at(&inner.join("data"))?;
    assert_eq!(target_of(&pair.standby)?.identity(), target.identity());
    assert_eq!(data_directory_of(startup)?, pair.standby.data());

    let inner_pid =
        |kind| pair.standby.sql(&format!("select pid from pg_stat_activity where backend_type = '{kind}'"));
    let identity = target.identity();
    assert_eq!((identity.pid, identity.inner_pid), (startup, inner_pid("startup")?.parse()?));
    assert_eq!(identity.namespace_inode, fs::metadata(format!("/proc/{startup}/ns/pid"))?.ino());
    let server = target.server();
    assert_eq!(server.label, Some(format!("box:{}/data", inner.display())));
    assert_eq!(
        server.owner,
        Some(xtask::process::Run::text(std::process::Command::new("id").args(["-nu", "1"]))?)
    );
    assert!(server.contained);
    assert_eq!(target.missing(), []);

    let replayed = lsn(&pair.standby, "pg_last_wal_replay_lsn")?;
    sample_until(&mut target, "streaming", |sample| {
        Ok(sample.walreceiver == Some(Walreceiver::Streaming) && sample.replayed >= Some(replayed))
    })?;
    let walreceiver = target.walreceiver().context("no walreceiver")?;
    assert_eq!(walreceiver.pid, Pid(pair.standby.walreceiver_pid()?));
    assert_eq!(walreceiver.inner_pid, inner_pid("walreceiver")?.parse::<u32>()?);
    let (address, read) = read_page(&target, replayed);
    assert_eq!(read?, address);

    pair.standby.limit_read_iops(Some(54321))?;
    assert_eq!(target.storage()[0].read_iops_limit, Some(54321));

    // The tracer sees a good copy at the link's target, but the server does not.
    let name = WalPage { timeline: 1, lsn: Lsn(address) }.file_name(&target.server().sizes);
    let segment = pair.root().join("wal").join(name);
    fs::rename(&segment, inner.join("outside"))?;
    let climbing = Path::new(&"../".repeat(32)).join(inner.strip_prefix("/")?);
    for folder in [&inner, &climbing] {
        symlink(folder.join("outside"), &segment)?;
        assert!(fs::read(&segment).is_ok() && read_page(&target, replayed).1.is_err());
        fs::remove_file(&segment)?;
    }
    Ok(())
}

#[test]
fn only_regular_files_that_the_server_may_read_are_opened() -> Result<()> {
    type Make<'a> = &'a dyn Fn(&Path) -> Result<()>;
    let pair = pair(one(16), &[])?;
    pair.pause()?;
    let intact = target_of(&pair.standby)?;
    let replayed = lsn(&pair.standby, "pg_last_wal_replay_lsn")?;
    let (data, sizes) = (pair.standby.data(), intact.server().sizes);
    let segment =
        data.join("pg_wal").join(WalPage { timeline: 1, lsn: Lsn(replayed.0 - 1) }.file_name(&sizes));

    let private = pair.root().join("private");
    fs::write(&private, [1; 1 << 20])?;
    rustix::fs::chmod(&private, Mode::RUSR)?;
    let zero = |path: &Path| Ok(mknodat(CWD, path, FileType::CharacterDevice, Mode::ROTH, makedev(1, 5))?);
    let link = |to: &Path, path: &Path| Ok(symlink(to, path)?);
    let magic = format!("/proc/{}/root{}", std::process::id(), pair.root().join("kept").display());
    let impostors: [Make<'_>; 6] = [
        &make_fifo,
        &zero,
        &|path| link(&private, path),
        &|path| link(Path::new("/proc/version"), path),
        &|path| link(Path::new(&magic), path),
        &|path| link(path, path),
    ];
    for path in [&segment, &data.join("global/pg_control"), &data.join("PG_VERSION")] {
        fs::rename(path, pair.root().join("kept"))?;
        for make in impostors {
            make(path)?;
            let target = target_of(&pair.standby)?;
            assert!(target.root.file(path.strip_prefix(data)?).is_err());
            assert_eq!(read_page(&target, replayed).1.is_err(), *path == segment);
            let server = target.server();
            assert_eq!((server.major, server.sizes), (Some(one(16)), sizes));
            assert_eq!(server.system_identifier, intact.server().system_identifier);
            fs::remove_file(path)?;
        }
        fs::rename(pair.root().join("kept"), path)?;
    }
    Ok(())
}

#[test]
fn a_damaged_program_is_refused_or_read_without_harm() -> Result<()> {
    let original = fs::read(xtask::tools::postgres(one(15))?.join("postgres"))?;
    let file = tempfile::tempfile()?;
    file.write_all_at(&original, 0)?;
    let parse = || Program::parse(file.try_clone().ok()?).and_then(|program| program.version());
    let version = parse().context("no version")?;
    // The file's header, and the headers of its sections.
    for at in (0..64).chain(original.len() - 2048..original.len()).step_by(7) {
        file.write_all_at(&[0xFF], at as u64)?;
        assert!(parse().is_none_or(|read| read == version), "at {at}");
        file.write_all_at(&original[at..=at], at as u64)?;
    }
    Ok(())
}
