//! Finds the slot of the current process, and turns other processes away.

use aya_ebpf::bindings::{BPF_F_MMAPABLE, bpf_pidns_info};
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::bpf_get_ns_current_pid_tgid;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use fadvise_trace_common::{BUCKETS, Layout, SLOTS, Shared, Slot, stack_bucket};

use super::opaque;

#[map]
static SHARED: Array<Shared> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[inline(always)]
pub(super) fn shared() -> Option<&'static mut Shared> {
    // SAFETY: the map's one value lives as long as the programs do. Only its own process writes to a slot.
    Some(unsafe { &mut *SHARED.get_ptr_mut(0)? })
}

/// A followed process: its slot's index, the slot, and what is needed to fill it in.
pub(super) type Found<'a> = (u8, &'a mut Slot, &'a Layout);

/// The first slot in use that is `wanted`.
#[inline(always)]
pub(super) fn find(shared: &mut Shared, wanted: impl Fn(&Slot) -> bool) -> Option<Found<'_>> {
    // Left to itself, the compiler may count from before the map's start, which the verifier refuses.
    let mut in_use = (0..SLOTS).take_while(|&index| index < shared.slots_in_use as usize);
    let index = in_use.find(|index| wanted(&shared.slots[opaque(index) % SLOTS]))?;
    Some((index as u8, &mut shared.slots[opaque(&index) % SLOTS], &shared.layout))
}

/// The slot of the process whose system call has these registers, if it is followed.
#[inline(always)]
pub(super) fn calling(shared: &mut Shared, registers: u64) -> Option<Found<'_>> {
    if shared.searching != 0 {
        meet(shared, registers);
    }
    if shared.stacks[stack_bucket(registers)] == 0 {
        return None;
    }
    find(shared, |slot| slot.registers == registers)
}

/// The current process's slot, if it is followed.
#[inline(always)]
pub(super) fn current() -> Option<Found<'static>> {
    let (shared, tid) = (shared()?, bpf_get_current_pid_tgid() as u32);
    if shared.tids[tid as usize % BUCKETS] == 0 || tid == 0 {
        return None;
    }
    find(shared, |slot| slot.tid == tid)
}

/// Learns the current process's registers and id, if some slot is waiting for it.
#[inline(always)]
fn meet(shared: &mut Shared, registers: u64) {
    let tid = bpf_get_current_pid_tgid() as u32;
    if u32::from(shared.tids[tid as usize % BUCKETS]) | shared.searching_namespaces == 0 {
        return;
    }
    let is_wanted = |slot: &Slot| slot.wanted_pid != 0 && inner_pid(slot) == slot.wanted_pid;
    let awaited = |slot: &Slot| slot.registers == 0 && (slot.tid == tid || is_wanted(slot));
    if let Some((_, slot, _)) = find(shared, awaited) {
        (slot.tid, slot.registers, slot.wanted_pid) = (tid, registers, 0);
        shared.tids[tid as usize % BUCKETS] = 1;
        shared.stacks[stack_bucket(registers)] = 1;
    }
}

/// The current process's pid if its own pid namespace is the slot's, or else 0.
#[inline(always)]
pub(super) fn inner_pid(slot: &Slot) -> u32 {
    let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
    // SAFETY: `ids` has the size given. For a task of another namespace the helper fails and zeroes it.
    unsafe {
        bpf_get_ns_current_pid_tgid(
            slot.namespace_device,
            slot.namespace_inode,
            &raw mut ids,
            size_of::<bpf_pidns_info>() as u32,
        );
    }
    ids.pid
}
