//! Knows which device holds each tablespace, and sums up the state of them all.

use evidence::{DeviceCounters, Load, Object, Relation, Sample, Storage, Time};

use super::device::Device;
use crate::findings::{self, Limit, LimitChange, ReadLimit};
use crate::prefetch::readahead::Readahead;
use crate::totals::Totals;

/// Bounds the tablespaces that a recording can announce.
const MOST_TABLESPACES: usize = 1024;

#[derive(Default)]
pub(crate) struct Devices {
    /// Each tablespace, the position of its device, and its readahead.
    tablespaces: Vec<(u32, usize, Option<Readahead>)>,
    devices: Vec<Device>,
    /// Whether any has yet to serve many of the reads that were submitted to it.
    pub unserved: bool,
    /// When a limit last changed.
    pub changed: Option<Time>,
}

impl Devices {
    /// Returns the limits that have changed.
    pub(crate) fn describe(&mut self, at: Time, storage: &Storage, block_bytes: u32) -> Vec<LimitChange> {
        self.tablespaces.retain(|(tablespace, ..)| *tablespace != storage.tablespace);
        if self.tablespaces.len().max(self.devices.len()) == MOST_TABLESPACES {
            return Vec::new();
        }
        let same = |it: &Device| {
            (&it.storage.device, &it.storage.filesystem) == (&storage.device, &storage.filesystem)
        };
        let known = self.devices.iter().position(same);
        let changes = known.map_or(Vec::new(), |known| changes(&self.devices[known].storage, storage));
        self.changed = (!changes.is_empty()).then_some(at).or(self.changed);
        let position = known.unwrap_or_else(|| {
            self.devices.push(Device::default());
            self.devices.len() - 1
        });
        self.devices[position].describe(storage, block_bytes);
        // No kernel reads ahead by more, and the model's work grows with it.
        let bytes = storage.readahead_bytes.map(|bytes| bytes.min(256 << 20));
        let readahead = bytes.map(|bytes| Readahead {
            bytes,
            blocks: (bytes / block_bytes).max(1),
            large_folios: storage.large_folios,
        });
        self.tablespaces.push((storage.tablespace, position, readahead));
        changes
    }

    /// Starts on a new process, perhaps after a reboot.
    pub(crate) fn restart(&mut self) {
        self.devices.iter_mut().for_each(Device::restart);
    }

    pub(crate) fn inherit(&mut self) {
        self.devices.iter_mut().for_each(Device::inherit);
    }

    pub(crate) fn reset(&mut self) {
        self.devices.iter_mut().for_each(Device::reset);
    }

    #[inline]
    fn find(&self, object: Object) -> Option<&(u32, usize, Option<Readahead>)> {
        let described = |wanted| self.tablespaces.iter().find(|(tablespace, ..)| *tablespace == wanted);
        Storage::of(object).into_iter().find_map(described)
    }

    #[inline]
    pub(crate) fn readahead(&self, object: Object) -> Option<Readahead> {
        self.find(object)?.2
    }

    /// The highest conversion ratio that any tablespace can have.
    pub(crate) fn ceiling(&self) -> Option<u32> {
        self.tablespaces.iter().filter_map(|(.., readahead)| readahead.map(|size| size.blocks)).max()
    }

    pub(crate) fn submit(&mut self, object: Object, load: Load) {
        if let Some(&(_, position, _)) = self.find(object) {
            self.devices[position].submit(load);
        }
    }

    /// Without probes, takes the step's reads from its bytes and from the model.
    pub(crate) fn estimate(&mut self, step: &Totals, prefetches: bool) {
        let (Some(bytes @ 1..), Some(&(_, position, readahead))) =
            (step.sampled_bytes, self.find(Object::Other))
        else {
            return;
        };
        let (model, device) = (&step.modelled, &mut self.devices[position]);
        let fewest = readahead.and_then(|it| bytes.checked_div(it.bytes.into())).unwrap_or(0);
        device.estimated = true;
        device.submit(Load { reads: model.reads.max(fewest), bytes });
        // Replay has got past a read that it waited for.
        if step.replayed_bytes > Some(0) && (!prefetches || model.used_reads > 0) {
            device.flushed();
        }
    }

