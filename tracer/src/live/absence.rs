//! Waits for a server that is down, and follows each of its starts until replay has lasted long enough to be traced.
//!
//! A start that fails may last for milliseconds. So the probes are aimed at a postmaster as soon as it writes its lock
//! file, and they tell its startup process from its other children by themselves.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use evidence::{EndReason, Fact, SECOND, Sample, Server, Tick};

use super::feed::Message;
use super::stream::Audience;
use super::worker::Worker;
use crate::output::say;
use crate::probe::clock;
use crate::server::{Changes, Directory, GRACE, Running};

/// How often to look for the startup process of a postmaster that has just come or lost one,
const LOOK_OFTEN: Duration = Duration::from_millis(2);
/// and otherwise for anything. It bounds how late a tick or the end is handled.
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// The pause after a primary could not be opened.
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// What a wait has led to.
pub(super) enum Arrival {
    Running(Running),
    /// A startup process has come and gone.
    Gone,
}

impl<A: Audience> Worker<A> {
    /// Emits the trace of a server that is down. It breaks if all tracing is to end.
    pub(super) fn await_server(&mut self, directory: &Directory) -> ControlFlow<(), Arrival> {
        // A start may follow as soon as the audience has heard of the wait.
        self.probing.stand_by(self.postmaster.is_some() || self.stream.audience.expects_a_start());
        let (changes, conninfo) =
            (directory.changes(), if self.has_begun() { None } else { directory.conninfo() });
        if let Some(control) = directory.control().or(self.control) {
            self.stream.audience.down(&self.server, &control);
        }
        let began = clock::now();
        self.begin(Server { pid: None, takes_logins: None, ..self.server.clone() }, began);
        if conninfo.is_some() {
            self.stream.emit(&Fact::Setup(evidence::Setup { conninfo, ..Default::default() }).into());
        }
        self.tick_down(directory, began);
        self.announce(None);
        let arrival = self.wait(directory, &changes, began);
        let reason = if let Break(reason) = arrival { reason } else { EndReason::EndOfInput };
        self.stream.analyzer.wind_up();
        self.end(clock::now(), reason);
        arrival.map_break(drop)
    }

    fn wait(
        &mut self,
        directory: &Directory,
        changes: &Changes,
        began: u64,
    ) -> ControlFlow<EndReason, Arrival> {
        let (mut search_at, mut stirred, mut attach_at) = (began, began, None);
        let (mut retry, mut last_error) = (GRACE.as_nanos() as u64, None);
        loop {
            let now = clock::now();
            self.probing.stand_by(self.postmaster.is_some() || self.stream.audience.expects_a_start());
            if self.postmaster.is_none() && self.find_postmaster(directory, now >= search_at) {
                stirred = now;
            }
            search_at = if now >= search_at { now + SECOND } else { search_at };
            while let Some(message) = self.next_message() {
                match message {
                    Message::Tick(mark) if attach_at.is_none() && mark.stamp > began => {
                        let is_there = self.tick_down(directory, mark.stamp);
                        if !self.stream.audience.keeps_waiting(is_there) {
                            return Break(EndReason::EndOfInput);
                        }
                    }
                    Message::End(_, reason) => return Break(reason),
                    other => self.take_note(other),
                }
            }
            if self.has_come_and_gone(now) {
                if std::mem::take(&mut self.server.primary) {
                    self.server.crash_recovery = directory.server().crash_recovery;
                }
                return Continue(Arrival::Gone);
            }
            if let Some(postmaster) = &mut self.postmaster
                && let Some(startup) = postmaster.find_startup()
            {
                if attach_at.is_none() {
                    self.probing.startup.name_startup(startup);
                }
                if now >= *attach_at.get_or_insert(now + retry) {
                    match postmaster.target().transpose().map_err(|error| format!("{error:#}")) {
                        Ok(Some(target)) if !target.is_gone() => {
                            return Continue(Arrival::Running(target.into()));
                        }
                        // A failure to open a process that was exiting is no news, and does not come twice.
                        Err(error) if last_error.replace(error.clone()).is_some() && retry < SECOND => {
                            say(&format!("warning: not attached, and still trying: {error}"));
                            retry = SECOND;
                        }
                        _ => {}
                    }
                    attach_at = Some(now + retry);
                }
            }
            let is_due = self.postmaster.is_some() && now - stirred < SECOND;
            if changes.wait(if is_due { LOOK_OFTEN } else { LOOK_EVERY }) {
                search_at = now;
            }
        }
    }

    /// The server that has just left recovery. It is not down meanwhile, so no wait is emitted.
    pub(super) fn after_promotion(&mut self) -> Option<Arrival> {
        let postmaster = self.postmaster.as_mut()?;
        let running = postmaster.running();
        if let Err(error) = &running
            && postmaster.serves()
        {
            say(&format!("warning: not attached, and still trying: {error:#}"));
            std::thread::sleep(RETRY_AFTER);
        }
        running.ok().map(Arrival::Running)
    }

    /// Aims the probes at a new postmaster, and returns whether there is one.
    fn find_postmaster(&mut self, directory: &Directory, search: bool) -> bool {
        let Some(postmaster) = directory.postmaster(search) else { return false };
        self.probing.stand_by(true);
        self.adopt(Some(postmaster));
        true
    }

    /// Also lets go of a postmaster that has ended and left nothing to tell.
    fn has_come_and_gone(&mut self, now: u64) -> bool {
        let Some(postmaster) = &self.postmaster else { return false };
        let lives = postmaster.lives();
        if self.deaths.has_startup() || postmaster.has_lost_startup() {
            return true;
        }
        if postmaster.startup().is_some() || !lives && self.deaths.may_come(now) {
            return false;
        }
        let remains = postmaster.remains();
        let went_unseen = remains.is_primary() && postmaster.serves()
            || !lives && remains.shows_recovery() && !self.deaths.has_told();
        if !lives && !went_unseen {
            self.probing.startup.stop_listening();
            self.postmaster = None;
        }
        went_unseen
    }

    /// Returns whether `pg_control` can be read. If not, the last state stands.
    fn tick_down(&mut self, directory: &Directory, stamp: u64) -> bool {
        let control = directory.control();
        self.control = control.or(self.control);
        self.ask_primary(stamp);
        let (at, sample) = (self.date(stamp), Some(Sample { down: self.control, ..Sample::default() }));
        self.stream.emit(&Fact::Tick(Tick { at, call: None, sample }).into());
        self.stream.flush();
        control.is_some()
    }
}
