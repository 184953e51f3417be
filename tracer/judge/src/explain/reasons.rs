//! Says what the verdict on prefetch rests on.

use evidence::units::{amount, bytes, count, counted, duration, percent};
use pg::PREFETCH_SINCE;

use crate::findings::{Class, Finding, Findings, Grounds, Harm, Limit, ReadLimit};

pub fn reasons(findings: &Findings) -> Vec<String> {
    if let Some(reasons) = super::unprobed::reasons(findings) {
        return reasons;
    }
    let grounds = &findings.grounds;
    let (calls, wasted) = (grounds.blocks.fadvise, grounds.blocks.disk.wasted_reads.unwrap_or(0));
    let of_calls = |part: u64| format!("{} of its {}", count(part), counted(calls.total, "call"));
    let used = format!(
        "Replay used {} that prefetch had started ahead of time, and {} went to waste.",
        counted(grounds.used_reads, "disk read"),
        count(wasted),
    );
    let reason = match findings.finding {
        Finding::Harm(harm) => return harm_reasons(harm, findings),
        Finding::Helpful => used,
        Finding::AtLimit => {
            format!("{used} The disk was at its limit, so asking for them early saved no time.")
        }
        Finding::AtPlateau => format!(
            "{used} The disk held one rate, as it does at a limit. If it is at one, asking for them early saved no time."
        ),
        Finding::Neutral => format!(
            "{} were redundant. They wasted {}, and took {} of replay's busy time. Prefetch made {} that replay used.",
            of_calls(grounds.redundant),
            counted(wasted, "disk read"),
            percent(grounds.redundant_share),
            counted(grounds.used_reads, "disk read"),
        ),
        Finding::NoPrefetchInVersion => {
            format!("This PostgreSQL has no recovery prefetch: it came in {PREFETCH_SINCE}.")
        }
        Finding::SwitchedOff => "recovery_prefetch is off.".to_owned(),
        Finding::NoConcurrency => "maintenance_io_concurrency is 0, which turns prefetch off.".to_owned(),
        Finding::DirectIo => "debug_io_direct includes data, which turns prefetch off.".to_owned(),
        Finding::SeenOff => {
            format!("Replay read {} and prefetched none.", counted(grounds.blocks.pread, "block"))
        }
        Finding::Idle if findings.summary.figures.probes.is_some_and(|it| it.seconds_off > 0.0) => {
            "Prefetch had nothing to fetch while the probes were on.".to_owned()
        }
        Finding::Idle => "Prefetch is on, and had nothing to fetch.".to_owned(),
        Finding::NoCalls => "No prefetch call was seen, and whether prefetch is on is not known.".to_owned(),
        Finding::Unprobed | Finding::Unpredictable => {
            "Prefetch is not judged, because the probes were off while replay did its work.".to_owned()
        }
        Finding::TooShort => "The trace lasted less than half a second.".to_owned(),
        Finding::Stalled => {
            "Replay was blocked on the disk and made too few calls to judge. It may be waiting behind \
                             earlier prefetch reads: trace for longer."
                .to_owned()
        }
        Finding::EarlierReads => format!(
            "The disk was busy with reads that replay did not ask for during the trace. Prefetch may have queued them \
             just before it began, or another process made them. {}",
            match findings.ending.earlier_reads {
                true => "Trace for longer, until they have passed and replay has more work.",
                false => "They have passed: trace again while replay has work.",
            }
        ),
        Finding::MostlyUnknown => {
            format!("{} could not be classified, for lack of evidence.", of_calls(calls.unknown))
        }
        Finding::ReadaheadUnknown => {
            "Prefetch read sequential blocks one at a time. What readahead would have saved is not known."
                .to_owned()
        }
        Finding::DiskUnseen => format!(
            "{} were redundant. Whether they read from disk could not be seen: if the files were not in the page \
             cache, each one was a wasted read.",
            of_calls(grounds.redundant)
        ),
    };
    let used_reads = matches!(findings.finding, Finding::Helpful | Finding::AtLimit | Finding::AtPlateau);
    [reason].into_iter().chain(estimate(grounds).filter(|_| used_reads)).collect()
}

fn harm_reasons(harm: Harm, findings: &Findings) -> Vec<String> {
    let grounds = &findings.grounds;
    let (calls, disk) = (grounds.blocks.fadvise, grounds.blocks.disk);
    let mut reasons = Vec::from_iter(
        grounds.part_seconds.map(|it| format!("Prefetch did harm for {} of the trace.", duration(it))),
    );
    if let Some(reads) = disk.relation_reads.filter(|_| harm.on_disk()) {
        let devices = findings.summary.devices.iter();
        let busiest = devices.max_by_key(|device| device.submitted_reads_per_second.map(|rate| rate as u64));
        let mean_bytes = disk.relation_bytes.unwrap_or(0) as f64 / reads.max(1) as f64;
        let rate = match busiest.and_then(|device| device.tighter_limit) {
            Some(ReadLimit::Bytes(limit)) => format!(
                "{}/s; the limit lets {}/s through",
                bytes(grounds.read_rate * mean_bytes),
                bytes(limit as f64)
            ),
            Some(ReadLimit::Reads(limit)) => {
                format!("{}/s; the limit lets {}/s through", amount(grounds.read_rate), count(limit))
            }
            None => format!("{}/s", amount(grounds.read_rate)),
        };
        reasons.push(format!("Replay and its prefetch asked for {} ({rate}).", counted(reads, "disk read")));
    }
    if let Some((wasted, size)) = disk.wasted_reads.zip(disk.wasted_bytes).filter(|_| harm.waste) {
        let why = [
            (Class::FpiCovered, ": the WAL already held those pages as full-page images"),
            (Class::InitCovered, ": replay initialised those pages itself"),
            (Class::Unused, ": their records needed no read"),
        ];
        let why = why
            .into_iter()
            .find(|(class, _)| calls.class(*class) > grounds.redundant / 2)
            .map_or("", |it| it.1);
        reasons.push(format!("Replay never used {} of them ({}){why}.", count(wasted), bytes(size as f64)));
    } else if harm.waste {
        reasons.push(
            "Where disk reads could be seen, replay never used many of those that prefetch made.".to_owned(),
        );
    }
    if harm.conversion {
        reasons.push(format!(
            "About {} reads are needless because prefetch reads sequential blocks one at a time, which keeps the \
             kernel's readahead from starting.",
            count(grounds.converted_reads)
        ));
    }
    if harm.waste && grounds.limit == Limit::Disk {
        reasons.push(
            "Replay's own reads and writes, and those of any restore_command, wait behind them.".to_owned(),
        );
    }
    reasons.extend(estimate(grounds).filter(|_| harm.on_disk()));
    if harm.cpu {
        reasons.push(format!(
            "{} took {}, which is {} of replay's busy time.",
            counted(grounds.redundant, "redundant prefetch call"),
            duration(grounds.redundant_seconds),
            percent(grounds.redundant_share),
        ));
    }
    if grounds.mostly_unknown {
        let unknown = format!("{} of the {}", count(calls.unknown), counted(calls.total, "call"));
        reasons.push(format!("{unknown} have no class, but this harm was measured without it."));
    }
    reasons
}

fn estimate(grounds: &Grounds) -> Option<String> {
    let reads = grounds.blocks.disk.estimated_reads_without_prefetch?;
    Some(format!("Without prefetch: about {} (estimate).", counted(reads, "read")))
}
