//! Tells the probes which processes to follow, through memory that both map.
#![expect(unsafe_code, reason = "the kernel reads and writes this memory while we do")]

use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use evidence::WaitEvent;
use fadvise_trace_common::{
    BUCKETS, Event, Family, Layout, REMEMBERED, Remembered, SLOTS, Shared, Slot, kind, stack_bucket,
};
use rustix::mm::{MapFlags, ProtFlags};

use super::clock;
use crate::server::{Identity, sees_every_pid};

/// Reads a field of the shared memory.
macro_rules! get {
    ($table:expr, $($field:tt)+) => {
        // SAFETY: the mapping lives as long as the table, and any bits are a valid value.
        unsafe { ptr::read_volatile(&raw const (*$table.shared.as_ptr()).$($field)+) }
    };
}

/// Writes a field of the shared memory, after all earlier writes.
macro_rules! set {
    ($table:expr, $value:expr, $($field:tt)+) => {{
        let value = $value;
        fence(Ordering::Release);
        // SAFETY: the mapping lives as long as the table.
        unsafe { ptr::write_volatile(&raw mut (*$table.shared.as_ptr()).$($field)+, value) }
    }};
}

pub(super) struct Table {
    shared: NonNull<Shared>,
    /// Whether our pids are the kernel's own. If not, the probes must recognise a process by its namespace.
    global_pids: bool,
    state: Mutex<State>,
}

struct State {
    taken: [bool; SLOTS],
    /// Whether a bucket, or the search, may be on for nothing.
    untidy: bool,
}

// SAFETY: every access to the mapping is volatile, and those that concern several slots hold the lock.
unsafe impl Send for Table {}
// SAFETY: as above.
unsafe impl Sync for Table {}

/// Which calls of a process to report, and how soon.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    /// All of them, several at a time. The latest are found only with [`ProcessSlot::staged`].
    Startup,
    /// Its writes and syncs, each as it ends.
    Walreceiver,
}

/// The call that a process is in.
#[derive(Clone, Copy)]
pub(crate) struct Progress {
    pub start: u64,
    pub number: u16,
    pub fd: i32,
    pub offset: u64,
    pub wait_event: WaitEvent,
}

impl Table {
    /// Without a `map`, the memory is ours alone.
    pub(super) fn map(map: Option<BorrowedFd<'_>>, layout: Layout) -> io::Result<Arc<Self>> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping, of an array whose one value is a `Shared`.
        let address = unsafe {
            match map {
                Some(map) => {
                    rustix::mm::mmap(ptr::null_mut(), size_of::<Shared>(), access, MapFlags::SHARED, map, 0)
                }
                None => rustix::mm::mmap_anonymous(
                    ptr::null_mut(),
                    size_of::<Shared>(),
                    access,
                    MapFlags::PRIVATE,
                ),
            }
        }?;
        let table = Self {
            shared: NonNull::new(address.cast()).ok_or(io::ErrorKind::AddrNotAvailable)?,
            global_pids: sees_every_pid(),
            state: Mutex::new(State { taken: [false; SLOTS], untidy: false }),
        };
        set!(table, layout, layout);
        Ok(Arc::new(table))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A free slot, if there is one.
    pub(super) fn take(self: &Arc<Self>) -> Option<ProcessSlot> {
        let mut state = self.lock();
        let index = state.taken.iter().position(|taken| !taken)?;
        state.taken[index] = true;
        let server = get!(self, slots[index].family.server).wrapping_add(1);
        set!(self, Family { server, ..Family::default() }, slots[index].family);
        set!(self, get!(self, slots_in_use).max(index as u32 + 1), slots_in_use);
        Some(ProcessSlot { table: self.clone(), index })
    }

    /// Shortens the way out for other processes again, after a process was found or let go.
    pub(super) fn tidy(&self) {
        let mut state = self.lock();
        let awaited = |index: usize| {
            let named = get!(self, slots[index].wanted_pid) != 0 || get!(self, slots[index].tid) != 0;
            named && get!(self, slots[index].registers) == 0
        };
        if !state.untidy || (0..SLOTS).any(awaited) {
            return;
        }
        fence(Ordering::Acquire);
        let (mut tids, mut stacks) = ([0; BUCKETS], [0; BUCKETS]);
        for index in (0..SLOTS).filter(|&index| get!(self, slots[index].tid) != 0) {
            tids[get!(self, slots[index].tid) as usize % BUCKETS] = 1;
            stacks[stack_bucket(get!(self, slots[index].registers))] = 1;
        }
        set!(self, tids, tids);
        set!(self, stacks, stacks);
        set!(self, 0, searching);
        set!(self, 0, searching_namespaces);
        set!(
            self,
            state.taken.iter().rposition(|&taken| taken).map_or(0, |last| last as u32 + 1),
            slots_in_use
        );
        state.untidy = false;
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the mapping any more.
        let _ = unsafe { rustix::mm::munmap(self.shared.as_ptr().cast(), size_of::<Shared>()) };
    }
}

/// One slot. Its process is let go when this is dropped.
pub(crate) struct ProcessSlot {
    table: Arc<Table>,
    index: usize,
}

impl ProcessSlot {
    pub(crate) fn index(&self) -> u8 {
        self.index as u8
    }

