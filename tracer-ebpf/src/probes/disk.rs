//! Measures what a prefetch or a read submits to storage, by the task's own count of bytes.

use aya_ebpf::helpers::bpf_probe_read_kernel;
use aya_ebpf::helpers::generated::bpf_get_current_task;
use fadvise_trace_common::{Layout, Slot, kind};

#[inline(always)]
pub(super) fn begin(slot: &mut Slot, layout: &Layout) {
    (slot.metered, slot.splits) = (0, 0);
    if slot.bypasses_cache != 0 && reads(slot.kind) {
        meter(slot, layout);
    }
}

/// A page is added before it is read, so a call that adds none needs no look at `read_bytes`. This also counts
/// the pieces of a read: readahead submits what it has whenever it meets a page that is cached already.
#[inline(always)]
pub(super) fn page_added(slot: &mut Slot, layout: &Layout) {
    if slot.metered == 0 && reads(slot.kind) {
        meter(slot, layout);
    } else if slot.kind == kind::READ {
        let submitted = read_bytes(layout);
        slot.splits += u16::from(submitted != slot.submitted);
        slot.submitted = submitted;
    }
}

/// What the call in progress has submitted.
#[inline(always)]
pub(super) fn bytes(slot: &Slot, layout: &Layout) -> u32 {
    if slot.metered != 0 { read_bytes(layout).wrapping_sub(slot.read_bytes) as u32 } else { 0 }
}

#[inline(always)]
fn reads(call: u8) -> bool {
    matches!(call, kind::PREFETCH | kind::READ)
}

#[inline(always)]
fn meter(slot: &mut Slot, layout: &Layout) {
    let read_bytes = read_bytes(layout);
    (slot.read_bytes, slot.submitted, slot.metered) = (read_bytes, read_bytes, 1);
}

#[inline(always)]
fn read_bytes(layout: &Layout) -> u64 {
    match layout.read_bytes {
        0 => 0,
        // SAFETY: the helper takes no argument.
        offset => read_kernel(unsafe { bpf_get_current_task() } + u64::from(offset)),
    }
}

#[inline(always)]
fn read_kernel(address: u64) -> u64 {
    // SAFETY: the helper checks the address, and fails instead of faulting.
    unsafe { bpf_probe_read_kernel(address as *const u64) }.unwrap_or(0)
}
