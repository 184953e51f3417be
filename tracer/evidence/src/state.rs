//! What is known of the server, its process and its disk. All text here is untrusted.

use serde::{Deserialize, Serialize};

use crate::Manager;

use crate::{
    Child, ControlState, CpuQuota, Fork, Logins, Look, Lsn, MemoryLimit, Object, Occupation, Outflow, Pid,
    ProcessState, Redo, Relation, Sizes, Syscall, Time, WaitEvent,
};

/// What stays the same while a startup process lives. Paths are as the server sees them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Server {
    /// Tells this server from the others on its host, and stays the same when it restarts.
    pub label: Option<String>,
    pub major: Option<u32>,
    /// Such as `18.6`.
    pub version: Option<String>,
    pub catalog_version: Option<u32>,
    pub system_identifier: Option<u64>,
    /// The startup process.
    pub pid: Option<Pid>,
    pub data_directory: Option<String>,
    /// The folder of the server's programs.
    pub program_directory: Option<String>,
    pub socket_directory: Option<String>,
    pub port: Option<u16>,
    pub cluster_name: Option<String>,
    /// The operating-system user that owns the data directory.
    pub owner: Option<String>,
    /// That user's uid and gid, as the server knows them.
    pub owner_ids: Option<(u32, u32)>,
    /// Whether it took logins when the trace began.
    pub takes_logins: Option<bool>,
    /// A primary that is recovering from a crash, not a standby.
    pub crash_recovery: bool,
    /// A primary that has finished its recovery. Its `pid` is the postmaster's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub primary: bool,
    /// Whether `primary_conninfo` was set when the trace began.
    pub has_primary: Option<bool>,
    /// Whether it runs in another mount namespace than the tracer.
    pub contained: bool,
    /// The settings that its command line fixes, of those that advice may name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub command_line: Vec<String>,
    /// Whether `postgresql.auto.conf` cannot be written.
    pub read_only_settings: bool,
    /// Whether `allow_alter_system` is off.
    pub refuses_alter_system: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manager: Option<Manager>,
    /// The name of its host, which tells it from another host's server with the same label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    pub sizes: Sizes,
}

impl Server {
    /// The path of a relation's first file in the data directory, as `pg_relation_filepath` gives it.
    pub fn path_of(&self, relation: Relation) -> String {
        let Relation { tablespace, database, filenumber } = relation;
        match (tablespace, self.major.zip(self.catalog_version)) {
            (Relation::DEFAULT_TABLESPACE, _) => format!("base/{database}/{filenumber}"),
            (Relation::GLOBAL_TABLESPACE, _) => format!("global/{filenumber}"),
            (_, Some((major, catalog))) => {
                format!("pg_tblspc/{tablespace}/PG_{major}_{catalog}/{database}/{filenumber}")
            }
            (_, None) => format!("pg_tblspc/{tablespace}/*/{database}/{filenumber}"),
        }
    }

    /// The path of the WAL segment, or of the first file of the fork, that holds an object.
    pub fn path_of_object(&self, object: Object) -> Option<String> {
        match object {
            Object::Block(block) => Some(
                self.path_of(block.relation) + Fork::SUFFIXES.get(usize::from(block.fork.0)).unwrap_or(&""),
            ),
            Object::Wal(page) => Some(format!("pg_wal/{}", page.file_name(&self.sizes))),
            Object::Other | Object::Unknown { .. } => None,
        }
    }
}

/// The settings that shape prefetch, as the startup process holds them. `None` is not known, or not in this version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub recovery_prefetch: Option<RecoveryPrefetch>,
    pub maintenance_io_concurrency: Option<u32>,
    pub wal_decode_buffer_size: Option<u32>,
    /// Whether `debug_io_direct` includes `data`, which suppresses prefetch.
    pub direct_io: Option<bool>,
}

impl Settings {
    /// PostgreSQL's default for `wal_decode_buffer_size`.
    pub const DEFAULT_DECODE_BUFFER: u32 = 512 << 10;

