//! Gathers what stays the same while a server runs.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use evidence::{File, Server, Sizes};
use pg::command_line;
use rustix::fs::{Mode, Stat, StatVfsMountFlags, fstat, fstatvfs};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::files::{self, Control};
use super::find;
use super::memory::Memory;
use super::process::Process;
use super::program::{Program, major_of};
use super::root::Root;
use super::title::Title;

/// The settings that advice may tell people to change.
pub(super) const ADVISED: &str = "recovery_prefetch maintenance_io_concurrency max_connections max_worker_processes \
    max_wal_senders max_prepared_transactions max_locks_per_transaction primary_conninfo primary_slot_name \
    restore_command recovery_min_apply_delay recovery_target_timeline";

/// A startup process or a postmaster, and the ways into its server.
pub(super) struct Opened {
    pub pidfd: OwnedFd,
    pub root: Arc<Root>,
    pub server: Server,
    pub program: io::Result<Program>,
    pub memory: io::Result<Memory>,
}

impl Opened {
    pub(super) fn of(process: &Process) -> Result<Self> {
        let refusal = |error: io::Error| find::refusal(process.pid, &error);
        ensure!(
            std::fs::read_link("/proc/self")
                .is_ok_and(|own| own == Path::new(&std::process::id().to_string())),
            "/proc belongs to another pid namespace than this process: mount its own, as \
             `unshare --mount-proc` does"
        );
        // The reads that follow succeed only if the process still lives, so the pidfd is of the same one.
        let pidfd = process.pidfd().map_err(refusal)?;
        let root = Arc::new(Root::of(process).map_err(refusal)?);
        let program = Program::of(process);
        let version = program.as_ref().ok().and_then(Program::version);
        let major = version.as_deref().and_then(major_of).or_else(|| files::major_version(&root));
        let memory = match &program {
            Ok(program) => Memory::open(process, program, major),
            Err(error) => Err(io::Error::new(error.kind(), error.to_string())),
        };
        let server = Server { major, version, ..server(process, &root, memory.as_ref().ok()) };
        Ok(Self { pidfd, root, server, program, memory })
    }
}

/// Fills in all but the version.
fn server(process: &Process, root: &Root, memory: Option<&Memory>) -> Server {
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let data_directory = text(&root.directory);
    // A tracer that systemd confines has mounts of its own too, but the same files and processes as the host.
    let same_data = || {
        let ours = rustix::fs::stat(&root.directory).map(|stat| (stat.st_dev, stat.st_ino));
        ours.ok() == process.inode("cwd").ok()
    };
    let contained = process.differs_in("ns/mnt")
        && (process.differs_in("root") || process.differs_in("ns/pid") || !same_data());
    let host = if process.differs_in("ns/uts") { hostname(process, root) } else { Some(own_host()) };
    let prefix = host.as_ref().filter(|_| contained && process.differs_in("ns/uts"));
    let lock_file = root.text("postmaster.pid").unwrap_or_default();
    let (port, socket_directory) = files::parse_lock_file(&lock_file);
    let owner_ids = owner_ids(process, root);
    let titled_name = || Some(Title::parse(&process.text("cmdline").ok()?)?.cluster_name?.to_owned());
    let in_memory = |name| memory.is_some_and(|memory| memory.is_true(name));
    let standby = in_memory("StandbyMode")
        || in_memory("ArchiveRecoveryRequested")
        || ["standby.signal", "recovery.signal"].iter().any(|signal| root.handle(signal).is_ok());
    let mut server = Server {
        label: Some(prefix.map_or_else(|| data_directory.clone(), |host| format!("{host}:{data_directory}"))),
        pid: Some(process.pid),
        data_directory: Some(data_directory),
        program_directory: process.inner_link("exe").ok().and_then(|program| program.parent().map(text)),
        // The name of an abstract socket begins with `@`.
        socket_directory: socket_directory
            .map(|it| if it.starts_with('@') { it } else { text(&root.directory.join(it)) }),
        command_line: fixed_settings(root),
        read_only_settings: is_read_only(root, "postgresql.auto.conf"),
        refuses_alter_system: memory.is_some_and(|memory| memory.integer("AllowAlterSystem").is_some())
            && !in_memory("AllowAlterSystem"),
        port: port.or_else(|| memory?.integer("PostPortNumber")?.try_into().ok()),
        cluster_name: memory
            .and_then(|memory| memory.name("cluster_name"))
            .or_else(titled_name)
            .filter(|name| !name.is_empty()),
        owner: owner_ids.and_then(|(uid, _)| files::user_name(&root.text("/etc/passwd").ok()?, uid)),
        owner_ids,
        takes_logins: files::is_ready(&lock_file),
        crash_recovery: !standby,
        has_primary: memory.and_then(|memory| memory.is_set("PrimaryConnInfo")),
        contained,
        host,
        manager: super::manager::of(process, root),
        ..Server::default()
    };
    if let Some(control) = Control::read(root) {
        server.system_identifier = Some(control.system_identifier);
        server.catalog_version = Some(control.catalog_version);
        server.sizes = control.sizes;
    } else if let Some((system_identifier, sizes)) = from_wal_header(process, root) {
        (server.system_identifier, server.sizes) = (Some(system_identifier), sizes);
    } else if let Some(wal_segment_bytes) = memory.and_then(|memory| memory.integer("wal_segment_size")) {
        server.sizes =
            Some(Sizes { wal_segment_bytes, ..server.sizes }).filter(Sizes::plausible).unwrap_or_default();
    }
    server
}

