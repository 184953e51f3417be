//! Emits the trace of a primary: a sample at each tick, and no calls.

use std::ops::ControlFlow::{self, Break, Continue};

use anyhow::Result;
use evidence::{EndReason, Ending, Evidence, Exit, Fact, SECOND, Sample, Tick};
use report::Cause;

use super::archiver::ArchiveRuns;
use super::feed::Message;
use super::sampler::NEAR;
use super::stream::Audience;
use super::worker::Worker;
use crate::names::Lookup;
use crate::probe::clock;
use crate::server::{Postmaster, Primary};

/// While it is at rest, ticks that come sooner than this are for other servers.
const AT_REST_EVERY: u64 = SECOND * 9 / 10;

impl<A: Audience> Worker<A> {
    /// Traces it until it stops or crashes, and gives its ending. It breaks if the tracer has ended first.
    pub(super) fn trace_primary(&mut self, mut primary: Primary) -> Result<ControlFlow<(), Option<Ending>>> {
        self.probing.end();
        self.probing.startup.stop_listening();
        self.server = primary.server().clone();
        let (mut lookup, mut runs) = (Lookup::start(primary.data_directory()), ArchiveRuns::default());
        let (first, mut last) = (primary.first_sample(), clock::now());
        let (mut tick_rate, mut at_rest) = (self.tick_rate(), false);
        self.announce(None);
        self.begin(self.server.clone(), last);
        self.stream.emit(&Fact::Probes { at: self.date(last), attached: false }.into());
        if let reason @ Some(_) = primary.why_unreadable() {
            self.stream.emit(&Fact::Missing { evidence: Evidence::Settings, reason }.into());
        }
        self.tick_primary(&primary, &mut runs, last, Some(first));
        self.tell_audience();
        let (stamp, reason, exit) = loop {
            let (stamp, reason) = match self.await_message()? {
                Message::Tick(mark) if mark.stamp > last + u64::from(at_rest) * AT_REST_EVERY => {
                    (mark.stamp, None)
                }
                Message::End(mark, reason) => (mark.stamp.max(last), Some(reason)),
                Message::Batch(batch) => {
                    runs.batch(&batch);
                    continue;
                }
                Message::LogWrite(words) => {
                    runs.hear(words);
                    continue;
                }
                Message::Tick(_) | Message::Reaped(_) => continue,
            };
            self.is_stopped = reason.is_some();
            if let Some(exit) = self.exit_of(&primary) {
                break (stamp, EndReason::TargetExit, Some(exit));
            }
            if reason.is_some() {
                self.stream.analyzer.wind_up();
            }
            self.take_names(&mut lookup);
            let sample = (clock::now().saturating_sub(stamp) < NEAR * 5).then(|| primary.sample());
            let outflow = sample.as_ref().and_then(|it| it.outflow.as_ref());
            // The connections are counted only while a commit waits from one sample to the next.
            let commits_wait = outflow.and_then(|it| it.commits.as_ref()?.connections).is_some()
                || outflow.is_some_and(|it| it.flush.is_some());
            self.tick_primary(&primary, &mut runs, stamp, sample);
            if let Some(reason) = reason {
                break (stamp, reason, None);
            }
            if std::mem::take(&mut self.stream.sighted) {
                self.want_names(&mut lookup);
            }
            let in_trouble = commits_wait || self.stream.analyzer.cause().is_some_and(Cause::is_trouble);
            (last, at_rest) = (stamp, self.stream.audience.lasts() && !in_trouble);
            tick_rate.set(at_rest);
            self.stream.flush();
        };
        self.probing.end();
        self.stream.analyzer.wind_up();
        let ending = exit.map(|exit| self.emit_exit(exit));
        self.await_names(&mut lookup);
        self.end(stamp, reason);
        // After a crash, it goes on to start a recovery.
        let postmaster = self.postmaster.take().filter(Postmaster::lives);
        self.adopt(postmaster);
        Ok(ending.map_or(Break(()), Continue))
    }

    fn tick_primary(
        &mut self,
        primary: &Primary,
        runs: &mut ArchiveRuns,
        stamp: u64,
        sample: Option<Sample>,
    ) {
        for run in runs.failures(|ended| self.date(ended.min(stamp))) {
            self.stream.emit(&Fact::Archive(run).into());
        }
        let outflow = sample.as_ref().and_then(|it| it.outflow.as_ref());
        if let Some(archiver) = outflow.and_then(|it| it.keeping.as_ref()?.archiver.as_ref()) {
            runs.aim(archiver, primary, &mut self.probing);
        }
        self.stream.emit(&Fact::Tick(Tick { at: self.date(stamp), call: None, sample }).into());
    }

    /// `None` while it runs, or is still shutting down.
    fn exit_of(&mut self, primary: &Primary) -> Option<Exit> {
        primary.may_have_ended().then_some(())?;
        let Some(postmaster) = &mut self.postmaster else { return Some(Exit::default()) };
        postmaster.remains().exit_of_primary().inspect(|_| postmaster.forget_children())
    }
}
