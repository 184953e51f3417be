//! The counters that the analysis adds up. Those of two spans merge by addition.

use std::ops::{AddAssign, Index, IndexMut};

use crate::findings::{Class, Limit};

/// Declares a struct of fields that `+=` adds one by one.
macro_rules! counters {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }

        impl AddAssign<&Self> for $name {
            fn add_assign(&mut self, other: &Self) {
                self.merge(other);
            }
        }

        impl Merge for $name {
            #[inline]
            fn merge(&mut self, other: &Self) {
                $(self.$field.merge(&other.$field);)*
            }
        }
    };
}

trait Merge {
    fn merge(&mut self, other: &Self);
}

impl Merge for u64 {
    /// Saturates, because a log can claim any duration or position.
    fn merge(&mut self, other: &Self) {
        *self = self.saturating_add(*other);
    }
}

/// A sum over the spans in which it could be measured.
impl Merge for Option<u64> {
    fn merge(&mut self, other: &Self) {
        if let Some(other) = other {
            self.get_or_insert(0).merge(other);
        }
    }
}

impl<const N: usize> Merge for [u64; N] {
    fn merge(&mut self, other: &Self) {
        self.iter_mut().zip(other).for_each(|(count, more)| count.merge(more));
    }
}

counters! {
    /// What happened to the blocks of some relations.
    Counts {
        /// Prefetch calls, counted when they are made.
        calls: u64,
        /// The same, counted when they are decided.
        classes: [u64; Class::ALL.len()],
        /// Those that served no read, whatever their class.
        redundant: u64,
        redundant_nanos: u64,
        /// Reads of main forks.
        preads: u64,
        /// Prefetches and reads whose disk reads could be seen.
        seen: u64,
        /// Those whose disk reads could not.
        unseen: u64,
        /// Those that read from a file system whose readahead size is not known.
        unmodelled: u64,
        disk_reads: u64,
        disk_bytes: u64,
        wasted_reads: u64,
        wasted_bytes: u64,
        /// The disk reads of `used` calls.
        used_reads: u64,
        estimated_reads: u64,
        /// The blocks that prefetch read from disk; where that cannot be seen, all that it asked for.
        fetched: u64,
        /// Those that lay in ascending runs.
        sequential: u64,
        /// The reads that they would take in pieces of the readahead size.
        pieces: u64,
    }
}

impl Counts {
    pub fn class(&self, class: Class) -> u64 {
        self.classes[class as usize]
    }
}

counters! {
    /// What prefetch is predicted to have done in a trace without probes.
    Modelled {
        nanos: u64,
        wal_bytes: u64,
        gap_bytes: u64,
        calls: u64,
        redundant_calls: u64,
        reads: u64,
        /// These three are floors: they hold whichever blocks were in the page cache.
        wasted_reads: u64,
        converted_reads: u64,
        used_reads: u64,
        needless_at_most: u64,
    }
}

counters! {
    /// Where the startup process's time went, in nanoseconds. The parts do not overlap.
    Budget {
        parts: [u64; Limit::ALL.len()],
        /// How much of [`Limit::Unknown`] was a sleep whose reason could not be read.
        asleep: u64,
    }
}

impl Budget {
    /// The time in which replay was free to make progress.
    pub fn busy(&self) -> u64 {
        self.sum([Limit::Disk, Limit::Cpu, Limit::RestoreCommand, Limit::Unknown]).saturating_sub(self.asleep)
    }

    /// The time in which it was not, although it may have had WAL to replay.
    pub fn held(&self) -> u64 {
        self.sum(Limit::HOLDS).saturating_add(self.asleep)
    }

    fn sum(&self, limits: impl IntoIterator<Item = Limit>) -> u64 {
        limits.into_iter().map(|limit| self[limit]).fold(0, u64::saturating_add)
    }

    pub fn add(&mut self, limit: Limit, nanos: u64) {
        self[limit].merge(&nanos);
    }

    /// Costs all the time of one cause under another.
    pub fn rebook(&mut self, from: Limit, to: Limit) {
        let nanos = std::mem::take(&mut self[from]);
        self.add(to, nanos);
    }
}

impl Index<Limit> for Budget {
    type Output = u64;

    fn index(&self, limit: Limit) -> &u64 {
        &self.parts[limit as usize]
    }
}

impl IndexMut<Limit> for Budget {
    fn index_mut(&mut self, limit: Limit) -> &mut u64 {
        &mut self.parts[limit as usize]
    }
}

/// What the time in a system call is for, as far as that tells one cause from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Chore {
    Reading,
    Writing,
    Syncing,
    Removing,
    Copying,
    /// Waiting for a child.
    Command,
    Barrier,
    Checkpointer,
    Other,
}

counters! {
    /// Everything that is counted over a span of time.
    Totals {
        nanos: u64,
        /// The part of that without probes.
        unprobed_nanos: u64,
        /// What the startup process asked of storage in it, for WAL too.
        sampled_bytes: Option<u64>,
        modelled: Modelled,
        /// The length of the steps in which prefetch made calls.
        prefetching_nanos: u64,
        /// The length of those in which the disk was busy with reads that earlier calls may have queued.
        earlier_reads_nanos: u64,
        /// The disk reads of `used` calls while the disk was at a cgroup's limit.
        used_at_limit: u64,
        /// The same while it held one rate.
        used_at_plateau: u64,
        lost_events: u64,
        lost_prefetches: u64,
        syscalls: u64,
        blocks: Counts,
        wal_preads: u64,
        other_preads: u64,
        writes: u64,
        syncs: u64,
        wal_disk_reads: u64,
        wal_disk_bytes: u64,
        /// The reads of WAL whose disk reads could not be seen.
        wal_unseen: u64,
        budget: Budget,
        /// By [`Chore`].
        chores: [u64; Chore::Other as usize + 1],
        /// The disk reads of blocks that replay had read from disk before, by a sample.
        rereads: u64,
        /// The part of the budget from the steps in which replay had WAL waiting for it.
        behind: Budget,
        behind_nanos: u64,
        user_nanos: Option<u64>,
        kernel_nanos: Option<u64>,
        run_queue_nanos: Option<u64>,
        replayed_bytes: Option<u64>,
        received_bytes: Option<u64>,
        /// What was replayed while the probes were on.
        probed_bytes: Option<u64>,
        /// Replay's busy time then.
        probed_busy_nanos: u64,
    }
}

impl Totals {
    pub fn probed_nanos(&self) -> u64 {
        self.nanos.saturating_sub(self.unprobed_nanos)
    }

    /// Whether the probes were off for most of the time.
    pub fn is_sampled(&self) -> bool {
        self.unprobed_nanos > self.nanos / 2
    }

    /// Seen or predicted.
    pub fn prefetches(&self) -> u64 {
        self.blocks.calls.saturating_add(self.modelled.calls)
    }

    /// Likewise.
    pub fn used_reads(&self) -> u64 {
        self.blocks.used_reads.saturating_add(self.modelled.used_reads)
    }
}