fn fixed_settings(root: &Root) -> Vec<String> {
    let settings = command_line::settings(&root.text("postmaster.opts").unwrap_or_default());
    let is_fixed = |name: &&str| settings.iter().any(|(fixed, _)| fixed == name);
    ADVISED.split_whitespace().filter(is_fixed).map(str::to_owned).collect()
}

/// For the server's user.
fn is_read_only(root: &Root, path: &str) -> bool {
    let Ok(file) = root.handle(path) else { return false };
    let is_own =
        |stat: Stat| stat.st_uid == root.owner.0 && Mode::from_raw_mode(stat.st_mode).contains(Mode::WUSR);
    !fstat(&file).is_ok_and(is_own)
        || fstatvfs(&file).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::RDONLY))
}

/// The system identifier and the sizes in the first page of the segment that the process has open.
fn from_wal_header(process: &Process, root: &Root) -> Option<(u64, Sizes)> {
    process.descriptors().ok()?.iter().find_map(|(_, path)| {
        let name = path.file_name()?.to_str()?;
        let File::Wal { .. } = File::at(name, |_| None)? else { return None };
        let mut header = [0; 40];
        root.file(format!("pg_wal/{name}")).ok()?.read_exact_at(&mut header, 0).ok()?;
        let identity = pg::wal::identify(&header)?;
        Some((identity.system_identifier, identity.sizes()))
    })
}

fn owner_ids(process: &Process, root: &Root) -> Option<(u32, u32)> {
    let inner = |map, id| match process.differs_in("ns/user") {
        true => files::inner_uid(&process.text(map).ok()?, id),
        false => Some(id),
    };
    inner("uid_map", root.owner.0).zip(inner("gid_map", root.owner.1))
}

pub(super) fn own_host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Asks from a thread that enters the process's UTS namespace. Without `CAP_SYS_ADMIN`, reads the file that
/// container runtimes write.
fn hostname(process: &Process, root: &Root) -> Option<String> {
    let namespace = process.file("ns/uts").ok()?;
    let ask = move || {
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::HostNameAndNISDomainName))
            .ok()?;
        Some(own_host())
    };
    let asked = std::thread::Builder::new().spawn(ask).ok().and_then(|thread| thread.join().ok()?);
    asked.or_else(|| {
        Some(root.text("/etc/hostname").ok()?.split_whitespace().next()?.chars().take(64).collect())
    })
}
