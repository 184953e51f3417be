//! On real WAL, the references and the records' names are those that `pg_waldump` prints.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result};
use pg::wal::{identify, record_name};
use xtask::cluster::{Options, Pair, Server, Shutdown};
use xtask::process::wait_for;
use xtask::versions;

use super::{Trace, sizes};
use crate::wal::samples::{Files, SEGMENT};
use crate::{File, Fork, Lsn, Reference, ReferenceFlags, WalPage};

const PAGE: u64 = 8192;

/// Touches a heap, a sequence and every kind of index. `bloom` writes generic records.
const SCHEMA: &[&str] = &[
    "create extension bloom",
    "create table t (id serial primary key, n int, tags int[], at point, pad text) with (fillfactor = 90)",
    "create index on t using hash (n)",
    "create index on t using gin (tags)",
    "create index on t using gist (at)",
    "create index on t using spgist (at)",
    "create index on t using brin (id) with (pages_per_range = 2)",
    "create index on t using bloom (n)",
    "create index on t ((n % 5))",
    "create unlogged table u (id int primary key)",
];
const INSERT: &str =
    "insert into t (n, tags, at) select n, array[1, n % 50], point(n % 97, n) from generate_series";

fn start(major: u32) -> Result<Pair> {
    let pair = Options::new(xtask::tools::postgres(major)?)
        .initdb(&["--wal-segsize=1", "--data-checksums"])
        .settings(&[("shared_buffers", "16MB"), ("min_wal_size", "64MB")])
        .start()?;
    pair.primary.script(SCHEMA)?;
    Ok(pair)
}

fn insert(server: &Server, rows: u32) -> Result<String> {
    server.sql(&format!("{INSERT}(1, {rows}) n"))
}

/// Where the WAL ends, after a commit.
fn end(server: &Server) -> Result<u64> {
    let lsn = server.script(&[
        "do $$ begin perform pg_logical_emit_message(true, 'test', ''); end $$",
        "select pg_current_wal_flush_lsn()",
    ])?;
    Ok(Lsn::parse(&lsn).context(lsn)?.0)
}

fn load(server: &Server) -> Result<Files> {
    let mut files = Files::default();
    for entry in fs::read_dir(server.data().join("pg_wal"))? {
        let path = entry?.path();
        if let Some(File::Wal { timeline, high, low }) = File::at(&path.to_string_lossy(), |_| None) {
            files
                .segments
                .insert((timeline, (u64::from(high) << 32) + u64::from(low) * SEGMENT), fs::read(path)?);
        }
    }
    Ok(files)
}

fn waldump(pair: &Pair, server: &Server, timeline: u32, range: (u64, u64), more: &[&str]) -> Result<String> {
    let mut arguments = vec![
        format!("--path={}", server.data().join("pg_wal").display()),
        format!("--timeline={timeline}"),
        format!("--start={}", Lsn(range.0)),
        format!("--end={}", Lsn(range.1)),
    ];
    arguments.extend(more.iter().map(|&argument| argument.to_owned()));
    pair.run("pg_waldump", &arguments)
}

/// A line for each block reference in the output of `pg_waldump`.
fn printed(dump: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for record in dump.split("rmgr: ").skip(1) {
        let word = |label| record.split_once(label).unwrap().1.split([' ', ',']).next().unwrap();
        let (lsn, name) = (Lsn::parse(word("lsn: ")).unwrap(), format!("{}/{}", word(""), word("desc: ")));
        for block in record.split("blkref #").skip(1) {
            let block = block.split_once(": ").unwrap().1.split([',', '\n']).next().unwrap();
            lines.push(format!("{lsn} {name} {block}"));
        }
    }
    lines
}

