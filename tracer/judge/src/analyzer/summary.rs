//! Puts the findings of a whole trace together.

use std::cmp::Reverse;

use evidence::units::{per_second, seconds, share};
use evidence::{EndReason, SECOND};
use pg::wal;

use super::figures::{block_figures, figures, if_waits_known, prediction};
use super::state::State;
use crate::diagnosis::History;
use crate::findings::Forecast;
use crate::findings::{
    self, Class, Ending, Event, Finding, Findings, Grounds, Happening, Limit, RecordType, RelationFigures,
    Server, ServerRole, Summary, Trend, Verdict,
};
use crate::prefetch::verdict::{self, converted};
use crate::spans::{Phase, RECENT, Span};
use crate::totals::{Counts, Totals};

/// Bounds the size of a report. The rest are summed up.
const LISTED_RELATIONS: usize = 1000;
/// Harm for this long in all makes a phase harmful, however much good prefetch did in the rest of it.
const LASTING_HARM: u64 = 5 * SECOND;
/// A shorter trace shows neither that prefetch is idle, nor that replay keeps up or works flat out.
const SHORTEST: u64 = SECOND / 2;

pub(super) fn findings(
    state: &State,
    history: &History,
    mut events: Vec<Event>,
    incidents: Vec<evidence::Incident>,
) -> Option<Findings> {
    let (whole, options, start) = (&state.spans.whole, state.range.options, &state.known.start);
    let ranged = options.from.is_some() || options.to.is_some();
    if !state.range.counting || ranged && whole.totals.nanos == 0 && whole.totals.syscalls == 0 {
        return None;
    }
    // A name may have come since.
    for event in &mut events {
        if let Happening::Harmful { relation, name: name @ None, .. } = &mut event.what {
            *name = state.known.names.get(relation).cloned();
        }
    }
    let too_short = state.known.sight().ticks && whole.totals.nanos < SHORTEST;
    let if_certain = |limit| if too_short && !Limit::HOLDS.contains(&limit) { Limit::Unknown } else { limit };
    let (finding, evidence) = match finding(state) {
        (finding, totals)
            if too_short
                && totals.prefetches() < verdict::SOME_READS
                && !matches!(finding.verdict(), Verdict::Harmful | Verdict::Off) =>
        {
            (Finding::TooShort, totals)
        }
        judged => judged,
    };
    let (forecast, blocks, server) = (state.forecast(), &whole.totals.blocks, &start.server);
    let classed = [Class::FpiCovered, Class::InitCovered, Class::Repeat, Class::Unused];
    let (relations, other_relations) = relations(state);
    let cap = state.devices.report().iter().filter_map(findings::Device::iops_cap).min();
    let (jobs, iops) = state.blame.costs.report(&state.known, blocks, state.disk_visible(blocks), cap);
    // Windows see only a part of the reads for the primary's time.
    let iops = if state.is_estimate(&whole.totals) {
        findings::Iops { limit: iops.limit, ..Default::default() }
    } else {
        iops
    };
    let signs = state.signs();
    let diagnosis = history.summary(&signs);
    let mut summary = Summary {
        clock: start.clock,
        impact: history.impact(&diagnosis, &forecast, whole.from, start.clock),
        source: start.source,
        end_reason: state.range.end.unwrap_or(EndReason::EndOfInput),
        figures: figures(state, whole, finding.verdict(), &forecast),
        hurts_now: state.hurts_now().filter(|_| finding.verdict() == Verdict::Harmful && !too_short),
        unknown_but_redundant: blocks
            .redundant
            .saturating_sub(classed.map(|it| blocks.class(it)).iter().sum()),
        server: describe(server, &signs),
        settings: state.known.settings,
        devices: state.devices.report(),
        blocked: state.blocked(),
        syscalls: state.stopwatch.syscalls(start.timed),
        wait_events: if_waits_known(state, state.stopwatch.waits()),
        latency: state.latencies.report(),
        phases: phases(state, &forecast),
        spells: history.spells(start.clock),
        jobs,
        iops,
        workload: state.blame.costs.workload(),
        replayed_bytes: whole.totals.replayed_bytes,
        probed_bytes: whole.totals.probed_bytes,
        record_types: record_types(state),
        relations,
        other_relations: other_relations.map(|counts| block_figures(state, &counts)),
    };
    summary.figures.limited_by = if_certain(summary.figures.limited_by);
    let lately = Span { totals: state.spans.recent(RECENT), ..*whole };
    let now = summary.phases.last().map_or(&summary.figures, |phase| &phase.figures).verdict;
    let ending = Ending {
        limit: state.limit_now().map(if_certain),
        signs,
        too_short,
        verdict: now,
        suspect: now == Verdict::Inconclusive && verdict::is_suspect(&state.spans.phase.span.totals.blocks),
        earlier_reads: state.spans.recent(SECOND).earlier_reads_nanos > 0,
        lately: figures(state, &lately, state.judge_lately().verdict(), &forecast),
        disk_capped: state.devices.capped(),
        queued: state.queued(),
        cleared_in_seconds: cleared_in(state, &forecast).map(seconds),
    };
    let (grounds, lacks) = (grounds(state, evidence), state.known.lacks.clone());
    Some(Findings {
        summary,
        diagnosis,
        finding,
        grounds,
        ending,
        events,
        incidents,
        lacks,
        server: server.clone(),
        timed: start.timed,
    })
}

