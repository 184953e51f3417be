//! The two judgements: whether prefetch does harm, and what limits replay. `docs/classes.md` states the rules.

use evidence::units::{per_second, share};
use evidence::{RecoveryPrefetch, SECOND, Settings, Sight};
use pg::PREFETCH_SINCE;

use crate::findings::{Class, Finding, Harm, Limit};
use crate::signs::REAL_BACKLOG;
use crate::totals::{Budget, Counts, Totals};

/// Fewer disk reads than this are no evidence either way.
const FEW_READS: u64 = 16;
/// Unless replay waits for the disk, it takes this many needless reads to do harm.
pub const SOME_READS: u64 = 64;
/// And they must be this share of the relations' disk reads,
const NEEDLESS_SHARE: f64 = 0.25;
/// and come this often while prefetch is active.
const NEEDLESS_PER_SECOND: f64 = 10.0;
/// Redundant calls do harm if they take this share of replay's busy time,
const CPU_SHARE: f64 = 0.1;
/// and a hundredth of the time in which prefetch is active, and are this many.
const SOME_CALLS: u64 = 1000;
/// With more than this share of the calls unknown, prefetch cannot be cleared.
const UNKNOWN_SHARE: f64 = 0.2;

/// What is known besides the totals.
#[derive(Clone, Copy)]
pub struct Context {
    pub settings: Settings,
    pub major: Option<u32>,
    pub disk_visible: bool,
    pub sight: Sight,
    pub predicts: bool,
    pub limit: Limit,
}

pub fn judge(totals: &Totals, context: &Context) -> Finding {
    let counts = &totals.blocks;
    let Settings { recovery_prefetch, maintenance_io_concurrency, direct_io, .. } = context.settings;
    let calls = counts.calls.max(counts.classes.iter().sum());
    let harm =
        |further_reads| harm(totals, context.limit == Limit::Disk, context.sight.true_times, further_reads);
    // The harm must hold even if every lost call made a useful read.
    if let Some(harm) = harm(totals.lost_prefetches) {
        return Finding::Harm(harm);
    }
    let predicted = context.predicts.then(|| judge_modelled(totals, context));

    match () {
        () if let Some(harm @ Finding::Harm(_)) = predicted => harm,
        () if context.major.is_some_and(|major| major < PREFETCH_SINCE) => Finding::NoPrefetchInVersion,
        () if recovery_prefetch == Some(RecoveryPrefetch::Off) => Finding::SwitchedOff,
        () if maintenance_io_concurrency == Some(0) => Finding::NoConcurrency,
        () if direct_io == Some(true) => Finding::DirectIo,
        () if waits_for_earlier_reads(totals, calls.max(totals.modelled.calls)) => Finding::EarlierReads,
        () if let Some(predicted) = predicted => predicted,
        () if missed_the_work(totals) => Finding::Unprobed,
        // Where the disk's counters cannot tell, replay may still be stuck behind such reads.
        () if context.limit == Limit::Disk && calls < FEW_READS && totals.syscalls < SOME_READS => {
            Finding::Stalled
        }
        () if calls == 0 && recovery_prefetch.is_some() => Finding::Idle,
        () if calls == 0 && counts.preads >= SOME_READS && context.sight.true_times => Finding::SeenOff,
        () if calls == 0 => Finding::NoCalls,
        () if mostly_unknown(counts) || harm(0).is_some() => Finding::MostlyUnknown,
        () if !context.disk_visible => Finding::DiskUnseen,
        () if counts.unmodelled >= SOME_READS
            && share(counts.sequential, counts.fetched) > Some(NEEDLESS_SHARE) =>
        {
            Finding::ReadaheadUnknown
        }
        () => benefit(totals),
    }
}

/// Whether the probes were off while replay did its work: all the time, or while it read much faster from disk.
fn missed_the_work(totals: &Totals) -> bool {
    let (unseen, seen) =
        (totals.sampled_bytes.unwrap_or(0), totals.blocks.disk_bytes.saturating_add(totals.wal_disk_bytes));
    let missed_reads = totals.is_sampled()
        && unseen >= SOME_READS << 13
        && per_second(unseen, totals.unprobed_nanos)
            > per_second(seen.saturating_mul(4), totals.probed_nanos());
    totals.unprobed_nanos > 0 && totals.probed_nanos() == 0 || missed_reads
}

/// For prefetch that makes calls, and does no harm.
fn benefit(totals: &Totals) -> Finding {
    let counts = &totals.blocks;
    match () {
        () if counts.used_reads < FEW_READS.max(2 * (counts.wasted_reads + converted(counts))) => {
            Finding::Neutral
        }
        () if totals.used_at_limit > counts.used_reads / 2 => Finding::AtLimit,
        () if totals.used_at_limit.saturating_add(totals.used_at_plateau) > counts.used_reads / 2 => {
            Finding::AtPlateau
        }
        () => Finding::Helpful,
    }
}

/// The figures of a replay that was predicted, and not traced.
#[derive(Clone, Copy, Default)]
pub struct Predicted {
    pub calls: u64,
    pub disk_reads: u64,
    pub wasted_reads: u64,
    pub used_reads: u64,
    /// Those of them that readahead would have saved.
    pub converted_reads: u64,
    /// Those of them that came while the disk was at its limit.
    pub used_at_limit: u64,
    /// The time in which prefetch made calls, or 0 if that is not known.
    pub prefetching_nanos: u64,
    pub limited_by_disk: bool,
}