fn line(reference: &Reference, major: Option<u32>) -> String {
    let Reference { record, kind, block, flags, .. } = *reference;
    let relation = block.relation;
    let fork = Fork::SUFFIXES[usize::from(block.fork.0)].replace('_', " fork ");
    let image = match (flags.has(ReferenceFlags::IMAGE), flags.has(ReferenceFlags::APPLY)) {
        (false, _) => "",
        (true, true) => " FPW",
        (true, false) => " FPW for WAL verification",
    };
    let path = format!("{}/{}/{}", relation.tablespace, relation.database, relation.filenumber);
    format!("{record} {} rel {path}{fork} blk {}{image}", record_name(kind, major), block.number)
}

#[track_caller]
fn assert_same(pair: &Pair, trace: &Trace, expected: &[String]) {
    let major = pair.primary.major().ok();
    for (reference, expected) in trace.references.iter().zip(expected) {
        assert_eq!(&line(reference, major), expected);
    }
    assert_eq!((trace.references.len(), &trace.missing[..]), (expected.len(), &[][..]));
    assert!(!expected.is_empty());
}

fn workload(server: &Server) -> Result<()> {
    insert(server, 6000)?;
    let methods = server.sql("select unnest(enumvals) from pg_settings where name = 'wal_compression'")?;
    for method in methods.lines() {
        let set = format!("set wal_compression = {method}");
        server.script(&[&set, "checkpoint", "update t set pad = 'x' where id % 150 = 0"])?;
    }
    server.script(&[
        "select pg_switch_wal()",
        "select pg_logical_emit_message(false, 'test', repeat('x', 2500000))",
        "select count(*) from (select from t where id < 50 for update) locked",
        "insert into t (id) values (-1) on conflict do nothing",
        "vacuum freeze t",
        "delete from t where id > 500",
        "vacuum t",
        "create table copied as select * from t",
        "create index on copied (id)",
        "set wal_consistency_checking = 'all'",
        &format!("{INSERT}(1, 20) n"),
    ])?;
    Ok(())
}

/// Loses the end of a long record, so that crash recovery overwrites it.
fn crash(server: &Server) -> Result<()> {
    let start = end(server)?;
    server.sql("select pg_logical_emit_message(false, 'test', repeat('x', 2500000))")?;
    let last = end(server)?;
    server.stop(Shutdown::Immediate)?;
    for segment in start / SEGMENT + 2..=(last - 1) / SEGMENT {
        let name = WalPage { timeline: 1, lsn: Lsn(segment * SEGMENT) }.file_name(&sizes(PAGE as u32));
        fs::remove_file(server.data().join("pg_wal").join(name))?;
    }
    server.start()?;
    insert(server, 20).map(drop)
}

fn references_match(major: u32) -> Result<()> {
    let pair = start(major)?;
    let server = &pair.primary;
    let first = end(server)? / SEGMENT * SEGMENT;
    workload(server)?;
    crash(server)?;
    let last = end(server)?;
    let mut files = load(server)?;
    let identity = identify(files.at(1, first)).context("no long header")?;
    let system = server.sql("select system_identifier from pg_control_system()")?;
    assert_eq!((identity.major, identity.system_identifier), (Some(major), system.parse::<i64>()? as u64));

    let mut trace = Trace::new(sizes(identity.wal_page_bytes), 0);
    trace.span(&mut files, 1, first, last - 1);
    let range = (trace.starts[0].0, last);
    trace.references.retain(|reference| reference.record.0 < last);
    assert_same(&pair, &trace, &printed(&waldump(&pair, server, 1, range, &[])?));

    let kinds: BTreeSet<_> = trace.references.iter().map(|reference| reference.kind).collect();
    let managers: BTreeSet<_> = kinds.iter().map(|kind| kind.rmgr).collect();
    assert_eq!(Vec::from_iter(managers), [0, 9, 10, 11, 12, 13, 14, 15, 16, 17, 20]);
    let statistics = waldump(&pair, server, 1, range, &["--stats=record"])?;
    assert!(statistics.contains("XLOG/OVERWRITE_CONTRECORD"));
    for name in kinds.into_iter().map(|kind| record_name(kind, Some(major))) {
        assert!(statistics.contains(&format!("\n{name} ")), "{name}");
    }
    // pg_waldump does not print this flag, but a heap insert has it in its name.
    let inserts = trace.references.iter().filter(|reference| reference.block.fork == Fork::MAIN);
    for insert in inserts.filter(|reference| reference.kind.rmgr == 10 && reference.kind.info & 0x70 == 0) {
        assert_eq!(insert.flags.has(ReferenceFlags::WILL_INIT), insert.kind.info == 0x80);
    }

    recycled_segments_match(&pair, first)?;
    a_timeline_switch_matches(&pair)
}

