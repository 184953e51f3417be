//! One recording of a real standby for each cause, and all that the report says of it.
//!
//! After a change, run these tests with `INSTA_UPDATE=always`, and read the diff of the snapshots.

use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use crate::program::report;

const CAUSES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/causes");

#[test]
fn each_recording_gives_its_cause_in_the_words_that_were_accepted() -> Result<()> {
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(CAUSES);
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    let _bound = settings.bind_to_scope();
    for entry in Path::new(CAUSES).read_dir()? {
        let path = entry?.path();
        let Some(cause) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".fadvise")) else {
            continue;
        };
        let mut summary = report(&path, &["--format=json"])?.summary();
        assert_eq!(summary["diagnosis"]["cause"], cause);
        summary["version"] = Value::Null;
        let fields =
            summary.as_object().into_iter().flatten().map(|(name, value)| format!("{name}: {value}\n"));
        insta::assert_snapshot!(
            cause,
            report(&path, &["--verbose"])?.stdout + "\n" + &String::from_iter(fields)
        );
    }
    Ok(())
}
