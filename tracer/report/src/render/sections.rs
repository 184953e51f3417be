//! The summary as labelled sections of plain text, which each format for people lays out in its own way.

use evidence::units::{amount, count, counted, duration, percent, time_of_day};
use evidence::{Clock, EndReason, Evidence};
use judge::explain;
use judge::findings::Stage;

use super::primary;
use super::section::{Label, Section, advised, joined, labelled, table, texts};
use super::tables::{self, cell, size};
use crate::{Cause, Class, Device, Kind, Lack, Limit, Place, Report, Topic, Verdict};

const BY_DISK: [Cause; 4] = [Cause::PrefetchWaste, Cause::DiskReads, Cause::DiskWrites, Cause::MemoryLimit];

/// How many rows each table, and the timeline, may have.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub relations: usize,
    pub others: usize,
    pub notes: usize,
    /// Whether there is room only for the gist.
    pub brief: bool,
}

/// What follows the headline: `prefetch harmful; limited by disk; 6 s, no events lost`.
pub(super) fn subtitle(report: &Report) -> String {
    let figures = &report.figures;
    if report.incidents.len() > 1 {
        return format!("several incidents; {}", figures.seconds.map_or(String::new(), duration));
    }
    if report.is_of_primary() {
        return format!("a primary; {}", figures.seconds.map_or(String::new(), duration));
    }
    let lost = match figures.lost_events {
        0 if !figures.calls.seen => "no probes".to_owned(),
        0 if let Some(probes) = figures.probes.filter(|it| it.seconds_off > 0.0) => {
            format!("probes on for {} of it", percent(probes.share))
        }
        0 => "no events lost".to_owned(),
        lost => format!("{} lost", counted(lost, "event")),
    };
    let span = figures.seconds.map_or(String::new(), |seconds| duration(seconds) + ", ");
    let exited = if report.end_reason == EndReason::TargetExit { "; the startup process exited" } else { "" };
    let limit = match figures.limited_by {
        Limit::Unknown => "what limits replay is unknown".to_owned(),
        Limit::Nothing => "replay waits for WAL".to_owned(),
        limit => format!("limited by {}", limit.word()),
    };
    let mild = if report.hurts_now == Some(false) { ", but not hurting now" } else { "" };
    let verdict = explain::unprobed::verdict(figures).replacen(" by", ", by", 1);
    format!("prefetch {verdict}{mild}; {limit}; {span}{lost}{exited}")
}

