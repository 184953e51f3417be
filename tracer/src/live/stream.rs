//! Hands each observation to the recording and the analysis, whose results go to an audience.

use evidence::{ControlState, Ending, Fact, Observation, Server};
use judge::findings::Happening;
use judge::{Analyzer, Listener};
use report::{Event, Report};

use super::Mode;
use crate::output::say;
use crate::recorder::Recorder;

/// Hears of the results of one server's traces, and says how long that server is followed.
pub(crate) trait Audience: Listener + Send + 'static {
    /// The trace of a startup process or a primary has begun, with this state.
    fn begin(&mut self, _: &Server, _opening: &Report, _: Mode) {}
    /// The server is awaited: at first, and again after each start that did not last.
    fn down(&mut self, _: &Server, _: &ControlState) {}
    /// It has ended.
    fn exited(&mut self, _: Option<Ending>) {}
    /// Whether to go on with the server then.
    fn outlasts(&self, _: Option<Ending>) -> bool {
        true
    }
    /// Whether it listens all day, so that a healthy primary gets only one sample a second.
    fn lasts(&self) -> bool {
        false
    }
    /// Whether to go on waiting, in a data directory that may be there no more.
    fn keeps_waiting(&self, _is_there: bool) -> bool {
        true
    }
    /// Whether to keep the probes attached meanwhile. Otherwise they may come too late for a start that fails at once.
    fn expects_a_start(&self) -> bool {
        true
    }
    /// All that is known for now has been said.
    fn flush(&mut self) {}
}

/// For a trace whose recording is all that matters.
impl Audience for () {}

/// Says that a server is awaited, and what its `pg_control` shows.
pub(crate) fn waiting_for(label: &str, control: &ControlState) -> String {
    format!(
        "waiting for {label}, where no replay runs. Its pg_control says \"{}\" as of {}, with redo from {} on \
         timeline {}",
        pg::control::state_name(control.state).unwrap_or("an unknown state"),
        evidence::units::date_and_time(control.written),
        control.redo,
        control.timeline
    )
}

/// Whether an event is worth a line while no startup process is traced. A restart loop repeats the others each second.
pub(crate) fn matters_while_down(event: &Event) -> bool {
    matches!(event.what, Happening::Cause { .. })
}

pub(super) struct Stream<A> {
    pub analyzer: Analyzer,
    pub recorder: Option<Recorder>,
    pub audience: A,
    /// Whether a fact may have brought up a relation.
    pub sighted: bool,
}

impl<A: Audience> Stream<A> {
    #[inline]
    pub(super) fn emit(&mut self, observation: &Observation) {
        if let Some(recorder) = &mut self.recorder {
            recorder.write(observation);
        }
        if let Observation::Fact(fact) = observation {
            self.sighted |= shows_relation(fact);
        }
        // A live analysis has no range to end.
        let _ = self.analyzer.observe(observation, &mut self.audience);
    }

    pub(super) fn report(&self) -> Option<Report> {
        self.analyzer.findings().map(Report::of)
    }

    /// Notes in the recording how the present incident stands, if that is due.
    pub(super) fn bookmark(&mut self, end: bool) {
        if let Some(recorder) = &mut self.recorder
            && let Some(incident) = self.analyzer.bookmark(end)
        {
            recorder.write(&Fact::Bookmark(incident).into());
        }
    }

    pub(super) fn flush(&mut self) {
        self.bookmark(false);
        warn(self.recorder.as_mut().and_then(Recorder::warning));
        self.audience.flush();
    }
}

#[cold]
fn shows_relation(fact: &Fact) -> bool {
    match fact {
        Fact::Predicted(predicted) => predicted.relation.is_some(),
        Fact::Tick(tick) => tick.sample.iter().flat_map(|it| &it.look).any(|look| look.ahead.bytes > 0),
        _ => false,
    }
}

pub(super) fn warn(warning: Option<String>) {
    if let Some(warning) = warning {
        say(&format!("warning: {warning}"));
    }
}
