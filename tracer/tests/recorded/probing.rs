//! Kept recordings of the demo's incident: with `--probes auto` from a calm start, and with `--probes never`.

use anyhow::Result;
use serde_json::json;

use crate::program::{Traced, program, report};

const AUTO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/version-1-auto.fadvise");
const NEVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/version-1-never.fadvise");

#[test]
fn only_the_part_with_probes_has_counts() -> Result<()> {
    let brief = |range: &[&str]| {
        let it = report(AUTO, &[&["--format=json"], range].concat())?.summary();
        anyhow::Ok(json!([
            it["probes"]["attached"],
            it["fadvise"]["total"],
            it["disk"]["wasted_reads"],
            it["verdict"]
        ]))
    };
    assert_eq!(brief(&[])?, json!([true, 2189, 1914, "harmful"]));
    assert_eq!(brief(&["--from=+0.7s"])?, brief(&[])?);
    assert_eq!(brief(&["--to=+0.3s"])?, json!([false, null, null, "inconclusive"]));
    Ok(())
}

#[test]
fn every_format_labels_a_prediction() -> Result<()> {
    let summary = report(NEVER, &["--format=json"])?.summary();
    assert_eq!(json!([summary["verdict"], summary["fadvise"]["total"]]), json!(["harmful", null]));
    assert_eq!(summary["prediction"]["wasted_reads"], 2884);
    for format in ["--format=text", "--format=markdown", "--format=html"] {
        let compared = Traced::of(program().args(["compare", AUTO, NEVER, format]))?;
        for text in [report(NEVER, &[format])?.stdout, compared.stdout] {
            assert!(text.contains("by prediction"), "{text}");
        }
    }
    Ok(())
}

#[test]
fn a_later_trace_in_another_mode_does_not_take_the_counts_away() -> Result<()> {
    let joined = tempfile::NamedTempFile::new()?;
    for order in [[AUTO, NEVER], [NEVER, AUTO]] {
        std::fs::write(&joined, [std::fs::read(order[0])?, std::fs::read(order[1])?].concat())?;
        let summary = report(joined.path(), &["--format=json"])?.summary();
        assert_eq!(json!([summary["verdict"], summary["fadvise"]["total"]]), json!(["harmful", 2189]));
    }
    Ok(())
}
