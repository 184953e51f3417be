//! Unpacks Debian's kernels, busybox, NFS server and QEMU in the tools' folder. None of them is installed.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::dist::Architecture;
use crate::process::{Run, on_path};
use crate::tools::{self, Downloads, apt};

/// The folders of the modules that NFS needs. Not every kernel has each.
const NFS_MODULES: &str = "/kernel/(fs/(nfs|nfsd|nfs_common|lockd|netfs|fscache)|net/(sunrpc|dns_resolver))/";

/// A folder with `vmlinuz`, NFS's `modules` and `bin/busybox`. `release` is such as `6.1.0-50`.
pub(super) fn kernel(release: &str, architecture: Architecture) -> Result<PathBuf> {
    apt::install(&["xz-utils"])?;
    let debian = architecture.debian();
    tools::install(&format!("kernel-{release}-{debian}"), |prefix| {
        let (apt, name) = (Downloads::new(debian)?, format!("{release}-cloud-{debian}"));
        let image = format!("linux-image-{name}");
        let offered = apt.command("apt-cache").args(["pkgnames", "linux-image-"]).text()?;
        let mut others: Vec<_> =
            offered.lines().filter(|it| it.ends_with(&format!("-cloud-{debian}"))).collect();
        others.sort_unstable();
        ensure!(
            others.contains(&&*image),
            "apt does not offer {image}. It needs Debian 12's sources. If it has them, the kernel has left the \
             archive: put another of its series in KERNELS, in xtask/src/vm/mod.rs. These are offered: {others:?}"
        );
        apt.command("apt-get").args(["download", &image, "busybox-static"]).text()?;
        let tree = tempfile::tempdir()?;
        let tree = tree.path();
        apt.unpack(tree)?;
        fs::create_dir_all(prefix.join("bin"))?;
        fs::copy(tree.join(format!("boot/vmlinuz-{name}")), prefix.join("vmlinuz"))?;
        let busybox = ["bin/busybox", "usr/bin/busybox"].map(|path| tree.join(path));
        let busybox = busybox.iter().find(|path| path.exists()).context("busybox-static has no busybox")?;
        fs::copy(busybox, prefix.join("bin/busybox"))?;
        let modules = prefix.join("modules").join(&name);
        fs::create_dir_all(&modules)?;
        let files = Command::new("find")
            .arg(tree)
            .args(["-regextype", "egrep", "-type", "f", "-regex"])
            .arg(format!(".*{NFS_MODULES}.*"))
            .text()?;
        Command::new("cp").args(files.lines()).arg(&modules).run()?;
        Command::new("find").arg(&modules).args(["-name", "*.xz", "-exec", "unxz", "{}", "+"]).run()
    })
}

/// The folder of the programs that set up the kernel's NFS server. Installing their package would start one here.
pub(super) fn nfs_server() -> Result<PathBuf> {
    apt::install(&["libtirpc3", "libwrap0"])?;
    let prefix = tools::install("nfs-server", |prefix| {
        let apt = Downloads::new(Architecture::host()?.debian())?;
        apt.command("apt-get").args(["download", "nfs-kernel-server"]).text()?;
        apt.unpack(prefix)?;
        Ok(std::os::unix::fs::symlink("usr/sbin", prefix.join("bin"))?)
    })?;
    Ok(prefix.join("bin"))
}

/// The emulator of an architecture: the one on `PATH`, else our own copy. Installing QEMU's packages would make apt
/// remove any other version of `qemu-utils`.
pub(super) fn qemu(architecture: Architecture) -> Result<Command> {
    let program = format!("qemu-system-{}", architecture.linux());
    if let Some(path) = on_path(&program) {
        return Ok(Command::new(path));
    }
    let host = Architecture::host()?;
    let prefix = tools::install("qemu", |prefix| {
        let apt = Downloads::new(host.debian())?;
        apt.command("apt-get")
            .args(["install", "--download-only", "--yes", "--no-install-recommends"])
            .args(["qemu-system-x86", "qemu-system-arm"])
            .text()?;
        apt.unpack(prefix)?;
        Ok(fs::create_dir_all(prefix.join("bin"))?)
    })?;
    let libraries = ["lib", "usr/lib"].map(|lib| prefix.join(lib).join(host.gnu()));
    let mut command = Command::new(prefix.join("usr/bin").join(program));
    command
        .env("QEMU_MODULE_DIR", libraries[1].join("qemu"))
        .env("LD_LIBRARY_PATH", std::env::join_paths(libraries)?);
    for firmware in ["usr/share/qemu", "usr/share/seabios"] {
        command.arg("-L").arg(prefix.join(firmware));
    }
    Ok(command)
}
