//! Accounts for the startup process's time: by system call, by wait event, and by what held replay up.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use evidence::units::seconds;
use evidence::{Call, CallInProgress, CpuTimes, Glimpse, Operation, Sample, Syscall, Time, WaitEvent};
use pg::wait_event::{self, Wait};

use crate::findings::{Limit, SyscallTime, WaitTime};
use crate::signs;
use crate::totals::{Budget, Chore, Totals};

/// Without CPU times, a file call that takes this long is taken to have waited for the disk.
pub(crate) const SLOW_NANOS: u64 = 200_000;
/// Bounds memory if the wait events are noise: the last account takes the rest. A real process shows a few dozen pairs of call and event.
const MOST_ACCOUNTS: usize = 2048;
const HINTS: usize = 32;

/// What a process is doing while it is in a system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    /// On a CPU, or waiting for the disk.
    Working,
    /// Waiting for something that PostgreSQL names. [`Limit::Unknown`] is the rest, such as a lightweight lock.
    Waiting(Limit),
    /// In a sleep without a wait event that we can name.
    Asleep,
    /// Waiting for a child without one, as PostgreSQL 14 does.
    Child,
}

impl Activity {
    pub(crate) const WAITING_FOR_WAL: Self = Self::Waiting(Limit::Nothing);

    fn of(syscall: Syscall, wait: Option<wait_event::Name>) -> Self {
        let sleeps = ["epoll_wait", "epoll_pwait", "poll", "ppoll", "select", "pselect6", "futex", "semop"];
        let sleeping = sleeps.contains(&syscall.name()) || syscall.name().ends_with("nanosleep");
        let waits_for_child = syscall.waits_for_child();
        match wait.map(wait_event::Name::wait) {
            Some(Wait::RestoreCommand) if waits_for_child => Self::Waiting(Limit::RestoreCommand),
            Some(Wait::RecoveryEndCommand) if waits_for_child => Self::Waiting(Limit::RecoveryEndCommand),
            _ if waits_for_child => Self::Child,
            _ if !sleeping => Self::Working,
            Some(wait) if wait.is_for_wal() => Self::Waiting(Limit::Nothing),
            Some(wait) if wait.is_conflict() => Self::Waiting(Limit::RecoveryConflict),
            Some(Wait::ApplyDelay) => Self::Waiting(Limit::ApplyDelay),
            Some(Wait::Pause) => Self::Waiting(Limit::Pause),
            Some(Wait::BufferIo) => Self::Working,
            Some(_) => Self::Waiting(Limit::Unknown),
            None => Self::Asleep,
        }
    }
}

impl Chore {
    fn of(syscall: Syscall, wait: Option<wait_event::Name>) -> Self {
        let event = wait.map_or(Wait::Other, wait_event::Name::wait);
        match (Operation::of(syscall), syscall.name(), event) {
            _ if syscall.waits_for_child() => Self::Command,
            (.., Wait::Barrier) => Self::Barrier,
            (.., Wait::Checkpointer) => Self::Checkpointer,
            (.., Wait::CopyFile) => Self::Copying,
            (Operation::Read | Operation::Prefetch, ..) => Self::Reading,
            (Operation::Write, ..) | (_, "fallocate" | "rename" | "renameat" | "renameat2", _) => {
                Self::Writing
            }
            (Operation::Sync, ..) | (.., Wait::ControlFileLock) => Self::Syncing,
            (_, "unlink" | "unlinkat" | "rmdir" | "truncate" | "ftruncate", _) => Self::Removing,
            (.., Wait::BufferIo) => Self::Reading,
            _ => Self::Other,
        }
    }
}

/// The time in one system call under one wait event.
struct Account {
    /// The major version gives the event its meaning. The last says that the time was sampled.
    key: (Syscall, WaitEvent, Option<u32>, bool),
    wait: Option<wait_event::Name>,
    activity: Activity,
    chore: Chore,
    calls: u64,
    nanos: u64,
    /// `nanos` when the step began.
    before_step: u64,
    /// `nanos` when the interval began.
    before_interval: u64,
}

#[derive(Default)]
pub(crate) struct Stopwatch {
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
    /// Redo is done, so a child is `recovery_end_command`.
    finishing: bool,
    cpu: Option<(Time, CpuTimes)>,
    last_call_end: Time,
    calls_ended: u64,
    /// The call that the process was in at the end of the last step.
    pub in_call: Option<(CallInProgress, Activity)>,
    /// The wait event of the calls with the most time in that step.
    pub longest_wait: Option<&'static str>,
}

impl Stopwatch {
    /// Starts on a new process.
    pub(crate) fn restart(&mut self, at: Time, major: Option<u32>) {
        (self.major, self.charged, self.last_call_end) = (major, at, at);
        (self.cpu, self.in_call, self.polling, self.finishing, self.calls_ended) = Default::default();
    }

