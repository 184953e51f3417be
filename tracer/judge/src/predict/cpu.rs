//! Prices replay's work in CPU time. A forecast scales that to the core at hand.
//!
//! The prices were fitted to the startup process's CPU time in workloads of each kind of record, on an AMD EPYC.
//! `cargo xtask bench --only forecast` checks them on others.

use evidence::{RecordKind, ReferenceFlags, Turnover};
use pg::wal::kinds::{BTREE, GIN, GIST, HASH, HEAP2, OPERATION, SPGIST, TRANSACTION, heap2};
use pg::wal::{Block, Compression, Event, Record};

/// Without the time to bring its blocks into shared buffers.
pub fn cpu_nanos(record: &Record) -> u64 {
    let block = |it: &Block| match it.compression {
        Some(Compression::Pglz) => 500 + 2 * u64::from(it.image_bytes),
        Some(Compression::Lz4) => 1200,
        Some(Compression::Zstd) => 7000,
        None if it.flags.has(ReferenceFlags::IMAGE) => 500,
        None => change_nanos(record.kind),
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

/// To go over so many shared buffers once.
pub fn search_nanos(buffers: u64) -> u64 {
    buffers * 5 / 2
}

/// To change one block.
fn change_nanos(kind: RecordKind) -> u64 {
    match (kind.rmgr, kind.info & OPERATION) {
        // These go over every row of the page.
        (HEAP2, heap2::PRUNE | heap2::VACUUM | heap2::FREEZE_PAGE) => 1600,
        // These shift a page's items. The last is GIN's insert.
        (BTREE | GIST | SPGIST, _) | (GIN, 0x20) => 550,
        (HASH, _) => 270,
        _ => 160,
    }
}

pub(crate) fn turnover_seconds(Turnover { read, displacing, added }: Turnover) -> f64 {
    4e-6 * read as f64 + 6e-6 * displacing as f64 + 12e-6 * added as f64
}
