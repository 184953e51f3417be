//! How fast `assess` is beside `pg_waldump --stats`, and whether its memory stays the same as the WAL grows.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};

use super::child::Child;
use super::goals::{Goal, print_table};
use super::memory::no_growth;
use super::stats::{Spread, Unit, interleave};
use super::{Bench, say, synthetic};
use crate::cluster::{Options, Pair};

/// Larger caches than most servers have.
const LARGE: [&str; 2] = ["--set=shared_buffers=64GB", "--page-cache=256GB"];
const GIB: f64 = (1 << 30) as f64;

/// Each has a name, whether it has images, its statements, and the limit and the aim for its time over that of `pg_waldump`.
/// `ROWS` stands for the rows of the table.
const WORKLOADS: [(&str, bool, &[&str], [f64; 2]); 3] = [
    ("images", true, &["checkpoint", UPDATE_EACH_PAGE, "checkpoint", UPDATE_EACH_PAGE], [0.5, 0.3]),
    (
        "small records of one transaction",
        false,
        &["update pgbench_accounts set abalance = 2 where aid <= ROWS / 2"],
        [0.7, 0.5],
    ),
    ("small transactions", false, &[TRANSACTIONS], [0.9, 0.5]),
];
const UPDATE_EACH_PAGE: &str = "update pgbench_accounts set abalance = 1 where aid % 61 = 0";
const TRANSACTIONS: &str = "do $$ declare account int; begin for n in 1..ROWS / 4 loop
        account = abs(hashint4(n)) % ROWS + 1;
        update pgbench_accounts set abalance = abalance + 1 where aid = account;
        update pgbench_tellers set tbalance = tbalance + 1 where tid = account % 10 + 1;
        insert into pgbench_history values (1, 1, account, 1, now());
        commit;
    end loop; end $$";

/// Whole segments of one workload, in a folder of their own.
struct Wal {
    folder: PathBuf,
    names: Vec<String>,
}

struct Run {
    seconds: f64,
    cpu_seconds: f64,
    peak_bytes: f64,
}

pub(super) fn measure(bench: &mut Bench) -> Result<()> {
    say("Writing WAL to assess");
    let scale = 2 * bench.args.scale;
    let pair = Options::new(&bench.bin).settings(&[("synchronous_commit", "off")]).start()?;
    pair.pgbench(&["--initialize", "--quiet", &format!("--scale={scale}")])?;
    let mut written = Vec::new();
    for (name, images, statements, _) in WORKLOADS {
        pair.primary
            .script(&[&format!("alter system set full_page_writes = {images}"), "select pg_reload_conf()"])?;
        pair.primary.sql("checkpoint")?;
        let rows = (100_000 * scale).to_string();
        let statements: Vec<String> =
            statements.iter().map(|statement| statement.replace("ROWS", &rows)).collect();
        written.push(write(&pair, name, &statements)?);
    }
    rustix::fs::sync();

    let mut rows = Vec::new();
    for (wal, (name, .., limit)) in written.iter().zip(WORKLOADS) {
        let runs = interleave(bench.args.runs, &[true, false], |ours| {
            run(&mut if ours { assess(bench, &wal.folder) } else { waldump(bench, wal)? })
        })?;
        let show = |runs: &[Run], figure: fn(&Run) -> f64| {
            Spread::of(runs.iter().map(figure)).show(Unit::Milliseconds)
        };
        let times =
            runs.iter().flat_map(|runs| [show(runs, |run| run.seconds), show(runs, |run| run.cpu_seconds)]);
        rows.push(
            [name.to_owned(), format!("{} MiB", 16 * wal.names.len())].into_iter().chain(times).collect(),
        );
        let ratio = Spread::of_ratios(&runs[0], &runs[1], |run| run.seconds);
        let figure = format!("`assess` over `pg_waldump --stats`, on {name}");
        bench.goals.add_cost(&figure, ratio, Unit::Ratio, limit);
    }
    print_table("`assess`", &["WAL", "Size", "Time", "CPU", "`pg_waldump --stats`", "Its CPU"], &rows);
    folders(bench, &written[0], pair.root())?;
    memory(bench, pair.root())
}