    /// Forgets all time before `at`.
    pub(crate) fn reset(&mut self, at: Time) {
        self.accounts.clear();
        (self.charged, self.slow_nanos) = (at, 0);
    }

    /// The calls to come do not continue those before.
    pub(crate) fn forget_calls(&mut self, at: Time) {
        (self.charged, self.last_call_end, self.calls_ended) = (self.charged.max(at), at, 0);
    }

    /// Calls were lost, so only the CPU time of this step is known.
    pub(crate) fn miss(&mut self) {
        self.missed = true;
    }

    /// Charges a call that has ended.
    #[inline]
    pub(crate) fn finished(&mut self, call: &Call) -> Activity {
        (self.last_call_end, self.calls_ended) = (call.end(), self.calls_ended + 1);
        self.charge(call.syscall, call.wait_event, (call.start, call.end()), true)
    }

    /// `call`, unless it has been seen to end.
    pub(crate) fn unfinished(&self, call: Option<CallInProgress>) -> Option<CallInProgress> {
        call.filter(|call| call.since >= self.last_call_end)
    }

    /// Charges the call that the process is in at the end of a step.
    pub(crate) fn pause_in(&mut self, call: Option<CallInProgress>, at: Time) -> Option<Activity> {
        let call = call.filter(|call| call.since <= at);
        self.in_call =
            call.map(|call| (call, self.charge(call.syscall, call.wait_event, (call.since, at), false)));
        self.in_call.map(|(_, activity)| activity)
    }

    /// Without probes, notes the call in which the process was seen at the end of a step.
    pub(crate) fn glimpsed_in(&mut self, call: Option<CallInProgress>) {
        let activity =
            |call: CallInProgress| Activity::of(call.syscall, wait_event::name(call.wait_event, self.major));
        self.in_call = call.map(|call| (call, activity(call)));
    }

    /// Shares out the time in which the process did not run, by how often it was seen asleep in each call.
    fn charge_glimpses(&mut self, glimpses: &[(Glimpse, u32)], nanos: u64, running: u64) {
        let times = |asleep| {
            let alike = glimpses.iter().filter(|(it, _)| it.syscall.is_some() == asleep);
            alike.map(|(_, times)| f64::from(*times)).sum::<f64>()
        };
        let (asleep, all) = (times(true), times(true) + times(false));
        let each = (nanos.saturating_sub(running) as f64 / asleep).min(nanos as f64 / all);
        for &(Glimpse { syscall, wait_event }, times) in glimpses {
            let Some(index) = syscall.map(|syscall| self.open_account(syscall, wait_event, true)) else {
                continue;
            };
            let account = &mut self.accounts[index];
            account.nanos = account.nanos.saturating_add((each * f64::from(times)) as u64);
        }
    }

    /// Whether the call that ended last is known to have begun within the trace.
    pub(crate) fn saw_whole_call(&self) -> bool {
        self.calls_ended > 1
    }

    /// Whether an activity is a run of `restore_command`.
    pub(crate) fn is_restore(&self, activity: Activity) -> bool {
        activity == Activity::Waiting(Limit::RestoreCommand) || activity == Activity::Child && !self.finishing
    }

