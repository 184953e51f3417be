//! The tables of a prediction, as cells of plain text.

use std::collections::BTreeSet;

use evidence::archive::show_size;
use evidence::units::{amount, count, counted, date_and_time, duration, time_of_day};
use evidence::{Clock, Relation};
use judge::explain::assessment::Assumption;
use judge::explain::jobs::what;
use judge::jobs::Job;
use judge::predict::{Change, OnOff};

use crate::Assessment;
use crate::render::tables::{Table, cell, size};

const MINUTE: f64 = 60.0;

pub(super) fn cost(it: &Assessment) -> Option<Table> {
    fn row<T>(title: &str, both: OnOff<T>, show: impl Fn(T) -> String) -> Vec<String> {
        vec![title.to_owned(), show(both.on), show(both.off)]
    }
    let prediction = &it.prediction;
    let (reads, bare) = (prediction.disk.reads, prediction.reads_without_cache);
    let most = OnOff { on: bare.on.max(reads.on), off: bare.off.max(reads.off) };
    let mut rows = vec![
        row("Disk reads", reads, count),
        row("Their range, from all cached to none", most, |most| format!("0 to {}", count(most))),
    ];
    if let Some(pace) = &prediction.pace {
        let seconds = pace.peak.on.seconds;
        let title = if seconds < MINUTE {
            format!("IOPS, over all {}", duration(seconds))
        } else {
            "Busiest minute, IOPS".into()
        };
        rows.push(row(&title, pace.peak, |peak| amount(peak.iops)));
        rows.extend((seconds >= MINUTE).then(|| row("Mean IOPS", pace.mean_iops, amount)));
    }
    if let Some(iops) = it.standby.iops {
        let at = format!("at {} IOPS", count(iops.into()));
        match prediction.pace.as_ref().and_then(|pace| pace.backlog) {
            Some(backlog) => rows.extend([
                row(&format!("Behind {at}, at least"), backlog, |it| duration(it.seconds)),
                row("Backlog then", backlog, |it| size(it.bytes)),
            ]),
            None => {
                rows.push(row(&format!("Disk time {at}"), reads, |it| duration(it as f64 / f64::from(iops))));
            }
        }
    }
    Table::new(&["Predicted", "Prefetch on", "Off"], 1, rows)
}

/// Its name, or else its file.
fn relation(it: &Assessment, relation: Relation) -> String {
    let Some(name) = it.names.get(&relation) else { return it.server.path_of(relation) };
    let title =
        name.owner.as_ref().map_or(it.name_of(relation).unwrap_or_default(), |it| format!("TOAST of {it}"));
    title + &place(it, name.database.as_ref())
}

/// Says which database it is, if there are others.
fn place(it: &Assessment, database: Option<&String>) -> String {
    let has_others =
        it.names.values().any(|other| other.database.is_some() && other.database.as_ref() != database);
    database.filter(|_| has_others).map_or(String::new(), |database| format!(" in {database}"))
}

/// A `wide` table has dates and positions too.
pub(super) fn jobs(it: &Assessment, most: usize, wide: bool) -> Option<Table> {
    let costly = it.prediction.jobs.iter().filter(|job| job.cost.disk_reads > 0).take(most);
    let spans_days = it
        .prediction
        .wal
        .times
        .is_some_and(|(first, last)| date_and_time(first)[..10] != date_and_time(last)[..10]);
    let row = |job: &Job| {
        let time = |at| match spans_days {
            true => date_and_time(at)[5..16].to_owned(),
            false => time_of_day(at, Clock::Utc, at),
        };
        let several = (job.transactions > 1).then(|| counted(job.transactions, "xact"));
        let xid = cell(job.xid.map(|xid| xid.to_string()).or(several), |it| it);
        let subject = it.subject(job);
        let outcome = if job.aborted { " (rolled back)" } else { "" };
        let what = what(&subject) + &place(it, subject.database.as_ref()) + outcome;
        let place = wide.then(|| format!("{} to {}", job.start, job.end));
        let costs = [job.cost.disk_reads, job.cost.reads_without_prefetch, job.cost.wasted_reads].map(count);
        [cell(job.ended, time), xid, what].into_iter().chain(place).chain(costs).collect()
    };
    let header =
        ["Ended", "xid", "Job"].into_iter().chain(wide.then_some("WAL")).chain(["Reads", "If off", "Wasted"]);
    let header = Vec::from_iter(header);
    Table::new(&header, header.len() - 3, costly.map(row))
}

