//! Runs the shipped unit under a real systemd, which is the first process of namespaces of its own.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};

use super::{Host, PATIENCE, Watch, address_in, child_of};
use crate::process::{Run, copy_program, wait_for};

/// Changes only what an operator would.
const OVERRIDE: &str = "[Service]\nEnvironment=FADVISE_TRACE_FLAGS=--listen=0\nRestartSec=100ms\n";
const UNIT: &str = "fadvise-trace.service";

/// All in it is killed when it is dropped, so make it before its pairs.
pub struct Systemd {
    pub host: Host,
    /// Of systemd, in our own namespace.
    pid: u32,
    cgroup: PathBuf,
    folder: TempDir,
}

impl Systemd {
    /// Boots with `unit` enabled, and with `program` in place of the installed one.
    pub fn boot(unit: &str, program: &str) -> Result<(Self, Watch)> {
        Self::boot_after(|root| {
            // The build may lie where this systemd has a folder of its own, such as /var/lib.
            let (units, copy) = (root.join("etc/systemd/system"), root.join("fadvise-trace"));
            copy_program(program.as_ref(), &copy)?;
            let unit = unit.replace("/usr/bin/fadvise-trace", &copy.to_string_lossy());
            fs::create_dir_all(&units)?;
            Ok(fs::write(units.join(UNIT), unit + OVERRIDE)?)
        })
    }

    /// Has `install` put the unit in an empty root, enables it, and boots. That root's `/usr` lies over ours.
    pub fn boot_after(install: impl FnOnce(&Path) -> Result<()>) -> Result<(Self, Watch)> {
        let folder = tempfile::Builder::new().prefix("fadvise-trace-").tempdir_in("/var/tmp")?;
        let path = |name: &str| folder.path().join(name);
        for name in ["dev", "lib", "log", "root", "units/fadvise-trace.service.d"] {
            fs::create_dir_all(path(name))?;
        }
        install(&path("root"))?;
        Command::new("systemctl").arg("--root").arg(path("root")).args(["enable", UNIT]).text()?;
        let log = NamedTempFile::new_in(path("log"))?;
        let output = format!("[Service]\nStandardOutput=append:{}\n", log.path().display());
        fs::write(path("units/fadvise-trace.service.d/log.conf"), output)?;
        for target in ["units/sysinit.target", "units/multi-user.target"] {
            fs::write(path(target), "[Unit]\nDefaultDependencies=no\n")?;
        }
        fs::write(path("boot.sh"), include_str!("boot.sh"))?;

        let cgroup = own_cgroup()?.join(folder.path().file_name().context("the folder has no name")?);
        let (host, pid) = start(folder.path(), &cgroup)?;
        let systemd = Self { host, pid, cgroup, folder };
        let mut watch = Watch { nsenter: None, log, pid, address: ([127, 0, 0, 1], 0).into() };
        systemd.await_starts(&mut watch, 1)?;
        Ok((systemd, watch))
    }

    /// Kills all in it, and boots again with the same files.
    pub fn reset(&mut self) -> Result<()> {
        self.halt();
        (self.host, self.pid) = start(self.folder.path(), &self.cgroup)?;
        Ok(())
    }

    /// Runs `systemctl` on the unit.
    pub fn systemctl(&self, arguments: &[&str]) -> Result<String> {
        let mut nsenter = Command::new("nsenter");
        nsenter.args([&self.host.target, "--pid", "--mount", "systemctl"]).args(arguments).arg(UNIT).text()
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

    fn halt(&mut self) {
        if let Some(pid) = self.pid.try_into().ok().and_then(Pid::from_raw)
            && let Ok(None) = self.host.unshare.try_wait()
        {
            let _ = kill_process(pid, Signal::KILL);
        }
        let _ = self.host.unshare.wait();
        let _ = Command::new("find").arg(&self.cgroup).args(["-type", "d", "-delete"]).run();
    }
}

impl Drop for Systemd {
    fn drop(&mut self) {
        self.halt();
    }
}

/// Starts systemd in a new cgroup, and returns its pid too.
fn start(folder: &Path, cgroup: &Path) -> Result<(Host, u32)> {
    fs::create_dir(cgroup).with_context(|| format!("cannot make the cgroup {}", cgroup.display()))?;
    // It dies with this thread, however that ends.
    let mut unshare = Command::new("sh")
        .args(["-c", r#"echo $$ >"$0" && exec "$@""#])
        .arg(cgroup.join("cgroup.procs"))
        .args(["setpriv", "--pdeathsig=KILL", "unshare", "--kill-child", "--pid", "--mount-proc"])
        .args(["--cgroup", "--ipc", "--uts", "sh"])
        .args([&folder.join("boot.sh"), folder])
        .stdin(Stdio::null())
        .stderr(File::create(folder.join("console"))?)
        .spawn()?;
    wait_for("a pid namespace", PATIENCE, || {
        ensure!(unshare.try_wait()?.is_none(), "unshare did not start");
        Ok(child_of(&unshare).is_ok())
    })?;
    let pid = child_of(&unshare)?;
    Ok((Host { unshare, target: format!("--target={pid}") }, pid))
}

/// The folder of our own cgroup in the v2 hierarchy.
fn own_cgroup() -> Result<PathBuf> {
    let mount = Command::new("findmnt").args(["-nfo", "TARGET", "-t", "cgroup2"]).text()?;
    let memberships = fs::read_to_string("/proc/self/cgroup")?;
    let path = memberships.lines().find_map(|line| line.strip_prefix("0::/")).context("no cgroup v2")?;
    Ok(Path::new(&mount).join(path))
}
