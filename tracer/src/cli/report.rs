//! `fadvise-trace report`: analyses a recording or a log, and writes the report.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use evidence::units::{time_of_day, timestamp};
use evidence::{Clock, Fact, Observation, SECOND, Start, Time};
use judge::{Analyzer, Listener};
use report::Report;
use report::render::html::{self, History};
use report::render::text::{self, Style};
use report::render::{json, markdown};

use super::destination;
use super::options::{self, ReportFormat};
use super::source::Source;
use crate::output;

const HOUR: u64 = 3600 * SECOND;

pub(super) fn run(options: &options::Report) -> Result<ExitCode> {
    options.output.as_deref().map(destination::check).transpose()?;
    let document = match options.format {
        ReportFormat::Json => json::summary(&analyse(options, None, &mut ())?),
        ReportFormat::Markdown => markdown::document(&analyse(options, None, &mut ())?),
        ReportFormat::Html => {
            let mut history = History::default();
            let report = analyse(options, Some(History::INTERVAL), &mut history)?;
            html::document(&report, history)
        }
        ReportFormat::Text => {
            let style = Style {
                colour: options.output.is_none() && output::colourful(),
                timeline: true,
                verbose: options.verbose,
            };
            text::summary(&analyse(options, None, &mut ())?, style)
        }
    };
    deliver(&document, options.output.as_deref())?;
    Ok(ExitCode::SUCCESS)
}

/// Writes to the file of `-o`, which may replace only an empty file or a report, or else to standard output.
pub(super) fn deliver(document: &str, file: Option<&Path>) -> Result<()> {
    if let Some(path) = file {
        return destination::write(path, document);
    }
    match io::stdout().write_all(document.as_bytes()) {
        Err(error) if !output::reader_left(&error) => Err(error).context("cannot write the report"),
        _ => Ok(()),
    }
}

/// `interval` is how often `listener` gets one, in nanoseconds.
pub(super) fn analyse(
    options: &options::Report,
    interval: Option<u64>,
    listener: &mut impl Listener,
) -> Result<Report> {
    let source = Source::open(options)?;
    // A recording can skip to the range once its start has shown where that is.
    let mut placed = None;
    if options.from.is_some() && source.can_rewind() {
        source.read(None, &mut |first| {
            placed = start_of(first).map(|start| range(options, start, source.last()));
            ControlFlow::Break(())
        })?;
    }
    let placed = placed.transpose()?;
    let mut analysis: Option<Result<(Analyzer, Start)>> = None;
    source.read_ahead(placed.and_then(|(from, _)| from), &mut |observation| match &mut analysis {
        Some(Ok((analyzer, _))) => analyzer.observe(observation, listener),
        Some(Err(_)) => ControlFlow::Break(()),
        None => {
            analysis = start_of(observation).map(|start| {
                let (from, to) = placed.map_or_else(|| range(options, start, source.last()), Ok)?;
                Ok((Analyzer::new(start, judge::Options { interval, from, to }), start.clone()))
            });
            ControlFlow::Continue(())
        }
    })?;
    let (analyzer, start) = analysis.context("it holds no trace. Record one with --record")??;
    analyzer.findings().map(Report::of).with_context(|| {
        let began = match start.clock {
            Clock::Relative => "+0s".to_owned(),
            clock => timestamp(start.at, clock, 0).unwrap_or_else(|| time_of_day(start.at, clock, start.at)),
        };
        format!("nothing was traced in that range. The trace begins at {began}: widen --from and --to")
    })
}

fn start_of(observation: &Observation) -> Option<&Start> {
    match observation {
        Observation::Fact(fact) if let Fact::Start(start) = &**fact => Some(start),
        _ => None,
    }
}

/// A time of day is the first from an hour before the start on. In a folder of many days, it is the latest.
fn range(
    options: &options::Report,
    start: &Start,
    last: Option<Time>,
) -> Result<(Option<Time>, Option<Time>)> {
    let earliest =
        start.at.0.saturating_sub(HOUR).max(last.map_or(0, |last| last.0.saturating_sub(23 * HOUR)));
    let place =
        |moment: Option<super::moment::Moment>| moment.map(|it| it.place(start, Time(earliest))).transpose();
    match (place(options.from)?, place(options.to)?) {
        (Some(from), Some(to)) if to <= from => {
            bail!("--to is not after --from. Swap them, or give dates too")
        }
        range => Ok(range),
    }
}