fn describe(server: &evidence::Server, signs: &findings::Signs) -> Server {
    Server {
        role: match server {
            evidence::Server { primary: true, .. } => ServerRole::Primary,
            evidence::Server { crash_recovery: true, .. } => ServerRole::Recovering,
            _ => ServerRole::Standby,
        },
        system_identifier: server.system_identifier.map(|it| it.to_string()),
        version: server.version.clone().or(server.major.map(|major| major.to_string())),
        pid: server.pid,
        data_directory: server.data_directory.clone(),
        cluster_name: server.cluster_name.clone(),
        crash_recovery: server.crash_recovery,
        manager: server.manager.clone(),
        upstream: signs
            .setup
            .conninfo
            .as_ref()
            .filter(|_| !server.primary)
            .and_then(evidence::Conninfo::address),
        timeline: signs.replay.timeline,
    }
}

/// The finding for the whole trace, and the totals that it rests on. A fix does not undo the harm before it.
fn finding(state: &State) -> (Finding, &Totals) {
    let phases = || state.spans.past.iter().map(|past| &past.phase).chain([&state.spans.phase]);
    let judged = phases().map(|phase| judge_phase(state, phase));
    if let Some(harm) = judged.rev().find(|(finding, _)| finding.verdict() == Verdict::Harmful) {
        return harm;
    }
    let prefetching = phases().rfind(|phase| phase.span.totals.prefetches() > 0);
    let totals = &state.spans.whole.totals;
    (state.judge(totals, prefetching.map_or(state.known.settings, |phase| phase.settings)), totals)
}

fn judge_phase<'a>(state: &State, phase: &'a Phase) -> (Finding, &'a Totals) {
    let [whole, spells] = [&phase.span.totals, &phase.harm].map(|it| (state.judge(it, phase.settings), it));
    let harmful = |(finding, _): (Finding, _)| finding.verdict() == Verdict::Harmful;
    if !harmful(whole) && harmful(spells) && phase.harm.nanos >= LASTING_HARM { spells } else { whole }
}

fn grounds(state: &State, totals: &Totals) -> Grounds {
    let counts = &totals.blocks;
    Grounds {
        part_seconds: (totals.prefetches() < state.spans.whole.totals.prefetches())
            .then(|| seconds(totals.nanos)),
        blocks: block_figures(state, counts),
        prediction: prediction(state, totals),
        limit: state.limit(totals),
        mostly_unknown: verdict::mostly_unknown(counts),
        redundant: counts.redundant,
        redundant_seconds: seconds(counts.redundant_nanos),
        redundant_share: share(counts.redundant_nanos, totals.budget.busy()).unwrap_or(0.0),
        used_reads: counts.used_reads,
        converted_reads: converted(counts),
        read_rate: per_second(counts.disk_reads, totals.prefetching_nanos.max(totals.behind_nanos))
            .unwrap_or(0.0),
    }
}

fn cleared_in(state: &State, forecast: &Forecast) -> Option<u64> {
    let was_behind = state.spans.past.last()?.forecast.trend? != Trend::CaughtUp;
    let totals = &state.spans.phase.span.totals;
    let nanos = totals.behind_nanos.saturating_sub(totals.behind[Limit::Nothing]);
    (was_behind && forecast.trend == Some(Trend::CaughtUp))
        .then(|| if nanos > 0 { nanos } else { totals.budget.busy() })
}

fn phases(state: &State, forecast: &Forecast) -> Vec<findings::Phase> {
    let past = state.spans.past.iter().map(|past| (&past.phase, &past.forecast));
    let current = (!state.spans.past.is_empty()).then_some((&state.spans.phase, forecast));
    let report = |(phase, forecast): (&Phase, &Forecast)| findings::Phase {
        settings: phase.settings,
        backlog_bytes_at_start: phase.backlog_at_start,
        figures: figures(state, &phase.span, judge_phase(state, phase).0.verdict(), forecast),
    };
    past.chain(current).map(report).collect()
}

fn relations(state: &State) -> (Vec<RelationFigures>, Option<Counts>) {
    let mut ranked = state.by_relation.ranked();
    let mut rest = state.by_relation.rest;
    ranked.drain(ranked.len().min(LISTED_RELATIONS)..).for_each(|entry| rest += &entry.counts);
    let listed = ranked.into_iter().map(|entry| {
        let name = state.known.names.get(&entry.relation);
        RelationFigures {
            relation: entry.relation,
            path: state.known.start.server.path_of(entry.relation),
            name: name.map(|name| format!("{}.{}", name.schema, name.name)),
            database: name.and_then(|name| name.database.clone()),
            toast_of: name.and_then(|name| name.owner.clone()),
            figures: block_figures(state, &entry.counts),
        }
    });
    (listed.collect(), Some(rest).filter(|rest| rest.seen + rest.unseen > 0))
}

fn record_types(state: &State) -> Vec<RecordType> {
    let visible = state.disk_visible(&state.spans.whole.totals.blocks);
    let mut kinds: Vec<_> = state.by_relation.record_kinds.iter().collect();
    kinds.sort_by_key(|(kind, counts)| {
        (Reverse((counts.wasted_reads, counts.redundant, counts.calls)), **kind)
    });
    let report = |(kind, counts): (&_, &Counts)| RecordType {
        name: wal::record_name(*kind, state.known.start.server.major),
        fadvise: block_figures(state, counts).fadvise,
        wasted_reads: visible.then_some(counts.wasted_reads),
        wasted_bytes: visible.then_some(counts.wasted_bytes),
    };
    kinds.into_iter().map(report).collect()
}
