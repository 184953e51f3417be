//! Packs a binary and its licences as a container image, in an archive of the OCI layout.
//!
//! The archive also has Docker's `manifest.json`, without which Docker before 25 cannot load it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Architecture, NAME, VERSION, tree};
use crate::process::Run;

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

/// With `localhost` in it, every runtime keeps the name as it is, and none looks for it in a public registry.
pub fn name() -> String {
    format!("localhost/{NAME}:{VERSION}")
}

/// Writes the archive in `folder`, and returns its path.
pub fn build(binary: &Path, architecture: Architecture, folder: &Path) -> Result<PathBuf> {
    let (root, layout, scratch) = (tempfile::tempdir()?, tempfile::tempdir()?, tempfile::tempdir()?);
    let (layout, tar) = (layout.path(), scratch.path().join("layer"));
    tree::fill(root.path(), binary, architecture, &[])?;
    archive(root.path(), &tar)?;
    let unpacked = digest(&tar)?;
    tree::gzip(&tar)?;

    fs::create_dir_all(layout.join("blobs/sha256"))?;
    let blob = |kind: &str, bytes: &[u8]| {
        let path = layout.join("blob");
        fs::write(&path, bytes)?;
        let descriptor = json!({"mediaType": kind, "digest": digest(&path)?, "size": bytes.len()});
        fs::rename(path, layout.join(path_of(&descriptor)))?;
        anyhow::Ok(descriptor)
    };
    let layer = blob("application/vnd.oci.image.layer.v1.tar+gzip", &fs::read(tar.with_extension("gz"))?)?;
    let config = json!({
        "os": "linux",
        "architecture": architecture.debian(),
        "created": Command::new("date").args(["-u", "+%FT%TZ", &format!("--date=@{}", tree::date()?)]).text()?,
        "config": {
            "Entrypoint": [NAME],
            "Env": ["PATH=/usr/bin"],
            "Labels": {
                "org.opencontainers.image.title": NAME,
                "org.opencontainers.image.version": VERSION,
                "org.opencontainers.image.licenses": env!("CARGO_PKG_LICENSE"),
            },
        },
        "rootfs": {"type": "layers", "diff_ids": [unpacked]},
    });
    let config = blob("application/vnd.oci.image.config.v1+json", config.to_string().as_bytes())?;
    let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": [layer]});
    let mut manifest = blob(MANIFEST, manifest.to_string().as_bytes())?;
    manifest["platform"] = json!({"os": "linux", "architecture": architecture.debian()});
    manifest["annotations"] =
        json!({"io.containerd.image.name": name(), "org.opencontainers.image.ref.name": VERSION});
    let docker = json!([{"Config": path_of(&config), "RepoTags": [name()], "Layers": [path_of(&layer)]}]);
    for (file, content) in [
        ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
        ("index.json", json!({"schemaVersion": 2, "manifests": [manifest]})),
        ("manifest.json", docker),
    ] {
        fs::write(layout.join(file), content.to_string())?;
    }
    let path = folder.join(format!("{NAME}_{VERSION}_{}.oci.tar", architecture.debian()));
    archive(layout, &path)?;
    Ok(path)
}

fn path_of(descriptor: &Value) -> String {
    format!("blobs/{}", descriptor["digest"].as_str().unwrap_or_default().replace(':', "/"))
}

fn digest(file: &Path) -> Result<String> {
    let line = Command::new("sha256sum").arg(file).text()?;
    Ok(format!("sha256:{}", line.split(' ').next().context("sha256sum printed nothing")?))
}

/// The same files give the same bytes.
fn archive(folder: &Path, path: &Path) -> Result<()> {
    let mut names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
    names.sort();
    Command::new("tar")
        .args(["--create", "--format=ustar", "--sort=name", "--owner=0", "--group=0", "--numeric-owner"])
        .args(["--mode=u=rwX,go=rX", &format!("--mtime=@{}", tree::date()?), "--file"])
        .arg(path)
        .arg("--directory")
        .arg(folder)
        .args(names)
        .run()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_daemonset_names_the_image_of_this_version() {
        let manifest = include_str!("../../../tracer/deploy/daemonset.yaml");
        assert!(manifest.contains(&format!("image: {}\n", super::name())));
    }
}
