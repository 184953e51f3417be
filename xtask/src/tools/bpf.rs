//! The compiler and linker that build the probes. Their versions are fixed, so that the object is too.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{apt, conda, install, installed};
use crate::process::{Run, cargo, on_path};

const RUST: &str = "1.95.0";
const LINKER: &str = "0.13.0";
/// Must be able to read the bitcode of `RUST`.
const LLVM: u32 = 22;

/// The sysroot of a Rust that has clippy and the source of `core`.
pub fn rust() -> Result<PathBuf> {
    let name = format!("rust-{RUST}");
    if installed(&name)?.is_some() || on_path("micromamba").is_some() {
        return conda(&name, &[&format!("rust={RUST}"), &format!("rust-src={RUST}")]);
    }
    let sysroot =
        || Command::new("rustup").args(["run", RUST, "rustc", "--print=sysroot"]).text().map(PathBuf::from);
    if !sysroot()
        .is_ok_and(|root| root.join("lib/rustlib/src").exists() && root.join("bin/cargo-clippy").exists())
    {
        eprintln!("Installing Rust {RUST} with rustup");
        Command::new("rustup")
            .args([
                "toolchain",
                "install",
                RUST,
                "--no-self-update",
                "--profile=minimal",
                "--component=rust-src,clippy",
            ])
            .run()
            .with_context(|| {
                format!("the probes need Rust {RUST} with its source, from rustup or micromamba")
            })?;
    }
    sysroot()
}

/// LLVM's `bin` folder.
pub fn llvm() -> Result<PathBuf> {
    let prefix = env::var_os("LLVM_PREFIX").map_or(format!("/usr/lib/llvm-{LLVM}").into(), PathBuf::from);
    if env::var_os("LLVM_PREFIX").is_none() {
        apt::install(&[&format!("llvm-{LLVM}-dev"), &format!("libpolly-{LLVM}-dev")]).with_context(|| {
            format!("the probes need LLVM {LLVM}: install it and set LLVM_PREFIX to its folder")
        })?;
    }
    Ok(prefix.join("bin"))
}

/// The folder of `bpf-linker`, which is built against the LLVM in the folder `llvm`.
pub fn linker(llvm: &Path) -> Result<PathBuf> {
    let prefix = install(&format!("bpf-linker-{LINKER}"), |prefix| {
        cargo()
            .args(["install", "bpf-linker", "--locked", "--version", LINKER, "--no-default-features"])
            // LLVM does its work, so optimising it would only make it slow to build.
            .args(["--debug", "--features", &format!("llvm-{LLVM}"), "--root"])
            .arg(prefix)
            .env("CARGO_PROFILE_DEV_DEBUG", "false")
            .env("LLVM_PREFIX", llvm.join(".."))
            .env("PATH", path_with(&[llvm])?)
            .run()
    })?;
    Ok(prefix.join("bin"))
}

/// `PATH`, with `folders` in front.
pub fn path_with(folders: &[&Path]) -> Result<OsString> {
    let path = env::var_os("PATH").unwrap_or_default();
    Ok(env::join_paths(folders.iter().map(PathBuf::from).chain(env::split_paths(&path)))?)
}
