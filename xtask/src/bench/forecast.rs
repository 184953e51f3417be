//! How close `promotion_seconds` comes to the time of a replay that is bound by the CPU, or by a capped disk.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{fs, thread};

use anyhow::{Context, Result};
use rustix::process::Signal;
use serde_json::Value;

use super::child::Child;
use super::goals::{Goal, print_table};
use super::{Bench, say};
use crate::cluster::{Options, Pair, Shutdown};
use crate::process::wait_for;

const TRANSACTIONS: &str = "do $$ begin for n in 1..250000 loop
        update pgbench_accounts set abalance = abalance + 1 where aid = abs(hashint4(n)) % 2000000 + 1;
        commit;
    end loop; end $$";

/// They run in this order, and later ones use the tables of earlier ones.
const WORKLOADS: [(&str, &[&str]); 6] = [
    (
        "Inserts with three indexes",
        &[
            "create table orders (id bigserial primary key, customer int, code uuid, note text)",
            "create index on orders (customer); create index on orders (code)",
            "insert into orders (customer, code, note)
                select hashint4(g) % 9999, gen_random_uuid(), md5(g::text) from generate_series(1, 1500000) g",
        ],
    ),
    (
        "TOAST",
        &[
            "create table documents (id int primary key, body text storage external)",
            "insert into documents select g, repeat(md5(g::text), 400) from generate_series(1, 60000) g",
        ],
    ),
    ("A load, then transactions", &["create table loaded as select generate_series(1, 6000000)", TRANSACTIONS]),
    ("Transactions, then a DELETE", &[TRANSACTIONS, "delete from loaded"]),
    (
        "UPDATE, VACUUM and REINDEX",
        &[
            "checkpoint",
            "update orders set note = 'x' where id % 2 = 0",
            "vacuum orders",
            "delete from documents",
            "vacuum documents",
            "reindex table orders",
        ],
    ),
    (
        "Row locks, then SP-GiST",
        &[
            "select count(*) from (select from pgbench_accounts for update) locked",
            "create table words (word text); create index on words using spgist (word)",
            "insert into words select md5(g::text) from generate_series(1, 1000000) g",
        ],
    ),
];

const IOPS: u32 = 400;
/// Each follows a checkpoint, and is replayed with a cold page cache.
const ON_A_CAPPED_DISK: [(&str, &[&str]); 4] = [
    (
        "A load, then a VACUUM",
        &["create table loaded as select generate_series(1, 2000000)", "vacuum (freeze) pgbench_accounts"],
    ),
    (
        "A DELETE and a VACUUM, then a load",
        &[
            "delete from pgbench_accounts where aid % 9 = 0",
            "vacuum pgbench_accounts",
            "create table more as select generate_series(1, 2000000)",
        ],
    ),
    ("An UPDATE of every row", &["update pgbench_accounts set abalance = 1"]),
    (
        "Scattered updates without page images",
        &[
            "alter system set full_page_writes = off",
            "select pg_reload_conf(), pg_sleep(0.5)",
            "checkpoint",
            "update pgbench_accounts set abalance = 2 where hashint4(aid) % 80 = 0",
        ],
    ),
];

/// Each forecast is over the time that replay then took.
struct Run {
    seconds: f64,
    paused: f64,
    /// Those that had read all of the backlog, and came over a second before the end.
    running: Vec<f64>,
}

pub(super) fn measure(bench: &mut Bench) -> Result<()> {
    measure_all(bench, "on the CPU", &WORKLOADS, None)?;
    measure_all(bench, "on a capped disk", &ON_A_CAPPED_DISK, Some(IOPS))
}

