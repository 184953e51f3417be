//! Accounts for the startup process's time: by system call, by wait event, and by what held replay up.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::totals::{Budget, Totals};
use crate::model::{CpuTimes, Sample, Syscall, Time, WaitEvent};
use crate::pg::wait_event;
use crate::report::{SyscallTime, WaitTime};
use crate::units::seconds;

/// Without CPU times, a file call that takes this long is taken to have waited for the disk.
const SLOW_NANOS: u64 = 200_000;
/// Bounds memory if the wait events are noise: the last account takes the rest. A real process shows a few dozen pairs of call and event.
const MOST_ACCOUNTS: usize = 2048;
const HINTS: usize = 32;

/// What a process is doing while it is in a system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// On a CPU, or waiting for the disk.
    Working,
    RecoveryConflict,
    RestoreCommand,
    ApplyDelay,
    Pause,
    WaitingForWal,
    /// In a sleep without a wait event that we can name.
    Asleep,
    /// Waiting for something else that PostgreSQL names, such as a lightweight lock.
    OtherWait,
}

impl Activity {
    fn of(syscall: Syscall, wait: Option<wait_event::Name>) -> Self {
        let sleeps = ["epoll_wait", "epoll_pwait", "poll", "ppoll", "select", "pselect6", "futex", "semop"];
        let sleeping = sleeps.contains(&syscall.name()) || syscall.name().ends_with("nanosleep");
        match wait.map(|name| (name.class, name.event)) {
            // The startup process starts no other program, and PostgreSQL 14 has no wait event for this one.
            _ if matches!(syscall.name(), "wait4" | "waitid") => Self::RestoreCommand,
            _ if !sleeping => Self::Working,
            Some((_, "RecoveryWalStream" | "RecoveryRetrieveRetryInterval")) => Self::WaitingForWal,
            Some((_, "RecoveryApplyDelay")) => Self::ApplyDelay,
            Some((_, "RecoveryPause")) => Self::Pause,
            Some((class, _)) if class == "Lock" || wait.is_some_and(wait_event::Name::is_buffer_pin) => {
                Self::RecoveryConflict
            }
            Some((_, event)) if event.starts_with("RecoveryConflict") => Self::RecoveryConflict,
            // Another process is reading or writing the buffer.
            Some((_, event)) if event.eq_ignore_ascii_case("BufferIO") => Self::Working,
            Some(_) => Self::OtherWait,
            None => Self::Asleep,
        }
    }
}

/// The time in one system call under one wait event.
struct Account {
    /// The major version gives the event its meaning.
    key: (Syscall, WaitEvent, Option<u32>),
    wait: Option<wait_event::Name>,
    activity: Activity,
    calls: u64,
    nanos: u64,
    /// `nanos` when the step began.
    before_step: u64,
    /// `nanos` when the interval began.
    before_interval: u64,
}

#[derive(Default)]
pub struct Stopwatch {
    major: Option<u32>,
    accounts: Vec<Account>,
    /// By a hash of its key, the position of the account used last.
    hints: [u16; HINTS],
    /// All time in calls before this moment has been charged.
    charged: Time,
    slow_nanos: u64,
    missed: bool,
    /// Replay has run out of WAL, so `restore_command` only asks whether there is more.
    polling: bool,
    cpu: Option<(Time, CpuTimes)>,
}

impl Stopwatch {
    /// Starts on a new process.
    pub fn restart(&mut self, at: Time, major: Option<u32>) {
        (self.major, self.charged, self.cpu) = (major, at, None);
    }

    /// Forgets all time before `at`.
    pub fn reset(&mut self, at: Time) {
        self.accounts.clear();
        (self.charged, self.slow_nanos) = (at, 0);
    }

    /// Calls were lost, so only the CPU time of this step is known.
    pub fn miss(&mut self) {
        self.missed = true;
    }

    /// Charges the part of a call that has not been charged yet. A long call is charged as it goes.
    #[inline]
    pub fn charge(
        &mut self,
        syscall: Syscall,
        wait: WaitEvent,
        span: (Time, Time),
        finished: bool,
    ) -> Activity {
        let (start, end) = span;
        let nanos = end.since(start.max(self.charged));
        self.charged = self.charged.max(end);
        let hint = (usize::from(syscall.0) + 3 * wait.0 as usize) % HINTS;
        let key = (syscall, wait, self.major);
        if self.accounts.get(usize::from(self.hints[hint])).is_none_or(|account| account.key != key) {
            self.hints[hint] = self.open_account(syscall, wait) as u16;
        }
        let account = &mut self.accounts[usize::from(self.hints[hint])];
        account.calls += u64::from(finished);
        account.nanos = account.nanos.saturating_add(nanos);
        if account.activity == Activity::Working && end.since(start) >= SLOW_NANOS {
            self.slow_nanos = self.slow_nanos.saturating_add(nanos);
        }
        account.activity
    }

    /// The position of an account, which is made if need be.
    #[cold]
    fn open_account(&mut self, syscall: Syscall, event: WaitEvent) -> usize {
        let key = (syscall, event, self.major);
        self.accounts.iter().position(|account| account.key == key).unwrap_or_else(|| {
            if self.accounts.len() < MOST_ACCOUNTS {
                let wait = wait_event::name(event, self.major);
                let activity = Activity::of(syscall, wait);
                self.accounts.push(Account {
                    key,
                    wait,
                    activity,
                    calls: 0,
                    nanos: 0,
                    before_step: 0,
                    before_interval: 0,
                });
            }
            self.accounts.len() - 1
        })
    }

