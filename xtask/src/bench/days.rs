//! How long `report` takes for five days of what `watch --probes always` records beside a standby that keeps up.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use rustix::process::Signal;

use super::stats::{Spread, Unit, interleave};
use super::{Bench, say};
use crate::cluster::Pair;
use crate::process::Run;
use crate::watch::Host;

/// The days are copies of a recording of this many seconds.
const SECONDS: u32 = 120;
const COPIES: u32 = 5 * 86_400 / SECONDS;

pub(super) fn measure(bench: &mut Bench) -> Result<()> {
    say("Recording a standby that keeps up");
    let (host, pair) = (Host::new()?, Pair::new(&bench.bin)?);
    pair.pgbench(&["--initialize", "--quiet"])?;
    host.clone_standby(&pair, &[])?;
    // Both releases can read what the earlier one records.
    let (baseline, folder) = (bench.args.baseline.as_deref(), pair.root().join("recordings"));
    let flags = ["--probes=always", "--record-dir", &folder.to_string_lossy()];
    let mut watch = host.watch(&[&baseline.unwrap_or(&bench.tracer).to_string_lossy()], &flags)?;
    pair.pgbench(&["--no-vacuum", "--rate=5", &format!("--time={SECONDS}")])?;
    watch.stop(Signal::TERM)?;
    let mut paths = Vec::from_iter(fs::read_dir(&folder)?.flatten().map(|it| it.path()));
    paths.retain(|it| it.extension().is_some_and(|it| it == "fadvise"));
    paths.sort();
    let (once, days) = (
        paths.iter().map(fs::read).collect::<Result<Vec<_>, _>>()?.concat(),
        pair.root().join("days.fadvise"),
    );
    let mut file = File::create(&days)?;
    (0..COPIES).try_for_each(|_| file.write_all(&once))?;
    file.sync_all()?;

    let programs = Vec::from_iter([&*bench.tracer].into_iter().chain(baseline));
    let report = |program: &Path| {
        let began = Instant::now();
        Command::new(program).args(["report", "--format=json"]).arg(&days).text()?;
        Ok(began.elapsed().as_secs_f64())
    };
    let runs = interleave(bench.args.runs.min(3), &programs, report)?;
    let figure = format!(
        "`report` on five days of recordings ({})",
        Unit::Mebibytes.show(file.metadata()?.len() as f64)
    );
    bench.goals.add(&figure, Spread::of(runs[0].iter().copied()).show(Unit::Seconds), &[], &[]);
    if let Some(earlier) = runs.get(1) {
        let figure = format!(
            "The same, over the baseline's {}",
            Spread::of(earlier.iter().copied()).show(Unit::Seconds)
        );
        bench.goals.add_cost(
            &figure,
            Spread::of_ratios(&runs[0], earlier, |it| *it),
            Unit::Ratio,
            [0.4, 0.1],
        );
    }
    Ok(())
}
