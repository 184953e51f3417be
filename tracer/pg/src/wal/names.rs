//! Names the types of WAL records as `pg_waldump --stats=record` does.

use crate::{RecordKind, VERSIONS, Version};

const HEAP2: u8 = 9;
const HEAP: u8 = 10;
const BRIN: u8 = 17;
const GENERIC: u8 = 20;

/// In the info of heap and BRIN records: the record initialises its page.
const INIT_PAGE: u8 = 0x80;

/// The built-in resource managers by id, with their record types by the high nibble of the info. `-` is no
/// type. Those that refer to no block have no types here, and those of Heap2 go by version.
const MANAGERS: [(&str, &str); 22] = [
    (
        "XLOG",
        "CHECKPOINT_SHUTDOWN CHECKPOINT_ONLINE NOOP NEXTOID SWITCH BACKUP_END PARAMETER_CHANGE RESTORE_POINT \
         FPW_CHANGE END_OF_RECOVERY FPI_FOR_HINT FPI ASSIGN_LSN OVERWRITE_CONTRECORD CHECKPOINT_REDO \
         LOGICAL_DECODING_STATUS_CHANGE",
    ),
    ("Transaction", ""),
    ("Storage", ""),
    ("CLOG", ""),
    ("Database", ""),
    ("Tablespace", ""),
    ("MultiXact", ""),
    ("RelMap", ""),
    ("Standby", ""),
    ("Heap2", ""),
    ("Heap", "INSERT DELETE UPDATE TRUNCATE HOT_UPDATE HEAP_CONFIRM LOCK INPLACE"),
    (
        "Btree",
        "INSERT_LEAF INSERT_UPPER INSERT_META SPLIT_L SPLIT_R INSERT_POST DEDUP DELETE UNLINK_PAGE \
         UNLINK_PAGE_META NEWROOT MARK_PAGE_HALFDEAD VACUUM REUSE_PAGE META_CLEANUP",
    ),
    (
        "Hash",
        "INIT_META_PAGE INIT_BITMAP_PAGE INSERT ADD_OVFL_PAGE SPLIT_ALLOCATE_PAGE SPLIT_PAGE SPLIT_COMPLETE \
         MOVE_PAGE_CONTENTS SQUEEZE_PAGE DELETE SPLIT_CLEANUP UPDATE_META_PAGE VACUUM_ONE_PAGE",
    ),
    (
        "Gin",
        "- CREATE_PTREE INSERT SPLIT VACUUM_PAGE DELETE_PAGE UPDATE_META_PAGE INSERT_LISTPAGE \
         DELETE_LISTPAGE VACUUM_DATA_LEAF_PAGE",
    ),
    ("Gist", "PAGE_UPDATE DELETE PAGE_REUSE PAGE_SPLIT - - PAGE_DELETE ASSIGN_LSN"),
    ("Sequence", "LOG"),
    (
        "SPGist",
        "- ADD_LEAF MOVE_LEAFS ADD_NODE SPLIT_TUPLE PICKSPLIT VACUUM_LEAF VACUUM_ROOT VACUUM_REDIRECT",
    ),
    ("BRIN", "CREATE_INDEX INSERT UPDATE SAMEPAGE_UPDATE REVMAP_EXTEND DESUMMARIZE"),
    ("CommitTs", ""),
    ("ReplicationOrigin", ""),
    ("Generic", "Generic"),
    ("LogicalMessage", ""),
];

/// Such as `Heap/HOT_UPDATE`, or `Heap2/UNKNOWN (10)` for a type that has no name, or whose name depends on a
/// version that is not known.
pub fn record_name(kind: RecordKind, major: Option<u32>) -> String {
    let RecordKind { rmgr, info } = kind;
    let Some(&(manager, types)) = MANAGERS.get(usize::from(rmgr)) else {
        return format!("custom{rmgr:03}/UNKNOWN ({info:x})");
    };
    let (operation, suffix) = match rmgr {
        HEAP | HEAP2 | BRIN if info & INIT_PAGE != 0 => (info & !INIT_PAGE, "+INIT"),
        GENERIC => (0, ""),
        _ => (info, ""),
    };
    let among = |types: &'static str| types.split(' ').nth(usize::from(operation >> 4));
    let name = match (rmgr, major.and_then(Version::of)) {
        (HEAP2, Some(version)) => among(version.wal.heap2),
        (HEAP2, None) => {
            let mut names = VERSIONS.iter().filter_map(|version| among(version.wal.heap2));
            names.next().filter(|&name| names.all(|other| other == name))
        }
        _ => among(types),
    };
    match name {
        None | Some("" | "-") => format!("{manager}/UNKNOWN ({info:x})"),
        Some(name) => format!("{manager}/{name}{suffix}"),
    }
}
