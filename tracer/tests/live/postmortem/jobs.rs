//! Which job did it, whether two replays were of like work, and what disk would have been enough.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::Value;
use xtask::cluster::Pair;
use xtask::scenario::{self, Scenario, Setup};
use xtask::versions::{PREFETCHING, USUAL, each};

use super::{SMALL, json, record};
use crate::support::{Trace, Traced, postgres, program, real, whole};

/// A batch in two subtransactions amid pgbench's traffic, and then a VACUUM. Its xid is kept in the table `batch`.
const AMID_TRAFFIC: Scenario = Scenario {
    name: "amid-traffic",
    about: "update a table amid small transactions",
    settings: &[],
    load: |pair, _| {
        pair.pgbench(&["--initialize", "--scale=1"])?;
        pair.primary.script(&[
            "create table orders as select n, repeat('x', 100) from generate_series(1, 200000) n",
            "create table batch (xid bigint, at timestamptz)",
            "vacuum orders",
        ])
    },
    workload: |pair, _| {
        let (mut batch, traffic) =
            (pair.primary.session()?, ["--no-vacuum", "--client=2", "--transactions=100"]);
        batch.sql("begin;")?;
        for half in ["<=", ">"] {
            batch.sql(&format!(
                "savepoint s; update orders set n = n where n % 20 = 0 and n {half} 100000;"
            ))?;
            pair.pgbench(&traffic)?;
        }
        batch.sql("insert into batch values (txid_current(), clock_timestamp()); commit;")?;
        pair.primary.sql("vacuum pgbench_tellers")
    },
};

fn traced(scenario: &Scenario, major: u32, setup: &Setup) -> Result<(Pair, Value)> {
    let (pair, backlog) = scenario.queue(postgres(major)?, setup)?;
    let trace = Trace::json(&pair, &[&record(&pair)])?;
    pair.replay(&backlog)?;
    let summary = trace.settle()?.summary();
    assert_eq!(summary, json(&pair.root().join("trace"), &[])?);
    Ok((pair, summary))
}

fn compare(before: &Path, after: &Path) -> Result<Value> {
    let paths = [before, after].map(|root| root.join("trace"));
    Ok(serde_json::from_str(&Traced::of(program().args(["compare", "--format=json"]).args(paths))?.stdout)?)
}

#[test]
fn a_batch_amid_traffic_is_the_first_job_with_prefetch_and_is_named_without() -> Result<()> {
    for major in each(PREFETCHING) {
        let [on, off] =
            [true, false].map(|prefetch| traced(&AMID_TRAFFIC, major, &Setup { prefetch, ..SMALL }));
        let (on, off) = (on?, off?);
        for (pair, summary) in [&on, &off] {
            let (jobs, xid) =
                (summary["jobs"].as_array().unwrap(), pair.primary.sql("select xid from batch")?);
            let xid: u64 = xid.trim().parse()?;
            let batch =
                jobs.iter().find(|job| job["xid"] == xid).unwrap_or_else(|| panic!("{xid}: {jobs:#?}"));
            assert_eq!([&batch["kind"], &batch["relation"]], ["update", "public.orders"]);
            let late = format!(
                "select abs(extract(epoch from at - '{}')) < 2 from batch",
                batch["ended"].as_str().unwrap()
            );
            assert_eq!(pair.primary.sql(&late)?.trim(), "t");
            assert!(real(&batch["replay_seconds"]) > 0.0 && whole(&batch["wal_bytes"]) > 20 << 20, "{batch}");
            let small = jobs.iter().filter(|job| job["xid"].is_null()).map(|job| whole(&job["transactions"]));
            assert!((395..=405).contains(&small.sum::<u64>()), "{jobs:#?}");
            assert!(
                jobs.iter().any(|job| job["kind"] == "vacuum" && job["relation"] == "public.pgbench_tellers")
            );
        }
        let (first, wasted) = (&on.1["jobs"][0], whole(&on.1["disk"]["wasted_reads"]));
        assert!(first["relation"] == "public.orders" && wasted > 1000, "{first} of {wasted}");
        assert!((wasted * 8 / 10..=wasted).contains(&whole(&first["wasted_reads"])), "{first} of {wasted}");
        assert!(
            off.1["iops"]["peak_with_prefetch"].is_null()
                && off.1["iops"]["peak_without_prefetch"].is_number()
        );

        let (other, _) = traced(scenario::named("vacuum-freeze")?, major, &SMALL)?;
        let (like, unlike) = (compare(on.0.root(), off.0.root())?, compare(on.0.root(), other.root())?);
        assert_eq!([&like["alike"], &unlike["alike"]], [true, false], "{}", like["warnings"]);
    }
    Ok(())
}

