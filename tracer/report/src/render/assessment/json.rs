//! A prediction as one line of JSON, as `docs/assess.md` describes it. Names stay.

use evidence::archive::{Gap, Unread};
use evidence::units::timestamp;
use evidence::{Clock, Relation, Time};
use judge::jobs::Job;
use judge::predict::{Backlog, Change, Classes, Counters, RelationFigures, Span, WhatIf};
use serde_json::{Value, json};

use super::tables;
use crate::Assessment;
use crate::render::json::line;

fn time(at: Time) -> Option<String> {
    timestamp(at, Clock::Utc, 3)
}

pub fn json(it: &Assessment) -> String {
    let (prediction, (start, end)) = (&it.prediction, it.range());
    let (wal, disk, pace) = (prediction.wal, prediction.disk, prediction.pace.as_ref());
    let (counters, classes) = match it.off {
        Some(_) => (Counters::default(), Classes::default()),
        None => (prediction.counters, prediction.classes),
    };
    let wal = json!({
        "start_lsn": start.to_string(),
        "end_lsn": end.to_string(),
        "start": wal.times.and_then(|(first, _)| time(first)),
        "end": wal.times.and_then(|(_, last)| time(last)),
        "records": wal.records,
        "bytes": wal.bytes,
        "image_bytes": wal.image_bytes,
        "warm_up_bytes": wal.warm_up_bytes,
        "gap_bytes": it.gap_bytes,
    });
    let bare = prediction.reads_without_cache;
    let disk = json!({
        "reads_with_prefetch": disk.reads.on,
        "reads_without_prefetch": disk.reads.off,
        "bytes_with_prefetch": disk.bytes.on,
        "bytes_without_prefetch": disk.bytes.off,
        "wasted_reads": disk.wasted_reads,
        "used_reads": disk.used_reads,
        "converted_reads": disk.converted_reads,
        "range_with_prefetch": [0, bare.on.max(disk.reads.on)],
        "range_without_prefetch": [0, bare.off.max(disk.reads.off)],
        "cliff": prediction.cliff,
    });
    let iops = json!({
        "limit": it.standby.iops,
        "peak_with_prefetch": pace.map(|it| it.peak.on.iops),
        "peak_without_prefetch": pace.map(|it| it.peak.off.iops),
        "peak_start": pace.and_then(|it| time(it.peak.on.start)),
        "peak_seconds": pace.map(|it| it.peak.on.seconds),
        "mean_with_prefetch": pace.map(|it| it.mean_iops.on),
        "mean_without_prefetch": pace.map(|it| it.mean_iops.off),
    });
    let backlogs = pace.and_then(|it| it.backlog);
    let cluster = json!({
        "label": it.label,
        "source": it.source,
        "major": it.standby.major,
        "system_identifier": it.server.system_identifier.map(|it| it.to_string()),
        "timeline": it.timeline,
    });
    let series = pace.iter().flat_map(|it| &it.series).map(|it| span(it, backlogs.is_some()));
    let all = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "verdict": it.verdict(),
        "verdict_with_prefetch": it.with_prefetch.verdict(),
        "headline": it.headline,
        "reasons": it.reasons,
        "advice": it.advice,
        "notes": it.notes,
        "cluster": cluster,
        "wal": wal,
        "assumptions": it.assumptions,
        "gaps": Value::from_iter(it.gaps.iter().map(gap)),
        "unread": Value::from_iter(it.unread.iter().map(unread)),
        "counters": counters,
        "fadvise": classes,
        "disk": disk,
        "iops": iops,
        "backlog": backlogs.map(|it| json!({"with_prefetch": backlog(it.on), "without_prefetch": backlog(it.off)})),
        "relations": Value::from_iter(prediction.relations.iter().map(|figures| relation(it, figures))),
        "jobs": Value::from_iter(prediction.jobs.iter().map(|one| job(it, one))),
        "what_if": Value::from_iter(prediction.what_if.iter().map(|one| what_if(it, one))),
        "series": Value::from_iter(series),
    });
    line("assessment", &all)
}

fn gap(gap: &Gap) -> Value {
    json!({
        "start_lsn": gap.range.start.to_string(),
        "end_lsn": gap.range.end.to_string(),
        "first_segment": gap.segments.as_ref().map(|(first, _)| first),
        "last_segment": gap.segments.as_ref().map(|(_, last)| last),
        "cause": gap.cause.word(),
        "reason": gap.reason() + ".",
    })
}

fn unread(it: &Unread) -> Value {
    json!({"cause": it.lack, "reason": it.reason})
}

fn backlog(it: Backlog) -> Value {
    json!({
        "seconds": it.seconds,
        "bytes": it.bytes,
        "time": time(it.at).filter(|_| it.seconds > 0.0),
        "seconds_at_end": it.seconds_at_end,
        "disk_seconds": it.disk_seconds,
    })
}

fn span(it: &Span, limited: bool) -> Value {
    json!({
        "start": time(it.start),
        "seconds": it.seconds,
        "wal_bytes": it.wal_bytes,
        "reads_with_prefetch": it.reads.on,
        "reads_without_prefetch": it.reads.off,
        "wasted_reads": it.wasted_reads,
        "behind_seconds_with_prefetch": limited.then_some(it.behind_seconds.on),
        "behind_seconds_without_prefetch": limited.then_some(it.behind_seconds.off),
    })
}

fn database(it: &Assessment, relation: Relation) -> Option<&String> {
    it.names.get(&relation)?.database.as_ref()
}

fn relation(it: &Assessment, figures: &RelationFigures) -> Value {
    let relation = figures.relation;
    json!({
        "path": it.server.path_of(relation),
        "name": it.name_of(relation),
        "database": database(it, relation),
        "toast_of": it.names.get(&relation).and_then(|name| name.owner.as_ref()),
        "fadvise": figures.classes,
        "reads_with_prefetch": figures.reads.on,
        "reads_without_prefetch": figures.reads.off,
        "wasted_reads": figures.wasted_reads,
    })
}

fn job(it: &Assessment, job: &Job) -> Value {
    let subject = it.subject(job);
    json!({
        "xid": job.xid,
        "transactions": job.transactions,
        "kind": subject.kind.word(),
        "aborted": job.aborted,
        "start_lsn": job.start.to_string(),
        "end_lsn": job.end.to_string(),
        "began_after": job.began_after.and_then(time),
        "ended": job.ended.and_then(time),
        "path": subject.path,
        "relation": subject.relation,
        "database": subject.database,
        "toast_of": subject.toast_of,
        "partition_of": subject.partition_of,
        "with_others": subject.with_others,
        "wal_bytes": job.wal_bytes,
        "reads_with_prefetch": job.cost.disk_reads,
        "reads_without_prefetch": job.cost.reads_without_prefetch,
        "wasted_reads": job.cost.wasted_reads,
    })
}

fn what_if(it: &Assessment, what_if: &WhatIf) -> Value {
    let (change, blocks) = match what_if.change {
        Change::PrefetchOff => ("prefetch_off", None),
        Change::SharedBuffers(blocks) => ("shared_buffers", Some(blocks)),
        Change::UpstreamPatch => ("upstream_patch", None),
    };
    json!({
        "change": change,
        "text": tables::change(it, what_if.change),
        "shared_buffers_bytes": blocks.map(|blocks| blocks * u64::from(it.standby.sizes.block_bytes)),
        "reads": what_if.reads,
        "wasted_reads": what_if.wasted_reads,
        "peak_iops": what_if.peak_iops,
        "behind_seconds": what_if.behind_seconds,
    })
}