/// Each folder is one cluster's archive, and has the first pages of one segment.
fn folders(bench: &mut Bench, wal: &Wal, root: &Path) -> Result<()> {
    let (name, short) = (wal.names.first().context("a workload wrote no WAL")?, root.join("short"));
    fs::write(&short, &fs::read(wal.folder.join(name))?[..64 << 10])?;
    let parents = [500, 5000].map(|count| (root.join(format!("{count} folders")), count));
    for (parent, count) in &parents {
        for folder in (0..*count).map(|number| parent.join(number.to_string())) {
            fs::create_dir_all(&folder)
                .and_then(|()| fs::hard_link(&short, folder.join(format!("{name}.partial"))))?;
        }
    }
    let parents = parents.each_ref().map(|(parent, _)| parent.as_path());
    let runs = interleave(bench.args.runs.min(3), &parents, |parent| run(&mut assess(bench, parent)))?;
    let figure = format!(
        "`assess` on 5,000 folders, over its {} for 500",
        Spread::of(runs[0].iter().map(|it| it.seconds)).show(Unit::Seconds)
    );
    bench.goals.add_cost(
        &figure,
        Spread::of_ratios(&runs[1], &runs[0], |run| run.seconds),
        Unit::Ratio,
        [11.0, 10.0],
    );
    Ok(())
}

/// On WAL whose blocks fill every cache: first 500 GiB of neighbours, then 7 million that lie far apart.
fn memory(bench: &mut Bench, folder: &Path) -> Result<()> {
    say("Assessing synthetic WAL");
    let (whole, tenth, mut count) = (folder.join("whole"), folder.join("tenth"), 0u32);
    let names = synthetic::write(&whole, 1..41, &mut || {
        count += 1;
        if count < 36 * 1_750_000 { count } else { count.wrapping_mul(2_654_435_761) >> 1 }
    })?;
    let peak = |folder, flags: &[&str]| run(assess(bench, folder).args(flags)).map(|run| run.peak_bytes);
    let large = peak(&whole, &LARGE)?;
    // Of the neighbours alone, so that both have the same kind of WAL.
    link(&whole, &names[..3], &tenth)?;
    names[30..].iter().try_for_each(|name| fs::remove_file(whole.join(name)))?;
    let (short, long) = (peak(&tenth, &[])?, peak(&whole, &[])?);
    for (caches, bytes, must) in [
        ("the default caches", long, no_growth(short, long)),
        (
            "64 GB of shared buffers and 256 GB of page cache",
            large,
            Goal::at_most(GIB, Unit::Mebibytes, large),
        ),
    ] {
        bench.goals.add(
            &format!("`assess`, peak resident memory with {caches}"),
            Unit::Mebibytes.show(bytes),
            &[must],
            &[],
        );
    }
    Ok(())
}

fn write(pair: &Pair, name: &str, statements: &[String]) -> Result<Wal> {
    let switch =
        || pair.flush().and_then(|_| pair.primary.sql("select pg_walfile_name(pg_switch_wal() - 1)"));
    let before = switch()?;
    statements.iter().try_for_each(|statement| pair.primary.sql(statement).map(drop))?;
    let last = switch()?;
    let list =
        format!("select name from pg_ls_waldir() where name > '{before}' and name <= '{last}' order by 1");
    let wal = Wal {
        folder: pair.root().join(name),
        names: pair.primary.sql(&list)?.lines().map(String::from).collect(),
    };
    link(&pair.primary.data().join("pg_wal"), &wal.names, &wal.folder).map(|()| wal)
}

fn link(from: &Path, names: &[String], to: &Path) -> Result<()> {
    fs::create_dir(to)?;
    Ok(names.iter().try_for_each(|name| fs::hard_link(from.join(name), to.join(name)))?)
}

fn assess(bench: &Bench, folder: &Path) -> Command {
    let mut command = Command::new(&bench.tracer);
    command.args(["assess", "--format=json", "--iops=500"]).arg(folder);
    command
}

fn waldump(bench: &Bench, wal: &Wal) -> Result<Command> {
    let (first, last) = wal.names.first().zip(wal.names.last()).context("a workload wrote no WAL")?;
    let mut command = Command::new(bench.bin.join("pg_waldump"));
    command.args(["--stats", "--path"]).arg(&wal.folder).args([first, last]);
    Ok(command)
}

fn run(command: &mut Command) -> Result<Run> {
    let (name, began) = (command.get_program().to_string_lossy().into_owned(), Instant::now());
    let usage = Child::spawn(&name, command.stdout(Stdio::null()))?.wait()?;
    Ok(Run {
        seconds: began.elapsed().as_secs_f64(),
        cpu_seconds: usage.cpu_seconds,
        peak_bytes: usage.peak_bytes,
    })
}