fn recycled_segments_match(pair: &Pair, removed: u64) -> Result<()> {
    let server = &pair.primary;
    server.script(&["alter system set wal_keep_size = 0", "select pg_reload_conf()"])?;
    let (mut files, mut first, mut last) = (Files::default(), 0, 0);
    wait_for("old pages after the end of the WAL", 600, || {
        server.script(&["checkpoint", "select pg_switch_wal()"])?;
        first = end(server)?;
        insert(server, 20)?;
        last = end(server)?;
        files = load(server)?;
        Ok(!files.segments.contains_key(&(1, removed)) && files.at(1, last.next_multiple_of(PAGE))[0] != 0)
    })?;
    server.script(&["alter system set wal_keep_size = '1GB'", "select pg_reload_conf()"])?;

    let mut trace = Trace::new(sizes(PAGE as u32), 0);
    trace.span(&mut files, 1, first, last - 1);
    trace.references.retain(|reference| reference.record.0 < last);
    assert_same(pair, &trace, &printed(&waldump(pair, server, 1, (trace.starts[0].0, last), &[])?));
    trace.batch(&mut files, 1, &[removed + PAGE]);
    trace.assert_missing("is missing");
    Ok(())
}

fn a_timeline_switch_matches(pair: &Pair) -> Result<()> {
    let (old, new) = (&pair.primary, &pair.standby);
    pair.clone_standby(&[])?;
    insert(old, 100)?;
    old.sql("select pg_switch_wal()")?;
    let segment = end(old)? / SEGMENT * SEGMENT;
    insert(old, 100)?;
    let fork = Lsn::parse(&pair.catch_up()?).context("no LSN")?.0;
    new.sql("select pg_promote(true, 600)")?;
    insert(old, 10)?;
    new.sql("delete from t where id < 100")?;
    let (old_end, new_end) = (end(old)?, end(new)?);
    let mut files = load(new)?;
    files.segments.extend(load(old)?.segments);

    let mut trace = Trace::new(sizes(PAGE as u32), (fork - segment + 8 * PAGE) as u32);
    trace.span(&mut files, 1, fork, old_end - 1);
    trace.span(&mut files, 2, fork, new_end - 1);
    trace.references.retain(|reference| reference.record.0 < new_end);
    assert!(matches!(trace.starts[..], [before, after] if before == after && after.0 < segment));
    let mut expected = printed(&waldump(pair, old, 1, (trace.starts[1].0, segment), &[])?);
    assert!(!expected.is_empty(), "the look-back did not pass the switch");
    expected.extend(printed(&waldump(pair, new, 2, (segment, new_end), &[])?));
    assert_same(pair, &trace, &expected);
    Ok(())
}

#[test]
fn full_postgres_14_is_recognised() -> Result<()> {
    let pair = start(14)?;
    let last = end(&pair.primary)? - 1;
    let mut trace = Trace::new(sizes(PAGE as u32), 0);
    trace.batch(&mut load(&pair.primary)?, 1, &[last]);
    trace.assert_missing("PostgreSQL 14");
    Ok(())
}

#[test]
fn each_version_is_decoded_as_pg_waldump_does() -> Result<()> {
    let check = |major| references_match(major).with_context(|| format!("on PostgreSQL {major}"));
    versions::each(versions::PREFETCHING).into_iter().try_for_each(check)
}