    /// Charges the part of a call that has not been charged yet. A long call is charged as it goes.
    #[inline]
    fn charge(&mut self, syscall: Syscall, wait: WaitEvent, span: (Time, Time), finished: bool) -> Activity {
        let (start, end) = span;
        let nanos = end.since(start.max(self.charged));
        self.charged = self.charged.max(end);
        let hint = (usize::from(syscall.0) + 3 * wait.0 as usize) % HINTS;
        let key = (syscall, wait, self.major, false);
        if self.accounts.get(usize::from(self.hints[hint])).is_none_or(|account| account.key != key) {
            self.hints[hint] = self.open_account(syscall, wait, false) as u16;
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
    fn open_account(&mut self, syscall: Syscall, event: WaitEvent, sampled: bool) -> usize {
        let key = (syscall, event, self.major, sampled);
        self.accounts.iter().position(|account| account.key == key).unwrap_or_else(|| {
            if self.accounts.len() < MOST_ACCOUNTS {
                let wait = wait_event::name(event, self.major);
                let activity = Activity::of(syscall, wait);
                self.accounts.push(Account {
                    key,
                    wait,
                    activity,
                    chore: Chore::of(syscall, wait),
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
    pub(crate) fn close_step(
        &mut self,
        at: Time,
        sample: Option<&Sample>,
        caught_up: bool,
        unprobed: bool,
        step: &mut Totals,
    ) {
        let mut measured = sample.and_then(|sample| sample.cpu).and_then(|cpu| self.cpu_share(at, cpu, step));
        if unprobed {
            self.charge_glimpses(
                sample.map_or(&[], |it| &it.glimpses),
                step.nanos,
                *measured.get_or_insert(0),
            );
        }
        if let Some(sample) = sample {
            self.finishing = sample.restores == Some(false) && sample.replayed.is_some();
        }
        let child = if self.finishing { Limit::RecoveryEndCommand } else { Limit::RestoreCommand };
        let conflict = sample.is_some_and(|sample| sample.conflict);
        let (mut spent, mut working, mut longest) = (Budget::default(), 0u64, (0, None));
        for account in &mut self.accounts {
            let nanos = account.nanos - std::mem::replace(&mut account.before_step, account.nanos);
            step.chores[account.chore as usize] = step.chores[account.chore as usize].saturating_add(nanos);
            longest = longest.max((nanos, account.wait.map(|name| name.event)));
            match account.activity {
                Activity::Working => working = working.saturating_add(nanos),
                Activity::Waiting(limit) => spent.add(limit, nanos),
                Activity::Child => spent.add(child, nanos),
                Activity::Asleep if conflict => spent.add(Limit::RecoveryConflict, nanos),
                Activity::Asleep if caught_up => spent.add(Limit::Nothing, nanos),
                Activity::Asleep => {
                    spent.add(Limit::Unknown, nanos);
                    spent.asleep = spent.asleep.saturating_add(nanos);
                }
            }
        }
        self.longest_wait = if longest.0 > 0 { longest.1 } else { self.longest_wait };
        let stood_still = step.replayed_bytes.unwrap_or(0) == 0;
        self.polling = spent[Limit::Nothing] > 0 || self.polling && stood_still;
        if self.polling && stood_still {
            spent.rebook(Limit::RestoreCommand, Limit::Nothing);
        }
        let (mut budget, mut left) = (Budget::default(), step.nanos);
        for limit in Limit::ALL {
            budget[limit] = spent[limit].min(left);
            left -= budget[limit];
        }
        budget.asleep = spent.asleep.min(budget[Limit::Unknown]);
        let slow = std::mem::take(&mut self.slow_nanos);
        let cpu = measured.unwrap_or(left.saturating_sub(slow)).min(left);
        let disk = working.min(left - cpu);
        (budget[Limit::Cpu], budget[Limit::Disk]) = (cpu, disk);
        // A sleep that began before the trace is no call of ours if the process's state cannot be read.
        budget.add(
            if caught_up && step.syscalls == 0 { Limit::Nothing } else { Limit::Unknown },
            left - cpu - disk,
        );
        if std::mem::take(&mut self.missed) {
            budget = Budget::default();
            budget[Limit::Cpu] = measured.unwrap_or(0).min(step.nanos);
            budget[Limit::Unknown] = step.nanos - budget[Limit::Cpu];
        }
        step.budget = budget;
    }

    /// A call's name and wait event say what it would wait for, and the process's state may know better.
    pub(crate) fn correct(activity: Option<&signs::Activity>, step: &mut Totals) {
        let budget = &mut step.budget;
        if activity.is_some_and(|it| it.halt().is_some()) {
            [Limit::Nothing, Limit::Disk, Limit::RestoreCommand]
                .into_iter()
                .for_each(|it| budget.rebook(it, Limit::Unknown));
        } else if activity.is_some_and(signs::Activity::waits_off_disk) {
            budget.rebook(Limit::Disk, Limit::Unknown);
        } else if activity.is_some_and(|it| it.last.state == 'R' && it.queued >= signs::MOST) {
            // It has been woken, and is in its call until it gets a CPU.
            [Limit::Nothing, Limit::Disk, Limit::Unknown]
                .into_iter()
                .for_each(|it| budget.rebook(it, Limit::Cpu));
            budget.asleep = 0;
        }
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
    pub(crate) fn syscalls(&self, timed: bool) -> Vec<SyscallTime> {
        let mut sums = BTreeMap::<_, (u64, u64)>::new();
        for account in self.accounts.iter().filter(|account| !account.key.3) {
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
    pub(crate) fn waits(&self) -> Vec<WaitTime> {
        self.waits_by(|account| account.nanos)
    }

    /// The same since the last call of this function.
    pub(crate) fn close_interval(&mut self) -> Vec<WaitTime> {
        let waits = self.waits_by(|account| account.nanos - account.before_interval);
        self.accounts.iter_mut().for_each(|account| account.before_interval = account.nanos);
        waits
    }

    fn waits_by(&self, nanos: impl Fn(&Account) -> u64) -> Vec<WaitTime> {
        let mut sums = BTreeMap::<_, u64>::new();
        for account @ Account { key: (_, event, ..), .. } in &self.accounts {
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
