//! Reads what one process on the WAL's way does: whether it runs, is stopped or frozen, or stands in a call.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use evidence::{FileKind, Neighbour, Pid, ProcessState, Role, Syscall, WaitEvent};

use super::background::Background;
use super::counters::{Cpu, reread};
use super::freezer::Freezer;
use super::memory::Memory;
use super::mounts::View;
use super::process::{Process, parse_syscall, syscall_of};
use super::{holds, neighbours, open_file};

/// How often a process that is not listed is checked for being stuck.
const CHECK_EVERY: Duration = Duration::from_millis(450);
/// A call stands once it has been seen on the same file for this long.
const STANDS: Duration = Duration::from_secs(1);
/// Bounds how often the host is searched for a pipe's reader.
const SEARCH_EVERY: Duration = Duration::from_secs(10);
/// The weight of the latest sample in the mean of what a process lacks.
const LATEST: f64 = 0.3;

/// When a sample lists a process.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Listing {
    Always,
    /// Also if it is runnable, or in a call that does not only wait.
    IfBusy,
    /// If it is stopped or frozen, or has not run for a while in a call that holds up its work.
    IfStuck,
}

pub(super) struct Watched {
    role: Role,
    postmaster: Pid,
    pub process: Arc<Process>,
    memory: Option<Memory>,
    pub cpu: Cpu,
    syscall: Option<File>,
    wchan: Option<File>,
    freezer: Freezer,
    checked: Option<Instant>,
    /// Its time on a CPU at that check, if it was in such a call.
    held_at: Option<u64>,
    /// What the last sample listed, and when.
    last: Option<(Instant, ProcessState)>,
    stand: Option<Stand>,
    /// The shares of the last few samples in which it waited for a CPU,
    pub lacks_cpu: f64,
    /// and for a disk.
    pub lacks_disk: f64,
}

/// A call that does not only wait, for as long as each sample finds the process in it.
struct Stand {
    /// With the link of its descriptor.
    call: (Syscall, Option<PathBuf>),
    since: Instant,
    search: Background<Option<Neighbour>>,
    reader: Option<Neighbour>,
}

/// What the processes of one server have in common.
pub(super) struct Family {
    pub postmaster: Arc<Process>,
    pub views: Arc<[View]>,
}

impl Family {
    /// `memory` is that of any process of the server.
    pub(super) fn watch(&self, role: Role, process: Arc<Process>, memory: Option<&Memory>) -> Watched {
        Watched {
            role,
            postmaster: self.postmaster.pid,
            memory: memory.and_then(|memory| memory.of_sibling(&process)),
            cpu: Cpu::of(&process),
            syscall: process.file("syscall").ok(),
            wchan: process.file("wchan").ok(),
            freezer: Freezer::new(self.views.clone()),
            process,
            checked: None,
            held_at: None,
            last: None,
            stand: None,
            lacks_cpu: 0.0,
            lacks_disk: 0.0,
        }
    }
}

