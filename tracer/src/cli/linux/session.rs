//! Follows one server until it is told to stop, for a trace, a check or a stream.

use std::time::Duration;

use anyhow::{Context, Result};
use evidence::EndReason;
use report::Report;

use crate::live::{self, Audience, Mode, Signals, Tracer};
use crate::probe::Probes;
use crate::recorder::Recorder;
use crate::server::Subject;
use crate::sql::Login;

pub(super) struct Session {
    pub subject: Subject,
    pub probes: (Probes, Mode),
    pub interval: Duration,
    pub duration: Option<Duration>,
    pub login: Option<Login>,
}

/// The probes, if this process may have them.
pub(super) fn probes_at_hand(mode: Mode) -> Result<(Probes, Mode)> {
    crate::probe::diagnosis::check_descriptors()?;
    Probes::load(None).map(|it| (it, mode)).or_else(|_| Ok((Probes::none()?, Mode::Never)))
}

impl Session {
    /// It also ends once `unheard` does. `finish` gets the report, and a second signal does not wait for it.
    pub(super) fn run<T: Send + 'static>(
        self,
        recorder: impl FnOnce() -> Result<Option<Recorder>>,
        audience: impl Audience,
        unheard: impl Future<Output = ()>,
        finish: impl FnOnce(Report) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        live::block_on(async {
            let mut signals = Signals::catch()?;
            let mut tracer = Tracer::new(self.probes.0, self.probes.1, self.interval, self.login)?;
            let mut outcome = tracer.follow(self.subject, recorder()?, audience)?;
            while tracer.is_attaching() {
                tokio::select! {
                    biased;
                    () = signals.next() => anyhow::bail!("stopped before the trace began"),
                    () = tracer.turn() => {}
                }
            }
            let deadline = tokio::time::sleep(self.duration.unwrap_or(Duration::MAX));
            tokio::pin!(deadline, unheard);
            let (reason, early) = loop {
                tokio::select! {
                    biased;
                    () = signals.next() => break (EndReason::Signal, None),
                    () = &mut deadline => break (EndReason::Duration, None),
                    () = &mut unheard => break (EndReason::OutputClosed, None),
                    report = &mut outcome => break (EndReason::TargetExit, Some(report)),
                    () = tracer.turn() => {}
                }
            };
            tracer.finish(reason);
            let summed_up = async {
                let report = match early {
                    Some(report) => report,
                    None => outcome.await,
                };
                let report = report.context("the trace ended without a summary")??;
                tokio::task::spawn_blocking(|| finish(report)).await?
            };
            tokio::select! {
                result = summed_up => result,
                () = signals.again() => anyhow::bail!("stopped again before the summary could be written"),
            }
        })
    }
}
