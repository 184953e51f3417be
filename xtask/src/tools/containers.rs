//! Provides a container runtime and Kubernetes' control plane. Neither is installed as a service.

use std::path::PathBuf;

use anyhow::Result;

use super::{Downloads, apt, conda, install};
use crate::dist::Architecture;
use crate::process::Run;

const KUBERNETES: &str = "1.34";

/// The folder of the distribution's `containerd`, `ctr` and `runc`.
pub fn containerd() -> Result<PathBuf> {
    apt::install(&["libseccomp2"])?;
    let prefix = install("containerd", |prefix| {
        let apt = Downloads::new(Architecture::host()?.debian())?;
        apt.command("apt-get").args(["download", "containerd", "runc"]).text()?;
        apt.unpack(prefix)?;
        Ok(std::os::unix::fs::symlink("usr/bin", prefix.join("bin"))?)
    })?;
    Ok(prefix.join("bin"))
}

/// The folder of `etcd`, `kubectl`, `kube-apiserver` and the other servers. Debian has no package of those.
pub fn kubernetes() -> Result<PathBuf> {
    let [server, client] = ["server", "client"].map(|part| format!("kubernetes-{part}={KUBERNETES}"));
    Ok(conda(&format!("kubernetes-{KUBERNETES}"), &[&server, &client, "etcd"])?.join("bin"))
}