pub(super) fn relations(it: &Assessment, most: usize) -> Option<Table> {
    let costly =
        it.prediction.relations.iter().filter(|it| it.reads.on + it.reads.off + it.classes.total > 0);
    let rows = costly.take(most).map(|figures| {
        let numbers = [figures.classes.total, figures.reads.on, figures.reads.off, figures.wasted_reads];
        [relation(it, figures.relation)].into_iter().chain(numbers.map(count)).collect()
    });
    let databases = BTreeSet::from_iter(it.names.values().filter_map(|name| name.database.as_ref()));
    let only = databases.first().filter(|_| databases.len() == 1);
    let title = only.map_or("Relation".to_owned(), |database| format!("Relation (in {database})"));
    Table::new(&[&title, "Calls", "Reads", "If off", "Wasted"], 1, rows)
}

pub(super) fn what_if(it: &Assessment) -> Option<Table> {
    let columns = if it.standby.iops.is_some() { 5 } else { 4 };
    let rows = it.prediction.what_if.iter().map(|what_if| {
        let (peak, behind) = (cell(what_if.peak_iops, amount), cell(what_if.behind_seconds, duration));
        vec![change(it, what_if.change), count(what_if.reads), count(what_if.wasted_reads), peak, behind]
    });
    Table::new(&["Change", "Reads", "Wasted", "Peak IOPS", "Behind"][..columns], 1, rows)
}

pub(super) fn change(it: &Assessment, change: Change) -> String {
    match change {
        Change::PrefetchOff => "recovery_prefetch=off".to_owned(),
        Change::SharedBuffers(blocks) => {
            format!("shared_buffers={}", show_size(blocks * u64::from(it.standby.sizes.block_bytes)))
        }
        Change::UpstreamPatch => "The proposed upstream patch".to_owned(),
    }
}

pub(super) fn assumptions(all: &[Assumption]) -> Option<Table> {
    let rows = all.iter().map(|it| vec![it.name.to_owned(), it.value.clone(), it.from.clone()]);
    Table::new(&["What", "Value", "From"], 3, rows)
}

/// Where clusters differ, each has its value, in the order of their rows.
pub(super) fn shared_assumptions(all: &[Assessment]) -> Option<Table> {
    let mut shared: Vec<Assumption> = Vec::new();
    for one in all.iter().flat_map(|it| &it.assumptions) {
        let each = || all.iter().map(|it| it.assumptions.iter().find(|other| other.name == one.name));
        let joined = |part: fn(&Assumption) -> &str| {
            let parts = Vec::from_iter(each().map(|it| cell(it, |it| part(it).to_owned())));
            if parts.iter().all(|it| *it == parts[0]) { parts[0].clone() } else { parts.join(", ") }
        };
        if shared.iter().all(|it| it.name != one.name) {
            let from = if each().all(|it| it.is_some_and(|it| it.from == one.from)) {
                one.from.clone()
            } else {
                joined(|it| it.source)
            };
            shared.push(Assumption { value: joined(|it| &it.value), from, ..one.clone() });
        }
    }
    assumptions(&shared)
}

pub(super) fn clusters(all: &[Assessment]) -> Option<Table> {
    let columns = if all.iter().any(|it| it.standby.iops.is_some()) { 8 } else { 7 };
    let rows = all.iter().map(|it| {
        let (reads, pace) = (it.prediction.disk.reads, it.prediction.pace.as_ref());
        let gaps = (!it.gaps.is_empty()).then(|| format!(", {}", counted(it.gaps.len() as u64, "gap")));
        vec![
            it.label.clone(),
            it.verdict().word().to_owned() + &gaps.unwrap_or_default(),
            size(it.prediction.wal.bytes),
            count(reads.on),
            count(reads.off),
            cell(pace, |pace| amount(pace.peak.on.iops)),
            cell(pace, |pace| amount(pace.peak.off.iops)),
            cell(pace.and_then(|pace| pace.backlog), |it| duration(it.on.seconds)),
        ]
    });
    let header = ["Cluster", "Verdict", "WAL", "Reads", "If off", "Peak IOPS", "If off", "Behind"];
    Table::new(&header[..columns], 2, rows)
}
