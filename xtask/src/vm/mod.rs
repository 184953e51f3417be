//! Runs the released binaries on other kernels, under QEMU's software emulation and without a network.

pub mod exact;
mod image;
mod nfs;
mod packages;

use std::path::Path;
use std::process::Stdio;
use std::time::Instant;
use std::{fs, panic, thread};

use anyhow::{Context, Result, ensure};

use crate::dist::Architecture;
use crate::process::wait_for;

/// Each guest's series, and its exact release in Debian 12. The first is in the main archive, where it stays. The
/// second is only in the security archive, which drops old releases in time.
const KERNELS: [(&str, &str); 2] = [("6.1", "6.1.0-50"), ("6.12", "6.12.122+deb12")];
/// Bounds the life of a guest that hangs.
const PATIENCE_SECONDS: u64 = 900;
/// `init.sh` prints this if the checks succeed.
const PASSED: &str = "guest: passed";

#[derive(clap::Args)]
pub struct Args {
    /// Boot only the guests whose names contain this, such as arm64 or 6.1-amd64
    filter: Option<String>,
    /// Leave out the real standby, which takes most of the time
    #[arg(long)]
    no_standby: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let filter = args.filter.as_deref().unwrap_or_default();
    let (mut booted, mut failed) = (0, Vec::new());
    for architecture in Architecture::ALL {
        let name = |series: &str| format!("{series}-{}", architecture.debian());
        let chosen: Vec<_> =
            KERNELS.into_iter().filter(|(series, _)| name(series).contains(filter)).collect();
        if chosen.is_empty() {
            continue;
        }
        // The guest borrows this machine's PostgreSQL.
        let standby = !args.no_standby && architecture == Architecture::host()?;
        let programs = image::Programs::build(architecture, standby)?;
        booted += chosen.len();
        let guest = |series: &str, release: &str| {
            let (folder, began) = (tempfile::tempdir()?, Instant::now());
            let kernel = packages::kernel(release, architecture)?;
            eprintln!("Booting Linux {}", name(series));
            programs.pack(&kernel, folder.path())?;
            boot(architecture, &kernel.join("vmlinuz"), folder.path())?;
            eprintln!("Linux {} passed in {} s", name(series), began.elapsed().as_secs());
            anyhow::Ok(())
        };
        // Each guest keeps one core busy.
        thread::scope(|scope| {
            let guests =
                chosen.iter().map(|&(series, release)| (series, scope.spawn(move || guest(series, release))));
            for (series, guest) in Vec::from_iter(guests) {
                if let Err(error) = guest.join().unwrap_or_else(|panic| panic::resume_unwind(panic)) {
                    eprintln!("Linux {} failed: {error:#}", name(series));
                    failed.push(name(series));
                }
            }
        });
    }
    ensure!(booted > 0, "no guest has `{filter}` in its name: they are named like 6.12-arm64");
    ensure!(failed.is_empty(), "failed on Linux {}", failed.join(", "));
    Ok(())
}

/// Runs a guest to its end, from the files that [`image::Programs::pack`] left in `folder`, and prints its console.
fn boot(architecture: Architecture, kernel: &Path, folder: &Path) -> Result<()> {
    let (machine, processor, console) = match architecture {
        Architecture::Amd64 => ("q35", "qemu64", "ttyS0"),
        Architecture::Arm64 => ("virt", "cortex-a72", "ttyAMA0"),
    };
    let mut qemu = packages::qemu(architecture)?
        .current_dir(folder)
        // With a thread for each core, one can run a stale copy of the code that attaching a probe patches, and panic.
        .args(["-accel", "tcg,thread=single"])
        .args(["-machine", machine, "-cpu", processor, "-smp", "2", "-m", "1536"])
        .args(["-nodefaults", "-nic", "none", "-display", "none", "-no-reboot", "-serial", "file:console"])
        .args(["-drive", &format!("file={},format=raw,if=none,id=disk,cache=unsafe", image::DISK)])
        .args(["-device", "nvme,drive=disk,serial=1", "-initrd", image::INITRAMFS, "-kernel"])
        .arg(kernel)
        // Without no_timer_check, a guest on a busy machine can take its timer for broken, and panic.
        .args(["-append", &format!("console={console} quiet panic=-1 no_timer_check")])
        .stdin(Stdio::null())
        .spawn()
        .context("cannot run QEMU")?;
    let ended = wait_for("the guest to power off", PATIENCE_SECONDS, || Ok(qemu.try_wait()?.is_some()));
    qemu.kill()?;
    let status = qemu.wait()?;
    let console = fs::read(folder.join("console")).unwrap_or_default();
    let console = String::from_utf8_lossy(&console);
    eprint!("{}", String::from_iter(console.lines().flat_map(|line| ["  ", line, "\n"])));
    ended?;
    ensure!(status.success(), "QEMU failed ({status})");
    ensure!(console.lines().any(|line| line == PASSED), "its console, above, says why");
    Ok(())
}
