//! `fadvise-trace`: traces one server until told to stop, and sums up.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use evidence::quote::printable;
use evidence::{Call, ControlState, Ending, Server};
use judge::Listener;
use judge::prefetch::classify::Fate;
use report::render::text::{self, Style};
use report::render::{json, progress};
use report::{Change, Event, Interval, Note, Report, Verdict};

use super::options::{FailOn, Trace, TraceFormat};
use super::session::Session;
use crate::live::{self, Audience, Mode};
use crate::names::Lookup;
use crate::output::{self, Output, say};
use crate::recorder::Recorder;
use crate::server::Subject;

/// The exit status when `--fail-on` matches, or a check does not hold.
pub(super) const NOT_WELL: u8 = 3;
/// Lines for `--events` are handed on in pieces of about this size.
const PIECE_BYTES: usize = 16 << 10;

pub(crate) fn run(options: &Trace) -> Result<ExitCode> {
    anyhow::ensure!(
        !options.events || options.probes.mode != Mode::Never,
        "--events prints the calls that the probes see, and --probes never has none. Leave one of them out"
    );
    options.probes.check_privileges()?;
    let login = options.sql.login()?;
    let subject = Subject::find(&options.server.choice())?;
    let probes = options.probes.load(options.verbose)?;
    let probes = if subject.server.primary { probes } else { probes.attach()? };
    if subject.server.primary && login.is_some() {
        say("warning: --dsn is not used: this server is a primary, and gets no query");
    }
    let output = Output::start()?;
    let style = Style { colour: output::colourful(), timeline: false, verbose: options.verbose };
    let printer = Printer {
        output: output.clone(),
        json: options.format == TraceFormat::Json,
        events_of: options.events.then(|| subject.server.clone()),
        style,
        pending: String::new(),
        notes: Vec::new(),
        lines: progress::Lines::default(),
        state: State::New,
        header_shown: false,
        is_of_primary: false,
    };
    let (fail_on, format, closed) = (options.fail_on.clone(), options.format, output.clone());
    let finish = move |report: Report| {
        let failed = fail_on.iter().any(|finding| match finding {
            FailOn::Harmful => report.figures.verdict == Verdict::Harmful,
            FailOn::Lagging => !report.diagnosis.is_clear(),
        });
        output.write(match format {
            TraceFormat::Json => json::summary(&report),
            TraceFormat::Text => format!("\n{}", text::summary(&report, style)),
        });
        output.finish().map(|()| ExitCode::from(if failed { NOT_WELL } else { 0 }))
    };
    let (probes, interval, duration) = ((probes, options.probes.mode), options.interval, options.duration);
    let recorder = || options.record.as_deref().map(Recorder::create).transpose();
    Session { subject, probes, interval, duration, login }.run(recorder, printer, closed.closed(), finish)
}

/// Prints a running trace.
struct Printer {
    output: Output,
    json: bool,
    /// The server, if its calls are to be printed.
    events_of: Option<Server>,
    style: Style,
    pending: String,
    /// Those of the current interval. They are printed with it.
    notes: Vec<Note>,
    lines: progress::Lines,
    header_shown: bool,
    /// Whether the server was a primary, and has at most crashed since. The end of its recovery is then no promotion.
    is_of_primary: bool,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    New,
    Tracing,
    Waiting,
}

impl Listener for Printer {
    fn interval(&mut self, interval: &Interval) {
        let notes = std::mem::take(&mut self.notes);
        if self.json {
            return self.pending.push_str(&json::interval(interval, &notes));
        }
        let has_rates = self.state != State::Waiting;
        // Rates over the last scrap of a trace would be noise.
        if has_rates && interval.figures.seconds > Some(0.05) {
            self.pending += &self.lines.of(interval);
        }
        // The note of the cause says the same, and more.
        let notes = notes.iter().filter(|note| note.kind != Change::LimitedBy);
        notes.for_each(|note| self.pending += &progress::note(note, self.style));
    }

    fn event(&mut self, event: &Event) {
        if self.json || self.state != State::Waiting || live::matters_while_down(event) {
            self.notes.push(Note::of(event));
        }
    }

    #[inline]
    fn call(&mut self, call: &Call, fate: Option<&Fate>) {
        if let Some(server) = &self.events_of {
            let event = json::Event::new(call, fate, server);
            self.pending += &if self.json { json::event(&event) } else { progress::event(&event) };
            if self.pending.len() >= PIECE_BYTES {
                self.flush();
            }
        }
    }
}

impl Printer {
    /// Returns the state before.
    fn enter(&mut self, state: State) -> State {
        if self.state == State::New {
            say("tracing; Ctrl-C for the summary");
        }
        std::mem::replace(&mut self.state, state)
    }
}

impl Audience for Printer {
    fn begin(&mut self, server: &Server, opening: &Report, mode: Mode) {
        self.events_of.iter_mut().for_each(|known| known.clone_from(server));
        self.is_of_primary = server.primary || self.is_of_primary && server.crash_recovery;
        let is_first = !std::mem::replace(&mut self.header_shown, true);
        if is_first && !self.json {
            self.output.write(progress::header(opening, mode.describe(server), Some(Lookup::SOURCE)));
            self.output.settle(Duration::from_millis(100));
        }
        self.enter(State::Tracing);
        if is_first && self.json {
            say(&format!("names: {}", Lookup::SOURCE));
        }
    }

    fn down(&mut self, server: &Server, control: &ControlState) {
        if self.enter(State::Waiting) != State::Waiting {
            say(&printable(&live::waiting_for(server.label.as_deref().unwrap_or_default(), control)));
        }
    }

    fn outlasts(&self, ending: Option<Ending>) -> bool {
        matches!(ending, None | Some(Ending::Failed))
            || ending == Some(Ending::Promoted) && self.is_of_primary
    }

    fn flush(&mut self) {
        self.output.write(std::mem::take(&mut self.pending));
    }
}
