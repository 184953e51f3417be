//! What `watch` cannot see or store shows in its log and in its metrics.

use std::fs;

use anyhow::Result;
use rustix::process::Signal;
use xtask::process::wait_for;
use xtask::versions::one;
use xtask::watch::{Host, Watch, get};

use super::{pair_on, touch_every_page};
use crate::doctor::without_openat2;
use crate::hosts::fixture::{after_mounting, only};
use crate::support::PROGRAM;

fn watch_under(host: &Host, wrapper: &[String], arguments: &[&str]) -> Result<Watch> {
    host.watch(
        &Vec::from_iter(wrapper.iter().map(String::as_str).chain([PROGRAM])),
        &[&["--probes=always"], arguments].concat(),
    )
}

fn await_warning(watch: &Watch, words: &[&str]) -> Result<()> {
    let fits = |line: &String| words.iter().all(|word| line.contains(word));
    wait_for(&words.join(" and "), 120, || Ok(watch.said("warning").iter().any(fits)))
        .map_err(|error| error.context(watch.said("").join("\n")))
}

#[test]
fn each_trouble_is_loud_and_none_fails_the_liveness_probe() -> Result<()> {
    let (host, folder) = (Host::new()?, tempfile::tempdir()?);
    let pair = pair_on(&host, one(16))?;
    let (disk, data) = (folder.path().to_string_lossy(), pair.standby.data().to_string_lossy());
    let small_disk = after_mounting(&format!("mount -t tmpfs -o size=256k none {disk}"));
    let blind = watch_under(&host, &without_openat2("ENOSYS"), &["--no-sql"])?;
    let half_blind = watch_under(&host, &only("+bpf,+perfmon,+sys_ptrace"), &["--no-sql"])?;
    let refused = watch_under(&host, &only("+bpf,+perfmon,+dac_read_search"), &["-D", &data])?;
    let full = watch_under(&host, &small_disk, &["--no-sql", "--record-dir", &disk])?;
    [&blind, &half_blind, &full].into_iter().try_for_each(|watch| watch.await_attaches(1))?;
    assert!(fs::write(format!("/proc/{}/root{disk}/ballast", full.pid), vec![1; 1 << 20]).is_err());
    touch_every_page(&pair)?;

    let lacks = |watch: &Watch, evidence: &str, cause: &str| {
        let labels = format!(r#"evidence="{evidence}""#);
        watch.until(evidence, |it| it.sum("evidence_missing", &labels) == Some(1.0))?;
        await_warning(watch, &[&format!("lacks {evidence}: "), cause])
    };
    for evidence in ["wal", "disk_reads", "device"] {
        lacks(&blind, evidence, "RestrictSUIDSGID")?;
    }
    for evidence in ["descriptors", "settings", "wait_events", "replay_position", "disk_reads"] {
        lacks(&half_blind, evidence, "CAP_DAC_READ_SEARCH")?;
    }
    refused.until("an untraced server", |it| it.text.contains("fadvise_trace_untraced_servers 1"))?;
    await_warning(&refused, &["not attached", "CAP_SYS_PTRACE"])?;
    full.until("a failing recording", |it| it.sum("recording_up", "") == Some(0.0))?;
    await_warning(&full, &["cannot record", "No space left"])?;

    for mut watch in [blind, half_blind, refused, full] {
        assert_eq!(get(watch.address, "/healthz")?, "ok\n");
        watch.stop(Signal::TERM)?;
    }
    Ok(())
}
