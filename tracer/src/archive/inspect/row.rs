//! Makes a record of a row of `pg_get_wal_records_info`, which describes it in words.

use evidence::{BlockId, File, Fork, Lsn, RecordKind, ReferenceFlags, Relation, Time};
use foldhash::HashMap;
use jiff::Timestamp;
use pg::wal::kinds::{DATABASE, HEAP, HEAP2, RUNNING_XACTS, STORAGE, TRANSACTION};
use pg::wal::{Block, Event, Record, mark_cleared, record_name};

/// Only the descriptions that are read leave the server, and none of them has row data.
pub(crate) const COLUMNS: &str = "start_lsn, end_lsn, xid, record_length, main_data_length, fpi_length, \
    resource_manager || '/' || record_type, block_ref, CASE \
    WHEN resource_manager IN ('Transaction', 'Storage', 'Database') THEN split_part(description, '; inval', 1) \
    WHEN resource_manager IN ('Heap', 'Heap2') AND record_type ~ 'INSERT|DELETE|UPDATE|LOCK' \
    THEN left(description, 160) END";

const FORKS: [&str; 4] = ["main", "fsm", "vm", "init"];
/// A record refers to at most so many blocks.
const MOST_BLOCKS: usize = 33;
/// Stands for every type that has no name here.
const UNKNOWN: RecordKind = RecordKind { rmgr: u8::MAX, info: 0 };

/// The types without blocks that matter.
const BLOCKLESS: [(&str, u8, u8); 10] = [
    ("Transaction/COMMIT", TRANSACTION, 0x00),
    ("Transaction/ABORT", TRANSACTION, 0x20),
    ("Transaction/COMMIT_PREPARED", TRANSACTION, 0x30),
    ("Transaction/ABORT_PREPARED", TRANSACTION, 0x40),
    ("Transaction/ASSIGNMENT", TRANSACTION, 0x50),
    ("Storage/CREATE", STORAGE, 0x10),
    ("Storage/TRUNCATE", STORAGE, 0x20),
    ("Database/CREATE_FILE_COPY", DATABASE, 0x00),
    ("Database/DROP", DATABASE, 0x20),
    ("Standby/RUNNING_XACTS", RUNNING_XACTS.rmgr, RUNNING_XACTS.info),
];

/// The blocks that PostgreSQL registers with `REGBUF_WILL_INIT` in a record of this type, with a bit for each id.
fn initialised(name: &str) -> u64 {
    match name.split_once('/').unwrap_or_default() {
        ("Btree", "SPLIT_L" | "SPLIT_R") | ("Hash", "SPLIT_ALLOCATE_PAGE") | ("BRIN", "REVMAP_EXTEND") => {
            0b10
        }
        ("Btree", "INSERT_META") => 0b100,
        ("Btree", "NEWROOT") => 0b101,
        ("Btree", "UNLINK_PAGE" | "UNLINK_PAGE_META") => 0b1_1001,
        ("Hash", "ADD_OVFL_PAGE") => 0b1001,
        ("Gin", "DELETE_LISTPAGE") => !0,
        ("Gist", "PAGE_SPLIT") => !1,
        ("Btree", "MARK_PAGE_HALFDEAD" | "META_CLEANUP")
        | ("Hash", "INIT_META_PAGE" | "INIT_BITMAP_PAGE")
        | ("Gin", "CREATE_PTREE" | "UPDATE_META_PAGE" | "INSERT_LISTPAGE")
        | ("BRIN", "CREATE_INDEX")
        | ("Sequence", "LOG") => 1,
        (_, kind) => kind.ends_with("+INIT").into(),
    }
}

pub(crate) struct Parser {
    kinds: HashMap<String, (RecordKind, u64)>,
    blocks: Vec<Block>,
    subtransactions: Vec<u32>,
    dropped: Vec<Relation>,
}

impl Parser {
    pub(crate) fn new(major: u32) -> Self {
        let all = (0..32).flat_map(|rmgr| (0..16).rev().map(move |it| RecordKind { rmgr, info: it << 4 }));
        let named = all.map(|kind| (record_name(kind, Some(major)), kind));
        let blockless = BLOCKLESS.map(|(name, rmgr, info)| (name.to_owned(), RecordKind { rmgr, info }));
        let kinds = named.chain(blockless).map(|(name, kind)| (name.clone(), (kind, initialised(&name))));
        Self { kinds: kinds.collect(), blocks: Vec::new(), subtransactions: Vec::new(), dropped: Vec::new() }
    }

    /// `cells` are [`COLUMNS`], with nothing for a NULL.
    pub(crate) fn record(&mut self, cells: [&str; 9]) -> Option<Record<'_>> {
        let [start, end, xid, length, main_bytes, image_bytes, name, blocks, description] = cells;
        let (kind, initialised) = self.kinds.get(name).copied().unwrap_or((UNKNOWN, 0));
        let (xid, length, main_bytes) = (xid.parse().ok()?, length.parse().ok()?, main_bytes.parse().ok()?);
        self.blocks.clear();
        for text in blocks.split("blkref #").skip(1) {
            self.blocks.push(block(text, initialised).filter(|_| self.blocks.len() < MOST_BLOCKS)?);
        }
        share_out(&mut self.blocks, length, main_bytes, image_bytes.parse().ok()?);
        if matches!(kind.rmgr, HEAP | HEAP2)
            && let Some(flags) = flags(description)
        {
            mark_cleared(kind, &[flags; 8], &mut self.blocks);
        }
        let event = event(name, description, xid, &mut self.subtransactions, &mut self.dropped);
        let (start, end, event) = (Lsn::parse(start)?, Lsn::parse(end)?, event.unwrap_or_default());
        let record =
            Record { start, end, length, main_bytes, kind, xid, top_xid: 0, blocks: &self.blocks, event };
        (start < end).then_some(record)
    }
}

