//! Runs a shell command so that each program that it starts is looked at first, and none outlives it.
//!
//! Only a tracer sees through every wrapper, and keeps hold of a daemon. Where the system allows none, the words of
//! the command are looked at instead.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::process::{Pid, Signal, kill_process};

/// Takes a program's arguments and variables, and says why it must not run.
pub(super) type Check<'a> = &'a (dyn Fn(&[&str], &[&str]) -> Option<&'static str> + Sync);
/// How the shell ended, or why a program was kept from running.
pub(super) type Outcome = Result<ExitStatus, &'static str>;

/// The processes of the command that is running.
#[derive(Default)]
pub(super) struct Family(Mutex<BTreeSet<i32>>);

impl Family {
    fn members(&self) -> MutexGuard<'_, BTreeSet<i32>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Kills them all. No other gets to run while the result is kept.
    pub(super) fn end(&self) -> impl Sized {
        let members = self.members();
        members.iter().copied().for_each(kill);
        members
    }

    /// `prepare` gives the shell its environment and its output.
    pub(super) fn run(
        &self,
        script: &str,
        prepare: impl FnOnce(&mut Command),
        check: Check,
    ) -> io::Result<Outcome> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", r#"read -r go && exec /bin/sh -c "$0" </dev/null"#, script]).stdin(Stdio::piped());
        prepare(&mut shell);
        // A thread of its own has no other children to wait for.
        std::thread::scope(|scope| {
            let thread =
                std::thread::Builder::new().spawn_scoped(scope, || self.raise(shell, script, check))?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn raise(&self, mut shell: Command, script: &str, check: Check) -> io::Result<Outcome> {
        let mut child = shell.spawn()?;
        let pid = child.id().cast_signed();
        self.members().insert(pid);
        #[cfg(target_os = "linux")]
        if traced::seize(pid) {
            let _ = child.stdin.take().map(|mut it| it.write_all(b"\n"));
            return traced::follow(self, pid, check);
        }
        let given =
            shell.get_envs().filter_map(|(name, it)| Some(format!("{}={}", name.to_str()?, it?.to_str()?)));
        let (given, script) = (Vec::from_iter(given), script.replace(['"', '\''], ""));
        let objection = check(
            &Vec::from_iter(script.split_whitespace()),
            &Vec::from_iter(given.iter().map(String::as_str)),
        );
        let _ = child.stdin.take().filter(|_| objection.is_none()).map(|mut it| it.write_all(b"\n"));
        let status = child.wait();
        self.members().clear();
        Ok(objection.map_or(Ok(status?), Err))
    }
}

fn kill(pid: i32) {
    let _ = Pid::from_raw(pid).map(|pid| kill_process(pid, Signal::KILL));
}

#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "only the C library has ptrace")]
mod traced {
    use std::os::unix::process::ExitStatusExt;

    use libc::{c_long, c_ulong};

    use super::{Check, ExitStatus, Family, Outcome, io, kill};

    const CONTINUE: c_long = 7;
    const EVENT_MESSAGE: c_long = 0x4201;
    const SEIZE: c_long = 0x4206;
    const LISTEN: c_long = 0x4208;
    const EVENT_STOP: i32 = 128;

    fn request(request: c_long, pid: i32, number: i32) -> bool {
        // SAFETY: the requests that come here take a number, and touch no memory of ours.
        unsafe {
            libc::syscall(libc::SYS_ptrace, request, c_long::from(pid), 0usize, c_long::from(number)) == 0
        }
    }

    /// Its descendants are traced too, and die with this thread.
    pub(super) fn seize(pid: i32) -> bool {
        let births = libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK | libc::PTRACE_O_TRACECLONE;
        request(SEIZE, pid, births | libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_EXITKILL)
    }

    /// The number that a thread had before it ran a program, which gave it that of its process.
    fn former(pid: i32) -> i32 {
        let mut former: c_ulong = 0;
        // SAFETY: the kernel writes one unsigned long.
        unsafe { libc::syscall(libc::SYS_ptrace, EVENT_MESSAGE, c_long::from(pid), 0usize, &raw mut former) };
        former as i32
    }

    /// The next process that stops or ends, and its status. `None` once there is none left.
    fn next() -> Option<(i32, i32)> {
        let mut status = 0;
        loop {
            // SAFETY: the kernel writes one int.
            match unsafe { libc::waitpid(-1, &raw mut status, libc::__WALL | libc::__WNOTHREAD) } {
                -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
                -1 => return None,
                pid => return Some((pid, status)),
            }
        }
    }

    fn objection(pid: i32, check: Check) -> Option<&'static str> {
        let files =
            ["cmdline", "environ"].map(|it| std::fs::read(format!("/proc/{pid}/{it}")).unwrap_or_default());
        let [arguments, variables] = files.each_ref().map(|bytes| String::from_utf8_lossy(bytes));
        check(&Vec::from_iter(arguments.split('\0')), &Vec::from_iter(variables.split('\0')))
    }

    pub(super) fn follow(family: &Family, shell: i32, check: Check) -> io::Result<Outcome> {
        let mut outcome = None;
        while let Some((pid, status)) = next() {
            let (mut members, event, signal) = (family.members(), status >> 16, libc::WSTOPSIG(status));
            let is_stopped = libc::WIFSTOPPED(status);
            if is_stopped && event == libc::PTRACE_EVENT_EXEC {
                members.remove(&former(pid));
                outcome = outcome.or_else(|| objection(pid, check).map(Err));
            }
            if is_stopped {
                members.insert(pid);
            } else {
                members.remove(&pid);
                outcome = outcome.or((pid == shell).then(|| Ok(ExitStatus::from_raw(status))));
            }
            match event {
                _ if outcome.is_some() => members.iter().copied().for_each(kill),
                _ if !is_stopped => {}
                0 => _ = request(CONTINUE, pid, signal),
                EVENT_STOP if signal != libc::SIGTRAP => _ = request(LISTEN, pid, 0),
                _ => _ = request(CONTINUE, pid, 0),
            }
        }
        outcome.ok_or_else(|| io::Error::other("its exit status was lost"))
    }
}
