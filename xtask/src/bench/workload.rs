//! The WAL that the benchmarks replay.

use anyhow::Result;

use crate::cluster::Pair;
use crate::scenario::{self, Scenario};

const RELATIONS_A_UNIT: u32 = 1000;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Workload {
    /// update-5pct
    FadviseHeavy,
    /// Inserts into an indexed table
    CpuBound,
}

impl Workload {
    pub(super) fn scenario(self) -> Result<&'static Scenario> {
        match self {
            Self::FadviseHeavy => scenario::named("update-5pct"),
            Self::CpuBound => Ok(&INSERTS),
        }
    }
}

/// Its records are small and their blocks are in shared buffers, so replay makes few calls for its work.
static INSERTS: Scenario = Scenario {
    name: "inserts",
    about: "insert narrow rows into an indexed table",
    settings: &[],
    load: |pair, _| pair.primary.sql("create table narrow (n int primary key)"),
    workload: |pair, scale| {
        pair.primary.sql(&format!("insert into narrow select generate_series(1, 50000 * {scale})"))
    },
};

/// Each record needs a block that is in the page cache and not in shared buffers: as many calls as replay ever makes.
pub(super) static SCATTERED: Scenario = Scenario {
    name: "scattered",
    about: "update all rows in a random order, without full-page writes",
    settings: &[("full_page_writes", "off")],
    load: |pair, scale| {
        pair.pgbench(&["--initialize", "--quiet", "--fillfactor=80", &format!("--scale={scale}")])
    },
    workload: |pair, scale| {
        pair.primary.sql(&format!(
            "do $$ declare n int; begin for n in select generate_series(1, 100000 * {scale}) order by random() loop
                update pgbench_accounts set abalance = abalance + 1 where aid = n; if n % 1000 = 0 then commit; end if;
            end loop; end $$"
        ))
    },
};

/// The second row's record follows an image of its block, so each table gets a prefetch.
pub(super) static MANY_TABLES: Scenario = Scenario {
    name: "many-tables",
    about: "update two rows in each of many tables",
    settings: &[],
    load: |pair, scale| for_each_table(pair, scale, "create table t%s as select generate_series(1, 2) as n"),
    workload: |pair, scale| for_each_table(pair, scale, "update t%s set n = n + 1"),
};

/// The number of tables in [`MANY_TABLES`].
pub(super) fn tables(scale: u32) -> u32 {
    RELATIONS_A_UNIT * scale
}

fn for_each_table(pair: &Pair, scale: u32, statement: &str) -> Result<String> {
    let body = format!("execute format('{statement}', i); commit;");
    pair.primary.sql(&format!("do $$ begin for i in 1..{} loop {body} end loop; end $$", tables(scale)))
}