    /// Follows a process.
    pub(crate) fn start(&self, process: Identity, role: Role) {
        self.assign(process, role);
        self.resume(process, None);
    }

    /// Gives the slot to a process, without following it yet. Returns the generation of its events.
    pub(crate) fn assign(&self, process: Identity, role: Role) -> u16 {
        self.stop();
        let (table, index) = (&*self.table, self.index);
        let _state = table.lock();
        let generation = get!(table, slots[index].generation).wrapping_add(1);
        let slot = Slot {
            namespace_device: kernel_device(process),
            namespace_inode: process.namespace_inode,
            is_receiver: matches!(role, Role::Walreceiver).into(),
            bypasses_cache: 1,
            generation,
            family: get!(table, slots[index].family),
            ..Slot::default()
        };
        set!(table, slot, slots[index]);
        generation
    }

    /// Follows the process that has the slot. After a [`Self::stop`], its events go on with the next serial.
    /// The programs must stay attached until the next one, so that they see the process exit.
    ///
    /// `asleep_in` is the call that it is in now. That call is reported too when it ends, but only for its time,
    /// because the process may have gone on to another.
    pub(crate) fn resume(&self, process: Identity, asleep_in: Option<((u16, [u64; 4]), WaitEvent)>) {
        let (table, index) = (&*self.table, self.index);
        let mut state = table.lock();
        state.untidy = true;
        let ((number, [fd, _, _, offset]), WaitEvent(wait_event)) = asleep_in.unwrap_or_default();
        set!(table, [Remembered::default(); REMEMBERED], slots[index].remembered);
        set!(table, offset, slots[index].offset);
        set!(table, fd as i32, slots[index].fd);
        set!(table, wait_event, slots[index].wait_event);
        set!(table, number, slots[index].number);
        set!(table, kind::OTHER, slots[index].kind);
        set!(table, 0, slots[index].metered);
        set!(table, asleep_in.map_or(0, |_| clock::now()), slots[index].start);
        if table.global_pids {
            set!(table, process.pid.0, slots[index].tid);
            set!(table, 1, tids[process.pid.0 as usize % BUCKETS]);
        } else {
            set!(table, process.inner_pid, slots[index].wanted_pid);
            set!(table, 1, searching_namespaces);
        }
        set!(table, 1, searching);
    }

    pub(crate) fn stop(&self) {
        let mut state = self.table.lock();
        set!(self.table, 0, slots[self.index].wanted_pid);
        set!(self.table, 0, slots[self.index].tid);
        set!(self.table, 0, slots[self.index].registers);
        state.untidy = true;
    }

    /// Has the probes know the children that a postmaster makes from now on, and tell how its children end.
    pub(crate) fn listen(&self, postmaster: Identity) {
        set!(self.table, kernel_device(postmaster), slots[self.index].namespace_device);
        set!(self.table, postmaster.namespace_inode, slots[self.index].namespace_inode);
        set!(self.table, 0, slots[self.index].family.reaper);
        set!(self.table, postmaster.inner_pid, slots[self.index].family.postmaster);
    }

    /// Among them, the startup process has `value` at `address`.
    pub(crate) fn recognise_startup(&self, (address, value): (u64, u32)) {
        set!(self.table, value, slots[self.index].family.startup_type);
        set!(self.table, address, slots[self.index].family.type_address);
    }