    /// Divides up a step that ends at `at`. `caught_up` says that no WAL is known to be waiting.
    pub fn close_step(&mut self, at: Time, sample: Option<&Sample>, caught_up: bool, step: &mut Totals) {
        let (mut budget, mut left) = (Budget::default(), step.nanos);
        let conflict = sample.is_some_and(|sample| sample.conflict);
        let mut spent = [0u64; Activity::OtherWait as usize + 1];
        for account in &mut self.accounts {
            let sum = &mut spent[account.activity as usize];
            *sum = sum.saturating_add(account.nanos - account.before_step);
            account.before_step = account.nanos;
        }
        let asleep = std::mem::take(&mut spent[Activity::Asleep as usize]);
        let asleep_for = match (conflict, caught_up) {
            (true, _) => Activity::RecoveryConflict,
            (_, true) => Activity::WaitingForWal,
            _ => Activity::Asleep,
        };
        spent[asleep_for as usize] = spent[asleep_for as usize].saturating_add(asleep);
        let waited = spent[Activity::WaitingForWal as usize] > 0;
        self.polling = waited || self.polling && step.replayed_bytes.unwrap_or(0) == 0;
        if self.polling && step.replayed_bytes.unwrap_or(0) == 0 {
            let poll = std::mem::take(&mut spent[Activity::RestoreCommand as usize]);
            spent[Activity::WaitingForWal as usize] =
                spent[Activity::WaitingForWal as usize].saturating_add(poll);
        }
        for (activity, part) in [
            (Activity::RecoveryConflict, &mut budget.recovery_conflict),
            (Activity::RestoreCommand, &mut budget.restore_command),
            (Activity::ApplyDelay, &mut budget.apply_delay),
            (Activity::Pause, &mut budget.pause),
            (Activity::WaitingForWal, &mut budget.idle),
            (Activity::Asleep, &mut budget.asleep),
            (Activity::OtherWait, &mut budget.other),
        ] {
            *part = spent[activity as usize].min(left);
            left -= *part;
        }
        let slow = std::mem::take(&mut self.slow_nanos);
        let measured = sample.and_then(|sample| sample.cpu).and_then(|cpu| self.cpu_share(at, cpu, step));
        budget.cpu = measured.unwrap_or(left.saturating_sub(slow)).min(left);
        budget.disk = spent[Activity::Working as usize].min(left - budget.cpu);
        // A sleep that began before the trace is no call of ours if the process's state cannot be read.
        let rest = if caught_up && step.syscalls == 0 { &mut budget.idle } else { &mut budget.other };
        *rest += left - budget.cpu - budget.disk;
        step.budget = match std::mem::take(&mut self.missed) {
            true => {
                let cpu = measured.unwrap_or(0).min(step.nanos);
                Budget { cpu, other: step.nanos - cpu, ..Budget::default() }
            }
            false => budget,
        };
    }

    /// Counts the CPU time since the last reading, and returns the step's share of it.
    fn cpu_share(&mut self, at: Time, now: CpuTimes, step: &mut Totals) -> Option<u64> {
        let (then, before) = self.cpu.replace((at, now))?;
        step.user_nanos = Some(now.user.saturating_sub(before.user));
        step.kernel_nanos = Some(now.kernel.saturating_sub(before.kernel));
        step.run_queue_nanos = now.waiting.zip(before.waiting).map(|(now, then)| now.saturating_sub(then));
        let used =
            now.running.saturating_sub(before.running).saturating_add(step.run_queue_nanos.unwrap_or(0));
        Some((used as f64 * step.nanos as f64 / at.since(then).max(1) as f64) as u64)
    }

    /// The time in each system call, the most first.
    pub fn syscalls(&self, timed: bool) -> Vec<SyscallTime> {
        let mut sums = BTreeMap::<_, (u64, u64)>::new();
        for account in &self.accounts {
            let sum = sums.entry(account.key.0.name()).or_default();
            *sum = (sum.0.saturating_add(account.nanos), sum.1 + account.calls);
        }
        let mut sums: Vec<_> = sums.into_iter().collect();
        sums.sort_by_key(|&(_, sum)| Reverse(sum));
        let time =
            |(name, (nanos, calls))| SyscallTime { name, calls, seconds: timed.then(|| seconds(nanos)) };
        sums.into_iter().map(time).collect()
    }

    /// The time under each wait event, the most first.
    pub fn waits(&self) -> Vec<WaitTime> {
        self.waits_by(|account| account.nanos)
    }

    /// The same since the last call of this function.
    pub fn close_interval(&mut self) -> Vec<WaitTime> {
        let waits = self.waits_by(|account| account.nanos - account.before_interval);
        self.accounts.iter_mut().for_each(|account| account.before_interval = account.nanos);
        waits
    }

    fn waits_by(&self, nanos: impl Fn(&Account) -> u64) -> Vec<WaitTime> {
        let mut sums = BTreeMap::<_, u64>::new();
        for account @ Account { key: (_, event, _), .. } in &self.accounts {
            if event.0 != 0 && nanos(account) > 0 {
                let name = match account.wait {
                    Some(name) => (Some(name.class), name.event.to_owned()),
                    None => (None, format!("{:#010x}", event.0)),
                };
                let sum = sums.entry(name).or_default();
                *sum = sum.saturating_add(nanos(account));
            }
        }
        let mut sums: Vec<_> = sums.into_iter().collect();
        sums.sort_by_key(|&(_, nanos)| Reverse(nanos));
        sums.into_iter()
            .map(|((class, name), nanos)| WaitTime { name, class, seconds: seconds(nanos) })
            .collect()
    }
}
