//! Runs containers under a containerd of our own, on a [`Host`] that stands for a node.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};

use super::{Host, PATIENCE, Watch, child_of};
use crate::cluster::Pair;
use crate::process::{Run, wait_for};
use crate::tools;

/// Its sockets and its state are in the host's own `/run`.
const CONFIG: &str = r#"version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
"#;

/// All in it is killed when it is dropped.
pub struct Containerd {
    host: Host,
    /// `nsenter` and its arguments, up to the program to run on the host.
    enter: Vec<String>,
    folder: TempDir,
}

impl Containerd {
    pub fn start() -> Result<Self> {
        let (host, bin) = (Host::new()?, tools::containerd()?);
        let path = format!("PATH={}:/usr/sbin:/usr/bin:/sbin:/bin", bin.display());
        let enter =
            ["nsenter", &host.target, "--pid", "--mount", "env", "-i", &path].map(str::to_owned).into();
        let folder = tempfile::Builder::new().prefix("fadvise-trace-").tempdir_in("/var/tmp")?;
        let node = Self { host, enter, folder };
        node.command("mount").args(["-t", "tmpfs", "tmpfs", "/run"]).text()?;
        fs::write(node.path("config.toml"), CONFIG)?;
        let mut daemon = node.command("containerd");
        daemon.arg("--config").arg(node.path("config.toml")).arg("--root").arg(node.path("store"));
        let mut daemon = daemon.stderr(File::create(node.path("log"))?).spawn()?;
        wait_for("containerd", PATIENCE, || {
            let log = fs::read_to_string(node.path("log"))?;
            ensure!(daemon.try_wait()?.is_none(), "containerd did not start:\n{log}");
            Ok(log.contains("successfully booted"))
        })?;
        Ok(node)
    }

    /// A path in a folder that lasts as long as this does.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A program on the host.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(&self.enter[0]);
        command.args(&self.enter[1..]).arg(program).stdin(Stdio::null());
        command
    }

    pub fn import(&self, archive: &Path) -> Result<()> {
        self.command("ctr").args(["images", "import"]).arg(archive).text().map(drop)
    }

    /// The pid of a container's first process, on the host.
    pub fn pid(&self, name: &str) -> Result<String> {
        let tasks = self.command("ctr").args(["tasks", "list"]).text()?;
        let mut rows = tasks.lines().map(str::split_whitespace);
        let pid = rows.find_map(|mut row| (row.next() == Some(name)).then(|| row.next())?);
        Ok(pid.with_context(|| format!("the container {name} does not run"))?.to_owned())
    }

    /// Every container has the runtime's default seccomp profile, unless it is privileged.
    fn run_words(&self, name: &str, flags: &[String], image: &str) -> Vec<String> {
        // A relative path keeps it near our own cgroup.
        let cgroup =
            format!("--cgroup={}-{name}", self.folder.path().file_name().unwrap_or_default().display());
        let mut words = Vec::from(["run", "--rm", &cgroup].map(str::to_owned));
        words.extend((!flags.iter().any(|flag| flag == "--privileged")).then(|| "--seccomp".to_owned()));
        [&words, flags, &[image.to_owned(), name.to_owned()]].concat()
    }

    /// Starts a container with flags for `ctr run`, and waits for a line that begins with `ready`.
    /// Without a command, it runs the image's own.
    pub fn run(
        &self,
        name: &str,
        flags: &[String],
        image: &str,
        command: &[&str],
        ready: &str,
    ) -> Result<Container> {
        let log = NamedTempFile::new()?;
        let output = File::options().append(true).open(&log)?;
        let mut ctr = self.command("ctr");
        ctr.args(self.run_words(name, flags, image)).args(command).stdout(output.try_clone()?).stderr(output);
        let mut container = Container { nsenter: ctr.spawn()?, log };
        container.await_line(|line| line.starts_with(ready))?;
        Ok(container)
    }

    /// Starts a pair's standby in a container with the host name `name`, and our programs and libraries.
    pub fn start_standby(&self, pair: &Pair, name: &str) -> Result<()> {
        let root = self.path(name);
        fs::create_dir_all(root.join("etc"))?;
        fs::write(root.join("etc/hostname"), name)?;
        let prefix = pair.bin().parent().context("the programs have no prefix")?;
        let shared =
            ["/usr", "/bin", "/lib", "/lib64", "/etc/passwd"].map(Path::new).into_iter().chain([prefix]);
        let mut flags =
            Vec::from_iter(shared.filter(|path| path.exists()).map(|path| Self::bind(path, path, "ro")));
        flags.extend([Self::bind(pair.root(), pair.root(), "rw"), "--rootfs".to_owned()]);
        flags.push("--env=PATH=/usr/bin:/bin".to_owned());
        let run = self.run_words(name, &flags, &root.to_string_lossy());
        let words =
            self.enter.iter().map(String::as_str).chain(["ctr"]).chain(run.iter().map(String::as_str));
        pair.standby.start_under(&Vec::from_iter(words))?;

        // The runtime has put it in a cgroup without the pair's cap.
        let (procs, postmaster) =
            (pair.standby.cgroup()?.join("cgroup.procs"), pair.standby.postmaster_pid()?);
        fs::write(&procs, postmaster.to_string())?;
        for child in
            fs::read_to_string(format!("/proc/{postmaster}/task/{postmaster}/children"))?.split_whitespace()
        {
            // One may have ended since.
            let _ = fs::write(&procs, child);
        }
        Ok(())
    }

    /// The flag that mounts a folder or a file. `access` is `ro` or `rw`.
    pub fn bind(source: &Path, target: &Path, access: &str) -> String {
        format!("--mount=type=bind,src={},dst={},options=rbind:{access}", source.display(), target.display())
    }
}

impl Drop for Containerd {
    fn drop(&mut self) {
        // This removes their cgroups.
        for name in self.command("ctr").args(["tasks", "list", "--quiet"]).text().unwrap_or_default().lines()
        {
            let _ = self.command("ctr").args(["tasks", "delete", "--force", name]).text();
        }
        let _ = self.host.unshare.wait();
    }
}

/// A running container. `ctr` passes signals on to it, and ends with its status.
pub struct Container {
    nsenter: Child,
    log: NamedTempFile,
}

impl Container {
    fn output(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub fn await_line(&mut self, wanted: impl Fn(&str) -> bool) -> Result<()> {
        wait_for("a line from the container", PATIENCE, || {
            ensure!(self.nsenter.try_wait()?.is_none(), "the container has ended");
            Ok(self.output().lines().any(&wanted))
        })
        .with_context(|| self.output())
    }

    /// Presses Ctrl-C, requires status 0, and returns all that it printed.
    pub fn interrupt(mut self) -> Result<String> {
        kill_process(
            Pid::from_raw(child_of(&self.nsenter)?.try_into()?).context("0 is no pid")?,
            Signal::INT,
        )?;
        let status = self.nsenter.wait()?;
        ensure!(status.success(), "the container ended with {status}:\n{}", self.output());
        Ok(self.output())
    }

    /// For a container that runs `watch` in our network namespace.
    pub fn watch(self, port: u16) -> Result<Watch> {
        let (pid, address) = (child_of(&self.nsenter)?, ([127, 0, 0, 1], port).into());
        Ok(Watch { nsenter: Some(self.nsenter), log: self.log, pid, address })
    }
}