    /// A read that was submitted during the trace has been served, and so has all that was queued before it.
    pub(crate) fn served(&mut self, object: Object) {
        if let Some(&(_, position, _)) = self.find(object) {
            self.devices[position].flushed();
        }
    }

    /// Also costs under the disk the time of a `restore_command` that waited behind queued reads.
    pub(crate) fn close_step(&mut self, sample: Option<&Sample>, prefetches: bool, step: &mut Totals) {
        let restore_waits = sample.and_then(|sample| sample.restore_waits_for_disk);
        let restoring = step.budget[Limit::RestoreCommand] > step.nanos / 2;
        let waiting = step.budget[Limit::Disk] > step.nanos / 2 || restoring && restore_waits == Some(true);
        let mut behind_reads = false;
        self.unserved = false;
        for device in &mut self.devices {
            let own = |counters: &&DeviceCounters| Some(&counters.device) == device.storage.device.as_ref();
            let counters = sample.and_then(|sample| sample.devices.iter().find(own));
            let queue = device.close_step(counters, step);
            let earlier = queue.inherited_at_limit || queue.inherited && waiting;
            if earlier
                || queue.at_limit
                    && step.prefetches() == 0
                    && step.blocks.disk_reads == 0
                    && step.sampled_bytes <= Some(0)
            {
                step.earlier_reads_nanos = step.nanos;
            }
            self.unserved |= queue.unserved;
            let suspected = queue.unserved || queue.inherited_at_limit && prefetches;
            behind_reads |=
                restore_waits.map_or(queue.at_limit, |waits| waits && (queue.at_limit || suspected));
        }
        if let Some(bytes) = sample.and_then(|it| it.look.as_ref()?.in_flight_bytes)
            && let Some(&(_, position, _)) = self.find(Object::Other)
        {
            self.devices[position].count_in_flight(bytes, prefetches);
        }
        if behind_reads {
            step.budget.rebook(Limit::RestoreCommand, Limit::Disk);
        }
        if self.devices.iter().any(|device| device.at_limit) {
            step.used_at_limit = step.used_reads();
        } else {
            step.used_at_plateau =
                self.devices.iter().map(|device| device.used_at_plateau).max().unwrap_or(0);
        }
    }

    /// Where the first of these tablespaces lies that is known.
    pub(crate) fn holding(&self, tablespaces: [u32; 2]) -> Option<&Device> {
        let described = |wanted| self.tablespaces.iter().find(|(tablespace, ..)| *tablespace == wanted);
        tablespaces.into_iter().find_map(described).map(|&(_, position, _)| &self.devices[position])
    }

    /// The storage that holds `pg_wal`.
    pub(crate) fn of_wal(&self) -> Option<&Storage> {
        self.holding([Storage::WAL, Relation::DEFAULT_TABLESPACE]).map(|it| &it.storage)
    }

    pub(crate) fn queued_seconds(&self) -> f64 {
        self.devices.iter().map(Device::queued_seconds).fold(0.0, f64::max)
    }

    /// Whether any is at its limit, or holds one rate.
    pub(crate) fn capped(&self) -> bool {
        self.devices.iter().any(|device| device.at_limit || device.at_plateau)
    }

    /// The limit that one is at.
    pub(crate) fn binding(&self) -> Option<ReadLimit> {
        self.devices.iter().filter(|device| device.at_limit).find_map(|device| device.binding)
    }

    pub(crate) fn close_interval(&mut self) -> Vec<findings::Device> {
        self.devices.iter_mut().map(Device::close_interval).collect()
    }

    pub(crate) fn report(&self) -> Vec<findings::Device> {
        self.devices.iter().map(Device::whole).collect()
    }
}

fn changes(from: &Storage, to: &Storage) -> Vec<LimitChange> {
    let limits =
        |it: &Storage| [it.read_iops_limit, it.read_bytes_limit, it.write_iops_limit, it.write_bytes_limit];
    let pairs = limits(from).into_iter().zip(limits(to)).enumerate().filter(|(_, (from, to))| from != to);
    pairs
        .map(|(index, (from, to))| LimitChange { of_writes: index >= 2, in_bytes: index % 2 == 1, from, to })
        .collect()
}
