//! Follows one server on a thread of its own, where a starved disk delays nothing else.
//!
//! It emits a trace for each startup process, for each time as a primary, and for each wait between them.

use std::ops::ControlFlow::{self, Break, Continue};
use std::os::fd::OwnedFd;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use evidence::{Clock, ControlState, EndReason, Ending, Fact, Server, Source, Start, Time};
use judge::Analyzer;
use report::Report;
use tokio::runtime::Handle;
use tokio::sync::mpsc::UnboundedSender;

use super::NO_RESOURCES;
use super::absence::Arrival;
use super::deaths::Deaths;
use super::feed::{Message, Messages, TickMark};
use super::log::Log;
use super::observer::Observer;
use super::probing::{Mode, Probing};
use super::sampler::Sampler;
use super::stream::{Audience, Stream, warn};
use super::ticks::TickRate;
use crate::names::Lookup;
use crate::probe::clock::{self, Calendar};
use crate::recorder::Recorder;
use crate::server::{Postmaster, Running, Subject, Target};
use crate::sql::{Login, PrimaryEnd};

/// How many of the busiest relations get a name.
const NAMED_RELATIONS: usize = 1000;
/// Ranking the relations costs more than a tick should, so it is done on every so many.
const NAMING_TICKS: u64 = 4;
/// How long the summary waits for names that are on their way.
const NAMING_GRACE: Duration = Duration::from_millis(250);

/// A startup process that the probes now follow, for the thread that drains the ring.
pub(super) struct Attached {
    /// Becomes readable when it exits.
    pub pidfd: OwnedFd,
    /// That of its events.
    pub generation: u16,
    /// Asks for a sample.
    pub ticks: Sender<u64>,
}

/// What that thread gives a worker.
pub(super) struct Supplies {
    pub messages: Messages,
    /// Hears of each trace that begins.
    pub begun: UnboundedSender<Option<Attached>>,
    pub tick_rate: TickRate,
    pub interval: u64,
    /// For a standby's primary, with where to run the queries.
    pub login: Option<(Login, Handle)>,
}

pub(super) struct Worker<A> {
    pub stream: Stream<A>,
    pub probing: Probing,
    pub log: Log,
    /// As it was last seen.
    pub server: Server,
    pub control: Option<ControlState>,
    pub postmaster: Option<Postmaster>,
    pub deaths: Deaths,
    /// Whether the tracer has told it to end.
    pub is_stopped: bool,
    supplies: Supplies,
    /// Only while the server is a standby.
    upstream: Option<PrimaryEnd>,
    calendar: Calendar,
    /// The stamp at which the present trace began. `None` before the first.
    began: Option<u64>,
}

impl<A: Audience> Worker<A> {
    /// Works until the server is followed no more, and its recording is safe.
    pub(super) fn run(
        Subject { server, running, directory }: Subject,
        (probing, supplies): (Probing, Supplies),
        recorder: Option<Recorder>,
        audience: A,
    ) -> Result<Report> {
        let analyzer =
            Analyzer::new(&start(server.clone(), Time(0), probing.mode), judge::Options::default());
        let mut worker = Self {
            stream: Stream {
                analyzer,
                recorder: recorder.map(Recorder::bookmarked),
                audience,
                sighted: false,
            },
            probing,
            log: Log::default(),
            server,
            control: None,
            postmaster: None,
            deaths: Deaths::default(),
            is_stopped: false,
            supplies,
            upstream: None,
            calendar: Calendar::new(),
            began: None,
        };
        let mut arrival = running.map(|(running, postmaster)| {
            worker.adopt(postmaster);
            Arrival::Running(running)
        });
        loop {
            let ending = match (arrival.take(), &directory) {
                (Some(Arrival::Running(Running::Recovering(target))), _) => worker.trace(*target)?,
                (Some(Arrival::Running(Running::Primary(primary))), _) => worker.trace_primary(*primary)?,
                (Some(Arrival::Gone), _) => Continue(worker.tell_short_life()),
                (None, Some(directory)) if let Continue(next) = worker.await_server(directory) => {
                    arrival = Some(next);
                    continue;
                }
                (None, _) => break,
            };
            if worker.is_stopped
                || !ending.continue_value().is_some_and(|it| worker.stream.audience.outlasts(it))
            {
                break;
            }
            if ending == Continue(Some(Ending::Promoted)) {
                arrival = worker.after_promotion();
            }
        }
        // The recording's disk may stall, and our open files would keep the server's from being unmounted.
        let mut stream = { worker }.stream;
        warn(stream.recorder.take().and_then(Recorder::finish));
        stream.report().context("the trace ended without a summary")
    }

