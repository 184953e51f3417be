//! Holds what `assess` predicts against real replays from cold: the server's counters, and the kernel's reads.

mod replay;
mod workloads;

use anyhow::{Context, Result};
use serde_json::Value;
use xtask::cluster::Settings;
use xtask::versions::{self, PREFETCHING, USUAL};

use self::replay::{COUNTERS, Written};
use self::workloads::{ALL, PAST_ONE_FILE, Workload};
use crate::support::{Traced, postgres, program, whole};

const NO_IMAGES: Settings = &[("full_page_writes", "off")];
const COMPRESSED: Settings =
    &[("wal_compression", "pglz"), ("wal_log_hints", "on"), ("wal_level", "logical")];

/// PostgreSQL's defaults, and three standbys whose data does not fit.
const STANDBYS: [Settings; 4] = [
    &[],
    &[("shared_buffers", "8MB")],
    &[("shared_buffers", "2MB"), ("maintenance_io_concurrency", "3"), ("wal_decode_buffer_size", "64kB")],
    &[("shared_buffers", "16MB"), ("maintenance_io_concurrency", "100")],
];

/// The cgroup also counts reads of programs and of WAL, whenever the kernel has dropped some. So where it counts
/// too many, the replay is repeated, and the lowest count stands.
const ATTEMPTS: usize = 4;

/// One figure, and how far it may be off: by a share of the truth, or by a count if that is more.
struct Figure {
    name: &'static str,
    predicted: u64,
    truth: u64,
    limit: (f64, u64),
}

impl Figure {
    fn is_near(&self) -> bool {
        self.predicted.abs_diff(self.truth) <= self.limit.1.max((self.limit.0 * self.truth as f64) as u64)
    }
}

fn assess(written: &Written, standby: Settings) -> Result<Value> {
    let mut command = program();
    command.arg("assess").arg("-D").arg(written.data());
    command.args(["--cold", "--format=json", "--from", &written.start]);
    command.args(standby.iter().map(|(name, value)| format!("--set={name}={value}")));
    let run = Traced::of(&mut command)?;
    serde_json::from_str(&run.stdout).with_context(|| format!("{run:?}"))
}

/// Prints each figure, and returns those that are too far off.
fn check(major: u32, workload: &Workload, primary: Settings, standby: Settings) -> Result<Vec<String>> {
    let options =
        postgres(major)?.initdb(&["--wal-segsize=1"]).settings(&[("max_prepared_transactions", "1")]);
    let written = Written::new(options.settings(primary), workload)?;
    let assessment = assess(&written, standby)?;
    let mut figures = Vec::new();
    for (prefetch, name) in [("on", "reads_with_prefetch"), ("off", "reads_without_prefetch")] {
        let settings = [standby, &[("recovery_prefetch", prefetch)]].concat();
        let replayed = written.replay(&settings)?;
        let predicted = whole(&assessment["disk"][name]);
        let mut reads = Figure { name, predicted, truth: replayed.reads, limit: (0.05, 100) };
        for _ in 1..ATTEMPTS {
            if !reads.is_near() && reads.truth > predicted {
                reads.truth = reads.truth.min(written.replay(&settings)?.reads);
            }
        }
        figures.push(reads);
        if prefetch == "on" {
            assert!(replayed.counters.iter().sum::<u64>() > 1000, "{} has hardly a block", workload.name);
            figures.extend(COUNTERS.into_iter().zip(replayed.counters).map(|(name, truth)| Figure {
                name,
                predicted: whole(&assessment["counters"][name]),
                truth,
                limit: (0.02, 15),
            }));
        }
    }
    let show = |Figure { name, predicted, truth, .. }: &Figure| {
        format!(
            "{major} {} {name}: predicted {predicted} for {truth}, with {primary:?} {standby:?}",
            workload.name
        )
    };
    figures.iter().for_each(|figure| println!("{}", show(figure)));
    Ok(figures.iter().filter(|figure| !figure.is_near()).map(show).collect())
}

#[test]
fn an_update_without_images_is_predicted() -> Result<()> {
    assert_eq!(check(versions::one(17), &ALL[0], NO_IMAGES, STANDBYS[1])?, [""; 0]);
    Ok(())
}

/// The workloads take the versions and the settings in turn, from `first` on.
fn check_all(primaries: &[Settings], first: usize) -> Result<()> {
    let (majors, mut misses) = (Vec::from_iter(PREFETCHING), Vec::new());
    for (workload, turn) in ALL.iter().zip(first..) {
        let (primary, standby) = (primaries[turn / 4 % primaries.len()], STANDBYS[turn % STANDBYS.len()]);
        misses.extend(check(majors[turn % majors.len()], workload, primary, standby)?);
    }
    assert!(misses.is_empty(), "{misses:#?}");
    Ok(())
}

#[test]
fn full_every_workload_is_predicted_with_images() -> Result<()> {
    check_all(&[&[], COMPRESSED], 0)
}

#[test]
fn full_every_workload_is_predicted_without_images() -> Result<()> {
    check_all(&[NO_IMAGES], 2)
}

#[test]
fn full_a_table_of_several_files_is_predicted() -> Result<()> {
    assert_eq!(check(USUAL, &PAST_ONE_FILE, NO_IMAGES, STANDBYS[1])?, [""; 0]);
    Ok(())
}
