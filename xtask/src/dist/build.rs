//! Compiles static programs for either architecture, with no path of this machine in them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::{NAME, crates};
use crate::process::{Run, cargo, on_path, workspace};
use crate::tools::{apt, bpf};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Architecture {
    Amd64,
    Arm64,
}

impl Architecture {
    pub const ALL: [Self; 2] = [Self::Amd64, Self::Arm64];

    pub fn host() -> Result<Self> {
        let host = Self::ALL.into_iter().find(|architecture| architecture.linux() == env::consts::ARCH);
        host.context("this runs only on x86_64 and arm64")
    }

    pub fn debian(self) -> &'static str {
        ["amd64", "arm64"][self as usize]
    }

    /// As `uname -m` prints it.
    pub fn linux(self) -> &'static str {
        ["x86_64", "aarch64"][self as usize]
    }

    pub fn gnu(self) -> String {
        format!("{}-linux-gnu", self.linux())
    }

    pub fn rust(self) -> String {
        format!("{}-unknown-linux-gnu", self.linux())
    }

    /// The C compiler that also links.
    fn gcc(self) -> Result<String> {
        let gcc = format!("{}-gcc", self.gnu());
        if self != Self::host()? && (apt::is_present() || on_path(&gcc).is_none()) {
            let compiler = format!("gcc-{}", self.gnu().replace('_', "-"));
            apt::install(&[&compiler, &format!("libc6-dev-{}-cross", self.debian())])?;
        }
        Ok(if on_path(&gcc).is_some() { gcc } else { "cc".to_owned() })
    }
}

/// The binary that is released.
pub fn tracer(architecture: Architecture) -> Result<PathBuf> {
    let path = static_program(architecture, NAME, NAME)?;
    let bytes = fs::read(&path)?;
    for folder in [workspace(), &crates::folder()?, &crate::tools::folder()] {
        // A short path, such as `/src`, can be part of any other.
        let text = folder.join("").into_os_string().into_encoded_bytes();
        let starts_a_path = |at: usize| at == 0 || !bytes[at - 1].is_ascii_alphanumeric();
        let found = bytes
            .windows(text.len())
            .enumerate()
            .any(|(at, window)| window == text && (folder.components().count() > 2 || starts_a_path(at)));
        ensure!(!found, "{} holds the path {}", path.display(), folder.display());
    }
    Ok(path)
}

/// Builds the programs of a package, and returns the path of one.
pub fn static_program(architecture: Architecture, package: &str, program: &str) -> Result<PathBuf> {
    let (target, gcc, crates) = (architecture.rust(), architecture.gcc()?, crates::folder()?);
    let remap = |from: &Path, to: &str| format!("--remap-path-prefix={}={to}", from.display());
    let mut flags =
        vec!["-Ctarget-feature=+crt-static".to_owned(), remap(workspace(), ""), remap(&crates, "crates")];
    let mut command = cargo();
    if !has_std(&target) {
        let sysroot = bpf::rust()?;
        flags.push(remap(&sysroot.join("lib/rustlib/src/rust"), "rust"));
        command = cargo_building_std(&sysroot.join("bin"))?;
    }
    // Build scripts are compiled for the host, and would be rebuilt each time that the compiler changed.
    let folder = workspace().join("target/static").join(architecture.debian());
    command
        .args(["build", "--locked", "--release", "--package", package, "--target", &target, "--target-dir"])
        .arg(&folder)
        .env("CARGO_PROFILE_RELEASE_STRIP", "symbols")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env(linker_variable(architecture), &gcc)
        .env(format!("CC_{}", target.replace('-', "_")), &gcc)
        .env("CFLAGS", format!("-ffile-prefix-map={}=crates", crates.display()))
        .run()?;
    Ok(folder.join(target).join("release").join(program))
}

pub(super) fn has_std(target: &str) -> bool {
    let mut rustc = Command::new("rustc");
    let folder = rustc.current_dir(workspace()).args(["--print=target-libdir", "--target", target]).text();
    folder.is_ok_and(|folder| Path::new(&folder).is_dir())
}

/// The cargo in `bin`, set to compile the standard library from its source.
pub(super) fn cargo_building_std(bin: &Path) -> Result<Command> {
    let host = Architecture::host()?;
    let mut command = Command::new(bin.join("cargo"));
    command
        .current_dir(workspace())
        .arg("-Zbuild-std=std,panic_unwind")
        .env("RUSTC_BOOTSTRAP", "1")
        .env("RUSTC", bin.join("rustc"))
        .env("PATH", bpf::path_with(&[bin])?)
        .env(linker_variable(host), host.gcc()?)
        .env_remove("CARGO")
        .env_remove("LD_LIBRARY_PATH");
    Ok(command)
}

fn linker_variable(architecture: Architecture) -> String {
    format!("CARGO_TARGET_{}_LINKER", architecture.rust().to_uppercase().replace('-', "_"))
}
