//! The events that a scan finds in a real server's WAL, against what the server says of them.

use std::fs;

use anyhow::{Context, Result};
use pg::wal::{Event, Record, Scanner};
use xtask::cluster::{Options, Shutdown};
use xtask::versions::{PREFETCHING, each};

use crate::{Lsn, Sizes, WalPage};

/// An event in the words in which the test's SQL puts it.
fn words(record: &Record) -> Option<String> {
    Some(match record.event {
        Event::End { xid, committed, subtransactions, dropped, time } if record.xid == 0 => {
            let dropped: Vec<u32> = dropped.iter().map(|relation| relation.filenumber).collect();
            format!("prepared {xid} {committed} {} {dropped:?} {}", subtransactions.len(), time.0 / 1000)
        }
        Event::Checkpoint { redo, time, .. } => format!("checkpoint {} {}", redo.0, time.0 / 1_000_000_000),
        Event::Create { relation, .. } => format!("create {}", relation.filenumber),
        Event::Truncate { relation, blocks } => format!("truncate {} {}", relation.filenumber, blocks?),
        Event::Parameters { limits: [.., max_prepared_transactions, _], wal_level, .. } => {
            format!("parameters {max_prepared_transactions} {wal_level}")
        }
        Event::BackupEnd { .. } => "backup".to_owned(),
        Event::CopyDatabase { database } => format!("copy {database}"),
        Event::DropDatabase { database } => format!("drop {database}"),
        _ => return None,
    })
}

#[test]
fn events_are_what_the_server_did() -> Result<()> {
    for major in each(PREFETCHING) {
        let pair = Options::new(xtask::tools::postgres(major)?).start()?;
        let primary = &pair.primary;
        let start = Lsn::parse(&primary.sql("select pg_current_wal_lsn()")?).context("no LSN")?;
        primary.configure(&[("max_prepared_transactions", "3"), ("track_commit_timestamp", "on")])?;
        primary.stop(Shutdown::Fast)?;
        primary.start()?;
        let file =
            primary.script(&["create table t as select 1 as n", "select pg_relation_filenode('t')"])?;
        let xid = primary.script(&[
            "delete from t",
            "vacuum t",
            "begin; savepoint s; drop table t; select pg_current_xact_id(); prepare transaction 'p'",
            "commit prepared 'p'",
        ])?;
        let expected = primary.script(&[
            &format!("select 'create {file}', 'truncate {file} 0', 'parameters 3 1', 'backup'"),
            &format!(
                "select 'prepared {xid} true 1 [{file}] '
                 || (extract(epoch from pg_xact_commit_timestamp('{xid}')) * 1000000)::bigint"
            ),
            "create database d strategy file_copy",
            "select 'copy ' || oid, 'drop ' || oid from pg_database where datname = 'd'",
            "drop database d",
            "select 'checkpoint ' || (redo_lsn - '0/0') || ' ' || extract(epoch from checkpoint_time)::bigint
             from pg_control_checkpoint()",
            "do $$ begin perform pg_backup_start('b', true); perform pg_backup_stop(false); end $$",
        ])?;

        let (sizes, mut found) = (Sizes::default(), Vec::new());
        let (mut scanner, size) = (Scanner::new(sizes), u64::from(sizes.wal_segment_bytes));
        for lsn in (start.0 / size..).map(|segment| Lsn(segment * size)) {
            let path = primary.data().join("pg_wal").join(WalPage { timeline: 1, lsn }.file_name(&sizes));
            let Ok(segment) = fs::read(path) else { break };
            _ = scanner.feed(lsn, &segment, &mut |record| found.extend(words(record)));
        }
        for event in expected.split(['|', '\n']) {
            assert!(found.iter().any(|found| found == event), "{major}: `{event}` is not among {found:?}");
        }
    }
    Ok(())
}