/// Reads `0: rel 1663/5/16396 fork main blk 19 (FPW); hole: ...`.
fn block(text: &str, initialised: u64) -> Option<Block> {
    let mut words = text.split([' ', ':', '/', ';']).filter(|word| !word.is_empty());
    let [id, _, tablespace, database, filenumber, _, fork, _, number] =
        std::array::from_fn(|_| words.next().unwrap_or_default());
    let [tablespace, database, filenumber, number] =
        [tablespace, database, filenumber, number].map(str::parse);
    let relation =
        Relation { tablespace: tablespace.ok()?, database: database.ok()?, filenumber: filenumber.ok()? };
    let fork = Fork(FORKS.iter().position(|it| *it == fork)? as u8);
    let id = id.parse().ok().filter(|&id: &u8| usize::from(id) < MOST_BLOCKS)?;
    let will_init = if initialised >> id & 1 != 0 { ReferenceFlags::WILL_INIT } else { 0 };
    let flags = ReferenceFlags(match words.next() {
        Some("(FPW)") => ReferenceFlags::IMAGE | ReferenceFlags::APPLY,
        // It goes on with "for WAL verification)".
        Some("(FPW") => ReferenceFlags::IMAGE | will_init,
        _ => will_init,
    });
    Some(Block { block: BlockId { number: number.ok()?, relation, fork }, flags, id, ..Block::default() })
}

/// The row has only sums. The room that a record takes in the decode buffer depends on little else.
fn share_out(blocks: &mut [Block], length: u32, main_bytes: u32, image_bytes: u32) {
    let images = blocks.iter().filter(|it| it.flags.has(ReferenceFlags::IMAGE)).count() as u32;
    let relations = blocks.chunk_by(|one, next| one.block.relation == next.block.relation).count() as u32;
    let main_header = [0, 2, 5][usize::from(main_bytes > 0) + usize::from(main_bytes > 255)];
    let headers = 24 + 8 * blocks.len() as u32 + 5 * images + 12 * relations + main_header;
    let mut data = [headers, main_bytes, image_bytes].into_iter().fold(length, u32::saturating_sub);
    for block in blocks {
        block.data_bytes = data.min(u16::MAX.into()) as u16;
        data -= u32::from(block.data_bytes);
        if block.flags.has(ReferenceFlags::IMAGE) {
            block.image_bytes = (image_bytes / images) as u16;
        }
    }
}

/// A heap record's flags, which 15 writes without the colon.
fn flags(description: &str) -> Option<u8> {
    let (_, rest) = description.split_once("flags: 0x").or_else(|| description.split_once("flags 0x"))?;
    u8::from_str_radix(rest.get(..2)?, 16).ok()
}

fn file(path: &str) -> Option<(Relation, Fork)> {
    let File::Relation { relation, fork, .. } = File::at(path, |_| None)? else { return None };
    Some((relation, fork))
}

fn event<'a>(
    name: &str,
    text: &str,
    xid: u32,
    subtransactions: &'a mut Vec<u32>,
    dropped: &'a mut Vec<Relation>,
) -> Option<Event<'a>> {
    let word = |at: usize| text.split([' ', ':']).nth(at);
    let list = |label: &str| {
        let list = text.split_once(label).and_then(|(_, rest)| rest.split(';').next());
        list.unwrap_or_default().split_whitespace()
    };
    let database = |place: &str| place.split_once('/')?.1.parse().ok();
    let kind = name.split_once('/')?;
    if kind.0 == "Transaction" {
        subtransactions.clear();
        subtransactions.extend(list("subxacts:").filter_map(|xid| xid.parse::<u32>().ok()));
        dropped.clear();
        dropped.extend(list("; rels:").filter_map(|path| Some(file(path)?.0)));
    }
    Some(match kind {
        ("Transaction", "ASSIGNMENT") => {
            Event::Assignment { top_xid: word(1)?.parse().ok()?, subtransactions }
        }
        ("Transaction", "COMMIT" | "ABORT" | "COMMIT_PREPARED" | "ABORT_PREPARED") => {
            let first = text.split(';').next()?;
            let prepared = first.split_once(": ").and_then(|(xid, time)| Some((xid.parse().ok()?, time)));
            let (xid, time) = prepared.unwrap_or((xid, first));
            let time = Time(time.parse::<Timestamp>().ok()?.as_nanosecond().try_into().ok()?);
            Event::End { xid, committed: kind.1.starts_with("COMMIT"), time, subtransactions, dropped }
        }
        ("Storage", "CREATE") => file(text).map(|(relation, fork)| Event::Create { relation, fork })?,
        ("Storage", "TRUNCATE") => {
            let cuts_main = word(5)?.parse::<u32>().ok()? & 1 != 0;
            Event::Truncate {
                relation: file(word(0)?)?.0,
                blocks: cuts_main.then_some(word(2)?.parse().ok()?),
            }
        }
        ("Database", "CREATE_FILE_COPY") => Event::CopyDatabase { database: database(word(4)?)? },
        ("Database", "DROP") => Event::DropDatabase { database: database(word(1)?)? },
        _ => return None,
    })
}