    /// Traces one startup process, and gives its ending. It breaks if the tracer has ended first.
    fn trace(&mut self, target: Target) -> Result<ControlFlow<(), Option<Ending>>> {
        let pidfd = target.pidfd().try_clone_to_owned().context(NO_RESOURCES)?;
        let mut lookup = Lookup::start(target.data_directory());
        self.server = target.server().clone();
        self.log.set_catalogs(Some(target.catalogs()));
        let (sampler, ticks) =
            Sampler::start(target, self.probing.mode, self.tick_rate()).context(NO_RESOURCES)?;
        let mut observer = Observer::new(sampler, &mut self.probing, self.calendar);
        let (generation, made) = (observer.generation(), clock::now());
        self.announce(Some(Attached { pidfd, generation, ticks }));
        self.begin(self.server.clone(), observer.began());
        observer.open(&mut self.probing, &mut self.log, &mut |observation| self.stream.emit(observation));
        self.tell_audience();
        let (mark, reason) = self.follow(&mut observer, &mut lookup)?;
        // The tracer may have been stopped while it attached.
        let mark = if mark.generation == Some(generation) { mark } else { TickMark::at(made) };
        self.stream.analyzer.wind_up();
        self.tick(&mut observer, &mark);
        self.probing.let_go();
        let ending = (reason == EndReason::TargetExit).then(|| self.tell_exit(mark.stamp));
        self.await_names(&mut lookup);
        self.log.set_catalogs(None);
        self.end(mark.stamp, reason);
        Ok(ending.map_or(Break(()), Continue))
    }

    /// Handles messages up to the end of the trace.
    fn follow(&mut self, observer: &mut Observer, lookup: &mut Lookup) -> Result<(TickMark, EndReason)> {
        let (mut ticks, mut named_at) = (0u64, None::<u64>);
        loop {
            match self.await_message()? {
                Message::Batch(batch) => {
                    observer.batch(&batch, &mut |observation| self.stream.emit(observation));
                    self.stream.sighted = true;
                }
                Message::Tick(mark) if mark.generation == Some(observer.generation()) => {
                    self.take_names(lookup);
                    self.tick(observer, &mark);
                    if self.probing.mode == Mode::Auto {
                        let are_needed = self.stream.analyzer.needs_probes();
                        let emit = &mut |observation: &_| self.stream.emit(observation);
                        observer.switch_probes(&mut self.probing, mark.stamp, are_needed, emit);
                    }
                    ticks += 1;
                    if self.stream.sighted && named_at.is_none_or(|then| ticks - then >= NAMING_TICKS) {
                        (named_at, self.stream.sighted) = (self.want_names(lookup).then_some(ticks), false);
                    }
                    self.stream.flush();
                }
                Message::End(mark, reason) => return Ok((mark, reason)),
                other => self.take_note(other),
            }
        }
    }

    fn tick(&mut self, observer: &mut Observer, mark: &TickMark) {
        self.ask_primary(mark.stamp);
        observer
            .tick(mark, &mut self.probing, &mut self.log, &mut |observation| self.stream.emit(observation));
        if let Some((postmaster, walreceiver)) = self.postmaster.as_mut().zip(observer.walreceiver()) {
            postmaster.follow_walreceiver(walreceiver);
        }
    }

    /// Makes a postmaster the one whose children are heard.
    pub(super) fn adopt(&mut self, postmaster: Option<Postmaster>) {
        self.deaths = Deaths::since(clock::now());
        self.probing.startup.stop_listening();
        postmaster.iter().for_each(|postmaster| self.probing.startup.listen(postmaster.identity()));
        let hearing = postmaster.as_ref().filter(|_| self.probing.mode != Mode::Never);
        if let Some(hearing) = hearing.and_then(|postmaster| postmaster.hearing(self.server.major)) {
            self.log.confide(Some(hearing.conninfo));
            self.probing.startup.recognise_startup(hearing.startup);
        }
        self.postmaster = postmaster;
    }

    pub(super) fn tell_audience(&mut self) {
        if let Some(opening) = self.stream.report() {
            self.stream.audience.begin(&self.server, &opening, self.probing.mode);
        }
    }

