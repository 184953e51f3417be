//! The crates that go into the tracer: where their sources lie, and their licences.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Architecture, NAME};
use crate::process::{Run, cargo};

/// A crate from the registry.
struct Crate {
    /// As `cargo tree` prints it.
    title: String,
    licence: String,
    folder: PathBuf,
}

fn all(architecture: Architecture) -> Result<Vec<Crate>> {
    let mut command = cargo();
    command.args(["metadata", "--locked", "--format-version=1", "--filter-platform", &architecture.rust()]);
    let metadata: Value = serde_json::from_str(&command.text()?)?;
    let read = |package: &Value| {
        package["source"].as_str()?;
        Some(Crate {
            title: format!("{} v{}", package["name"].as_str()?, package["version"].as_str()?),
            licence: package["license"].as_str().unwrap_or("see its text").to_owned(),
            folder: Path::new(package["manifest_path"].as_str()?).parent()?.to_owned(),
        })
    };
    Ok(metadata["packages"].as_array().into_iter().flatten().filter_map(read).collect())
}

/// The folder in which cargo unpacks them.
pub(super) fn folder() -> Result<PathBuf> {
    let crates = all(Architecture::host()?)?;
    crates.first().and_then(|any| any.folder.parent()).map(Path::to_owned).context("cargo lists no crates")
}

/// A list of the crates that are linked, and then each distinct text of their licences.
pub(super) fn licences(architecture: Architecture) -> Result<String> {
    let tree = cargo()
        .args(["tree", "--locked", "--package", NAME, "--edges=normal,no-proc-macro", "--prefix=none"])
        .args(["--target", &architecture.rust()])
        .text()?;
    let linked: BTreeSet<&str> = tree.lines().map(|line| line.trim_end_matches(" (*)")).collect();
    let (mut notice, mut texts) = (String::new(), BTreeMap::<String, Vec<String>>::new());
    for Crate { title, licence, folder } in all(architecture)? {
        if linked.contains(&*title) {
            writeln!(notice, "{title}: {licence}")?;
            for text in licence_texts(&folder, 1)? {
                texts.entry(text).or_default().push(title.clone());
            }
        }
    }
    for (text, mut titles) in texts {
        titles.dedup();
        writeln!(notice, "\n======== {}\n\n{text}", titles.join(", "))?;
    }
    Ok(notice)
}

/// A crate that bundles a C library keeps that library's licence in a folder below its own.
fn licence_texts(folder: &Path, depth: u32) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_uppercase();
        if entry.file_type()?.is_dir() {
            if depth > 0 {
                texts.extend(licence_texts(&entry.path(), depth - 1)?);
            }
        } else if ["LICENSE", "LICENCE", "COPYRIGHT", "NOTICE"].iter().any(|start| name.starts_with(start)) {
            texts.push(String::from_utf8_lossy(&fs::read(entry.path())?).trim_end().to_owned());
        }
    }
    Ok(texts)
}
