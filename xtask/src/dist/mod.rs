//! Builds what is released: a static binary, a Debian package and a container image for each architecture.

mod build;
mod crates;
pub mod deb;
pub mod image;
pub mod macos;
mod tree;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub use self::build::{Architecture, static_program, tracer};
use crate::process::{Run, ours_as_root, workspace};
use crate::tools;

const NAME: &str = "fadvise-trace";
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Args {
    /// Build for this architecture only
    #[arg(long, value_enum)]
    arch: Option<Architecture>,
    /// Also install this machine's package in a scratch root, and trace a standby with it
    #[arg(long)]
    check: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let folder = workspace().join("target/dist");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    let (mut names, mut native) = (Vec::new(), None);
    for architecture in args.arch.map_or(Architecture::ALL.to_vec(), |one| vec![one]) {
        let binary = folder.join(format!("{NAME}-{}", architecture.linux()));
        fs::copy(tracer(architecture)?, &binary)?;
        let package = deb::build(&binary, architecture, &folder)?;
        let image = image::build(&binary, architecture, &folder)?;
        for file in [&binary, &package, &image] {
            println!("{} ({:.1} MB)", file.display(), fs::metadata(file)?.len() as f64 / 1e6);
            names.extend(file.file_name().map(ToOwned::to_owned));
        }
        if Architecture::host()? == architecture {
            native = Some(package);
        }
    }
    let sums = Command::new("sha256sum").current_dir(&folder).args(names).text()?;
    fs::write(folder.join("SHA256SUMS"), sums + "\n")?;
    if args.check {
        check(&native.context("--check needs this machine's own package: leave out --arch")?)?;
    }
    Ok(())
}

fn check(package: &Path) -> Result<()> {
    let (root, postgres) = (tempfile::tempdir()?, tools::any_postgres()?);
    deb::dpkg(root.path())?.arg("--install").arg(package).run()?;
    for path in deb::FILES.iter().map(|(_, path)| root.path().join(path)) {
        ensure!(path.is_file(), "the package did not install {}", path.display());
    }
    let tracer = root.path().join(tree::PROGRAM);
    ours_as_root(&std::env::current_exe()?)?
        .current_dir(&root)
        .arg("exact")
        .arg(&tracer)
        .arg("--postgres")
        .arg(postgres)
        .run()?;
    deb::dpkg(root.path())?.args(["--purge", NAME]).run()?;
    ensure!(!root.path().join("usr").exists(), "purging the package left files behind");
    Ok(())
}