fn measure_all(
    bench: &mut Bench,
    bound: &str,
    workloads: &[(&str, &[&str])],
    iops: Option<u32>,
) -> Result<()> {
    let (mut rows, mut paused, mut running) = (Vec::new(), Vec::new(), Vec::new());
    let (scale, small) = if iops.is_some() { ("--scale=4", "16MB") } else { ("--scale=20", "128MB") };
    for buffers in [small, "1GB"] {
        let settings = [("synchronous_commit", "off"), ("autovacuum", "off"), ("max_wal_size", "10GB")];
        let pair = Options::new(&bench.bin).settings(&settings).start()?;
        pair.pgbench(&["--initialize", "--quiet", scale, if iops.is_some() { "-IdtGp" } else { "-Idtgvp" }])?;
        // Replay must not cancel the query that asks whether it is done.
        pair.clone_standby(&[("shared_buffers", buffers), ("max_standby_streaming_delay", "-1")])?;
        for &(name, statements) in workloads {
            say(&format!("Forecasting {bound}, with {buffers} of shared buffers: {name}"));
            let run = run(bench, &pair, statements, iops)?;
            let figures =
                [format!("{:.1} s", run.seconds), format!("{:.2}", run.paused), range(&run.running)];
            rows.push([name.to_owned(), buffers.to_owned()].into_iter().chain(figures).collect());
            paused.push(run.paused);
            running.extend(run.running);
        }
    }
    let title = format!("Forecasts {bound}, over the real time");
    print_table(&title, &["WAL", "Buffers", "Replay", "Paused", "Running"], &rows);
    for (when, ratios) in [("is paused", paused), ("runs", running)] {
        let close = ratios.iter().filter(|it| (0.7..=1.3).contains(*it)).count();
        let measured = format!("{close} of {}, from {}", ratios.len(), range(&ratios));
        let goal = Goal::new("all", close > 0 && close == ratios.len());
        bench.goals.add(&format!("Forecasts {bound} within 30% while replay {when}"), measured, &[goal], &[]);
    }
    Ok(())
}

fn range(ratios: &[f64]) -> String {
    let ends = [f64::min, f64::max].map(|end| ratios.iter().copied().fold(f64::NAN, end));
    if ratios.is_empty() { "none".to_owned() } else { format!("{:.2} to {:.2}", ends[0], ends[1]) }
}

fn run(bench: &Bench, pair: &Pair, statements: &[&str], iops: Option<u32>) -> Result<Run> {
    if iops.is_some() {
        pair.primary.sql("checkpoint")?;
        pair.catch_up()?;
        pair.standby.stop(Shutdown::Fast)?;
        pair.standby.start()?;
    }
    let backlog = pair.queue(|| pair.primary.script(statements))?;
    // Behind queued reads, a login or a first call would wait for the catalogs.
    let (mut session, done) =
        (pair.standby.session()?, format!("select pg_last_wal_replay_lsn() >= '{}'", backlog.end));
    session.sql(&done)?;
    session.sql("select 'pg_wal_replay_resume'::regproc")?;
    if iops.is_some() {
        pair.standby.evict()?;
        pair.standby.limit_read_iops(iops)?;
    }
    rustix::fs::sync();
    // A host may drop idle pages, and the tracer reads only so much WAL from disk ahead of replay.
    for file in fs::read_dir(pair.standby.data().join("pg_wal"))? {
        _ = fs::read(file?.path());
    }
    let mut check = Command::new(&bench.tracer);
    check.args(["check", "--format=json", "--max-promotion=1h", "--wait=1m", "-D"]).arg(pair.standby.data());
    let answer: Value = serde_json::from_slice(&check.output()?.stdout)?;
    let paused =
        answer["promotion_seconds"].as_f64().with_context(|| format!("no forecast: {}", answer["text"]))?;

    let (output, input) = std::io::pipe()?;
    let mut trace = Command::new(&bench.tracer);
    trace.args(["--format=json", "--interval=500ms", "-D"]).arg(pair.standby.data()).stdin(Stdio::null());
    let mut tracer = Child::spawn("fadvise-trace", trace.stdout(input))?;
    drop(trace);
    let forecast = |line: String| {
        let replay = &serde_json::from_str::<Value>(&line).ok()?["replay"];
        Some((
            Instant::now(),
            replay["promotion_seconds"].as_f64().filter(|_| replay["read_ahead_share"] == 1.0)?,
        ))
    };
    let reader = thread::spawn(move || {
        Vec::from_iter(BufReader::new(output).lines().map_while(Result::ok).filter_map(forecast))
    });
    tracer.wait_for_line(|line| line.contains("tracing"))?;
    let began = Instant::now();
    session.sql("select pg_wal_replay_resume()")?;
    wait_for("replay", 300, || Ok(session.sql(&done)? == "t"))?;
    let (seconds, end) = (began.elapsed().as_secs_f64(), Instant::now());
    pair.standby.limit_read_iops(None)?;
    tracer.signal(Signal::INT)?;
    tracer.wait()?;
    let forecasts = reader.join().ok().context("the reader of the trace has panicked")?;
    let left = forecasts.into_iter().map(|(at, forecast)| (forecast, (end - at).as_secs_f64()));
    let running =
        left.filter(|(_, left)| (1.0..seconds).contains(left)).map(|(forecast, left)| forecast / left);
    Ok(Run { seconds, paused: paused / seconds, running: running.collect() })
}
