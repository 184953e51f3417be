//! The probes' shortcuts change no result.

use std::fs;

use anyhow::Result;

use crate::hosts::fixture::{self, path_of};
use crate::support::{Trace, whole};

#[test]
fn a_kernel_with_btf_takes_the_faster_program() -> Result<()> {
    let pair = fixture::pair(18, &[])?;
    let said = Trace::json(&pair, &["--verbose"])?.stop()?.stderr;
    assert!(said.contains("tracing") && !said.contains("probe:"), "{said}");
    Ok(())
}

#[test]
fn writes_that_extend_a_file_and_those_that_do_not_have_their_own_wait_events() -> Result<()> {
    for major in [15, 18] {
        let pair = fixture::pair(major, &[("shared_buffers", "1MB")])?;
        let path = path_of(&pair, "t")?;
        let blocks = || anyhow::Ok(fs::metadata(pair.standby.data().join(&path))?.len() / 8192);
        let trace = Trace::json(&pair, &["--events"])?;
        let before = blocks()?;
        // The second time, the pages that are overwritten are not in the page cache.
        for _ in 0..2 {
            pair.primary.script(&["checkpoint", "update t set id = -id where id % 4 = 0"])?;
            pair.catch_up()?;
            fixture::evict(&pair)?;
        }
        let events = trace.settle()?.objects("event");

        let (mut end, mut overwrites) = (before, 0);
        let is_write = |syscall: Option<&str>| syscall.is_some_and(|name| name.starts_with("pwrite"));
        for write in events.iter().filter(|it| it["path"] == *path && is_write(it["syscall"].as_str())) {
            let extends = whole(&write["block"]) >= end;
            assert_eq!(
                write["wait_event"],
                if extends { "DataFileExtend" } else { "DataFileWrite" },
                "{write}"
            );
            end = end.max(whole(&write["block"]) + whole(&write["result"]) / 8192);
            overwrites += u64::from(!extends);
        }
        assert!(end == blocks()? && end > before + 100 && overwrites > 500, "{before} {end} {overwrites}");
    }
    Ok(())
}
