//! The least privileges that a trace needs, and what it loses with fewer.

use anyhow::Result;
use serde_json::Value;

use super::fixture::{self, CAPABILITIES, assert_all, assert_traced, only, reason, trace_under, under};
use crate::support::{Traced, whole};

#[test]
fn four_capabilities_give_a_full_trace() -> Result<()> {
    let pair = fixture::pair(18, &[])?;
    fixture::evict(&pair)?;
    let summary = assert_traced(&pair, trace_under(&only(CAPABILITIES), &pair)?)?;
    // The servers do not sync.
    let mut missing = fixture::items(&summary["missing"]);
    assert!(missing.all(|it| it["what"] == "walreceiver_latency"), "{}", summary["missing"]);
    assert_eq!(summary["verdict"], "harmful");
    Ok(())
}

#[test]
fn a_trace_that_lacks_a_needed_capability_names_it() -> Result<()> {
    let pair = crate::support::idle_pair(18)?;
    let pid = format!("--pid={}", pair.standby.startup_pid()?);
    for lacking in ["bpf", "perfmon", "sys_ptrace"] {
        let wrapper = only(&format!("{CAPABILITIES},-{lacking}"));
        let refused = Traced::of(under(&wrapper).args([&pid, "--duration=1s"]))?;
        let named = refused.stderr.contains(&format!("CAP_{}", lacking.to_uppercase()));
        assert!(refused.status == Some(1) && named, "{refused:?}");
    }
    Ok(())
}

#[test]
fn without_access_to_files_calls_are_counted_but_not_classified() -> Result<()> {
    let pair = fixture::pair(18, &[])?;
    let trace = trace_under(&only(&format!("{CAPABILITIES},-dac_read_search")), &pair)?;
    let calls = fixture::replay(&pair)?;
    let summary = trace.settle()?.summary();
    assert_all(&summary, "unknown", calls);
    assert_eq!(summary["verdict"], "inconclusive");
    for what in ["settings", "descriptors", "disk_reads"] {
        assert!(reason(&summary, what).contains("CAP_DAC_READ_SEARCH"), "{what}: {}", summary["missing"]);
    }
    Ok(())
}

#[test]
fn without_access_to_memory_the_rest_works() -> Result<()> {
    let pair = fixture::pair(18, &[])?;
    fixture::evict(&pair)?;
    // Opening it then fails as it does under a security module. This file of sysfs is for writing only.
    let deny = format!("mount --bind /sys/bus/cpu/uevent /proc/{}/mem", pair.standby.startup_pid()?);
    let summary = assert_traced(&pair, trace_under(&fixture::after_mounting(&deny), &pair)?)?;
    for figure in [&summary["settings"]["recovery_prefetch"], &summary["wait_events"]] {
        assert_eq!(*figure, Value::Null);
    }
    for what in ["settings", "wait_events", "replay_position"] {
        assert!(reason(&summary, what).contains("no permission to read the server's memory"), "{summary}");
    }
    assert!(whole(&summary["disk"]["wasted_reads"]) >= fixture::FEWEST_CALLS);
    assert_eq!(summary["verdict"], "harmful");
    Ok(())
}