    /// Whether none of them is known to turn prefetch off.
    pub fn allow_prefetch(&self) -> bool {
        self.recovery_prefetch != Some(RecoveryPrefetch::Off)
            && self.maintenance_io_concurrency != Some(0)
            && self.direct_io != Some(true)
    }

    /// The settings that a reload can change, with their values as PostgreSQL writes them.
    pub fn reloadable(&self) -> [(&'static str, Option<String>); 2] {
        [
            ("recovery_prefetch", self.recovery_prefetch.map(|value| format!("{value:?}").to_lowercase())),
            ("maintenance_io_concurrency", self.maintenance_io_concurrency.map(|value| value.to_string())),
        ]
    }
}

/// A value of `recovery_prefetch`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecoveryPrefetch {
    Off,
    On,
    Try,
}

/// Where one tablespace is stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Storage {
    /// [`Relation::DEFAULT_TABLESPACE`] stands for the whole data directory, and [`Self::WAL`] for `pg_wal`.
    pub tablespace: u32,
    pub filesystem: Option<String>,
    /// The block device's name.
    pub device: Option<String>,
    pub readahead_bytes: Option<u32>,
    /// Whether readahead caches it in pieces larger than a page, which keeps sparse scans going.
    pub large_folios: bool,
    /// The tightest limit of the server's cgroups on the device.
    pub read_iops_limit: Option<u64>,
    pub read_bytes_limit: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub write_iops_limit: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub write_bytes_limit: Option<u64>,
}

impl Storage {
    /// Stands for a `pg_wal` on a file system of its own. No tablespace has this oid.
    pub const WAL: u32 = 0;

    pub fn limits_reads(&self) -> bool {
        self.read_iops_limit.or(self.read_bytes_limit).is_some()
    }

    /// The tablespaces whose storage can hold an object, the likeliest first.
    #[inline]
    pub fn of(object: Object) -> [u32; 2] {
        match object {
            Object::Block(block) if block.relation.tablespace != Relation::GLOBAL_TABLESPACE => {
                [block.relation.tablespace; 2]
            }
            Object::Wal(_) => [Self::WAL, Relation::DEFAULT_TABLESPACE],
            _ => [Relation::DEFAULT_TABLESPACE; 2],
        }
    }
}

/// The passing of time, and the state at that moment. Every call that ended earlier comes before it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tick {
    pub at: Time,
    /// The call that the startup process is in.
    pub call: Option<CallInProgress>,
    pub sample: Option<Sample>,
}

/// A call that has not returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallInProgress {
    /// When it began, or when the trace did, if that is later.
    pub since: Time,
    pub syscall: Syscall,
    pub object: Object,
    pub wait_event: WaitEvent,
}

/// Readings of the process, the server and the disks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sample {
    pub cpu: Option<CpuTimes>,
    /// The end of the last record replayed.
    pub replayed: Option<Lsn>,
    /// The end of the WAL that the walreceiver has flushed.
    pub received: Option<Lsn>,
    pub walreceiver: Option<Walreceiver>,
    /// While none streams, where the last one's WAL ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub streamed: Option<Lsn>,
    /// Whether the process's title says that it waits for a recovery conflict.
    pub conflict: bool,
    pub devices: Vec<DeviceCounters>,
    /// Only while the walreceiver streams.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub primary: Option<PrimaryMessage>,
    /// Whether replay asks `restore_command` for each segment that it does not stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restores: Option<bool>,
    /// While `restore_command` runs, whether any of its processes waits for a disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore_waits_for_disk: Option<bool>,
    /// While replay is paused, what resuming it would do, if that can be told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redo: Option<Redo>,
    /// The timeline of `replayed`, or that on which a primary writes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeline: Option<u32>,
    /// The primary's time of the last commit or abort that was replayed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_commit: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receiver_in: Option<Occupation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub child: Option<Child>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logins: Option<Logins>,
    /// In each sample of a primary. A standby's has one while it has a slot, an archiver or a standby of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outflow: Option<Box<Outflow>>,
    /// Whether the walreceiver's connection leads to this same server.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub streams_from_itself: bool,
    /// While no startup process runs and the server is awaited, this is all that a sample has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub down: Option<ControlState>,
    /// All those on the WAL's way while the standby does not keep up. Otherwise, only those that are stopped or frozen.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub processes: Vec<ProcessState>,
    /// This and the rest are read only while the standby does not keep up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_quota: Option<CpuQuota>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_limit: Option<MemoryLimit>,
    /// About one sample a second has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub look: Option<Box<Look>>,
    /// What the startup process has asked of storage since it began. Only where the probes may be off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_bytes: Option<u64>,
    /// While the probes are off, what it was seen to do since the last sample, and how often.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub glimpses: Vec<(Glimpse, u32)>,
}