    /// And the walreceiver's pid is at `address`.
    pub(crate) fn recognise_walreceiver(&self, address: u64) {
        set!(self.table, address, slots[self.index].family.walreceiver_address);
    }

    /// Its end is told even if it has said nothing.
    pub(crate) fn name_startup(&self, process: Identity) {
        set!(self.table, process.inner_pid, slots[self.index].family.startup);
    }

    pub(crate) fn stop_listening(&self) {
        set!(self.table, Family { server: self.server(), ..Family::default() }, slots[self.index].family);
    }

    /// Tells this server's messages from those of the slot's last user.
    pub(crate) fn server(&self) -> u16 {
        get!(self.table, slots[self.index].family.server)
    }

    pub(crate) fn set_wait_event_address(&self, address: Option<u64>) {
        set!(self.table, address.unwrap_or(0), slots[self.index].wait_event_address);
    }

    /// Says that the process reads only through the page cache, which lets the probes do less.
    pub(crate) fn expect_cached_reads(&self) {
        set!(self.table, 0, slots[self.index].bypasses_cache);
    }

    pub(crate) fn generation(&self) -> u16 {
        get!(self.table, slots[self.index].generation)
    }

    /// Each event with a lower serial than this has been lost, or is in the ring by now.
    pub(crate) fn refused(&self) -> u64 {
        let refused = get!(self.table, slots[self.index].refused);
        fence(Ordering::Acquire);
        refused
    }

    /// Some of the latest events, in no order. They include all that a blocked process has not sent.
    pub(crate) fn staged(&self) -> Vec<Event> {
        let stage = get!(self.table, slots[self.index].stage);
        stage.into_iter().filter(|event| event.seal == event.checksum()).collect()
    }

    /// `None` between calls, and if calls follow each other too quickly to look at one.
    pub(crate) fn progress(&self) -> Option<Progress> {
        let (table, index) = (&*self.table, self.index);
        let start = get!(table, slots[index].start);
        fence(Ordering::Acquire);
        let progress = Progress {
            start,
            number: get!(table, slots[index].number),
            fd: get!(table, slots[index].fd),
            offset: get!(table, slots[index].offset),
            wait_event: WaitEvent(get!(table, slots[index].wait_event)),
        };
        fence(Ordering::Acquire);
        (start != 0 && start == get!(table, slots[index].start)).then_some(progress)
    }
}

impl Drop for ProcessSlot {
    fn drop(&mut self) {
        self.stop();
        self.stop_listening();
        self.set_wait_event_address(None);
        self.table.lock().taken[self.index] = false;
    }
}

/// The device of a process's pid namespace, in the kernel's encoding.
fn kernel_device(process: Identity) -> u64 {
    let device = process.namespace_device;
    u64::from(rustix::fs::major(device) << 20 | rustix::fs::minor(device))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Each field is taken from the word in its place.
    fn event(words: [u64; 14]) -> Event {
        let [start, end, offset, serial, prefetches, fd, result, disk_bytes, wait_event, small @ ..] = words;
        let [generation, splits, number, slot, kind] = small.map(|word| word as u16);
        Event {
            start,
            end,
            offset,
            serial,
            prefetches: prefetches as u32,
            fd: fd as i32,
            result: result as i32,
            disk_bytes: disk_bytes as u32,
            wait_event: wait_event as u32,
            seal: 0,
            generation,
            splits,
            number,
            slot: slot as u8,
            kind: kind as u8,
        }
    }

    #[test]
    fn an_empty_stage_holds_no_event() {
        assert_ne!(Event::default().checksum(), Event::default().seal);
    }

    proptest! {
        #![proptest_config(xtask::seeded(1024))]

        #[test]
        fn a_half_written_event_has_neither_seal(old: [u64; 14], steps: [u8; 14], written: [bool; 14]) {
            let new: [u64; 14] = std::array::from_fn(|at| old[at].wrapping_add(steps[at].into()));
            let torn = event(std::array::from_fn(|at| if written[at] { new[at] } else { old[at] }));
            for whole in [old, new].map(event) {
                prop_assert_eq!(torn.checksum() == whole.checksum(), torn == whole);
            }
        }
    }
}
