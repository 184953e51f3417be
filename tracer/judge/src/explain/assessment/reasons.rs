//! What a prediction rests on, what to do about it, and where it may be wrong.

use evidence::archive::Kind;
use evidence::units::{amount, bytes, count, counted, date_and_time, duration};

use super::Outlook;
use super::headline::LEAST_DELAY_SECONDS;
use crate::explain::{Advice, Topic};
use crate::findings::{Finding, Harm, Verdict};

/// Over a longer time without a commit, a rate is a guess.
const LONG_SILENCE_SECONDS: f64 = 60.0;

pub fn reasons(outlook: &Outlook) -> Vec<String> {
    let (prediction, disk) = (&outlook.prediction, outlook.prediction.disk);
    let mut reasons = Vec::from_iter(outlook.off.map(|off| {
        match off {
            Finding::DirectIo => {
                "debug_io_direct includes data, which turns prefetch off. The figures are for a standby \
                              without it, which has a page cache."
                    .to_owned()
            }
            _ => "recovery_prefetch is off. The figures also show what turning it on would do.".to_owned(),
        }
    }));
    let used = format!(
        "Replay would use {} that prefetch starts ahead of time, and {} would go to waste.",
        counted(disk.used_reads, "disk read"),
        count(disk.wasted_reads)
    );
    match outlook.with_prefetch {
        Finding::Harm(harm) => reasons.extend(harms(outlook, harm)),
        Finding::NoConcurrency => reasons.push("maintenance_io_concurrency is 0, which turns prefetch off.".into()),
        Finding::Idle => reasons.push(
            "Prefetch would have nothing to fetch: each block is new, in shared buffers, or whole in the WAL.".into(),
        ),
        Finding::AtLimit => reasons.push(format!("{used} At the disk's limit, asking for them early saves no time.")),
        Finding::MostlyUnknown if prediction.finding.verdict() == Verdict::Harmful => reasons.push(
            "The WAL that was read shows harm, but the WAL that is lacking before it may have put those blocks in \
             the caches."
                .into(),
        ),
        Finding::MostlyUnknown if outlook.gap_bytes > 0 => reasons.push(format!(
            "The WAL that could be read shows no harm, but {} could not be read.",
            bytes(outlook.gap_bytes as f64)
        )),
        Finding::MostlyUnknown => {
            reasons.push("The WAL that was read shows no harm, but what was not read can change that.".into());
        }
        Finding::Neutral if disk.wasted_reads > disk.used_reads => {
            reasons.push(format!("{used} That is too few, or too seldom, to hold replay back."));
        }
        _ => reasons.push(used),
    }
    let bare = prediction.reads_without_cache;
    if outlook.rests_on_cache() {
        reasons.push(format!(
            "That rests on the page cache: with none, prefetch would make {} reads where {} would do.",
            count(bare.on),
            count(bare.off)
        ));
    }
    if prediction.cliff {
        let [less, more] = prediction.reads_nearby.map(count);
        reasons.push(format!(
            "The estimate is not firm, because the data is about the size of shared_buffers: with 5% less of it there \
             would be {less} reads, and with 5% more {more}."
        ));
    }
    reasons
}

fn harms(outlook: &Outlook, harm: Harm) -> Vec<String> {
    let (prediction, disk) = (&outlook.prediction, outlook.prediction.disk);
    let mut reasons = Vec::from_iter(prediction.harmful_part.map(|part| {
        format!(
            "The harm is in a part of the WAL: in the {} from {}, there would be {} with prefetch and {} without.",
            duration(part.seconds),
            date_and_time(part.start),
            counted(part.reads.on, "disk read"),
            count(part.reads.off)
        )
    }));
    if harm.waste {
        let calls = prediction.classes;
        let why = match () {
            () if calls.fpi_covered > (calls.total - calls.used) / 2 => {
                ": the WAL holds those pages as full-page images"
            }
            () if calls.init_covered > (calls.total - calls.used) / 2 => {
                ": it initialises those pages itself"
            }
            () => "",
        };
        reasons.push(format!("Replay would never use {} of the disk reads{why}.", count(disk.wasted_reads)));
    }
    if harm.conversion {
        reasons.push(format!(
            "About {} reads would be needless because prefetch reads sequential blocks one at a time, which keeps the \
             kernel's readahead from starting.",
            count(disk.converted_reads)
        ));
    }
    reasons
}