/// What the startup process did at one instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Glimpse {
    /// The call that it slept in. `None` if it ran, or could have.
    pub syscall: Option<Syscall>,
    pub wait_event: WaitEvent,
}

/// The latest message from the server that this standby streams from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PrimaryMessage {
    /// The end of that server's WAL when it sent the message.
    pub wal_end: Lsn,
    pub received_at: Time,
    /// By that server's clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent_at: Option<Time>,
}

/// Why replay may be paused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pause {
    /// Somebody asked for it, and resuming is safe.
    Requested,
    /// Recovery is set to end, at a target or at the end of the archive, so resuming may promote the server.
    RecoveryTarget,
    /// These settings are below the primary's, so resuming shuts the server down.
    SettingsTooLow(Vec<LowSetting>),
}

/// A setting that a hot standby must have at least as high as its primary.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LowSetting {
    pub name: String,
    pub standby: u32,
    pub primary: u32,
}

/// The startup process's CPU time since it began, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuTimes {
    /// In user mode, in whole clock ticks.
    pub user: u64,
    /// In the kernel, in whole clock ticks.
    pub kernel: u64,
    /// In either, more exactly.
    pub running: u64,
    /// Runnable, and waiting for a CPU. `None` where the kernel does not count it.
    pub waiting: Option<u64>,
}

/// The state of the walreceiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Walreceiver {
    Down,
    /// The process exists, but does not stream yet.
    Connecting,
    Streaming,
}

/// What a block device has read since boot, for all processes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceCounters {
    pub device: String,
    pub reads: u64,
    pub bytes: u64,
    /// The time that those reads took, added up. Its rise over a span is the mean number in flight, times the span.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub read_nanos: Option<u64>,
    /// What the cgroup that limits the server's reads has read from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limited: Option<Load>,
}

/// Reads and their bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    pub reads: u64,
    pub bytes: u64,
}

impl Load {
    pub fn add(&mut self, other: Self) {
        (self.reads, self.bytes) =
            (self.reads.saturating_add(other.reads), self.bytes.saturating_add(other.bytes));
    }

    #[must_use]
    pub fn since(self, earlier: Self) -> Self {
        Self {
            reads: self.reads.saturating_sub(earlier.reads),
            bytes: self.bytes.saturating_sub(earlier.bytes),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{BlockId, File};

    proptest! {
        #![proptest_config(xtask::seeded(256))]

        #[test]
        fn a_relation_path_leads_back_to_its_block(
            tablespace in 1663..1667u32, database: u32, filenumber: u32, fork in 0..4u8, number: u32,
        ) {
            let database = if tablespace == Relation::GLOBAL_TABLESPACE { 0 } else { database };
            let block = BlockId { number, relation: Relation { tablespace, database, filenumber }, fork: Fork(fork) };
            let server = Server { major: Some(18), catalog_version: Some(202_506_291), ..Server::default() };
            let path = format!("{}.{}", server.path_of_object(Object::Block(block)).unwrap(), number >> 17);
            let object = File::at(&path, |_| None).unwrap().object(u64::from(number % (1 << 17)) * 8192, &server.sizes);
            prop_assert_eq!(object, Object::Block(block));
        }
    }
}
