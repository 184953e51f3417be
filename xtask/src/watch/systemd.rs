//! Runs the shipped unit under a real systemd, which is the first process of namespaces of its own.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};

use super::{Host, PATIENCE, Watch, address_in, child_of};
use crate::process::{Run, wait_for};

/// Changes only what an operator would, and where the log goes.
const OVERRIDE: &str = "[Service]\nEnvironment=FADVISE_TRACE_FLAGS=--listen=0\nRestartSec=100ms\n";

/// All in it is killed when it is dropped, so make it before its pairs.
pub struct Systemd {
    pub host: Host,
    /// Of systemd, in our own namespace.
    pid: u32,
    cgroup: PathBuf,
    folder: TempDir,
}

impl Systemd {
    /// Boots into `unit`, with `program` in place of the installed one.
    pub fn boot(unit: &str, program: &str) -> Result<(Self, Watch)> {
        let folder = tempfile::Builder::new().prefix("fadvise-trace-").tempdir_in("/var/tmp")?;
        let path = |name: &str| folder.path().join(name);
        ["dev", "lib", "log", "units"].into_iter().try_for_each(|name| fs::create_dir(path(name)))?;
        let log = NamedTempFile::new_in(path("log"))?;
        let unit = unit.replace("/usr/bin/fadvise-trace", program);
        let output = format!("StandardOutput=append:{}\n", log.path().display());
        fs::write(path("units/fadvise-trace.service"), [&unit, OVERRIDE, &output].concat())?;
        fs::write(path("units/sysinit.target"), "[Unit]\nDefaultDependencies=no\n")?;
        fs::write(path("boot.sh"), include_str!("boot.sh"))?;

        let cgroup = own_cgroup()?.join(folder.path().file_name().context("the folder has no name")?);
        fs::create_dir(&cgroup).with_context(|| format!("cannot make the cgroup {}", cgroup.display()))?;
        // It dies with this thread, however that ends.
        let mut unshare = Command::new("sh")
            .args(["-c", r#"echo $$ >"$0" && exec "$@""#])
            .arg(cgroup.join("cgroup.procs"))
            .args(["setpriv", "--pdeathsig=KILL", "unshare", "--kill-child", "--pid", "--mount-proc"])
            .args(["--cgroup", "--ipc", "--uts", "sh"])
            .args([&path("boot.sh"), folder.path()])
            .stdin(Stdio::null())
            .stderr(File::create(path("console"))?)
            .spawn()?;
        wait_for("a pid namespace", PATIENCE, || {
            ensure!(unshare.try_wait()?.is_none(), "unshare did not start");
            Ok(child_of(&unshare).is_ok())
        })?;
        let pid = child_of(&unshare)?;
        let systemd = Self { host: Host { unshare, target: format!("--target={pid}") }, pid, cgroup, folder };
        let mut watch = Watch { nsenter: None, log, pid, address: ([127, 0, 0, 1], 0).into() };
        systemd.await_starts(&mut watch, 1)?;
        Ok((systemd, watch))
    }

    /// The unit's folder of recordings, as we see it.
    pub fn recordings(&self) -> PathBuf {
        self.folder.path().join("lib/fadvise-trace")
    }

    /// Waits until the unit has started so many times in all, and points `watch` at the latest.
    pub fn await_starts(&self, watch: &mut Watch, times: usize) -> Result<()> {
        let console = || fs::read_to_string(self.folder.path().join("console")).unwrap_or_default();
        wait_for("the unit to start", PATIENCE, || {
            ensure!(Path::new(&format!("/proc/{}/root", self.pid)).exists(), "systemd has ended");
            Ok(watch.said("waiting").len() >= times)
        })
        .with_context(|| console() + &watch.said("").join("\n"))?;
        let procs = fs::read_to_string(self.cgroup.join("system.slice/fadvise-trace.service/cgroup.procs"))?;
        (watch.pid, watch.address) = (procs.trim().parse()?, address_in(&watch.said("").join("\n"))?);
        Ok(())
    }
}

impl Drop for Systemd {
    fn drop(&mut self) {
        if let Some(pid) = self.pid.try_into().ok().and_then(Pid::from_raw)
            && let Ok(None) = self.host.unshare.try_wait()
        {
            let _ = kill_process(pid, Signal::KILL);
        }
        let _ = self.host.unshare.wait();
        let _ = Command::new("find").arg(&self.cgroup).args(["-type", "d", "-delete"]).run();
    }
}

/// The folder of our own cgroup in the v2 hierarchy.
fn own_cgroup() -> Result<PathBuf> {
    let mount = Command::new("findmnt").args(["-nfo", "TARGET", "-t", "cgroup2"]).text()?;
    let memberships = fs::read_to_string("/proc/self/cgroup")?;
    let path = memberships.lines().find_map(|line| line.strip_prefix("0::/")).context("no cgroup v2")?;
    Ok(Path::new(&mount).join(path))
}
