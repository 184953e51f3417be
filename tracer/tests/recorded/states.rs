//! What must be said of recorded states of a standby. `cargo test` asks it of the kept recordings, and a full run
//! also of new ones.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Map, Value};

use crate::program::{real, report, whole};

/// The pgbench scale of the recordings.
pub(crate) const SCALE: u32 = 3;
/// The reads a second that the standby of the capped incident may make.
pub(crate) const CAP: u32 = 4000;

/// A folder of recordings, with what PostgreSQL and the kernel counted during each.
pub(crate) struct States(pub PathBuf);

impl States {
    pub(crate) fn kept() -> Self {
        Self(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/states").into())
    }

    pub(crate) fn recording(&self, name: &str) -> PathBuf {
        self.0.join(format!("{name}.fadvise"))
    }

    pub(crate) fn truth_file(&self) -> PathBuf {
        self.0.join("truth.json")
    }

    fn truths(&self) -> Result<Map<String, Value>> {
        Ok(serde_json::from_slice(&fs::read(self.truth_file())?)?)
    }

    fn summary(&self, name: &str) -> Result<Value> {
        Ok(report(self.recording(name), &["--format=json"])?.summary())
    }

    pub(crate) fn each_call_has_a_class_and_the_reads_are_the_kernels(&self) -> Result<()> {
        let truths = self.truths()?;
        assert_eq!(truths.len(), 11);
        for (name, truth) in truths {
            let summary = self.summary(&name)?;
            assert_complete(&summary, whole(&truth["prefetches"]), &name);
            assert!(truth["prefetches"] == 0 || whole(&truth["kernel_reads"]) > 0, "{name} read nothing");
            assert_eq!(summary["verdict"] == "off", name.ends_with("-off"), "{name}");
            // This replay ends with reads queued behind the cap, which a cgroup may count only as they leave.
            if name != "update-5pct-capped" {
                assert_reads_match(&summary, whole(&truth["kernel_reads"]));
            }
        }
        Ok(())
    }

    pub(crate) fn the_incident_is_harmful_with_and_without_a_cap(&self) -> Result<()> {
        assert_incident(&self.summary("update-5pct")?, SCALE, false);
        assert_incident(&self.summary("update-5pct-capped")?, SCALE, true);
        Ok(())
    }

    pub(crate) fn without_images_a_scan_is_converted_and_random_reads_are_not(&self) -> Result<()> {
        let scan = self.summary("update-5pct-no-fpw-capped")?;
        let (conversion, ceiling) =
            (&scan["conversion"], real(&scan["devices"][0]["readahead_bytes"]) / 8192.0);
        assert_eq!((&scan["verdict"], &scan["fadvise"]["fpi_covered"]), (&"harmful".into(), &0.into()));
        assert!((0.85 * ceiling..=ceiling).contains(&real(&conversion["ratio"])), "{conversion}");
        assert!(real(&conversion["sequential_share"]) > 0.95);

        let random = self.summary("random-no-fpw")?;
        assert!(real(&random["conversion"]["ratio"]) < 1.5, "{}", random["conversion"]);
        assert_eq!(random["verdict"], "helpful");
        Ok(())
    }

    pub(crate) fn the_estimate_is_near_a_run_with_prefetch_off(&self) -> Result<()> {
        let mut compared = 0;
        for (name, truth) in self.truths()? {
            let Some(real) = truth["reads_without_prefetch"].as_u64() else { continue };
            let estimate = whole(&self.summary(&name)?["disk"]["estimated_reads_without_prefetch"]);
            let near = estimate.abs_diff(real) <= 100 || estimate.max(real) <= 2 * estimate.min(real);
            assert!(near, "{name}: estimated {estimate}, and it took {real}");
            compared += 1;
        }
        assert_eq!(compared, 8);
        Ok(())
    }
}

/// Requires that the trace has each call that PostgreSQL counted, with a class.
#[track_caller]
pub(crate) fn assert_complete(summary: &Value, prefetches: u64, what: &str) {
    let calls = &summary["fadvise"];
    let counts = [&calls["total"], &calls["pending"], &calls["unknown"], &summary["lost_events"]].map(whole);
    assert_eq!(counts, [prefetches, 0, 0, 0], "{what}");
}

/// The cgroup also counts what the server's other processes read, such as the catalogs for our own queries.
#[track_caller]
pub(crate) fn assert_reads_match(summary: &Value, kernel: u64) {
    let ours = whole(&summary["disk"]["relation_reads"]) + whole(&summary["disk"]["wal_reads"]);
    assert!(
        ours.abs_diff(kernel) <= (kernel / 50).max(60),
        "{ours} disk reads, and the kernel counted {kernel}"
    );
}

/// The scenario `update-5pct` wastes a read on each page of the table and of its index.
#[track_caller]
pub(crate) fn assert_incident(summary: &Value, scale: u32, capped: bool) {
    let (disk, scale) = (&summary["disk"], u64::from(scale));
    assert_eq!(summary["verdict"], "harmful");
    assert!(whole(&disk["wasted_reads"]).abs_diff(1910 * scale) < 20 * scale, "{disk}");
    assert!(whole(&disk["estimated_reads_without_prefetch"]) < 100, "{disk}");
    assert_eq!(summary["devices"][0]["read_iops_limit"] == CAP, capped);
    assert!(summary["record_types"][0]["name"].as_str().unwrap().starts_with("Heap"));
    assert!(whole(&summary["relations"][0]["disk"]["wasted_reads"]) > 1600 * scale);
}