impl Watched {
    /// The call that it sleeps in, if any, with its number and its first arguments. `None` if that cannot be read.
    #[expect(
        clippy::option_option,
        reason = "a process that is in no call differs from one that cannot be seen"
    )]
    pub(super) fn call(&self) -> Option<Option<(u16, [u64; 4])>> {
        reread(self.syscall.as_ref()?, |text| Some(parse_syscall(text)))
    }

    pub(super) fn wait_event(&self) -> WaitEvent {
        self.memory.as_ref().and_then(Memory::wait_event).unwrap_or_default()
    }

    /// Whether it was stopped or frozen at the last sample.
    pub(super) fn is_halted(&self) -> bool {
        self.last.as_ref().is_some_and(|(_, last)| last.frozen || is_stopped(last.state))
    }

    pub(super) fn stands(&self) -> bool {
        self.stand.as_ref().is_some_and(|stand| stand.since.elapsed() >= STANDS)
    }

    pub(super) fn sample(&mut self, listing: Listing) -> Option<ProcessState> {
        let stand = self.stand.take();
        let now = self.read(listing).map(|(mut now, link)| {
            self.stand =
                now.syscall.filter(|call| !call.only_waits()).map(|call| Stand::of((call, link), stand));
            if let (Some(stand), Some(file)) = (&mut self.stand, &mut now.file)
                && file.kind == FileKind::Pipe
            {
                file.reader = stand.reader(now.pid, self.postmaster);
            }
            now
        });
        let (cpu, disk) =
            now.as_ref().map_or((0.0, false), |now| (self.queued(now), now.state == 'D' && !now.frozen));
        self.lacks_cpu += LATEST * (cpu - self.lacks_cpu);
        self.lacks_disk += LATEST * (f64::from(disk) - self.lacks_disk);
        self.last = now.clone().map(|now| (Instant::now(), now));
        now
    }

    /// The state, with the link of the call's descriptor.
    fn read(&mut self, listing: Listing) -> Option<(ProcessState, Option<PathBuf>)> {
        let is_busy =
            || self.call().is_some_and(|call| call.and_then(syscall_of).is_none_or(|it| !it.only_waits()));
        let was_held = self.last.as_ref().is_some_and(|(_, last)| self.holds_up(last.syscall));
        let is_wanted = was_held || listing == Listing::Always || listing == Listing::IfBusy && is_busy();
        if !is_wanted && !self.is_halted() && self.checked.is_some_and(|at| at.elapsed() < CHECK_EVERY) {
            return None;
        }
        self.checked = Some(Instant::now());
        let (stat, frozen) = (self.cpu.stat()?, self.freezer.holds(&self.process));
        let call = self.call().flatten();
        let (syscall, earlier) = (call.and_then(syscall_of), self.held_at);
        let held = self.holds_up(syscall).then(|| self.cpu.times_with(&stat));
        self.held_at = held.map(|times| times.running);
        let stands = earlier.is_some() && earlier == self.held_at;
        if !(is_wanted || frozen || stands || is_stopped(stat.state)) {
            return None;
        }
        let times = held.unwrap_or_else(|| self.cpu.times_with(&stat));
        let name = |text: &str| Some(text.trim().to_owned()).filter(|name| !name.is_empty() && name != "0");
        let wchan = self.wchan.as_ref().and_then(|file| reread(file, name));
        let open = |(syscall, (_, [first, ..])): (_, (_, [u64; 4]))| {
            open_file::of(&self.process, syscall, first, wchan.as_deref())
        };
        let (file, link) = syscall.zip(call).and_then(open).unzip();
        let state = ProcessState {
            role: self.role,
            pid: self.process.pid,
            state: stat.state,
            frozen,
            running_nanos: times.running,
            waiting_nanos: times.waiting,
            syscall,
            file,
            wchan,
            wait_event: self.wait_event(),
            command: self.runs_command(syscall).then(|| holds::command(&self.process)).flatten(),
        };
        Some((state, link))
    }

    fn holds_up(&self, call: Option<Syscall>) -> bool {
        call.is_some_and(|call| !call.only_waits()) || self.runs_command(call)
    }

    /// The startup process's runs are in the sample itself.
    fn runs_command(&self, call: Option<Syscall>) -> bool {
        self.role == Role::Checkpointer && call.is_some_and(Syscall::waits_for_child)
    }

    /// The share of the time since the last sample in which it waited for a CPU. The kernel adds a wait to its count
    /// only once it ends, so a process that is runnable is taken to have waited whenever it did not run.
    fn queued(&self, now: &ProcessState) -> f64 {
        let Some((then, last)) = &self.last else { return f64::from(now.state == 'R') };
        let share = |now: u64, last| {
            (now.saturating_sub(last) as f64 / (then.elapsed().as_nanos() + 1) as f64).min(1.0)
        };
        match now.state {
            'R' => 1.0 - share(now.running_nanos, last.running_nanos),
            _ => share(now.waiting_nanos.unwrap_or(0), last.waiting_nanos.unwrap_or(0)),
        }
    }
}

impl Stand {
    fn of(call: (Syscall, Option<PathBuf>), earlier: Option<Self>) -> Self {
        let earlier = earlier.filter(|earlier| earlier.call == call);
        earlier.unwrap_or_else(|| Self {
            call,
            since: Instant::now(),
            search: Background::default(),
            reader: None,
        })
    }

    /// For a write to a pipe.
    fn reader(&mut self, writer: Pid, postmaster: Pid) -> Option<Neighbour> {
        self.reader = self.search.finished().unwrap_or(self.reader.take());
        let is_write = self.call.0.name().starts_with("write");
        if is_write && self.since.elapsed() >= STANDS && self.search.is_due(SEARCH_EVERY) {
            let pipe = self.call.1.clone()?;
            self.search.start(move || neighbours::reader_of(&pipe, writer, postmaster));
        }
        self.reader.clone()
    }
}

fn is_stopped(state: char) -> bool {
    matches!(state, 'T' | 't')
}
