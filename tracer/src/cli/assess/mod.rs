//! `fadvise-trace assess`: predicts from each cluster's WAL what prefetch costs, and writes the report.

mod feed;
mod options;
mod range;
mod standby;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use evidence::archive::{Lack, Origin, Unread};
use evidence::units;
use judge::explain::assessment::{Assumption, Outlook};
use report::render::text::Style;
use report::render::{assessment, html};
use report::{Assessment, Finding, Verdict};

use self::feed::Predicted;
use self::range::Placed;
use self::standby::Assumed;
use super::options::{FailOn, ReportFormat};
use super::report::deliver;
use crate::archive::settings::Assignment;
use crate::archive::{Bound, Cluster};
use crate::output::{self, say};

pub(super) use self::options::Assess;

pub(super) fn run(options: &Assess) -> Result<ExitCode> {
    options.output.as_deref().map(super::destination::check).transpose()?;
    let (timeline, bounds) = (Assignment::timeline(&options.set), [options.from, options.to]);
    let bounds = bounds.map(|bound| bound.map(Bound::timeless));
    let by_command = |command: &String| Cluster::by_command(command, bounds, timeline, !options.cold);
    let clusters = Cluster::in_paths(&options.paths, timeline)
        .chain(options.data_directories.iter().map(|data| Cluster::in_data_directory(data, timeline)))
        .chain(options.restore_command.iter().map(by_command))
        .chain(options.dsn.iter().map(|dsn| Cluster::on_server(dsn)));

    let (mut all, mut failures) = (Vec::new(), Vec::new());
    for cluster in clusters {
        let assessed = cluster.and_then(|mut it| assess(&mut it, options).with_context(|| it.label.clone()));
        match assessed {
            Ok(outlook) => all.push(Assessment::of(outlook)),
            Err(error) => {
                let failure = format!("{error:#}");
                say(&format!("fadvise-trace: {failure}"));
                failures.push(failure);
            }
        }
    }
    if all.is_empty() {
        ensure!(
            !failures.is_empty(),
            "those files are no WAL segments. Name the folder that has the segments"
        );
        return Ok(ExitCode::FAILURE);
    }
    all.sort_by_key(|it| Reverse(it.severity()));
    let document = match options.format {
        ReportFormat::Text => {
            let colour = options.output.is_none() && output::colourful();
            assessment::text(&all, &failures, Style { colour, timeline: false, verbose: false })
        }
        ReportFormat::Json => all.iter().map(assessment::json).collect(),
        ReportFormat::Markdown => assessment::markdown(&all, &failures),
        ReportFormat::Html => html::assessments(&all, &failures),
    };
    deliver(&document, options.output.as_deref())?;
    let fails_on =
        |verdict| options.fail_on == Some(FailOn::Harmful) && all.iter().any(|it| it.verdict() == verdict);
    Ok(match () {
        () if !failures.is_empty() => ExitCode::FAILURE,
        () if fails_on(Verdict::Harmful) => ExitCode::from(3),
        () if fails_on(Verdict::Inconclusive) => {
            say(
                "fadvise-trace: prefetch is not cleared, because some WAL was not read. The report says which",
            );
            ExitCode::FAILURE
        }
        () => ExitCode::SUCCESS,
    })
}

fn assess(cluster: &mut Cluster, options: &Assess) -> Result<Outlook> {
    cluster.settings.assign(&options.set);
    let Assumed { standby, off, mut assumptions } = standby::assume(cluster, options);
    let Placed { range, mut notes, mut unread } = range::place(cluster, [options.from, options.to])?;
    let warm = options.from.is_some() && !options.cold;
    let Predicted { prediction, gaps, gap_bytes, cold_spot } = feed::predict(cluster, standby, range, warm)?;
    if prediction.wal.records == 0 {
        let Some(gap) = gaps.first() else { return range::outside(cluster) };
        bail!("no record could be read. {}", gap.reason());
    }

    unread.retain(|it| warm || it.lack != Lack::WarmUp);
    unread.extend(cold_spot.map(|gap| Unread {
        lack: Lack::WarmUp,
        reason: format!(
            "WAL before --from is lacking, so what the caches hold is not known. {}. To assume empty caches, give \
             --cold.",
            gap.reason()
        ),
        range: Some(gap.range),
    }));
    let are_caches_unknown = unread.iter().any(|it| it.lack == Lack::WarmUp);
    assumptions.push(match prediction.wal.warm_up_bytes {
        _ if are_caches_unknown => Assumption::new("caches", "not known", &Origin::Default)
            .by(Some("WAL before the range is lacking")),
        0 if options.cold => Assumption::new("caches", "empty", &Origin::Flag("--cold")),
        0 => Assumption::new("caches", "empty", &Origin::Default).by(Some("no WAL before the range")),
        bytes => Assumption::new("caches", "warm", &Origin::Default)
            .by(Some(&format!("by the {} of WAL before", units::bytes(bytes as f64)))),
    });
    assumptions
        .push(Assumption::new("standby", "has a backlog", &Origin::Default).by(Some("and runs no queries")));
    let relations = prediction.relations.iter().map(|it| it.relation);
    let relations =
        BTreeSet::from_iter(relations.chain(prediction.jobs.iter().flat_map(judge::jobs::Job::relations)));
    let (names, no_names) = cluster.names(&Vec::from_iter(relations));
    notes.append(&mut cluster.notes);
    let with_prefetch = match prediction.finding.verdict() {
        Verdict::Off => prediction.finding,
        // Other contents of the caches can make harm appear, as well as hide it.
        Verdict::Harmful if !are_caches_unknown => prediction.finding,
        _ if gap_bytes > 0 || !unread.is_empty() => Finding::MostlyUnknown,
        _ => prediction.finding,
    };
    if !options.cold && prediction.wal.warm_up_bytes == 0 && with_prefetch.verdict() == Verdict::Harmful {
        notes.push(
            "The caches start empty, so a block that the standby would have had counts as a read. To warm them on \
             the first part of the WAL, give a later --from."
                .to_owned(),
        );
    }
    Ok(Outlook {
        label: cluster.label.clone(),
        source: cluster.kind,
        server: cluster.server.clone(),
        timeline: cluster.timeline,
        standby,
        off,
        with_prefetch,
        prediction,
        assumptions,
        gaps,
        gap_bytes,
        unread,
        names: names.into_iter().map(|name| (name.relation, name)).collect(),
        no_names,
        unread_settings: std::mem::take(&mut cluster.settings.troubles),
        remarks: notes,
    })
}
