//! The scenarios, the causes and the oracle do what tests of the tracer rely on.

use anyhow::Result;
use xtask::cause::Cause;
use xtask::cluster::{Meter, Options};
use xtask::oracle::{self, Class};
use xtask::scenario::{self, Setup};
use xtask::tools::postgres;
use xtask::versions::{self, NEWEST, USUAL, one};

#[test]
fn full_the_oracle_explains_every_call_that_postgres_counts() -> Result<()> {
    for scenario in &scenario::ALL {
        // Small buffers, so that even at this scale most blocks are not in them.
        let setup = Setup { scale: 1, standby: &[("shared_buffers", "4MB")], ..Setup::default() };
        let (pair, backlog) = scenario.queue(Options::new(postgres(NEWEST)?), &setup)?;
        let (truth, answer) = oracle::replay(&pair, &backlog)?;
        let (name, calls) = (scenario.name, truth.counters.prefetch);
        assert_eq!(answer.calls.len() as u64, calls, "{name}");
        assert_eq!(answer.count(Class::Unknown), 0, "{name}");
        if !scenario.prefetches_on(NEWEST) {
            assert_eq!(calls, 0, "{name}");
            continue;
        }
        let usual = if name.ends_with("no-fpw") { Class::Used } else { Class::FpiCovered };
        assert!(answer.count(usual) > calls / 2, "{name}: {} of {calls} are {usual:?}", answer.count(usual));
    }
    Ok(())
}

#[test]
fn with_prefetch_off_replay_reads_for_itself() -> Result<()> {
    let setup = Setup { scale: 1, prefetch: false, ..Setup::default() };
    let (pair, backlog) =
        scenario::named("update-5pct-no-fpw")?.queue(Options::new(postgres(one(15))?), &setup)?;
    let (truth, answer) = oracle::replay(&pair, &backlog)?;
    assert_eq!((truth.counters.prefetch, answer.calls.len()), (0, 0));
    assert!(answer.relation_reads > 1600, "{answer:?}");
    Ok(())
}

#[test]
fn full_each_wait_holds_replay_back() -> Result<()> {
    for major in versions::SOME {
        for cause in Cause::ALL.into_iter().filter(|cause| cause.wait_event().is_some()) {
            let staged = cause.stage(Options::new(postgres(major)?))?;
            let behind = format!("select pg_last_wal_replay_lsn() < '{}'", staged.pair.flush()?);
            assert_eq!(staged.pair.standby.sql(&behind)?, "t", "{cause:?} on {major}");
        }
    }
    Ok(())
}

#[test]
fn full_a_cpu_bound_replay_prefetches_next_to_nothing() -> Result<()> {
    let staged = Cause::CpuBound.stage(Options::new(postgres(USUAL)?))?;
    let meter = Meter::start(&staged.pair.standby)?;
    staged.pair.catch_up()?;
    let truth = meter.read()?;
    assert!(truth.counters.skip_rep > 1_000_000 && truth.counters.prefetch < 1000, "{truth:?}");
    Ok(())
}
