//! The shipped unit, under a real systemd.

use std::fs;

use anyhow::Result;
use xtask::process::wait_for;
use xtask::versions::{NEWEST, one};
use xtask::watch::Systemd;

use super::{deployed, label, pair_on, touch_every_page};
use crate::hosts::fixture::items;
use crate::support::{PROGRAM, report};

#[test]
fn the_unit_sees_everything_outlives_its_folder_and_probes_only_in_trouble() -> Result<()> {
    let (systemd, mut watch) =
        Systemd::boot(&fs::read_to_string(deployed("fadvise-trace.service"))?, PROGRAM)?;
    let pair = pair_on(&systemd.host, one(NEWEST))?;
    pair.standby.limit_read_iops(Some(321))?;
    watch.await_attaches(1)?;
    let update = "update pgbench_accounts set abalance = 1 where aid % 30 = 0";
    let backlog = pair.queue(|| pair.primary.script(&["checkpoint", update]))?;
    // They stay on while replay waits for its disk.
    pair.standby.evict()?;
    pair.replay(&backlog)?;
    let scrape = watch
        .until("the calls", |it| it.sum("fadvise_calls_total", r#"class="fpi_covered""#) > Some(500.0))?;
    assert!(scrape.sum("fadvise_calls_total", r#"class="unknown""#) < Some(100.0));
    watch.until("all evidence", |it| it.sum("evidence_missing", &label(&pair)) == Some(0.0))?;
    assert_eq!(scrape.sum("recording_up", &label(&pair)), Some(1.0));
    let recorded = || report(systemd.recordings(), &["--format=json"]);
    wait_for("the name and the limit in the recording", 120, || {
        let recorded = recorded()?;
        Ok(recorded.stdout.contains(r#""read_iops_limit":321"#)
            && items(&recorded.summary()["relations"]).any(|it| it["name"] == "public.pgbench_accounts"))
    })?;
    assert_eq!(watch.said("warning"), [""; 0]);

    wait_for("the removal", 120, || Ok(fs::remove_dir_all(systemd.recordings()).is_ok()))?;
    systemd.await_starts(&mut watch, 2)?;
    assert!(watch.said("fadvise-trace: ").concat().contains("was removed"), "{:#?}", watch.said(""));
    wait_for("a new recording", 120, || Ok(recorded()?.status == Some(0)))?;

    let warnings = watch.said("warning");

    // This start found a calm standby. Its sandbox must let it see the disk reads, and attach for them.
    watch.await_probes(&label(&pair), false)?;
    pair.standby.evict()?;
    touch_every_page(&pair)?;
    watch.until("more calls", |it| it.sum("fadvise_calls_total", r#"class="fpi_covered""#) > Some(100.0))?;
    assert_eq!(watch.said("warning"), warnings);
    Ok(())
}
