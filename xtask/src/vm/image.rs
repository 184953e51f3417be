//! Makes a guest's initramfs and its empty disk.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{nfs, packages};
use crate::dist::{self, Architecture};
use crate::process::{Run, on_path};
use crate::tools::{self, apt};

pub(super) const INITRAMFS: &str = "initramfs";
pub(super) const DISK: &str = "disk";

/// Debian 12's own.
const POSTGRES: u32 = 15;
/// What [`crate::cluster`] runs.
const SERVER_PROGRAMS: [&str; 6] = ["postgres", "initdb", "psql", "pgbench", "pg_basebackup", "pg_ctl"];
const SERVER_MODULES: [&str; 3] = ["plpgsql.so", "dict_snowball.so", "libpqwalreceiver.so"];
const SYSTEM_PROGRAMS: [&str; 8] = ["sh", "env", "id", "setpriv", "stat", "sleep", "rm", "rmdir"];

/// The files of a guest: where each is here, and where it goes.
pub(super) struct Programs(BTreeSet<(PathBuf, PathBuf)>);

impl Programs {
    pub(super) fn build(architecture: Architecture, standby: bool) -> Result<Self> {
        apt::install(&["cpio", "e2fsprogs"])?;
        let mut programs = Self(BTreeSet::new());
        programs.0.insert((dist::tracer(architecture)?, "/guest/fadvise-trace".into()));
        let xtask = dist::static_program(architecture, "xtask", "xtask")?;
        for name in ["xtask", "mock-startup"] {
            programs.0.insert((xtask.with_file_name(name), Path::new("/guest").join(name)));
        }
        if standby {
            programs.add_postgres()?;
            let server = packages::nfs_server()?;
            for name in ["exportfs", "rpc.mountd", "rpc.nfsd"] {
                programs.add_linked(&server.join(name), &Path::new("/usr/bin").join(name))?;
            }
        }
        Ok(programs)
    }

    fn add_postgres(&mut self) -> Result<()> {
        let prefix = PathBuf::from(format!("/usr/lib/postgresql/{POSTGRES}"));
        if !prefix.join("bin/postgres").exists() {
            tools::debian_postgres(POSTGRES)?;
        }
        let programs = SERVER_PROGRAMS.map(|name| prefix.join("bin").join(name));
        for path in programs.into_iter().chain(SERVER_MODULES.map(|name| prefix.join("lib").join(name))) {
            self.add_linked(&path, &path)?;
        }
        for name in SYSTEM_PROGRAMS {
            let path = on_path(name).with_context(|| format!("{name} is not on PATH"))?;
            self.add_linked(&path, &Path::new("/usr/bin").join(name))?;
        }
        // The server starts programs through `system`.
        self.0.insert(("/bin/sh".into(), "/bin/sh".into()));
        for folder in [format!("/usr/share/postgresql/{POSTGRES}"), "/usr/share/zoneinfo/UTC".into()] {
            self.0.insert((folder.clone().into(), folder.into()));
        }
        Ok(())
    }

    /// Adds a program with the shared libraries that it loads.
    fn add_linked(&mut self, source: &Path, path: &Path) -> Result<()> {
        let listing = Command::new("ldd").arg(source).env_remove("LD_LIBRARY_PATH").text()?;
        let libraries = listing.split_whitespace().filter(|word| word.starts_with('/'));
        self.0.extend(libraries.map(|library| (library.into(), library.into())));
        self.0.insert((source.to_owned(), path.to_owned()));
        Ok(())
    }

    /// Writes [`INITRAMFS`] and [`DISK`] in `folder`. `kernel` is from [`packages::kernel`].
    pub(super) fn pack(&self, kernel: &Path, folder: &Path) -> Result<()> {
        let root = folder.join("root");
        for path in ["dev", "etc", "guest", "proc", "sys", "tmp", "var/tmp"] {
            fs::create_dir_all(root.join(path))?;
        }
        let modules = (kernel.join("modules"), PathBuf::from("/lib/modules"));
        for (source, path) in self.0.iter().chain([&modules]) {
            let path = root.join(path.strip_prefix("/")?);
            fs::create_dir_all(path.parent().context("a file is in a folder")?)?;
            let links = if source.is_dir() { "--no-dereference" } else { "--dereference" };
            Command::new("cp").args(["--recursive", links]).args([source, &path]).run()?;
        }
        fs::copy(kernel.join("bin/busybox"), root.join("guest/busybox"))?;
        fs::write(root.join("init"), include_str!("init.sh"))?;
        fs::write(root.join(nfs::SCRIPT.trim_start_matches('/')), include_str!("nfs.sh"))?;
        fs::write(root.join("etc/passwd"), "root:x:0:0::/:/bin/sh\npostgres:x:100:100::/:/bin/sh\n")?;
        let archive = "chmod -R a+rX . && chmod +x init guest/* && find . | cpio --quiet -o -H newc -R 0:0";
        let initramfs = File::create(folder.join(INITRAMFS))?;
        Command::new("sh").args(["-c", archive]).current_dir(&root).stdout(initramfs).run()?;

        File::create(folder.join(DISK))?.set_len(1 << 30)?;
        Command::new(on_path("mke2fs").unwrap_or("/sbin/mke2fs".into()))
            .args(["-q", "-t", "ext4", "-b", "4096", "-E", "lazy_itable_init=0"])
            .arg(folder.join(DISK))
            .run()
    }
}
