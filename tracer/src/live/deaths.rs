//! Joins what the probes saw a postmaster reap with what its server has left behind, to say how replay ended.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use evidence::{Ending, Exit, Fact, Killed, Pid, Role, SECOND};
use fadvise_trace_common::speaker;

use super::feed::Message;
use super::stream::Audience;
use super::worker::Worker;
use crate::probe::clock;
use crate::server::{Postmaster, Remains, field};

/// A process that was killed earlier than this before replay ended is not why. A postmaster ends all within 5 s.
const RELATED: u64 = 7 * SECOND;
/// Bounds the killed processes that are remembered.
const MOST_KILLED: usize = 16;
/// A postmaster that runs has reaped its child by then, and has taken any signal that came with the child's.
const SETTLED: Duration = Duration::from_millis(100);
/// Bounds the wait for the postmaster to show what has happened, or to finish a shutdown.
const PATIENCE: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(5);

/// A child that the postmaster has waited for.
#[derive(Clone, Copy)]
pub(super) struct Reaped {
    stamp: u64,
    /// In the server's pid namespace.
    inner_pid: u32,
    status: ExitStatus,
    is_startup: bool,
}

impl Reaped {
    /// `None` for a write to the log.
    pub(super) fn of(message: &fadvise_trace_common::Message) -> Option<Self> {
        let is_startup = message.speaker == speaker::STARTUP_REAPED;
        (is_startup || message.speaker == speaker::KILLED_REAPED).then_some(Self {
            stamp: message.at,
            inner_pid: u32::from_ne_bytes(field(&message.text, 0)?),
            status: ExitStatus::from_raw(i32::from_ne_bytes(field(&message.text, 4)?)),
            is_startup,
        })
    }
}

/// Those of one postmaster's children, since its last startup process ended.
#[derive(Default)]
pub(super) struct Deaths {
    /// When the postmaster was found.
    since: u64,
    startup: Option<Reaped>,
    killed: Vec<Reaped>,
    /// Whether the end of one of its startup processes has been told,
    told: bool,
    /// and that one's pid. The probes may tell of it later.
    told_pid: Option<u32>,
    /// When the postmaster was first seen to be gone.
    gone_since: Option<u64>,
}

impl Deaths {
    pub(super) fn since(stamp: u64) -> Self {
        Self { since: stamp, ..Self::default() }
    }

    pub(super) fn note(&mut self, reaped: Reaped, postmaster: &Postmaster) {
        if reaped.stamp < self.since || self.told_pid == Some(reaped.inner_pid) {
            return;
        }
        self.killed.retain(|earlier| reaped.stamp < earlier.stamp + RELATED);
        if reaped.is_startup || postmaster.startup().is_some_and(|it| it.inner_pid == reaped.inner_pid) {
            self.startup = Some(reaped);
        } else if self.killed.len() < MOST_KILLED {
            self.killed.push(reaped);
        }
    }

    pub(super) fn has_startup(&self) -> bool {
        self.startup.is_some()
    }

    /// Whether the probes may yet tell of the first startup process of a postmaster that is gone.
    pub(super) fn may_come(&mut self, now: u64) -> bool {
        !self.told && now < *self.gone_since.get_or_insert(now) + SETTLED.as_nanos() as u64
    }

    pub(super) fn has_told(&self) -> bool {
        self.told
    }

    /// The startup process's pid. One that only the probes saw has the pid that the server's log gives it.
    pub(super) fn startup_pid(&self, postmaster: &Postmaster) -> Option<Pid> {
        postmaster.startup().map(|it| it.pid).or(self.startup.map(|it| Pid(it.inner_pid)))
    }

    fn exit(&self, postmaster: &Postmaster, remains: &mut Remains, complained: bool) -> Exit {
        remains.startup = self.startup.map(|it| it.status).or(remains.startup);
        let ending = remains.ending(complained);
        let itself = remains.startup.and_then(|status| status.signal()).zip(self.startup_pid(postmaster));
        let itself =
            itself.map(|(signal, pid)| Killed { role: Some(Role::Startup), pid, signal: signal as u8 });
        let sibling = self.killed.first().and_then(|reaped| {
            let (role, pid) = postmaster.recognise(reaped.inner_pid).unzip();
            Some(Killed {
                role,
                pid: pid.unwrap_or(Pid(reaped.inner_pid)),
                signal: reaped.status.signal()? as u8,
            })
        });
        // After another child's crash, the startup process is told to exit with status 2, or is killed in the end.
        let was_taken_along = remains.startup.is_none_or(|status| status.code() != Some(1));
        let killed = match remains.killed {
            Some(killed) if killed.role == Some(Role::Postmaster) => Some(killed),
            held => sibling.or(held).filter(|_| was_taken_along).or(itself),
        };
        // A PANIC ends with a signal too, which is not why.
        let killed = killed.filter(|_| ending == Some(Ending::Failed) && !complained);
        Exit { ending, killed, control: remains.control }
    }
}

impl<A: Audience> Worker<A> {
    /// Emits the last words of a startup process that had ended by `stamp`, and then how it ended.
    pub(super) fn tell_exit(&mut self, stamp: u64) -> Option<Ending> {
        let began = Instant::now();
        let exit = loop {
            while let Some(message) = self.next_message() {
                match message {
                    Message::End(..) => self.is_stopped = true,
                    other => self.take_note(other),
                }
            }
            self.tell_messages(stamp);
            let (complained, waited) = (self.log.has_complaint(), began.elapsed());
            let Some(postmaster) = &self.postmaster else {
                break Exit { ending: complained.then_some(Ending::Failed), ..Exit::default() };
            };
            let mut remains = postmaster.remains();
            let exit = self.deaths.exit(postmaster, &mut remains, complained);
            let is_final = match exit.ending {
                None => false,
                Some(Ending::ShutDown) => !remains.postmaster_lives,
                Some(Ending::Failed) if self.deaths.has_startup() && complained => true,
                Some(_) => waited >= SETTLED,
            };
            if is_final || waited >= PATIENCE {
                break exit;
            }
            std::thread::sleep(LOOK_EVERY);
        };
        self.log.forget_complaint();
        if let Some(postmaster) = &mut self.postmaster {
            let told_pid = postmaster.startup().map(|it| it.inner_pid);
            self.deaths = Deaths { told: true, told_pid, ..Deaths::since(self.deaths.since) };
            postmaster.forget_children();
        }
        self.emit_exit(exit)
    }

    pub(super) fn emit_exit(&mut self, exit: Exit) -> Option<Ending> {
        self.control = exit.control.or(self.control);
        self.stream.audience.exited(exit.ending);
        let ending = exit.ending;
        self.stream.emit(&Fact::Exit(exit).into());
        ending
    }

    /// Emits the whole trace of a startup process that ended before it could be traced.
    pub(super) fn tell_short_life(&mut self) -> Option<Ending> {
        let pid = self.postmaster.as_ref().and_then(|postmaster| self.deaths.startup_pid(postmaster));
        let now = clock::now();
        self.begin(evidence::Server { pid, takes_logins: None, ..self.server.clone() }, now);
        self.stream.analyzer.wind_up();
        let ending = self.tell_exit(now);
        self.end(now, evidence::EndReason::TargetExit);
        ending
    }
}