pub fn advice(outlook: &Outlook) -> Vec<Advice> {
    let say = |topic, text: &str| Advice { topic, text: text.to_owned(), commands: Vec::new() };
    let (prediction, is_off) = (&outlook.prediction, outlook.off.is_some());
    let used = counted(prediction.disk.used_reads, "read");
    let mut advice = vec![match outlook.with_prefetch.verdict() {
        Verdict::Harmful if is_off => say(Topic::Fix, "Keep prefetch off."),
        Verdict::Harmful => Advice {
            commands: ["ALTER SYSTEM SET recovery_prefetch = off;", "SELECT pg_reload_conf();"]
                .map(Into::into)
                .into(),
            ..say(
                Topic::Fix,
                "Set recovery_prefetch=off on the standbys. It takes no restart. In SQL, on each:",
            )
        },
        _ if outlook.rests_on_cache() => say(
            Topic::Fix,
            "Nothing needs to change if the standby's page cache is as large as assumed, and stays warm. To see what \
             happens after its host restarts, give --cold and a --from.",
        ),
        Verdict::Helpful if is_off => {
            say(Topic::Fix, &format!("Prefetch could be turned on, to start {used} early."))
        }
        Verdict::Helpful => say(
            Topic::Fix,
            &format!("Leave prefetch on. Without it, replay would wait for each of {used} in turn."),
        ),
        Verdict::Inconclusive => {
            say(Topic::Fix, "Assess again with the WAL that was not read, or a range that is whole.")
        }
        Verdict::Off => {
            say(Topic::Fix, "To see what prefetch would do, give --set maintenance_io_concurrency=16.")
        }
        _ => say(Topic::Fix, "Nothing needs to change. For this WAL, prefetch may be on or off."),
    }];
    let pace = prediction.pace.as_ref();
    if let Some((pace, behind)) = pace.and_then(|pace| Some((pace, pace.backlog?.off)))
        && behind.seconds >= LEAST_DELAY_SECONDS
    {
        advice.push(say(
            Topic::Limit,
            &format!(
                "Without prefetch the standby would still be at least {} behind. Its busiest time needs {} IOPS.",
                duration(behind.seconds),
                amount(pace.peak.off.iops.ceil())
            ),
        ));
    }
    advice
}

pub fn notes(outlook: &Outlook) -> Vec<String> {
    let prediction = &outlook.prediction;
    let mut notes = outlook.remarks.clone();
    notes.extend(
        outlook.unread_settings.iter().map(|it| format!("A setting may be wrong here: {it}. Use --set.")),
    );
    match &prediction.pace {
        None => notes.push("The WAL has too few commits to tell the time by, so IOPS cannot be predicted.".into()),
        Some(pace) if pace.interpolated_seconds >= LONG_SILENCE_SECONDS => notes.push(format!(
            "For up to {} no commit tells the time. The WAL is taken to be written evenly there, which can hide a peak.",
            duration(pace.interpolated_seconds)
        )),
        Some(_) => {}
    }
    if prediction.forgot {
        notes.push("The caches are larger than the model can hold, so the reads may be too high.".to_owned());
    }
    let is_unnamed = prediction.relations.first().is_some_and(|it| !outlook.names.contains_key(&it.relation));
    notes.extend(match (&outlook.no_names, outlook.source) {
        (Some(why), _) => Some(format!("Names are lacking: {why}.")),
        (None, _) if !is_unnamed => None,
        (None, Kind::Files | Kind::RestoreCommand) => prediction.relations.first().map(|first| {
            let relation = first.relation;
            format!(
                "The WAL has no names. For the first relation, run SELECT pg_filenode_relation({}, {}) on the primary, \
                 in the database with oid {}.",
                relation.tablespace, relation.filenumber, relation.database
            )
        }),
        (None, Kind::DataDirectory) => {
            Some("A relation has no name if it was dropped or rewritten since, or is newer than the last checkpoint.".into())
        }
        (None, Kind::PgWalinspect) => Some("A relation has no name if it was dropped or rewritten since.".into()),
    });
    notes
}