/// The sections that have something to say, from the finding to the remedy.
pub(super) fn sections(report: &Report, rows: Rows) -> Vec<Section> {
    let advice = |topic: Topic| {
        let on_topic = report.advice.iter().filter(|advice| advice.topic == topic);
        // What follows the first fix is another way to the same end.
        let on_topic = on_topic.take(if rows.brief && topic == Topic::Fix { 1 } else { usize::MAX });
        on_topic.flat_map(advised).collect::<Vec<_>>()
    };
    let more = report.relations.len().saturating_sub(rows.relations) as u64;
    let at_least = if report.other_relations.is_some() { "over " } else { "" };
    let more = (more > 0).then(|| format!("And {at_least}{}.", counted(more, "more relation")));
    let is_prefetch = matches!(report.diagnosis.cause, Cause::PrefetchWaste | Cause::DoubleFetch);
    let (remedy, prefetch) = match is_prefetch || !report.diagnosis.lagging {
        true => ((Label::Fix, advice(Topic::Fix)), (Label::Action, advice(Topic::Limit))),
        false => ((Label::Fix, advice(Topic::Limit)), (Label::Prefetch, advice(Topic::Fix))),
    };
    let is_waste = report.diagnosis.cause == Cause::PrefetchWaste;
    let is_news =
        report.diagnosis.cause == Cause::NoWrites || report.figures.lag.clock_ahead_seconds.is_some();
    let has_evidence = report.diagnosis.lagging && !(is_waste && rows.brief) || is_news;
    let outflow = report
        .figures
        .primary
        .iter()
        .flat_map(|it| primary::sections(it, if rows.brief { 4 } else { usize::MAX - 1 }));
    let has_ended = report.diagnosis.exit.is_some() || report.diagnosis.queue == Some(Place::Exit);
    let why = Some(report.reasons.join(" "));
    // A quotation ends its paragraph.
    let evidence = report.diagnosis.evidence.split_inclusive(|sentence| sentence.ends_with('"'));
    let has_evidence = has_evidence || report.is_of_primary() && report.diagnosis.cause != Cause::None;
    let (lead, evidence) =
        (texts(report.situation.clone()), texts(evidence.filter(|_| has_evidence).map(|it| it.join(" "))));
    let last =
        [(Label::Timeline, texts(timeline(report, rows.notes))), (Label::Missing, texts(missing(report)))];
    // All else sums up the whole span, and would blend them.
    if report.incidents.len() > 1 {
        let now = [(Label::Lead, lead), (Label::Evidence, evidence), remedy];
        let list = super::incidents::section(&report.incidents, if rows.brief { 12 } else { 1000 });
        let goes_on = report.diagnosis.lagging && report.diagnosis.ongoing;
        return labelled(now.into_iter().filter(|_| goes_on).chain([(Label::Incidents, list)]).chain(last));
    }
    if report.is_of_primary() {
        let first = [
            (Label::Lead, lead),
            (Label::Evidence, evidence),
            (Label::Fix, advice(Topic::Limit)),
            (Label::Prevent, advice(Topic::Prevent)),
        ];
        return labelled(first.into_iter().chain(outflow).chain(last));
    }
    let [timeline, missing] = last;
    // A standby's own slots matter only if they are in trouble.
    let outflow = outflow.filter(|_| !rows.brief || report.diagnosis.queue == Some(Place::Retained));
    let sections = [
        (Label::Lead, lead),
        (Label::Why, texts(why.clone().filter(|_| is_waste))),
        (Label::Evidence, evidence),
        (Label::Why, texts(why.clone().filter(|_| !is_waste && !report.diagnosis.lagging))),
        (Label::Progress, texts(report.figures.progress.as_ref().map(explain::progress))),
        remedy,
        (Label::Prevent, advice(Topic::Prevent)),
        prefetch,
        (Label::Undo, advice(Topic::Undo)),
        (Label::Lag, texts((!has_ended && report.diagnosis.stage != Stage::Finish).then(|| lag(report)))),
        (Label::Primary, advice(Topic::Primary)),
        (Label::Job, super::jobs::job(report, !rows.brief)),
        (Label::Enough, super::jobs::enough(report, !rows.brief)),
        (Label::Change, table(tables::phases(report, 3))),
        (Label::Verdict, texts(why.filter(|_| !is_waste && report.diagnosis.lagging))),
        timeline,
        (Label::Calls, texts(calls(report))),
        (Label::Pattern, texts(pattern(report))),
        (Label::Where, joined(table(tables::relations(report, rows.relations)), texts(more))),
        (Label::Records, table(tables::record_types(report, rows.others))),
        (Label::Time, joined(texts(time(report, rows.others)), table(tables::syscalls(report, rows.others)))),
        (Label::Latency, joined(table(tables::latencies(report)), texts(commits(report)))),
        (Label::Disk, texts(report.devices.iter().map(|device| disk(device, report)))),
        missing,
        (Label::Names, advice(Topic::Names)),
    ];
    let of_prefetch = [Label::Calls, Label::Pattern, Label::Where, Label::Enough, Label::Disk];
    let matters =
        |(label, _): &(Label, _)| !rows.brief || !of_prefetch.contains(label) || reads_matter(report);
    labelled(sections.into_iter().filter(matters).chain(outflow))
}

/// Whether replay's calls and its disk bear on what the report says.
fn reads_matter(report: &Report) -> bool {
    let figures = &report.figures;
    let is_judged = matches!(figures.verdict, Verdict::Harmful | Verdict::Helpful | Verdict::Neutral);
    let is_the_story = is_judged && !report.diagnosis.lagging || !report.source.sight().state;
    is_the_story
        || figures.verdict == Verdict::Harmful
        || figures.limited_by == Limit::Disk
        || BY_DISK.contains(&report.diagnosis.cause)
}

fn timeline(report: &Report, most: usize) -> Vec<String> {
    let notes = report.timeline.iter().take(if report.clock == Clock::None { 0 } else { most });
    let mut lines: Vec<_> = notes
        .map(|note| format!("{} {}", time_of_day(note.at, report.clock, report.figures.from), note.text))
        .collect();
    if (1..report.timeline.len()).contains(&lines.len()) {
        lines.push(format!("And {}.", counted((report.timeline.len() - lines.len()) as u64, "later note")));
    }
    lines
}

