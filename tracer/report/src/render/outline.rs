//! Arranges sections for a document, which has more room than a terminal and is read days later.

use evidence::units::{duration, time_of_day, timestamp};
use evidence::{Clock, SECOND, Source, Time};

use super::section::{Block, Label, Section, labelled, table};
use super::sections::{Rows, sections, subtitle};
use super::tables::{Table, cell, size};
use crate::{Cause, Report, Spell, Verdict};

const DAY: u64 = 86_400 * SECOND;

pub(super) const DASH: &str = "In a table, a dash stands for what could not be measured.";

/// Nothing in it is escaped yet.
pub(super) struct Outline {
    pub title: String,
    pub verdict: Verdict,
    /// The verdict in a line of words.
    pub subtitle: String,
    /// What was traced, when and how.
    pub facts: Vec<String>,
    pub reasons: Vec<Block>,
    pub timeline: Option<Table>,
    pub evidence: Vec<Section>,
    pub remedy: Vec<Section>,
}

/// The causes that grow with the work that the primary sends.
const BY_WORK: [Cause; 4] = [Cause::PrefetchWaste, Cause::DiskReads, Cause::DiskWrites, Cause::Cpu];

impl Outline {
    pub(super) fn new(
        title: String,
        (verdict, subtitle): (Verdict, String),
        facts: Vec<String>,
        sections: Vec<Section>,
    ) -> Self {
        use Label::{
            Action, Clusters, Evidence, Fix, Incidents, Lead, Nodes, Prefetch, Prevent, Primary, Progress,
            Undo, Unseen, Warning, WhatIf, Why,
        };
        let (mut reasons, mut evidence, mut remedy) = (Vec::new(), Vec::new(), Vec::new());
        for section in sections {
            match section.label {
                Lead | Evidence | Incidents | Nodes | Unseen | Progress | Why | Clusters | Warning => {
                    reasons.extend(section.blocks);
                }
                Action | Fix | Prevent | Prefetch | Undo | Primary | WhatIf => remedy.push(section),
                _ => evidence.push(section),
            }
        }
        remedy.sort_by_key(|section| matches!(section.label, Primary | WhatIf));
        Self { title, verdict, subtitle, facts, reasons, timeline: None, evidence, remedy }
    }

    pub(super) fn of(report: &Report, relations: usize) -> Self {
        let mut title = report.headline.clone();
        // The name of a setting keeps its case.
        if !title.split(' ').next().is_some_and(|word| word.contains('_')) {
            title.get_mut(..1).map(str::make_ascii_uppercase);
        }
        let mut all = labelled([(Label::Spells, table(spells(report)))]);
        all.extend(sections(report, Rows { relations, others: 10, notes: 0, brief: false }));
        let mut outline = Self::new(title, (report.figures.verdict, subtitle(report)), facts(report), all);
        // The job at fault is part of what happened.
        if BY_WORK.contains(&report.diagnosis.cause)
            && let Some(job) = outline.evidence.iter_mut().find(|section| section.label == Label::Job)
        {
            outline.reasons.extend(job.blocks.drain(..report.jobs.len().min(1)));
        }
        Self { timeline: timeline(report), ..outline }
    }
}

/// A time of day, with its date if the trace has more than one.
pub(super) fn moment(at: Time, report: &Report) -> String {
    let (from, to) = (report.figures.from, report.figures.to);
    let time = time_of_day(at, report.clock, from);
    match date(at, report).filter(|_| from.0 / DAY != to.0 / DAY) {
        Some(date) => format!("{date} {time}"),
        None => time,
    }
}

fn date(at: Time, report: &Report) -> Option<String> {
    Some(timestamp(at, report.clock, 0)?.split_once('T')?.0.to_owned())
}

fn facts(report: &Report) -> Vec<String> {
    let (server, from, to) = (&report.server, report.figures.from, report.figures.to);
    let (began, ended) = (time_of_day(from, report.clock, from), moment(to, report));
    let when = match report.clock {
        Clock::Utc => date(from, report).map(|date| format!("{date} {began} to {ended} UTC")),
        Clock::TimeOfDay => Some(format!("{began} to {ended}, by the log's clock")),
        Clock::Relative | Clock::None => None,
    };
    let source = match report.source {
        Source::Ebpf => "traced with eBPF",
        Source::Sampling => "sampled, without eBPF",
        Source::Strace => "from an strace log",
        Source::PerfTrace => "from a perf trace log",
    };
    let version = server.version.as_ref().map(|version| format!("PostgreSQL {version}"));
    let settings = report.settings.reloadable().into_iter().filter(|_| report.phases.is_empty());
    [when, version, server.cluster_name.clone(), server.data_directory.clone()]
        .into_iter()
        .chain(settings.map(|(name, value)| Some(format!("{name}={}", value?))))
        .flatten()
        .filter(|fact| !fact.is_empty())
        .chain([source.to_owned()])
        .collect()
}

/// The place on the path from the primary at which the lag lay, over time.
fn spells(report: &Report) -> Option<Table> {
    let row = |spell: &Spell| {
        vec![
            moment(spell.from, report),
            spell.stage.word().to_owned(),
            spell.cause.word().to_owned(),
            duration(spell.seconds),
            cell(spell.behind_bytes, size),
            cell(spell.backlog_bytes, size),
        ]
    };
    let header = ["From", "Stage", "Cause", "For", "Most behind", "Most to replay"];
    Table::new(&header, 3, report.spells.iter().map(row))
        .filter(|_| report.spells.iter().any(|spell| spell.cause.is_trouble()))
}

fn timeline(report: &Report) -> Option<Table> {
    let notes = report.timeline.iter().filter(|_| report.clock != Clock::None);
    let time = if report.clock == Clock::Utc { "UTC" } else { "Time" };
    Table::new(&[time, "What changed"], 2, notes.map(|note| vec![moment(note.at, report), note.text.clone()]))
}
