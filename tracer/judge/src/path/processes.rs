//! Follows each process on the WAL's way: whether it runs, waits for a CPU, is stopped, or stands in a call.

use std::collections::{BTreeMap, VecDeque};

use evidence::units::{seconds, share};
use evidence::{FileKind, ProcessState, Role, SECOND, Time};
use pg::wait_event;

use crate::signs::Activity;

/// Shares of time are of this much.
const WINDOW: u64 = 3 * SECOND;

/// A signal's handler runs for at most this long.
const HANDLER: u64 = SECOND / 1000;

#[derive(Default)]
pub(crate) struct Processes(BTreeMap<Role, History>);

struct History {
    last: ProcessState,
    /// Since when it has not run, and been in the same state.
    still_since: Time,
    /// The latest samples: when, the time that it had run and waited for a CPU by then, and its state.
    samples: VecDeque<(Time, u64, u64, char)>,
}

impl Processes {
    /// A sample lists a process only while that can matter.
    pub(crate) fn follow(&mut self, at: Time, states: &[ProcessState]) {
        self.0.retain(|_, history| states.iter().any(|now| now.pid == history.last.pid));
        for now in states {
            let fresh = || History { last: now.clone(), still_since: at, samples: VecDeque::new() };
            let history = self.0.entry(now.role).or_insert_with(fresh);
            let stance = |it: &ProcessState| {
                (it.state, it.frozen, it.syscall, it.file.as_ref().map(|file| file.descriptor))
            };
            // A signal interrupts a call on a pipe or a socket, and its handler goes straight back into it.
            let may_run = if now.file.as_ref().is_some_and(|file| file.kind != FileKind::Regular) {
                HANDLER
            } else {
                0
            };
            if stance(&history.last) != stance(now)
                || now.running_nanos.abs_diff(history.last.running_nanos) > may_run
            {
                history.still_since = at;
            }
            history.last.clone_from(now);
            history.samples.retain(|(then, ..)| at.since(*then) <= WINDOW);
            history.samples.push_back((at, now.running_nanos, now.waiting_nanos.unwrap_or(0), now.state));
        }
    }

    pub(crate) fn signs(&self, major: Option<u32>) -> Vec<Activity> {
        self.0.values().filter_map(|history| history.activity(major)).collect()
    }
}

impl History {
    fn activity(&self, major: Option<u32>) -> Option<Activity> {
        let (first, last) = self.samples.front().zip(self.samples.back())?;
        let of_time = |nanos: u64| share(nanos, last.0.since(first.0)).unwrap_or(0.0);
        let part = |state| {
            let times = self.samples.iter().filter(|sample| sample.3 == state).count();
            share(times as u64, self.samples.len() as u64).unwrap_or(0.0)
        };
        let running = of_time(last.1.saturating_sub(first.1));
        // The kernel adds a wait for a CPU to the count only once it ends.
        let runnable = if self.samples.len() >= 4 { part('R') - running } else { 0.0 };
        Some(Activity {
            role: self.last.role,
            pid: self.last.pid,
            last: self.last.clone(),
            wait_event: wait_event::name(self.last.wait_event, major).map(|name| name.event),
            still: seconds(last.0.since(self.still_since)),
            running,
            queued: of_time(last.2.saturating_sub(first.2)).max(runnable),
            on_disk: part('D'),
        })
    }
}
