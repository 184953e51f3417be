//! `fadvise-trace report`: analyses recordings or a log, and writes the report.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use evidence::Incident;
use judge::cluster::Node;
use report::render::html::{self, History};
use report::render::text::{self, Style};
use report::render::{cluster, incidents, json, markdown};
use report::{Cluster, Listed, Report};

use super::analysis::{self, NothingTraced};
use super::destination;
use super::options::{self, ReportFormat};
use super::source::Source;
use crate::output;

pub(super) fn run(options: &options::Report) -> Result<ExitCode> {
    options.output.as_deref().map(destination::check).transpose()?;
    let sources = match &options.paths[..] {
        [path] => Source::of(path, &options.reading, true)?,
        paths => Source::together(paths, &options.reading)?,
    };
    let (span, colour) = (options.span, options.output.is_none() && output::colourful());
    let style = Style { colour, timeline: true, verbose: options.verbose };
    let document = match &sources[..] {
        _ if options.list => {
            let all = Listed::all(&incidents_of(&sources, options)?);
            [incidents::text, incidents::json, incidents::markdown, incidents::html][options.format as usize](
                &all,
            )
        }
        [source] => {
            let report = || analysis::findings(source, span, None, &mut ()).map(Report::of);
            match options.format {
                ReportFormat::Text => text::summary(&report()?, style),
                ReportFormat::Json => json::summary(&report()?),
                ReportFormat::Markdown => markdown::document(&report()?),
                ReportFormat::Html => {
                    let mut history = History::default();
                    let findings = analysis::findings(source, span, Some(History::INTERVAL), &mut history)?;
                    html::document(&Report::of(findings), history)
                }
            }
        }
        _ => match (joined(&sources, options)?, options.format) {
            (it, ReportFormat::Text) => cluster::text(&it, style),
            (it, ReportFormat::Json) => cluster::json(&it),
            (it, ReportFormat::Markdown) => cluster::markdown(&it),
            (it, ReportFormat::Html) => cluster::html(&it),
        },
    };
    deliver(&document, options.output.as_deref())?;
    Ok(ExitCode::SUCCESS)
}

fn incidents_of(sources: &[Source], options: &options::Report) -> Result<Vec<Incident>> {
    let each = sources.iter().map(|it| analysis::incidents(it, options.span)).collect::<Result<Vec<_>>>()?;
    Ok(judge::incidents::of_cluster(each.concat()))
}

fn joined(sources: &[Source], options: &options::Report) -> Result<Cluster> {
    let chosen = options
        .span
        .incident
        .map(|number| analysis::around(&incidents_of(sources, options)?, number))
        .transpose()?;
    let node = |source: &Source| {
        let placed = chosen.map_or_else(|| analysis::range(source, options.span), |it| Ok(Some(it)))?;
        let findings = match analysis::analyse(source, options.span, placed, None, &mut ()) {
            Err(error) if error.is::<NothingTraced>() => {
                Err("Nothing was recorded of it in that range.".to_owned())
            }
            findings => Ok(findings?),
        };
        let label = findings.as_ref().ok().and_then(|it| it.server.label.clone());
        Ok(Node { given: label.unwrap_or_else(|| source.name()), findings })
    };
    let nodes = sources.iter().map(node).collect::<Result<Vec<_>>>()?;
    ensure!(
        nodes.iter().any(|it| it.findings.is_ok()),
        "nothing was traced in that range: widen --from and --to"
    );
    Ok(Cluster::of(nodes))
}

/// Writes to the file of `-o`, which may replace only an empty file or a report, or else to standard output.
pub(crate) fn deliver(document: &str, file: Option<&Path>) -> Result<()> {
    if let Some(path) = file {
        return destination::write(path, document);
    }
    match io::stdout().write_all(document.as_bytes()) {
        Err(error) if !output::reader_left(&error) => Err(error).context("cannot write the report"),
        _ => Ok(()),
    }
}
