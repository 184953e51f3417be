//! Reads the exported variables and the version from the server's binary, which is untrusted and never run.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::elf::{FileHeader64, SHT_DYNSYM, STT_OBJECT, Sym64};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{NativeEndian, ReadCache};

use super::process::Process;

/// The variables that the tracer reads.
const VARIABLES: &[&str] = &[
    "AllowAlterSystem",
    "ArchiveRecoveryRequested",
    "BufferBlocks",
    "BufferDescriptors",
    "EnableHotStandby",
    "FastPathLockGroupsPerBackend",
    "InArchiveRecovery",
    "InRecovery",
    "MainLWLockArray",
    "MaxBackends",
    "MaxConnections",
    "MyBEEntry",
    "MyBackendId",
    "MyBackendType",
    "MyDatabaseId",
    "MyProc",
    "MyProcNumber",
    "MyProcPid",
    "MyProcPort",
    "MyStartTimestamp",
    "MyWalSnd",
    "NBuffers",
    "ParallelLeaderBackendId",
    "ParallelLeaderProcNumber",
    "PostPortNumber",
    "PreparedXactProcs",
    "PrimaryConnInfo",
    "PrimarySlotName",
    "ProcGlobal",
    "ProcSignalBarrierPending",
    "ReplicationSlotCtl",
    "ReservedBackends",
    "ReservedConnections",
    "StandbyMode",
    "SuperuserReservedConnections",
    "SyncRepConfig",
    "TopMemoryContext",
    "TopTransactionResourceOwner",
    "WalRcv",
    "WalSndCtl",
    "XLOGbuffers",
    "XLogArchiveCommand",
    "XLogArchiveLibrary",
    "XLogArchiveMode",
    "XLogRecoveryCtl",
    "am_db_walsender",
    "application_name",
    "buffer_pin_resowner_desc",
    "buffer_resowner_desc",
    "cluster_name",
    "enableFsync",
    "io_direct_flags",
    "maintenance_io_concurrency",
    "max_locks_per_xact",
    "max_prepared_xacts",
    "max_repack_replication_slots",
    "max_replication_slots",
    "max_slot_wal_keep_size_mb",
    "max_standby_archive_delay",
    "max_standby_streaming_delay",
    "max_wal_senders",
    "max_wal_size_mb",
    "max_worker_processes",
    "my_wait_event_info",
    "pgStatLocal",
    "reachedConsistency",
    "recoveryEndCommand",
    "recoveryRestoreCommand",
    "recoveryTarget",
    "recoveryTargetLSN",
    "recoveryTargetName",
    "recoveryTargetTime",
    "recoveryTargetTimeLineGoal",
    "recoveryTargetXid",
    "recovery_min_apply_delay",
    "recovery_prefetch",
    "standbyState",
    "summarize_wal",
    "synchronous_commit",
    "wal_decode_buffer_size",
    "wal_keep_size_mb",
    "wal_receiver_timeout",
    "wal_retrieve_retry_interval",
    "wal_segment_size",
];
/// Bounds what is read of one section. PostgreSQL's largest of interest has about 2 MiB.
const SECTION_BYTES: u64 = 16 << 20;
/// What `postgres --version` prints before the number.
const VERSION_PREFIX: &[u8] = b"postgres (PostgreSQL) ";
/// How much is read at a time in a search.
const SEARCH_STEP: usize = 32 << 10;
/// Bounds the length of a search's pattern together with what is wanted after it.
const MATCH_BYTES: usize = 64;

/// The binary that a process runs, even if it has been replaced or deleted since.
pub(super) struct Program {
    file: File,
    pub entry: u64,
    /// Their addresses before relocation.
    pub variables: HashMap<&'static str, u64>,
    /// Likewise, where the variables lie that start as zero, exported or not.
    pub zeroed: Range<u64>,
    constants: Range<u64>,
}

impl Program {
    pub(super) fn of(process: &Process) -> io::Result<Self> {
        let invalid =
            || io::Error::other("the server's program is not a 64-bit ELF file with dynamic symbols");
        Self::parse(process.file("exe")?).ok_or_else(invalid)
    }

    pub(super) fn parse(file: File) -> Option<Self> {
        let cache = ReadCache::new(file);
        let header = FileHeader64::<NativeEndian>::parse(&cache).ok()?;
        let endian = header.endian().ok()?;
        // With 0 here, the count of sections would come from a field of 64 bits.
        if header.e_shnum(endian) == 0 {
            return None;
        }
        let sections = header.sections(endian, &cache).ok()?;
        let table = sections.iter().find(|section| section.sh_type(endian) == SHT_DYNSYM)?;
        let names = sections.section(table.link(endian)).ok()?;
        if table.sh_size(endian).max(names.sh_size(endian)) > SECTION_BYTES {
            return None;
        }
        let names = names.data(endian, &cache).ok()?;
        let symbols = table.data_as_array::<Sym64<NativeEndian>, _>(endian, &cache).ok()?;
        let variables = symbols
            .iter()
            .filter(|symbol| symbol.st_type() == STT_OBJECT && !symbol.is_undefined(endian))
            .filter_map(|symbol| {
                let name = names.get(symbol.st_name(endian) as usize..)?;
                let length = memchr::memchr(0, &name[..name.len().min(MATCH_BYTES)])?;
                let known = VARIABLES.iter().copied().find(|known| known.as_bytes() == &name[..length])?;
                Some((known, symbol.st_value(endian)))
            })
            .collect();
        let constants =
            sections.section_by_name(endian, b".rodata").and_then(|(_, data)| data.file_range(endian));
        let constants = constants.map_or(0..0, |(at, size)| at..at.saturating_add(size.min(SECTION_BYTES)));
        let zeroed = sections.section_by_name(endian, b".bss").map_or(0..0, |(_, bss)| {
            bss.sh_addr(endian)..bss.sh_addr(endian).saturating_add(bss.sh_size(endian).min(SECTION_BYTES))
        });
        Some(Self { entry: header.e_entry(endian), variables, zeroed, constants, file: cache.into_inner() })
    }

    /// Such as `18.6` or `19beta1`.
    pub(super) fn version(&self) -> Option<String> {
        search(&self.file, self.constants.clone(), VERSION_PREFIX, |after| {
            let number = after.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'.');
            Some(number.copied().map(char::from).collect::<String>()).filter(|text| major_of(text).is_some())
        })
    }
}

pub(super) fn major_of(version: &str) -> Option<u32> {
    version.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

/// Reads a range of a file piece by piece, until `accept` takes what follows an occurrence of `pattern`.
pub(super) fn search<T>(
    file: &File,
    range: Range<u64>,
    pattern: &[u8],
    accept: impl Fn(&[u8]) -> Option<T>,
) -> Option<T> {
    let mut piece = vec![0; SEARCH_STEP + MATCH_BYTES];
    for at in range.step_by(SEARCH_STEP) {
        let length = file.read_at(&mut piece, at).ok().filter(|&length| length > 0)?;
        let starts =
            memchr::memmem::find_iter(&piece[..length], pattern).take_while(|&start| start < SEARCH_STEP);
        let mut matches = starts.map(|start| &piece[start + pattern.len()..length.min(start + MATCH_BYTES)]);
        if let Some(found) = matches.find_map(&accept) {
            return Some(found);
        }
    }
    None
}
