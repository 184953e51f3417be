//! A cgroup for single processes, which limits them and not the rest of their server.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::cgroup::Cgroup;
use super::{Pair, Quota};

/// When it is dropped, the limit is lifted and the processes move to the cgroup above.
pub struct Confinement {
    cgroup: Cgroup,
    folder: PathBuf,
    quota: Quota,
}

impl Confinement {
    pub fn new(pair: &Pair, quota: Quota, pids: &[u32]) -> Result<Self> {
        let name = pair.root().file_name().context("a pair's folder has a name")?;
        let cgroup = Cgroup::create(&pair.folder(&format!("{}-{}", name.display(), pids[0]))?)?;
        let confinement = Self { folder: cgroup.impose(quota)?, cgroup, quota };
        pids.iter()
            .try_for_each(|pid| fs::write(confinement.folder.join("cgroup.procs"), pid.to_string()))?;
        Ok(confinement)
    }
}

impl Drop for Confinement {
    fn drop(&mut self) {
        let _ = self.cgroup.impose(if let Quota::Frozen(_) = self.quota {
            Quota::Frozen(false)
        } else {
            Quota::Writes(0)
        });
        for pid in fs::read_to_string(self.folder.join("cgroup.procs")).unwrap_or_default().lines() {
            let _ = fs::write(self.folder.with_file_name("cgroup.procs"), pid);
        }
        let _ = [&self.folder, &self.cgroup.folder].map(fs::remove_dir);
    }
}
