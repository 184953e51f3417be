//! Named workloads whose WAL shows what `recovery_prefetch` does, good and bad.
//!
//! ```no_run
//! # use xtask::{cluster::Options, scenario::{self, Setup}};
//! # fn main() -> anyhow::Result<()> {
//! let setup = Setup { scale: 2, iops: Some(500), ..Setup::default() };
//! let (pair, backlog) = scenario::named("update-5pct")?.queue(Options::new(xtask::tools::postgres(xtask::versions::USUAL)?), &setup)?;
//! let truth = pair.replay(&backlog)?;
//! # Ok(()) }
//! ```

use anyhow::{Context, Result};

use crate::cluster::{Backlog, Options, Pair, Settings};

/// Runs something on the primary, at a pgbench scale.
type Step = fn(&Pair, u32) -> Result<String>;

pub struct Scenario {
    pub name: &'static str,
    pub about: &'static str,
    /// For both servers.
    pub settings: Settings<'static>,
    /// Creates the data, before the standby is cloned. Tests copy its result, so it must change nothing else.
    pub load: Step,
    /// Writes the WAL to be replayed. It follows a checkpoint.
    pub workload: Step,
}

const NO_IMAGES: Settings = &[("full_page_writes", "off")];

pub static ALL: [Scenario; 6] = [
    Scenario {
        name: "update-5pct",
        about: "update 5% of pgbench_accounts",
        settings: &[],
        load: accounts,
        workload: update_5_percent,
    },
    Scenario {
        name: "update-5pct-no-fpw",
        about: "update 5% of pgbench_accounts, without full-page writes",
        settings: NO_IMAGES,
        load: accounts,
        workload: update_5_percent,
    },
    Scenario {
        name: "vacuum-freeze",
        about: "freeze pgbench_accounts",
        settings: &[],
        load: unfrozen_accounts,
        workload: |pair, _| pair.primary.sql("vacuum (freeze) pgbench_accounts"),
    },
    Scenario {
        name: "row-per-page",
        about: "update a table that has one row in each page",
        // Hint bits bring the first image of each page. From 18 on, the default checksums do that too.
        settings: &[("wal_log_hints", "on")],
        load: one_row_a_page,
        workload: |pair, _| pair.primary.sql("update wide set n = n + 1"),
    },
    Scenario {
        name: "random",
        about: "update random rows",
        settings: &[],
        load: accounts,
        workload: random_updates,
    },
    Scenario {
        name: "random-no-fpw",
        about: "update random rows, without full-page writes",
        settings: NO_IMAGES,
        load: accounts,
        workload: random_updates,
    },
];

pub fn named(name: &str) -> Result<&'static Scenario> {
    ALL.iter()
        .find(|scenario| scenario.name == name)
        .with_context(|| format!("there is no scenario `{name}`"))
}

/// The size of a scenario, and the state of the standby that replays it.
#[derive(Clone, Copy, Debug)]
pub struct Setup<'a> {
    /// pgbench's scale: each unit is about 15 MB of data.
    pub scale: u32,
    /// Whether `recovery_prefetch` is on. PostgreSQL 14 has no such setting, and never prefetches.
    pub prefetch: bool,
    /// A cap on the standby's reads a second, from the start of replay.
    pub iops: Option<u32>,
    /// Whether the standby's relations are dropped from the page cache before replay.
    pub cold: bool,
    /// Further settings for the standby.
    pub standby: Settings<'a>,
}

impl Default for Setup<'_> {
    fn default() -> Self {
        Self { scale: 10, prefetch: true, iops: None, cold: true, standby: &[] }
    }
}

impl Scenario {
    /// Whether replay makes calls when prefetch is on. From 19 on, freezing a page takes one record, which has its image.
    pub fn prefetches_on(&self, major: u32) -> bool {
        major >= 15 && !(self.name == "vacuum-freeze" && major >= 19)
    }

    /// A primary with the scenario's data, and no standby yet. It says what each step is before it begins.
    pub fn start(&self, options: Options, scale: u32, tell: impl Fn(&str)) -> Result<Pair> {
        tell("Starting a primary");
        options.settings(self.settings).start_loaded((self.name, self.about, scale), |pair| {
            tell(&format!("Loading data at scale {scale}"));
            (self.load)(pair, scale).map(drop)
        })
    }

    /// A pair whose standby is paused, with the scenario's WAL waiting.
    pub fn queue(&self, options: Options, setup: &Setup) -> Result<(Pair, Backlog)> {
        self.queue_telling(options, setup, |_| ())
    }

    /// Like [`Self::queue`], and says what each step is before it begins.
    pub fn queue_telling(
        &self,
        options: Options,
        setup: &Setup,
        tell: impl Fn(&str),
    ) -> Result<(Pair, Backlog)> {
        let pair = self.start(options, setup.scale, &tell)?;

        tell("Cloning a standby");
        let mut settings = Vec::new();
        if pair.primary.major()? >= 15 {
            settings.push(("recovery_prefetch", if setup.prefetch { "try" } else { "off" }));
        }
        settings.extend(setup.standby);
        pair.clone_standby(&settings)?;

        tell(&format!("With replay paused: checkpoint, then {}", self.about));
        let backlog = pair.queue(|| {
            pair.primary.sql("checkpoint")?;
            (self.workload)(&pair, setup.scale)
        })?;
        if setup.cold {
            pair.standby.evict()?;
        }
        if setup.iops.is_some() {
            pair.standby.limit_read_iops(setup.iops)?;
        }
        Ok((pair, backlog))
    }
}

fn accounts(pair: &Pair, scale: u32) -> Result<String> {
    pair.pgbench(&["--initialize", "--quiet", &format!("--scale={scale}")])
}

/// Generated on the server and not vacuumed: pgbench's usual `COPY FREEZE` leaves nothing to freeze.
fn unfrozen_accounts(pair: &Pair, scale: u32) -> Result<String> {
    pair.pgbench(&["--initialize", "--quiet", &format!("--scale={scale}"), "--init-steps=dtGp"])
}

fn one_row_a_page(pair: &Pair, scale: u32) -> Result<String> {
    pair.primary.script(&[
        "create table wide (id int, n int, pad text) with (fillfactor = 10)",
        &format!(
            "insert into wide select id, 0, repeat('w', 790) from generate_series(1, 3300 * {scale}) id"
        ),
    ])
}

fn update_5_percent(pair: &Pair, _scale: u32) -> Result<String> {
    pair.primary.sql("update pgbench_accounts set abalance = abalance + 1 where aid % 20 = 0")
}

fn random_updates(pair: &Pair, scale: u32) -> Result<String> {
    let transactions = format!("--transactions={}", 500 * u64::from(scale));
    pair.pgbench(&[
        "--no-vacuum",
        "--skip-some-updates",
        "--protocol=prepared",
        "--random-seed=1",
        &transactions,
    ])
}
