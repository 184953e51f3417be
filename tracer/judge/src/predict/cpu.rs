//! Prices replay's work in CPU time. A forecast scales that to the core at hand.
//!
//! The prices were fitted to the startup process's CPU time in fifteen workloads, on an AMD EPYC.
//! `cargo xtask bench --only forecast` checks them on others.

use evidence::{RecordKind, ReferenceFlags, Turnover};
use pg::wal::kinds::{BTREE, GIN, GIST, HASH, HEAP2, OPERATION, SPGIST, TRANSACTION, heap2};
use pg::wal::{Block, Event, Record};

/// Without the time to bring its blocks into shared buffers.
pub fn cpu_nanos(record: &Record) -> u64 {
    let block = |it: &Block| match it.flags.has(ReferenceFlags::IMAGE) {
        true if it.is_compressed => 7000,
        true => 500,
        false => change_nanos(record.kind),
    };
    let fixed = match record.event {
        Event::End { dropped, .. } => 900 + 70_000 * dropped.len() as u64,
        Event::Create { .. } | Event::Truncate { .. } => 50_000,
        _ if record.kind.rmgr == TRANSACTION => 900,
        _ => 130,
    };
    // Each byte is read from its segment, checked, and copied twice.
    fixed + record.blocks.iter().map(block).sum::<u64>() + u64::from(record.length) * 7 / 10
}

/// To change one block.
fn change_nanos(kind: RecordKind) -> u64 {
    match (kind.rmgr, kind.info & OPERATION) {
        // These go over every row of the page.
        (HEAP2, heap2::PRUNE | heap2::VACUUM | heap2::FREEZE_PAGE) => 1600,
        // This is GIN's insert, which packs a list of rows anew.
        (GIN, 0x20) | (GIST, _) => 1400,
        // These shift a page's list of items.
        (BTREE | HASH | SPGIST, _) => 500,
        _ => 160,
    }
}

pub(crate) fn turnover_seconds(Turnover { read, displacing, added }: Turnover) -> f64 {
    4e-6 * read as f64 + 6e-6 * displacing as f64 + 6e-6 * added as f64
}
