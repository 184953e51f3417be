//! Places the span that the user asks for in a source, and analyses it.

use std::ops::ControlFlow;

use anyhow::{Context, Result, bail};
use evidence::units::{counted, time_of_day, timestamp};
use evidence::{Clock, Fact, Incident, Observation, SECOND, Start, Time};
use judge::findings::Findings;
use judge::{Analyzer, Listener, incidents};

use super::moment::Moment;
use super::options::Span;
use super::source::Source;

pub(super) type Range = (Option<Time>, Option<Time>);

fn start_of(observation: &Observation) -> Option<&Start> {
    match observation {
        Observation::Fact(fact) if let Fact::Start(start) = &**fact => Some(start),
        _ => None,
    }
}

fn place(span: Span, start: &Start, last: Option<Time>) -> Result<Range> {
    let place = |moment: Option<Moment>| moment.map(|it| it.place(start.clock, start.at, last)).transpose();
    match (place(span.from)?, place(span.to)?) {
        (Some(from), Some(to)) if to <= from => {
            bail!("--to is not after --from. Swap them, or give dates too")
        }
        range => Ok(range),
    }
}

/// Places `--from` and `--to` beforehand, so that a recording can skip to them. `None` for a pipe.
pub(super) fn range(source: &Source, span: Span) -> Result<Option<Range>> {
    if span.from.or(span.to).is_none() {
        return Ok(Some((None, None)));
    }
    if !source.can_rewind() {
        return Ok(None);
    }
    let (mut first, mut last) = (None, source.last());
    if last.is_none() && [span.from, span.to].iter().any(|it| matches!(it, Some(Moment::Back(_)))) {
        let whole = || analyse(source, Span::default(), None, None, &mut ()).map(|it| it.summary.figures.to);
        last = Some(source.series()?.map_or_else(whole, |it| Ok(it.last))?);
    }
    source.read(None, &mut |observation| {
        first = start_of(observation).cloned();
        ControlFlow::Break(())
    })?;
    first.map(|start| place(span, &start, last)).transpose()
}

/// Those that reach into the span.
pub(super) fn incidents(source: &Source, span: Span) -> Result<Vec<Incident>> {
    let Some((series, (from, to))) = source.series()?.zip(range(source, span)?) else {
        return Ok(analyse(source, span, None, None, &mut ())?.incidents);
    };
    let mut all = crate::playback::incidents(&series)?;
    all.retain(|it| Some(it.to) > from && to.is_none_or(|to| it.from < to));
    Ok(all)
}

/// The range of the incident with this number, and of the health on either side of it.
pub(super) fn around(all: &[Incident], number: u32) -> Result<Range> {
    let it = all.get(number as usize - 1).with_context(|| {
        format!(
            "there is no incident {number}: it holds {}. See them with --list",
            counted(all.len() as u64, "incident")
        )
    })?;
    let margin = incidents::CALM - SECOND / 2;
    Ok((Some(Time(it.from.0.saturating_sub(margin))), Some(it.to.plus(margin))))
}

/// The findings on a span, which may be an incident.
pub(super) fn findings(
    source: &Source,
    span: Span,
    interval: Option<u64>,
    listener: &mut impl Listener,
) -> Result<Findings> {
    let placed = match span.incident {
        Some(_) if !source.can_rewind() => bail!("--incident reads its input twice. Name a file"),
        Some(number) => Some(around(&incidents(source, span)?, number)?),
        None => range(source, span)?,
    };
    analyse(source, span, placed, interval, listener)
}

/// Unless the span is `placed` already, the trace's start places it. `listener` gets an `interval` of so many nanoseconds.
pub(super) fn analyse(
    source: &Source,
    span: Span,
    placed: Option<Range>,
    interval: Option<u64>,
    listener: &mut impl Listener,
) -> Result<Findings> {
    let mut analysis: Option<Result<(Analyzer, Start)>> = None;
    source.read_ahead(placed.and_then(|(from, _)| from), &mut |observation| match &mut analysis {
        Some(Ok((analyzer, _))) => analyzer.observe(observation, listener),
        Some(Err(_)) => ControlFlow::Break(()),
        None => {
            analysis = start_of(observation).map(|start| {
                let (from, to) = placed.map_or_else(|| place(span, start, source.last()), Ok)?;
                Ok((Analyzer::new(start, judge::Options { interval, from, to }), start.clone()))
            });
            ControlFlow::Continue(())
        }
    })?;
    let (analyzer, start) = analysis.context("it holds no trace. Record one with --record")??;
    analyzer.findings().ok_or_else(|| {
        let began = match start.clock {
            Clock::Relative => "+0s".to_owned(),
            clock => timestamp(start.at, clock, 0).unwrap_or_else(|| time_of_day(start.at, clock, start.at)),
        };
        NothingTraced(began).into()
    })
}

/// With when the trace begins.
#[derive(Debug)]
pub(super) struct NothingTraced(String);

impl std::error::Error for NothingTraced {}

impl std::fmt::Display for NothingTraced {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "nothing was traced in that range. The trace begins at {}: widen --from and --to", self.0)
    }
}