fn calls(report: &Report) -> Option<String> {
    let (calls, reads) = (report.figures.calls.fadvise, report.figures.calls.pread);
    if calls.total + reads.relation + reads.wal + reads.other == 0 {
        return None;
    }
    let list = |classes: &[(Class, &str)]| -> Vec<String> {
        let present = classes.iter().filter(|(class, _)| calls.class(*class) > 0);
        present.map(|(class, name)| format!("{} {name}", count(calls.class(*class)))).collect()
    };
    let redundant = list(&[
        (Class::FpiCovered, "FPI-covered, meaning that the WAL held a full-page image of the block"),
        (Class::InitCovered, "for blocks that replay initialised"),
        (Class::Repeat, "repeated"),
        (Class::Unused, "unused"),
    ]);
    let mut parts = vec![format!("{} used", count(calls.used))];
    if !redundant.is_empty() {
        parts.insert(0, format!("{} redundant ({})", count(calls.redundant()), redundant.join("; ")));
    }
    parts.extend(list(&[
        (Class::Failed, "failed"),
        (Class::Pending, "undecided"),
        (Class::Unknown, "unknown"),
    ]));
    let unread = match report.unknown_but_redundant {
        0 => String::new(),
        unread => format!(" (no read followed {} of those)", count(unread)),
    };
    let classes = if calls.total > 0 { format!(": {}{unread}", parts.join(", ")) } else { String::new() };
    let (relation, [wal, other]) = (counted(reads.relation, "block"), [reads.wal, reads.other].map(count));
    Some(format!(
        "Prefetch made {}{classes}. Replay itself read {relation} of relations, {wal} of WAL, and {other} of other files.",
        counted(calls.total, "fadvise call")
    ))
}

fn pattern(report: &Report) -> Option<String> {
    let (conversion, figures) = (report.figures.conversion, &report.figures);
    if let Some(share) = conversion.sequential_share_of_calls {
        return Some(format!("{} of the prefetched blocks were sequential.", percent(share)));
    }
    let fetched = figures.calls.fadvise.total > 0 && figures.disk.relations.relation_reads > Some(0);
    let share = conversion.sequential_share.filter(|_| fetched)?;
    let ratio = conversion.ratio.map_or(String::new(), |ratio| {
        format!(
            " The conversion ratio is {}: that many small reads took the place of each large one.",
            amount(ratio)
        )
    });
    Some(format!(
        "{} of the prefetched blocks were sequential, and were read one at a time.{ratio}",
        percent(share)
    ))
}

fn time(report: &Report, most_waits: usize) -> Vec<String> {
    let (Some(time), Some(whole)) = (report.figures.time, report.figures.seconds.filter(|&it| it > 0.0))
    else {
        return Vec::new();
    };
    let shares = |parts: &mut dyn Iterator<Item = (&str, f64)>| {
        let shown = parts.filter(|(_, seconds)| *seconds >= whole / 200.0);
        let shown: Vec<_> =
            shown.map(|(name, seconds)| format!("{name} {}", percent(seconds / whole))).collect();
        (!shown.is_empty()).then(|| shown.join(", "))
    };
    let mut lines =
        Vec::from_iter(report.blocked.as_ref().map(|it| format!("At the end, {}.", it.sentence())));
    if let Some(causes) = time.by_cause {
        let mut causes = causes.named();
        causes.sort_by(|one, other| other.1.total_cmp(&one.1));
        lines.extend(shares(&mut causes.into_iter()).map(|causes| format!("By cause: {causes}.")));
    }
    if let Some((user, kernel)) = time.user_seconds.zip(time.kernel_seconds) {
        let [user, kernel] = [user, kernel].map(|seconds| percent((seconds / whole).min(1.0)));
        let waiting = cell(time.cpu_wait_seconds, |seconds| percent((seconds / whole).min(1.0)));
        lines.push(format!("CPU: user {user}, kernel {kernel}, waiting for one {waiting}."));
    }
    let mut waits =
        report.wait_events.iter().flatten().take(most_waits).map(|wait| (&*wait.name, wait.seconds));
    lines.extend(shares(&mut waits).map(|waits| format!("Wait events: {waits}.")));
    if let Some(share) = time.redundant_prefetch_share.filter(|&share| share > 0.0) {
        let spent = cell(time.redundant_prefetch_seconds, duration);
        lines.push(format!("Redundant prefetch calls: {spent}, {} of replay's busy time.", percent(share)));
    }
    lines
}

