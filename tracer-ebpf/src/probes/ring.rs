//! Sends events to user space, several at a time.

use aya_ebpf::bindings::{BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated::bpf_probe_read_user_str;
use aya_ebpf::macros::map;
use aya_ebpf::maps::RingBuf;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::warn;
use fadvise_trace_common::{Event, OpenEvent, PATH_BYTES, RING_BYTES, STAGED, Slot, WAKE_EVERY};

use super::opaque;

#[map]
static EVENTS: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);

/// Adds an event to the slot's stage, and sends them all if it cannot wait.
#[inline(always)]
pub(super) fn stage(context: &RawTracePointContext, slot: &mut Slot, event: Event) {
    let staged = usize::from(slot.staged) % STAGED;
    slot.stage[staged] = Event { seal: event.checksum(), ..event };
    let wakes = event.serial.is_multiple_of(WAKE_EVERY);
    if wakes || slot.is_receiver != 0 || staged == STAGED - 1 || event.opened() {
        send(context, slot, if wakes { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }.into());
    } else {
        slot.staged += 1;
    }
}

/// Sends the staged events, and the one just after them.
#[inline(always)]
fn send(context: &RawTracePointContext, slot: &mut Slot, wake: u64) {
    let staged = usize::from(opaque(&slot.staged)) % STAGED;
    let last = &slot.stage[staged];
    let sent = if last.opened() {
        (staged == 0 || output(&slot.stage[..staged], BPF_RB_NO_WAKEUP.into()))
            && send_open(context, last, wake)
    } else {
        output(&slot.stage[..=staged], wake)
    };
    if !sent {
        slot.refused = slot.serial;
    }
    slot.staged = 0;
}

#[inline(always)]
fn output(events: &[Event], wake: u64) -> bool {
    EVENTS.output::<[Event]>(events, wake).is_ok()
}

/// The path is read at exit because the kernel has faulted its page in by then, and a probe cannot.
#[inline(always)]
fn send_open(context: &RawTracePointContext, event: &Event, wake: u64) -> bool {
    let Some(mut entry) = EVENTS.reserve::<OpenEvent>(0) else { return false };
    let open = entry.as_mut_ptr();
    // SAFETY: `open` points to a whole reserved `OpenEvent`. The helper ends the path with a NUL, even on failure.
    let length = unsafe {
        (&raw mut (*open).event).write(*event);
        bpf_probe_read_user_str((&raw mut (*open).path).cast(), PATH_BYTES as u32, event.offset as *const _)
    };
    entry.submit(wake);
    if (length as i32) < 0 {
        warn!(context, "could not read the path of descriptor {}: error {}", event.result, length as i32);
    }
    true
}