#[test]
fn subtransactions_on_two_tables_are_one_job_whether_or_not_they_are_rolled_back() -> Result<()> {
    let scenario = Scenario {
        name: "subtransactions",
        about: "insert each row in a subtransaction",
        settings: &[],
        load: |pair, _| pair.primary.script(&["create table a (n int)", "create table b (n int)"]),
        workload: |pair, _| {
            pair.primary.sql(
                "do $$ begin for n in 1..6400 loop begin
                     insert into a values (n); insert into b values (1 / (n % 2));
                 exception when division_by_zero then null; end; end loop; end $$",
            )
        },
    };
    let (_pair, summary) = traced(&scenario, USUAL, &SMALL)?;
    let inserts =
        Vec::from_iter(summary["jobs"].as_array().unwrap().iter().filter(|job| job["kind"] == "insert"));
    let [job] = inserts[..] else { panic!("{inserts:#?}") };
    assert!(job["transactions"] == 1 && job["relation"] == "public.a" && job["with_others"] == true, "{job}");
    Ok(())
}

const SECONDS: u32 = 8;

/// Updates a stretch of the table four times a second, each time on pages that no cache holds.
fn paced_updates(pair: &Pair) -> Result<()> {
    let (mut session, began) = (pair.primary.session()?, Instant::now());
    for step in 0..4 * SECONDS {
        let rows = format!("aid between {} and {}", step * 12_000, step * 12_000 + 11_999);
        session.sql(&format!("update pgbench_accounts set abalance = 1 where {rows} and aid % 20 = 0;"))?;
        std::thread::sleep((Duration::from_millis(250) * (step + 1)).saturating_sub(began.elapsed()));
    }
    Ok(())
}

/// A pair that has caught up, with nothing in the standby's caches.
fn cold_pair(prefetch: bool) -> Result<Pair> {
    let quiet = Scenario { workload: |_, _| Ok(String::new()), ..*scenario::named("update-5pct-no-fpw")? };
    let (pair, backlog) = quiet.queue(postgres(USUAL)?, &Setup { scale: 4, prefetch, ..SMALL })?;
    pair.replay(&backlog)?;
    Ok(pair)
}

/// How many seconds after the primary's last commit a standby with this cap has replayed it.
fn lag_at(prefetch: bool, iops: f64) -> Result<f64> {
    let pair = cold_pair(prefetch)?;
    // The query's own blocks must not wait for the cap.
    pair.catch_up()?;
    pair.standby.limit_read_iops(Some(iops.ceil() as u32))?;
    paced_updates(&pair)?;
    let ended = Instant::now();
    pair.catch_up()?;
    Ok(ended.elapsed().as_secs_f64())
}

#[test]
fn full_replay_keeps_up_a_little_above_the_iops_given_and_not_well_below() -> Result<()> {
    let pair = cold_pair(true)?;
    let backlog = pair.queue(|| paced_updates(&pair))?;
    pair.standby.limit_read_iops(Some(400))?;
    let trace = Trace::json(&pair, &["--no-sql"])?;
    pair.replay(&backlog)?;
    let iops = trace.finish()?.summary()["iops"].take();
    assert_eq!(iops["limit"], 400);
    // The model of readahead may be off by a factor of 2.
    for (prefetch, field, part) in [(true, "peak_with_prefetch", 0.5), (false, "peak_without_prefetch", 0.25)]
    {
        let needed = real(&iops[field]);
        let (above, below) = (lag_at(prefetch, 1.25 * needed)?, lag_at(prefetch, part * needed)?);
        println!("{field}: {needed:.0}; {above:.1} s behind at 125%, {below:.1} s at {part} of it");
        assert!(above < 2.0 && below > 4.0, "{iops}: {above} s and {below} s with prefetch {prefetch}");
    }
    Ok(())
}
