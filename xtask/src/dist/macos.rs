//! Checks that the program compiles for macOS, where only `report` is of use. It needs nothing of Apple's.

use anyhow::Result;
use serde_json::Value;

use super::NAME;
use super::build::{cargo_building_std, has_std};
use crate::process::{Run, cargo, workspace};
use crate::tools::bpf;

const TARGET: &str = "aarch64-apple-darwin";

pub fn check() -> Result<()> {
    let mut command = if has_std(TARGET) { cargo() } else { cargo_building_std(&bpf::rust()?.join("bin"))? };
    command.args([
        "check",
        "--locked",
        "--keep-going",
        "--package",
        NAME,
        "--target",
        TARGET,
        "--target-dir",
    ]);
    command.arg(workspace().join("target/macos"));
    // Nothing is linked, so the scripts that compile C libraries need not run. This setting takes their place.
    let metadata =
        cargo().args(["metadata", "--locked", "--format-version=1", "--filter-platform", TARGET]).text()?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    for library in metadata["packages"].as_array().into_iter().flatten().filter_map(|it| it["links"].as_str())
    {
        command.arg(format!("--config=target.{TARGET}.{library}.rustc-link-lib=[]"));
    }
    command.run()
}
