//! The jobs in a kept recording: an UPDATE of `orders` with xid 1060, amid 3,000 transactions of pgbench.

use anyhow::Result;
use serde_json::{Value, json};

use crate::program::{Traced, program, real, report, whole};

const RECORDING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/version-1-jobs.fadvise");

#[test]
fn the_jobs_account_for_the_wasted_reads_and_have_the_fields_of_an_assessment() -> Result<()> {
    let summary = report(RECORDING, &["--format=json"])?.summary();
    let jobs = summary["jobs"].as_array().unwrap();
    let brief = |job: &Value| json!([job["xid"], job["transactions"], job["kind"], job["relation"]]);
    assert_eq!(brief(&jobs[0]), json!([1060, 1, "update", "public.orders"]));
    assert_eq!(brief(&jobs[1]), json!([null, 3000, "update", "public.pgbench_accounts"]));
    assert_eq!([&jobs[0]["with_others"], &jobs[1]["with_others"]], [false, true]);
    assert_eq!(
        summary["disk"]["wasted_reads"],
        jobs.iter().map(|job| whole(&job["wasted_reads"])).sum::<u64>()
    );
    let busy = real(&summary["time"]["busy_seconds"]);
    assert!((0.8..1.2).contains(&(jobs.iter().map(|job| real(&job["replay_seconds"])).sum::<f64>() / busy)));

    let fields =
        include_str!("../data/assessment-fields.txt").lines().filter_map(|it| it.split_once(".jobs[]."));
    let fields = Vec::from_iter(fields.filter_map(|(_, field)| field.split(' ').next()));
    assert!(
        fields.len() > 10 && fields.iter().all(|field| jobs[0].get(field).is_some()),
        "{fields:?}: {}",
        jobs[0]
    );
    assert!(
        real(&summary["iops"]["peak_with_prefetch"])
            > 100.0 * real(&summary["iops"]["peak_without_prefetch"])
    );
    Ok(())
}

#[test]
fn a_range_has_only_its_own_jobs_and_a_trace_is_like_itself() -> Result<()> {
    let late = report(RECORDING, &["--format=json", "--from=+6s"])?.summary();
    assert!(late["jobs"].as_array().unwrap().iter().all(|job| job["xid"] != 1060), "{}", late["jobs"]);
    let run = Traced::of(program().args(["compare", "--format=json", RECORDING, RECORDING]))?;
    let it: Value = serde_json::from_str(&run.stdout)?;
    assert_eq!(json!([it["alike"], it["warnings"], it["differences"]]), json!([true, [], []]));
    Ok(())
}
