//! Whether the tracer and `report` stay small as the WAL and the relations grow, and how fast `report` is.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

use super::child::Child;
use super::goals::Goal;
use super::stage::Stage;
use super::stats::{Spread, Unit, interleave};
use super::tool::{Seen, Tool, recording_in};
use super::workload::{self, MANY_TABLES, Workload};
use super::{Bench, Part, say};

const REPEATS: usize = 10;
const MIB: f64 = (1 << 20) as f64;

/// Two peaks of memory count as the same if the later is at most this much higher.
const SAME: f64 = 1.1;

/// One run of `report`.
struct Reading {
    calls: f64,
    seconds: f64,
    peak_bytes: f64,
}

pub(super) fn measure(bench: &mut Bench) -> Result<()> {
    let stage = Stage::prepare(bench, Workload::FadviseHeavy.scenario()?, REPEATS)?;
    say(&format!("Recording {} once, and {REPEATS} times in a row", stage.name));
    let (once, recording) = record(bench, &stage, 1)?;
    if bench.args.wants(Part::Report) {
        rustix::fs::sync();
        report(bench, &recording)?;
    }
    if bench.args.wants(Part::Memory) {
        let (often, _) = record(bench, &stage, REPEATS)?;
        add_peak(bench, &format!("after {}", stage.name), once, None);
        add_peak(bench, &format!("after {REPEATS} times the WAL"), often, Some(once));
        drop(stage);
        let (wide, _) = record(bench, &Stage::prepare(bench, &MANY_TABLES, 1)?, 1)?;
        let relations = Unit::Count.show(workload::tables(bench.args.scale).into());
        add_peak(bench, &format!("with {relations} relations"), wide, None);
    }
    Ok(())
}

/// Returns the tracer's peak of memory, and the recording.
fn record(bench: &Bench, stage: &Stage, repeats: usize) -> Result<(f64, PathBuf)> {
    let (_, outcome) = stage.run(bench, Tool::Recorder, repeats)?;
    if outcome.seen.lost > 0 {
        say(&format!("warning: the tracer lost {} events of {}", outcome.seen.lost, stage.name));
    }
    let recording = stage.folder().join(format!("{repeats}.recording"));
    fs::rename(recording_in(stage.folder()), &recording)?;
    Ok((outcome.usage.peak_bytes, recording))
}

fn add_peak(bench: &mut Bench, case: &str, bytes: f64, earlier: Option<f64>) {
    let [must, aim] = [64.0, 32.0].map(|limit| Goal::at_most(limit * MIB, Unit::Mebibytes, bytes));
    let must: Vec<Goal> =
        [must].into_iter().chain(earlier.map(|earlier| no_growth(earlier, bytes))).collect();
    bench.goals.add(&format!("Peak resident memory {case}"), Unit::Mebibytes.show(bytes), &must, &[aim]);
}

pub(super) fn no_growth(once: f64, often: f64) -> Goal {
    let (margin, base) = (Unit::Percent.show_round(SAME - 1.0), Unit::Mebibytes.show(once));
    Goal::new(format!("within {margin} of the {base} for a tenth of the WAL"), often <= SAME * once)
}

/// Joins copies of a recording, so that the program's start is a small part of the time.
fn report(bench: &mut Bench, recording: &Path) -> Result<()> {
    let joined = [10, 100].map(|copies| (recording.with_extension(copies.to_string()), copies));
    for (path, copies) in &joined {
        let mut file = File::create(path)?;
        (0..*copies).try_for_each(|_| std::io::copy(&mut File::open(recording)?, &mut file).map(drop))?;
    }
    let recordings = joined.each_ref().map(|(path, _)| path.as_path());
    let runs = interleave(bench.args.runs, &recordings, |recording| read(&bench.tracer, recording))?;
    let [once, often] = [0, 1].map(|index| Spread::of(runs[index].iter().map(|run| run.peak_bytes)));
    let rate = Spread::of(runs[1].iter().map(|run| run.calls / run.seconds));
    let calls = Unit::Count.show(runs[1][0].calls);
    bench.goals.add(
        &format!("`report`, calls a second, on a recording of {calls}"),
        rate.show(Unit::Count),
        &[Goal::at_least(5e6, Unit::Count, rate.median)],
        &[],
    );
    let must = [no_growth(once.median, often.median)];
    bench.goals.add("`report`, peak resident memory", often.show(Unit::Mebibytes), &must, &[]);
    Ok(())
}

fn read(tracer: &Path, recording: &Path) -> Result<Reading> {
    let summary = recording.with_extension("json");
    let mut command = Command::new(tracer);
    command.args(["report", "--format=json"]).arg(recording).stdout(File::create(&summary)?);
    let began = Instant::now();
    let peak_bytes = Child::spawn("fadvise-trace report", &mut command)?.wait()?.peak_bytes;
    let seconds = began.elapsed().as_secs_f64();
    let calls = Seen::in_summary(&fs::read_to_string(summary)?)?.calls;
    ensure!(calls > 0, "`report` found no call in the recording");
    Ok(Reading { calls: calls as f64, seconds, peak_bytes })
}
