//! What the servers of a pair share: a private folder, a user, the programs, and the process that cleans up.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::cgroup::Cgroup;
use crate::process::{Run, is_root};

pub(super) struct Site {
    pub bin: PathBuf,
    pub root: PathBuf,
    /// The standby's cgroup, or why it has none.
    pub cgroup: Result<Cgroup>,
    /// The user and group of the servers, if not our own.
    user: Option<(u32, u32)>,
    /// Cleans up when its standard input closes, which happens however this process ends.
    reaper: Child,
    servers: Mutex<Vec<Child>>,
}

impl Site {
    pub(super) fn create(bin: &Path, parent: &Path) -> Result<Self> {
        ensure!(bin.join("postgres").is_file(), "{} holds no PostgreSQL server programs", bin.display());
        let bin = std::path::absolute(bin)?;
        let user = is_root().then(|| ids("postgres").or_else(|_| ids("nobody"))).transpose()?;
        let folder = tempfile::Builder::new().prefix("fadvise-trace-").tempdir_in(parent)?;
        let root = folder.path().canonicalize()?;
        // The servers trust whoever reaches their sockets.
        rustix::fs::chmod(&root, rustix::fs::Mode::RWXU)?;
        std::os::unix::fs::chown(&root, user.map(|ids| ids.0), user.map(|ids| ids.1))?;
        let cgroup = Cgroup::create(&root);
        let reaper = Command::new("sh")
            .args(["-c", include_str!("reaper.sh"), "reaper"])
            .arg(&root)
            .args(cgroup.iter().flat_map(Cgroup::reaper_arguments))
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot run sh")?;
        let _reaped = folder.keep();
        Ok(Self { bin, root, cgroup, user, reaper, servers: Mutex::default() })
    }

    pub(super) fn folder(&self, name: &str) -> Result<PathBuf> {
        let path = self.root.join(name);
        fs::create_dir_all(&path)?;
        std::os::unix::fs::chown(&path, self.user.map(|ids| ids.0), self.user.map(|ids| ids.1))?;
        Ok(path)
    }

    pub(super) fn command(&self, program: &str) -> Command {
        self.wrapped(&[], program)
    }

    /// The wrapper runs as we do, and the program as the servers' user.
    pub(super) fn wrapped(&self, wrapper: &[&str], program: &str) -> Command {
        let mut command = Command::new("env");
        command.args(wrapper);
        if let Some((uid, gid)) = self.user {
            command.args(["setpriv", &format!("--reuid={uid}"), &format!("--regid={gid}"), "--clear-groups"]);
        }
        command.arg(self.bin.join(program)).current_dir(&self.root).env("HOME", &self.root);
        // The caller's PGHOST or PGDATA must never lead a program to a real server.
        for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
            command.env_remove(name);
        }
        command
    }

    /// Keeps a server's process, to collect its status at the end.
    pub(super) fn adopt(&self, server: Child) {
        self.servers.lock().unwrap_or_else(PoisonError::into_inner).push(server);
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // `wait` closes the reaper's standard input first.
        if !self.reaper.wait().is_ok_and(|status| status.success()) || fs::exists(&self.root).unwrap_or(true)
        {
            eprintln!("warning: could not clean up all of {}", self.root.display());
        }
        for server in self.servers.get_mut().unwrap_or_else(PoisonError::into_inner) {
            let _ = server.kill();
            let _ = server.wait();
        }
    }
}

fn ids(user: &str) -> Result<(u32, u32)> {
    let id = |which| anyhow::Ok(Command::new("id").args([which, user]).text()?.parse()?);
    Ok((id("-u")?, id("-g")?))
}
