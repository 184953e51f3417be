//! Explains why the probes cannot run here, and what would let them.

use std::error::Error;
use std::io;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::fs::Advice;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::CapabilitySet;

use super::{Probes, Role};
use crate::server::Identity;

/// The inode of the initial user namespace, which the kernel fixes.
const INITIAL_USER_NAMESPACE: u64 = 0xEFFF_FFFD;
/// Leaves room for all that a trace holds. With too few, it would take files that it cannot open for absent.
const FEWEST_DESCRIPTORS: u64 = 128;
const LOCKED_DOWN: &str = "the kernel is in confidentiality lockdown, which forbids reading its memory. Boot \
    with lockdown=integrity";
const WITHOUT: &str = "To do without eBPF, add --probes never";

/// Fails if this process may open so few files that no other check could be trusted. Each server takes
/// about 50, so it first raises its limit as far as it may.
pub(crate) fn check_descriptors() -> Result<()> {
    let limit = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    ensure!(
        getrlimit(Resource::Nofile).current.is_none_or(|most| most >= FEWEST_DESCRIPTORS),
        "this process may open too few files. Raise `ulimit -n` to {FEWEST_DESCRIPTORS} or more"
    );
    Ok(())
}

/// Fails if this process lacks the capabilities to load the probes, or the descriptors to use them.
pub(crate) fn check_privileges() -> Result<()> {
    check_descriptors()?;
    let held = rustix::thread::capabilities(None).map_or(CapabilitySet::all(), |sets| sets.effective);
    if held.contains(CapabilitySet::SYS_ADMIN) || held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON) {
        return Ok(());
    }
    if rustix::process::geteuid().is_root() {
        bail!(
            "this process is root, but lacks CAP_BPF and CAP_PERFMON, which the probes need. Run its container \
             with --privileged, or add BPF, PERFMON, SYS_PTRACE and DAC_READ_SEARCH to its capabilities. {WITHOUT}"
        );
    }
    bail!("tracing needs root, to load its eBPF probes. Run it again with sudo. {WITHOUT}")
}

/// Fails, with the cause and the remedy, if calls would come without the bytes that they read from disk.
pub(crate) fn check_btf() -> Result<(), String> {
    super::KernelTypes::read().read_bytes.map(drop)
}

/// Says how far the kernel is locked down, and fails if no probe may read its memory.
pub(crate) fn check_lockdown() -> Result<String> {
    let modes = std::fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    match modes.split(['[', ']']).nth(1) {
        Some("confidentiality") => bail!("{LOCKED_DOWN}. {WITHOUT}"),
        Some(mode) => Ok(mode.to_owned()),
        None => Ok("none shown in /sys/kernel/security".to_owned()),
    }
}

/// Loads the probes, and has them report a call of ours. It must run on the main thread, which they follow.
pub(crate) fn check_probes() -> Result<()> {
    const OFFSET: u64 = 0x1234_5678_9000;
    let mut probes = Probes::load(None)?.attach()?;
    let own = Identity::own().and_then(|own| Ok((own, std::fs::File::open("/proc/self/stat")?)));
    let (own, file) = own.context("cannot find this process in /proc. Mount it. The kernel said")?;
    let follow = probes.slot().context("the probes have no free slot")?;
    follow.start(own, Role::Startup);
    // The probes see the call even if it fails.
    let _ = rustix::fs::fadvise(&file, OFFSET, None, Advice::WillNeed);
    let mut events = follow.staged();
    probes.drain(|row, _| events.extend(row));
    ensure!(
        events.iter().any(|event| (event.fd, event.offset) == (file.as_raw_fd(), OFFSET)),
        "the probes are attached, but did not see a test call, as under an emulator or a sandbox. Run on the \
         host. {WITHOUT}"
    );
    Ok(())
}

/// Puts the likely cause and its remedy before the kernel's own words. `step` is what was being tried.
pub(crate) fn explain(step: &str, error: impl Error + Send + Sync + 'static) -> anyhow::Error {
    let error = anyhow!(error);
    let errno = error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
    let nested = rustix::fs::stat("/proc/self/ns/user").is_ok_and(|it| it.st_ino != INITIAL_USER_NAMESPACE);
    let cause = match errno {
        _ if check_lockdown().is_err() => LOCKED_DOWN,
        Some(libc::EPERM) if nested => {
            "root in a user namespace may not load eBPF programs. Run on the host, or in a privileged container \
             without a user namespace"
        }
        Some(libc::EPERM | libc::ENOSYS) => {
            "the bpf system call was refused. Look for a seccomp profile or a security module that denies it; \
             before Linux 5.11, raise `ulimit -l`"
        }
        Some(libc::ENOMEM) => "the probes need 9 MiB of kernel memory. Raise this process's memory limit",
        Some(libc::EMFILE | libc::ENFILE) => "too many files are open. Raise `ulimit -n`",
        Some(libc::ENOENT) => {
            "the kernel has no system call tracepoints. Use one with CONFIG_FTRACE_SYSCALLS"
        }
        _ => "the kernel refused. The probes need Linux 5.8 or its backports, with CONFIG_BPF_EVENTS",
    };
    // A verifier's log has thousands of lines, and its reason at the end.
    let said = format!("{error:#}");
    let lines: Vec<&str> = said.lines().collect();
    anyhow!(
        "cannot {step}: {cause}. {WITHOUT}. The kernel said: {}",
        lines[lines.len().saturating_sub(8)..].join("\n")
    )
}
