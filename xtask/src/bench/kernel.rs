//! What the kernel counts of a process and of its BPF programs.
#![expect(unsafe_code, reason = "rustix has no bpf, no wait4 and no clock of another process")]

use std::collections::BTreeMap;
use std::ops::Sub;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use rustix::process::{Signal, set_parent_process_death_signal};

const BPF_PROG_LOAD: libc::c_long = 5;
const BPF_RAW_TRACEPOINT_OPEN: libc::c_long = 17;
const BPF_ENABLE_STATS: libc::c_long = 32;
const BPF_STATS_RUN_TIME: u64 = 0;
const BPF_PROG_TYPE_RAW_TRACEPOINT: u64 = 17;

/// What a process has used, in all its threads.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Usage {
    pub cpu_seconds: f64,
    /// From storage.
    pub read_bytes: f64,
    /// Of resident memory. It is never less than ours was when we started the process.
    pub peak_bytes: f64,
}

impl Usage {
    pub(super) fn so_far(pid: u32) -> Result<Self> {
        let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: each call writes one value, through a reference to its type.
        let is_read = unsafe {
            libc::clock_getcpuclockid(pid.cast_signed(), &raw mut clock) == 0
                && libc::clock_gettime(clock, &raw mut time) == 0
        };
        ensure!(is_read, "process {pid} is gone");
        Ok(Self {
            cpu_seconds: time.tv_sec as f64 + time.tv_nsec as f64 / 1e9,
            read_bytes: counter(pid, "io", "read_bytes")? as f64,
            peak_bytes: counter(pid, "status", "VmHWM")? as f64 * 1024.0,
        })
    }

    /// What was used after `earlier`. The peak stays that of the whole life.
    pub(super) fn since(self, earlier: Self) -> Self {
        let cpu_seconds = self.cpu_seconds - earlier.cpu_seconds;
        Self { cpu_seconds, read_bytes: self.read_bytes - earlier.read_bytes, ..self }
    }
}

/// Waits for a child to end.
pub(super) fn reap(pid: u32) -> io::Result<(ExitStatus, Usage)> {
    // SAFETY: `rusage` holds only integers.
    let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
    // SAFETY: the call writes two values, through references to their types.
    if unsafe { libc::wait4(pid.cast_signed(), &raw mut status, 0, &raw mut usage) } < 0 {
        return Err(io::Error::last_os_error());
    }
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    let usage = Usage {
        cpu_seconds: seconds(usage.ru_utime) + seconds(usage.ru_stime),
        read_bytes: usage.ru_inblock as f64 * 512.0,
        peak_bytes: usage.ru_maxrss as f64 * 1024.0,
    };
    Ok((ExitStatus::from_raw(status), usage))
}

/// Has the kernel kill the command when the thread that starts it ends.
pub(super) fn end_with_us(command: &mut Command) -> &mut Command {
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) }
}

/// The kernel times all BPF programs until this descriptor is closed.
pub(super) fn enable_bpf_statistics() -> Result<OwnedFd> {
    bpf(BPF_ENABLE_STATS, &[BPF_STATS_RUN_TIME])
        .context("cannot switch on BPF statistics, which need Linux 5.8")
}

/// A program that only returns runs as each system call begins and ends, until these descriptors are closed.
pub(super) fn attach_empty_programs() -> Result<Vec<OwnedFd>> {
    // `r0 = 0` and `exit`.
    let code = [0xB7u64, 0x95];
    let kind_and_length = BPF_PROG_TYPE_RAW_TRACEPOINT | (code.len() as u64) << 32;
    let mut held = Vec::new();
    for name in [c"sys_enter", c"sys_exit"] {
        let program = bpf(BPF_PROG_LOAD, &[kind_and_length, code.as_ptr() as u64, c"MIT".as_ptr() as u64])?;
        held.push(bpf(BPF_RAW_TRACEPOINT_OPEN, &[name.as_ptr() as u64, program.as_raw_fd() as u64])?);
        held.push(program);
    }
    Ok(held)
}

/// Runs a command that gives a descriptor. `attribute` is the front of its `bpf_attr`, in little-endian words.
fn bpf(command: libc::c_long, attribute: &[u64]) -> io::Result<OwnedFd> {
    // SAFETY: with the commands above the kernel only reads, and checks each address.
    match unsafe { libc::syscall(libc::SYS_bpf, command, attribute.as_ptr(), size_of_val(attribute)) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, and ours alone.
        fd => Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) }),
    }
}

/// How often and how long some BPF programs ran while statistics were on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct ProgramRuns {
    pub count: f64,
    pub seconds: f64,
}

impl ProgramRuns {
    /// Of the programs that a process holds.
    pub(super) fn of(pid: u32) -> Result<Self> {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo"))?.flatten();
        Self::sum(descriptors.filter_map(|entry| fs::read_to_string(entry.path()).ok()))
            .with_context(|| format!("process {pid} holds no BPF program"))
    }

    fn sum(fdinfos: impl Iterator<Item = String>) -> Option<Self> {
        let program = |text: String| {
            let (count, nanoseconds) = (field(&text, "run_cnt")?, field(&text, "run_time_ns")?);
            Some((field(&text, "prog_id")?, Self { count: count as f64, seconds: nanoseconds as f64 / 1e9 }))
        };
        // A program may be open twice.
        let programs: BTreeMap<u64, Self> = fdinfos.filter_map(program).collect();
        programs
            .into_values()
            .reduce(|a, b| Self { count: a.count + b.count, seconds: a.seconds + b.seconds })
    }
}

impl Sub for ProgramRuns {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self { count: self.count - earlier.count, seconds: self.seconds - earlier.seconds }
    }
}

/// A number in one of a process's files of `name: value` lines.
pub(super) fn counter(pid: u32, file: &str, name: &str) -> Result<u64> {
    let path = format!("/proc/{pid}/{file}");
    let text = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    field(&text, name).with_context(|| format!("{path} has no {name}"))
}

/// The number that follows `name:` at the start of a line.
pub(super) fn field(text: &str, name: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_found_by_its_whole_name() {
        let text = "VmHWMx:\t1\nVmHWM:\t  2048 kB\nName:\tpostgres\n";
        assert_eq!(["VmHWM", "Vm", "Name"].map(|name| field(text, name)), [Some(2048), None, None]);
    }

    #[test]
    fn each_program_counts_once_and_links_do_not() {
        let program = |id| format!("prog_type:\t17\nprog_id:\t{id}\nrun_time_ns:\t500000000\nrun_cnt:\t3\n");
        let link = || "link_type:\traw_tracepoint\nprog_id:\t7\n".to_owned();
        let sum = ProgramRuns::sum([program(7), program(8), program(7), link()].into_iter());
        assert_eq!(sum, Some(ProgramRuns { count: 6.0, seconds: 1.0 }));
        assert_eq!(ProgramRuns::sum([link()].into_iter()), None);
    }
}