/// Judges by the same rules as a trace, except that no time is known to go to the calls themselves.
pub fn judge_predicted(predicted: &Predicted) -> Finding {
    let &Predicted { calls, disk_reads, wasted_reads, used_reads, used_at_limit, prefetching_nanos, .. } =
        predicted;
    let estimated_reads = used_reads.saturating_sub(predicted.converted_reads);
    let blocks = Counts {
        calls,
        disk_reads,
        wasted_reads,
        used_reads,
        estimated_reads,
        fetched: used_reads,
        ..Counts::default()
    };
    let totals = Totals { prefetching_nanos, used_at_limit, blocks, ..Totals::default() };
    match harm(&totals, predicted.limited_by_disk, false, 0) {
        Some(harm) => Finding::Harm(harm),
        None if calls == 0 => Finding::Idle,
        None => benefit(&totals),
    }
}

/// A verdict must hold whichever of the model's reads the page cache has spared.
fn judge_modelled(totals: &Totals, context: &Context) -> Finding {
    let model = &totals.modelled;
    let least = Predicted {
        calls: model.calls,
        disk_reads: model.reads,
        wasted_reads: model.wasted_reads,
        used_reads: model.used_reads.max(model.converted_reads),
        converted_reads: model.converted_reads,
        used_at_limit: totals.used_at_limit.saturating_add(totals.used_at_plateau),
        prefetching_nanos: totals.prefetching_nanos,
        limited_by_disk: context.limit == Limit::Disk,
    };
    let most = Predicted { wasted_reads: model.needless_at_most, converted_reads: 0, ..least };
    let unmodelled = model.gap_bytes > model.wal_bytes / 4 || totals.replayed_bytes.is_none();
    // The time in the calls themselves cannot be seen.
    let may_burn = context.limit == Limit::Cpu && model.redundant_calls >= SOME_CALLS;
    match [least, most].map(|it| judge_predicted(&it)) {
        [harm @ Finding::Harm(_), _] => harm,
        [_, Finding::Harm(_)] => Finding::Unpredictable,
        _ if unmodelled || may_burn => Finding::Unpredictable,
        _ if context.limit == Limit::Disk && model.wal_bytes == 0 => Finding::Stalled,
        [_, finding] => finding,
    }
}

pub fn mostly_unknown(counts: &Counts) -> bool {
    share(counts.class(Class::Unknown), counts.calls.max(counts.classes.iter().sum())) > Some(UNKNOWN_SHARE)
}

/// Whether so many calls were redundant that turning prefetch off is worth a try, although no harm is proven.
pub fn is_suspect(counts: &Counts) -> bool {
    counts.redundant >= SOME_READS.max(counts.calls / 2)
}

/// Whether reads from before the span took so much of it that its own calls say little.
fn waits_for_earlier_reads(totals: &Totals, calls: u64) -> bool {
    let enough = if calls < SOME_READS { SECOND.min(totals.nanos / 2) } else { totals.nanos / 2 };
    totals.earlier_reads_nanos > 0 && totals.earlier_reads_nanos >= enough
}

/// The useful disk reads that the kernel's readahead would have saved, as far as its model and the runs agree.
pub fn converted(counts: &Counts) -> u64 {
    let by_runs = if counts.unmodelled == 0 { counts.fetched.saturating_sub(counts.pieces) } else { 0 };
    counts.used_reads.saturating_sub(counts.estimated_reads).min(by_runs)
}

fn harm(totals: &Totals, limited_by_disk: bool, calls_are_timed: bool, further_reads: u64) -> Option<Harm> {
    let counts = &totals.blocks;
    let (wasted, converted) = (counts.wasted_reads, converted(counts));
    let needless = wasted + converted;
    let disk_reads = counts.disk_reads.saturating_add(further_reads);
    let disk = needless >= if limited_by_disk || totals.is_sampled() { FEW_READS } else { SOME_READS }
        && share(needless, disk_reads) >= Some(NEEDLESS_SHARE)
        && per_second(needless, totals.prefetching_nanos).is_none_or(|rate| rate >= NEEDLESS_PER_SECOND);
    // Where the calls also read from disk, that is the harm, and the time is a part of it.
    let cpu = calls_are_timed
        && counts.redundant.saturating_sub(wasted) >= SOME_CALLS.max(wasted)
        && share(counts.redundant_nanos, totals.probed_busy_nanos) >= Some(CPU_SHARE)
        && counts.redundant_nanos >= totals.prefetching_nanos / 100;
    let major_part = |part: u64| disk && part >= needless / 5;
    (disk || cpu).then(|| Harm { waste: major_part(wasted), conversion: major_part(converted), cpu })
}

/// Whether replay had WAL waiting for it during a step. `backlog` is the larger of those at its two ends.
pub fn is_behind(step: &Totals, backlog: Option<u64>) -> bool {
    let most_idle = if backlog.is_none_or(|bytes| bytes >= REAL_BACKLOG) { 2 } else { 10 };
    step.budget[Limit::Nothing] < step.nanos / most_idle
}

/// What took the most time while replay was behind.
pub fn limit(totals: &Totals, sight: Sight) -> Limit {
    let (nanos, behind) = (totals.nanos, totals.behind);
    if !sight.true_times || nanos == 0 {
        return if behind[Limit::Disk] > nanos.max(SECOND) / 2 { Limit::Disk } else { Limit::Unknown };
    }
    if totals.behind_nanos < (nanos / 50).clamp(SECOND / 2, 5 * SECOND).min(nanos / 4) {
        return Limit::Nothing;
    }
    largest(&behind)
}

/// The cause with the most time.
pub fn largest(behind: &Budget) -> Limit {
    let causes = Limit::ALL.into_iter().filter(|&limit| limit != Limit::Nothing && behind[limit] > 0);
    causes.max_by_key(|&limit| behind[limit]).unwrap_or(Limit::Unknown)
}
