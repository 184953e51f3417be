//! Weighs a record by the CPU time that its replay takes. A forecast scales that to the core at hand.

use pg::wal::Record;
use pg::wal::kinds::{BTREE, GIN, HEAP2, TRANSACTION};

/// Without the time to bring its blocks into shared buffers.
pub fn cpu_nanos(record: &Record) -> u64 {
    let each_block = match record.kind.rmgr {
        // It packs a list of rows anew.
        GIN => 1200,
        // Most of these rebuild or fill a page.
        HEAP2 => 1500,
        BTREE => 300,
        _ => 200,
    };
    let fixed = if record.kind.rmgr == TRANSACTION { 600 } else { 100 };
    fixed + each_block * record.blocks.len() as u64 + u64::from(record.length) / 2
}