    pub(super) fn tick_rate(&self) -> TickRate {
        self.supplies.tick_rate.another()
    }

    pub(super) fn await_message(&self) -> Result<Message> {
        self.supplies.messages.next(Duration::MAX).context("the trace was abandoned")
    }

    /// A message that waits, unless the startup process has been reaped. What follows that is about the next one.
    pub(super) fn next_message(&self) -> Option<Message> {
        (!self.deaths.has_startup()).then(|| self.supplies.messages.next(Duration::ZERO))?
    }

    /// Handles the messages that mean the same at any time, and drops the others.
    pub(super) fn take_note(&mut self, message: Message) {
        match (message, &self.postmaster) {
            (Message::LogWrite(words), _) => self.log.hear(words),
            (Message::Reaped(reaped), Some(postmaster)) => self.deaths.note(reaped, postmaster),
            _ => {}
        }
    }

    /// Emits the messages that wait, dated no later than `stamp`.
    pub(super) fn tell_messages(&mut self, stamp: u64) {
        let (calendar, began) = (self.calendar, self.began.unwrap_or(0));
        for message in self.log.take(|said| calendar.date(said.min(stamp).max(began))) {
            self.stream.emit(&Fact::Message(message).into());
        }
    }

    /// Emits the primary's latest answer from before the tick at `stamp`.
    pub(super) fn ask_primary(&mut self, stamp: u64) {
        let Some(primary) = &mut self.upstream else { return };
        warn(primary.warning());
        if let Some((answered, lsn)) = primary.answer_before(stamp) {
            self.stream.emit(&Fact::PrimaryEnd { at: self.date(answered), lsn }.into());
        }
    }

    pub(super) fn has_begun(&self) -> bool {
        self.began.is_some()
    }

    /// No time of a trace lies before its start.
    pub(super) fn date(&self, stamp: u64) -> Time {
        self.calendar.date(stamp.max(self.began.unwrap_or(0)))
    }

    pub(super) fn announce(&self, attached: Option<Attached>) {
        let _ = self.supplies.begun.send(attached);
    }

    pub(super) fn begin(&mut self, server: Server, stamp: u64) {
        let login = self.supplies.login.as_ref().filter(|_| !server.primary && !server.crash_recovery);
        self.upstream = login.map(|(login, runtime)| {
            let _entered = runtime.enter();
            self.upstream.take().unwrap_or_else(|| PrimaryEnd::start(login, &server))
        });
        let start = start(server, self.calendar.date(stamp), self.probing.mode);
        if self.began.replace(stamp).is_some() {
            return self.stream.emit(&Fact::Start(start).into());
        }
        let options = judge::Options { interval: Some(self.supplies.interval), ..Default::default() };
        self.stream.analyzer = Analyzer::new(&start, options);
        if let Some(recorder) = &mut self.stream.recorder {
            recorder.write(&Fact::Start(start).into());
        }
    }

    pub(super) fn end(&mut self, stamp: u64, reason: EndReason) {
        self.stream.bookmark(true);
        self.stream.emit(&Fact::End { at: self.date(stamp), reason }.into());
        self.stream.flush();
    }

    /// Returns whether any relation has been seen.
    pub(super) fn want_names(&self, lookup: &mut Lookup) -> bool {
        let unnamed = self.stream.analyzer.unnamed(NAMED_RELATIONS);
        unnamed.iter().flatten().for_each(|relation| lookup.want(*relation));
        unnamed.is_some()
    }

    pub(super) fn take_names(&mut self, lookup: &mut Lookup) {
        lookup.poll().into_iter().for_each(|fact| self.stream.emit(&fact.into()));
    }

    pub(super) fn await_names(&mut self, lookup: &mut Lookup) {
        self.want_names(lookup);
        lookup.refresh();
        let deadline = Instant::now() + NAMING_GRACE;
        self.take_names(lookup);
        while lookup.busy() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
            self.take_names(lookup);
        }
        if let Some(fact) = lookup.finish() {
            self.stream.emit(&fact.into());
        }
    }
}

fn start(server: Server, at: Time, mode: Mode) -> Start {
    let source = if mode == Mode::Never || server.primary { Source::Sampling } else { Source::Ebpf };
    Start { at, clock: Clock::Utc, source, timed: true, server }
}