fn commits(report: &Report) -> Option<String> {
    let median = |kind| report.latency[&kind].as_ref().map(|latency| latency.p50_seconds);
    let write = median(Kind::WalreceiverWrite)?;
    let flushed = median(Kind::WalreceiverFlush)
        .map(|flush| format!(", and {} to an on commit", duration(write + flush)));
    let flushed = flushed.unwrap_or_default();
    Some(format!("This standby's disk adds about {} to a remote_write commit{flushed}.", duration(write)))
}

/// A device, its readahead and its limits.
pub(super) fn device(device: &Device) -> String {
    let name = match (&device.name, &device.filesystem) {
        (Some(name), Some(filesystem)) => format!("{name} ({filesystem})"),
        (name, filesystem) => {
            name.as_ref().or(filesystem.as_ref()).map_or("unknown".to_owned(), String::clone)
        }
    };
    let readahead = device.readahead_bytes.map(|bytes| format!("readahead {}", size(bytes.into())));
    let iops = device.read_iops_limit.map(|limit| format!("cgroup limit {} reads/s", count(limit)));
    let bytes = device.read_bytes_limit.map(|limit| format!("cgroup limit {}/s", size(limit)));
    [Some(name), readahead, iops, bytes].into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn disk(it: &Device, report: &Report) -> String {
    let mut text = device(it);
    text.extend(
        it.submitted_reads_per_second
            .map(|rate| format!(". Replay asked for {} reads/s on average", amount(rate))),
    );
    // The device merges reads after a limit has counted them, so its own rate says nothing of that limit.
    if let Some(rate) = it.reads_per_second.filter(|_| it.read_iops_limit.is_none()) {
        let mean = it.mean_read_bytes.map_or(String::new(), |mean| format!(" of {}", size(mean)));
        text += &format!(". The device served {} reads/s{mean} to all processes", amount(rate));
    }
    text.push('.');
    match it.seconds_at_limit {
        Some(0.0) if report.figures.limited_by == Limit::Disk => {
            text += " The server did not reach its limit.";
        }
        Some(0.0) | None => {}
        Some(seconds) => {
            let estimate = if report.figures.calls.seen { "" } else { " (estimate)" };
            text += &format!(" The server was at the limit for {}{estimate}.", duration(seconds));
        }
    }
    if let Some(seconds @ 1.0..) = it.queued_seconds {
        text += &format!(" About {} of reads are still queued (estimate).", duration(seconds));
    }
    if let Some(rate) = it.plateau_reads_per_second {
        let or = if report.figures.calls.fadvise.total == 0 { ", or only a steady latency" } else { "" };
        text += &format!(
            " The device held at {} reads/s while replay waited, which suggests a cap on the volume{or}.",
            amount(rate)
        );
    }
    text
}

/// What a piece of evidence is called.
pub(super) fn evidence(evidence: Evidence) -> &'static str {
    match evidence {
        Evidence::Wal => "WAL",
        Evidence::Descriptors => "File names",
        Evidence::DiskReads => "Disk reads",
        Evidence::Device => "Device",
        Evidence::Settings => "Settings",
        Evidence::WaitEvents => "Wait events",
        Evidence::Cpu => "CPU time",
        Evidence::ReplayPosition => "Replay position",
        Evidence::Names => "Names",
        Evidence::Input => "Input",
    }
}

fn missing(report: &Report) -> Vec<String> {
    let lacks = report.missing.iter().filter_map(|missing| match missing.what {
        Lack::Evidence(what) => Some(format!("{}: {}", evidence(what), missing.reason)),
        Lack::Calls | Lack::Primary => Some(missing.reason.clone()),
        _ => None,
    });
    lacks.collect()
}

fn lag(report: &Report) -> String {
    let why = report.missing.iter().find(|it| matches!(it.what, Lack::Backlog | Lack::DrainSeconds));
    explain::lag(&report.figures, why.map_or("", |missing| &missing.reason))
}
