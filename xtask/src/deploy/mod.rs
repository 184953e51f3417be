//! Runs what is released as operators would: the package under systemd, and the image as the DaemonSet's pod.
//!
//! The checks run as root, in a network namespace that has only loopback. So the shipped ports are free, and nothing
//! can be reached from outside.

mod control_plane;
mod daemonset;
mod incident;
mod package;
mod pod;

use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::dist::{self, Architecture};
use crate::process::{Run, ours_as_root};
use crate::tools::{self, apt};
use crate::versions::USUAL;

#[derive(clap::Args)]
pub struct Args {
    /// Run only this check
    #[arg(value_enum)]
    check: Option<Check>,
    /// Given to the run as root: the tracer, and the file to check
    #[arg(long, hide = true, num_args = 2, requires = "check")]
    built: Vec<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Check {
    /// The .deb and its unit, under systemd
    Package,
    /// The DaemonSet against Kubernetes' control plane, and the image in containerd
    Image,
}

pub fn run(args: &Args) -> Result<()> {
    if let (Some(check), [tracer, file]) = (args.check, &args.built[..]) {
        Command::new("ip").args(["link", "set", "lo", "up"]).run()?;
        return match check {
            Check::Package => package::check(tracer, file),
            Check::Image => daemonset::check(tracer, file),
        };
    }
    let mut failed = Vec::new();
    for check in args.check.map_or(vec![Check::Package, Check::Image], |one| vec![one]) {
        let name = ["package", "image"][check as usize];
        failed.extend(build_and_check(check, name).err().map(|error| format!("the {name}: {error:#}")));
    }
    ensure!(failed.is_empty(), "{}", failed.join("\n"));
    Ok(())
}

fn build_and_check(check: Check, name: &str) -> Result<()> {
    apt::install(&["iproute2", "util-linux"])?;
    tools::postgres(USUAL)?;
    let (architecture, folder) = (Architecture::host()?, tempfile::tempdir()?);
    let tracer = dist::tracer(architecture)?;
    let began = Instant::now();
    let file = match check {
        Check::Package => {
            apt::install(&["systemd"])?;
            dist::deb::build(&tracer, architecture, folder.path())?
        }
        Check::Image => {
            apt::install(&["openssl"])?;
            tools::containerd()?;
            tools::kubernetes()?;
            dist::image::build(&tracer, architecture, folder.path())?
        }
    };
    let mut unshare = ours_as_root("unshare".as_ref())?;
    unshare.arg("--net").arg(env::current_exe()?).args(["deploy-test", name, "--built"]).args([tracer, file]);
    ensure!(unshare.status()?.success(), "its check failed, as said above");
    eprintln!("The {name} passed in {} s", began.elapsed().as_secs());
    Ok(())
}
