//! The probes' shortcuts change no result.

use std::fs;

use anyhow::Result;
use xtask::versions::{self, USUAL};

use crate::hosts::fixture::{self, path_of};
use crate::support::{BRISK, Trace, whole};

#[test]
fn a_kernel_with_btf_takes_the_faster_program() -> Result<()> {
    let pair = fixture::pair(USUAL, &[])?;
    let said = Trace::json(&pair, &["--verbose"])?.stop()?.stderr;
    assert!(said.contains("tracing") && !said.contains("probe:"), "{said}");
    Ok(())
}

#[test]
fn writes_that_extend_a_file_and_those_that_do_not_have_their_own_wait_events() -> Result<()> {
    for major in versions::each(versions::SOME) {
        let pair = fixture::pair(major, &[("shared_buffers", "1MB")])?;
        let path = path_of(&pair, "t")?;
        let blocks = || anyhow::Ok(fs::metadata(pair.standby.data().join(&path))?.len() / 8192);
        let trace = Trace::json(&pair, &["--events", BRISK])?;
        let before = blocks()?;
        let grow = || pair.primary.script(&["checkpoint", "update t set id = -id where id % 4 = 0"]);
        grow()?;
        // It is cut, and grows again over blocks that have been written.
        pair.primary.script(&[&format!("delete from t where ctid >= '({before},0)'"), "vacuum t"])?;
        let cut_to: u64 = pair.primary.sql("select pg_relation_size('t') / 8192")?.parse()?;
        pair.primary.sql(fixture::FILL)?;
        grow()?;
        pair.catch_up()?;
        let events = trace.finish()?.objects("event");

        let (mut end, mut overwrites, mut cuts) = (before, 0, 0);
        let is_write = |syscall: Option<&str>| syscall.is_some_and(|name| name.starts_with("pwrite"));
        for write in events.iter().filter(|it| it["path"] == *path && is_write(it["syscall"].as_str())) {
            let block = whole(&write["block"]);
            if block == cut_to && end > cut_to + 100 && write["wait_event"] == "DataFileExtend" {
                (end, cuts) = (cut_to, cuts + 1);
            }
            let extends = block >= end;
            assert_eq!(
                write["wait_event"],
                if extends { "DataFileExtend" } else { "DataFileWrite" },
                "{write}"
            );
            end = end.max(block + whole(&write["result"]) / 8192);
            overwrites += u64::from(!extends);
        }
        assert!(end == blocks()? && cuts == 1 && overwrites > 500, "{end} {cuts} {overwrites}");
    }
    Ok(())
}
