//! `compare` on kept recordings and logs.

use std::ffi::OsStr;

use anyhow::Result;
use serde_json::{Value, json};

use crate::program::{Traced, program, real, report, whole};
use crate::states::States;

fn compare(before: impl AsRef<OsStr>, after: impl AsRef<OsStr>, arguments: &[&str]) -> Result<Traced> {
    Traced::of(program().arg("compare").arg(before).arg(after).args(arguments))
}

#[test]
fn it_holds_both_summaries_and_says_what_differs() -> Result<()> {
    let [on, off] = ["update-5pct-no-fpw", "update-5pct-no-fpw-off"].map(|it| States::kept().recording(it));
    let it: Value = serde_json::from_str(&compare(&on, &off, &["--format=json"])?.stdout)?;
    assert_eq!((&it["type"], &it["schema"]), (&json!("comparison"), &json!(1)));
    for (side, path) in [("before", &on), ("after", &off)] {
        assert_eq!(it[side], report(path, &["--format=json"])?.summary());
        let gib = real(&it["per_gib"][side]["wal_bytes"]) / f64::from(1 << 30);
        let reads = (real(&it["per_gib"][side]["disk_reads"]) * gib).round() as u64;
        assert_eq!(reads, whole(&it[side]["disk"]["relation_reads"]));
    }
    let differences = it["differences"].as_array().unwrap();
    assert!(differences.contains(&json!({"name": "recovery_prefetch", "before": "try", "after": "off"})));
    assert!(differences.iter().all(|it| it["name"] != "version"));
    assert!(it["headline"].as_str().unwrap().contains("disk reads fell"), "{}", it["headline"]);
    for format in ["text", "markdown", "html"] {
        let run = compare(&on, &off, &["--format", format])?;
        assert!(run.status == Some(0) && run.stdout.contains("x less"), "{run:?}");
    }
    Ok(())
}

#[test]
fn a_log_is_compared_only_by_what_it_shows() -> Result<()> {
    let log = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/logs/strace-f-ttt-T-y.txt");
    let run = compare(log, States::kept().recording("random"), &["--format=json"])?;
    let it: Value = serde_json::from_str(&run.stdout)?;
    assert!(
        it["per_gib"]["before"]["disk_reads"].is_null() && it["per_gib"]["after"]["disk_reads"].is_number()
    );
    assert!(it["alike"].is_null() && it["warnings"][0].is_string());
    Ok(())
}

#[test]
fn bad_input_is_named_and_no_input_is_overwritten() -> Result<()> {
    let (folder, idle) = (tempfile::tempdir()?, States::kept().recording("idle"));
    let copy = folder.path().join("after");
    std::fs::copy(&idle, &copy)?;
    for (run, words) in [
        (compare(&idle, "absent.fadvise", &[])?, "absent.fadvise"),
        (compare("-", "-", &[])?, "only one side"),
        (compare(&idle, &copy, &["-o", copy.to_str().unwrap()])?, "not overwritten"),
    ] {
        assert!(run.status == Some(1) && run.stdout.is_empty() && run.stderr.contains(words), "{run:?}");
    }
    assert!(compare(&idle, &copy, &[])?.stdout.contains("Nothing to compare"));
    Ok(())
}

#[test]
fn a_side_that_is_cut_short_or_damaged_is_named_in_every_format() -> Result<()> {
    let (whole, harmed) = (States::kept().recording("random"), tempfile::NamedTempFile::new()?);
    let bytes = std::fs::read(&whole)?;
    let mut damaged = bytes.clone();
    damaged[bytes.len() / 2] ^= 1;
    for content in [&bytes[..bytes.len() - 9], &damaged] {
        std::fs::write(&harmed, content)?;
        for format in ["--format=text", "--format=markdown", "--format=html", "--format=json"] {
            for (side, sides) in [("before", [harmed.path(), &whole]), ("after", [&whole, harmed.path()])] {
                let said = compare(sides[0], sides[1], &[format])?.stdout;
                let named = ["before", "after"]
                    .map(|it| said.contains(&format!("The trace {it} is incomplete: the recording lacks")));
                assert_eq!(named, [side == "before", side == "after"], "{said}");
            }
        }
    }
    Ok(())
}
