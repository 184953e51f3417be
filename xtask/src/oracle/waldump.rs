//! Reads the block references in `pg_waldump`'s output.

use super::{Block, Class, PAGE};

pub(super) struct Reference {
    /// Where its record starts.
    pub lsn: u64,
    /// The WAL page on which its record ends.
    pub last_page: u64,
    /// `None` on any fork but the main one.
    pub block: Option<Block>,
    /// Why replay does not need the block's old contents, if it does not.
    pub cover: Option<Class>,
}

struct Record<'a> {
    manager: &'a str,
    lsn: u64,
    description: &'a str,
}

/// The references of every record but the last, in order. A record's end is known only from the next one's start.
pub(super) fn references(dump: &str, segment: u64) -> Vec<Reference> {
    let records: Vec<Record> = dump.lines().filter_map(record).collect();
    let mut references = Vec::new();
    for (record, next) in records.iter().zip(records.iter().skip(1)) {
        let page_header = if next.lsn % segment < PAGE { 40 } else { 24 };
        let last_page = (next.lsn - page_header - 1) / PAGE;
        let texts = record.description.split("blkref #").skip(1);
        references.extend(texts.filter_map(|text| reference(record, last_page, text)));
    }
    references
}

fn record(line: &str) -> Option<Record<'_>> {
    let manager = line.strip_prefix("rmgr: ")?.split(' ').next()?;
    let (high, low) = line.split_once("lsn: ")?.1.split_once(',')?.0.split_once('/')?;
    let lsn = u64::from_str_radix(high, 16).ok()? << 32 | u64::from_str_radix(low, 16).ok()?;
    Some(Record { manager, lsn, description: line.split_once("desc: ")?.1 })
}

/// Reads `0: rel 1663/5/16396 [fork vm] blk 7 [FPW [for WAL verification]]`.
fn reference(record: &Record, last_page: u64, text: &str) -> Option<Reference> {
    let (id, text) = text.trim_end_matches([',', ' ']).split_once(": rel ")?;
    let (file, text) = text.split_once(" blk ")?;
    let (number, image) = text.split_once(' ').unwrap_or((text, ""));
    let (database, relation) = file.split_once('/')?.1.split_once('/')?;
    let block = match relation.parse() {
        Ok(relation) => {
            Some(Block { database: database.parse().ok()?, relation, number: number.parse().ok()? })
        }
        Err(_) => None,
    };
    let cover = match image {
        "FPW" => Some(Class::FpiCovered),
        _ => initialises(record, id.parse().ok()?).then_some(Class::InitCovered),
    };
    Some(Reference { lsn: record.lsn, last_page, block, cover })
}

/// `pg_waldump` does not print the will-init flag, so this lists the block ids on which each record sets it.
fn initialises(record: &Record, id: u8) -> bool {
    let kind = record.description.split([' ', ',']).next().unwrap_or_default();
    match (record.manager, kind) {
        _ if kind.ends_with("+INIT") => id == 0,
        ("Btree", "META_CLEANUP" | "MARK_PAGE_HALFDEAD")
        | ("Gin", "CREATE_PTREE" | "UPDATE_META_PAGE" | "INSERT_LISTPAGE")
        | ("Hash", "INIT_META_PAGE" | "INIT_BITMAP_PAGE")
        | ("BRIN", "CREATE_INDEX")
        | ("Sequence", "LOG") => id == 0,
        ("Btree", "SPLIT_L" | "SPLIT_R") | ("Hash", "SPLIT_ALLOCATE_PAGE") | ("BRIN", "REVMAP_EXTEND") => {
            id == 1
        }
        ("Btree", "INSERT_META") => id == 2,
        ("Btree", "NEWROOT") => matches!(id, 0 | 2),
        ("Btree", "UNLINK_PAGE") | ("Hash", "ADD_OVFL_PAGE") => matches!(id, 0 | 3),
        ("Btree", "UNLINK_PAGE_META") => matches!(id, 0 | 3 | 4),
        ("Gin", "DELETE_LISTPAGE") => true,
        ("Gist", "PAGE_SPLIT") => id > 0,
        _ => false,
    }
}
