//! How close `promotion_seconds` comes to the time of a replay that is bound by the CPU.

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
use crate::cluster::{Options, Pair};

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

/// Each forecast is over the time that replay then took.
struct Run {
    seconds: f64,
    paused: f64,
    /// Those that had read all of the backlog, and came over a second before the end.
    running: Vec<f64>,
}

pub(super) fn measure(bench: &mut Bench) -> Result<()> {
    let (mut rows, mut paused, mut running) = (Vec::new(), Vec::new(), Vec::new());
    for buffers in ["128MB", "1GB"] {
        let settings = [("synchronous_commit", "off"), ("autovacuum", "off"), ("max_wal_size", "10GB")];
        let pair = Options::new(&bench.bin).settings(&settings).start()?;
        pair.pgbench(&["--initialize", "--quiet", "--scale=20"])?;
        pair.clone_standby(&[("shared_buffers", buffers)])?;
        for (name, statements) in WORKLOADS {
            say(&format!("Forecasting with {buffers} of shared buffers: {name}"));
            let run = run(bench, &pair, statements)?;
            let figures =
                [format!("{:.1} s", run.seconds), format!("{:.2}", run.paused), range(&run.running)];
            rows.push([name.to_owned(), buffers.to_owned()].into_iter().chain(figures).collect());
            paused.push(run.paused);
            running.extend(run.running);
        }
    }
    print_table("Forecasts, over the real time", &["WAL", "Buffers", "Replay", "Paused", "Running"], &rows);
    for (when, ratios) in [("is paused", paused), ("runs", running)] {
        let close = ratios.iter().filter(|it| (0.7..=1.3).contains(*it)).count();
        let measured = format!("{close} of {}, from {}", ratios.len(), range(&ratios));
        let goal = Goal::new("all", close > 0 && close == ratios.len());
        bench.goals.add(&format!("Forecasts within 30% while replay {when}"), measured, &[goal], &[]);
    }
    Ok(())
}

fn range(ratios: &[f64]) -> String {
    let ends = [f64::min, f64::max].map(|end| ratios.iter().copied().fold(f64::NAN, end));
    if ratios.is_empty() { "none".to_owned() } else { format!("{:.2} to {:.2}", ends[0], ends[1]) }
}

fn run(bench: &Bench, pair: &Pair, statements: &[&str]) -> Result<Run> {
    let backlog = pair.queue(|| pair.primary.script(statements))?;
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
    let (seconds, end) = (pair.replay(&backlog)?.seconds, Instant::now());
    tracer.signal(Signal::INT)?;
    tracer.wait()?;
    let forecasts = reader.join().ok().context("the reader of the trace has panicked")?;
    let left = forecasts.into_iter().map(|(at, forecast)| (forecast, (end - at).as_secs_f64()));
    let running =
        left.filter(|(_, left)| (1.0..seconds).contains(left)).map(|(forecast, left)| forecast / left);
    Ok(Run { seconds, paused: paused / seconds, running: running.collect() })
}
