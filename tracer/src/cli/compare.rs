//! `fadvise-trace compare`: analyses two recordings or logs, and sets them side by side.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use report::render::text::Style;
use report::render::{comparison, html};
use report::{Comparison, Sides};

use super::analysis;
use super::destination;
use super::moment::Moment;
use super::options::{Reading, ReportFormat, Span};
use super::report::deliver;
use super::source::Source;
use crate::output;
use evidence::units::span_of_time;

#[derive(Args)]
pub(super) struct Compare {
    /// A recording, a folder of recordings or a log, or - for standard input
    before: PathBuf,
    /// Another one. Without it, both sides are parts of the first
    after: Option<PathBuf>,
    /// Only this part of the first: an incident's number, or a range such as 04:30..04:40 or -10m..
    #[arg(long = "before", value_name = "PART", value_parser = part, allow_hyphen_values = true)]
    before_part: Option<Span>,
    /// Only this part of the other, written as for --before
    #[arg(long = "after", value_name = "PART", value_parser = part, allow_hyphen_values = true, required_unless_present = "after")]
    after_part: Option<Span>,
    /// The form of the comparison
    #[arg(long, value_enum, default_value = "text")]
    format: ReportFormat,
    /// Write the comparison to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// For two logs: a `pg_wal` or an archive that holds the WAL replayed. Once for both, or once for each
    #[arg(long, value_name = "DIR")]
    wal_dir: Vec<PathBuf>,
    /// For folders with several standbys: the one with this data directory. Once for both, or once for each
    #[arg(long, value_name = "DATADIR")]
    standby: Vec<String>,
}

fn part(text: &str) -> Result<Span, String> {
    let moment = |text: &str| Some(text.trim()).filter(|it| !it.is_empty()).map(Moment::parse).transpose();
    match (text.trim().parse(), text.split_once("..")) {
        (Ok(number @ 1..), _) => Ok(Span { incident: Some(number), ..Span::default() }),
        (_, Some((from, to))) => Ok(Span { from: moment(from)?, to: moment(to)?, incident: None }),
        _ => {
            Err("give an incident's number from `report --list`, or a range such as 04:30..04:40".to_owned())
        }
    }
}

pub(super) fn run(options: &Compare) -> Result<ExitCode> {
    let Compare { before, after, before_part, after_part, format, output, wal_dir, standby } = options;
    let after = after.as_ref().unwrap_or(before);
    ensure!(
        *before != *"-" || *after != *"-",
        "standard input can be only one side. Name a file for the other"
    );
    ensure!(
        wal_dir.len().max(standby.len()) <= 2,
        "there are two sides. Give --wal-dir and --standby twice at most"
    );
    output.as_deref().map(destination::check).transpose()?;
    let side = |path: &PathBuf, part: &Option<Span>, wal_dir: Option<&PathBuf>, standby: Option<&String>| {
        let standby = standby.filter(|_| before.is_dir() == after.is_dir() || path.is_dir()).cloned();
        let reading = Reading { wal_dir: wal_dir.cloned(), standby, fds: None };
        let source = Source::of(path, &reading, false)?.remove(0);
        let report =
            report::Report::of(analysis::findings(&source, part.unwrap_or_default(), None, &mut ())?);
        let when = part.map(|it| {
            it.incident.map_or_else(
                || span_of_time(report.figures.from, report.figures.to),
                |it| format!("incident {it}"),
            )
        });
        let details = Vec::from_iter(reading.standby.into_iter().chain(when)).join(", ");
        let name = if details.is_empty() {
            path.display().to_string()
        } else {
            format!("{} ({details})", path.display())
        };
        anyhow::Ok((report, name))
    };
    let (first, before) = side(before, before_part, wal_dir.first(), standby.first())?;
    let (second, after) = side(after, after_part, wal_dir.last(), standby.last())?;
    let reports = Sides { before: first, after: second };
    let it = Comparison::of(reports, Sides { before, after });
    let document = match format {
        ReportFormat::Json => comparison::json(&it),
        ReportFormat::Markdown => comparison::markdown(&it),
        ReportFormat::Html => html::comparison(&it),
        ReportFormat::Text => {
            let colour = output.is_none() && output::colourful();
            comparison::text(&it, Style { colour, timeline: false, verbose: false })
        }
    };
    deliver(&document, output.as_deref())?;
    Ok(ExitCode::SUCCESS)
}
