//! `fadvise-trace compare`: analyses two recordings or logs, and sets them side by side.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use report::render::text::Style;
use report::render::{comparison, html};
use report::{Comparison, Sides};

use super::destination;
use super::options::{Report, ReportFormat};
use super::report::{analyse, deliver};
use crate::output;

#[derive(Args)]
pub(super) struct Compare {
    /// A recording, a folder of recordings or a log, or - for standard input
    before: PathBuf,
    /// Another one
    after: PathBuf,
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

pub(super) fn run(options: &Compare) -> Result<ExitCode> {
    let Compare { before, after, format, output, wal_dir, standby } = options;
    ensure!(
        *before != *"-" || *after != *"-",
        "standard input can be only one side. Name a file for the other"
    );
    ensure!(
        wal_dir.len().max(standby.len()) <= 2,
        "there are two sides. Give --wal-dir and --standby twice at most"
    );
    let side = |path: &PathBuf, wal_dir: Option<&PathBuf>, standby: Option<&String>| Report {
        path: path.clone(),
        wal_dir: wal_dir.cloned(),
        standby: standby.filter(|_| before.is_dir() == after.is_dir() || path.is_dir()).cloned(),
        ..Report::default()
    };
    let (before, after) =
        (side(before, wal_dir.first(), standby.first()), side(after, wal_dir.last(), standby.last()));
    output.as_deref().map(destination::check).transpose()?;
    let reports = Sides { before: analyse(&before, None, &mut ())?, after: analyse(&after, None, &mut ())? };
    let [before, after] = [before, after].map(|side| match side.standby {
        Some(standby) => format!("{} ({standby})", side.path.display()),
        None => side.path.display().to_string(),
    });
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
