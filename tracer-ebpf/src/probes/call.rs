//! Notes a call as it begins, and makes its event as it ends.

use aya_ebpf::helpers::{bpf_ktime_get_ns, bpf_probe_read_user};
use aya_ebpf::programs::RawTracePointContext;
use fadvise_trace_common::{Event, Layout, Slot, kind};

use super::{disk, ring, wait_event};

const POSIX_FADV_WILLNEED: u32 = 3;

/// `call` is the kind of the call with this `number`.
#[inline(always)]
pub(super) fn enter(
    slot: &mut Slot,
    layout: &Layout,
    number: u64,
    mut call: u8,
    arguments: impl FnOnce() -> [u64; 4],
) {
    if slot.is_receiver != 0 && !matches!(call, kind::WRITE | kind::SYNC) {
        return;
    }
    let [first, second, _, fourth] = arguments();
    match call {
        kind::READ | kind::WRITE => slot.offset = fourth,
        kind::PREFETCH if fourth as u32 != POSIX_FADV_WILLNEED => call = kind::OTHER,
        kind::PREFETCH | kind::OPEN_AT | kind::WAIT => slot.offset = second,
        kind::DUPLICATE.. => (call, slot.offset) = (kind::OTHER, 0),
        kind::OPEN => slot.offset = first,
        _ => slot.offset = 0,
    }
    slot.fd = first as i32;
    slot.number = number as u16;
    slot.kind = call;
    slot.wait_event = wait_event::of_call(slot);
    disk::begin(slot, layout);
    // SAFETY: the helper takes no argument.
    slot.start = unsafe { bpf_ktime_get_ns() };
}

#[inline(always)]
pub(super) fn exit(context: &RawTracePointContext, index: u8, slot: &mut Slot, layout: &Layout) {
    // SAFETY: the helper takes no argument.
    let end = unsafe { bpf_ktime_get_ns() };
    if slot.kind == kind::WAIT {
        // SAFETY: the helper checks the address, and fails instead of faulting.
        slot.offset = unsafe { bpf_probe_read_user(slot.offset as *const u32) }.map_or(u64::MAX, u64::from);
    }
    let event = Event {
        start: slot.start,
        end,
        offset: slot.offset,
        serial: slot.serial,
        prefetches: slot.prefetches,
        fd: slot.fd,
        result: context.arg::<i64>(1) as i32,
        disk_bytes: disk::bytes(slot, layout),
        wait_event: slot.wait_event,
        seal: 0,
        generation: slot.generation,
        splits: slot.splits,
        number: slot.number,
        slot: index,
        kind: slot.kind,
    };
    slot.start = 0;
    slot.serial += 1;
    slot.prefetches = slot.prefetches.wrapping_add(u32::from(slot.kind == kind::PREFETCH));
    ring::stage(context, slot, event);
}
