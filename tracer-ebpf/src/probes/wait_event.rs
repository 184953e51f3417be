//! Finds PostgreSQL's wait event for a call, and reads it from the process only when it can have changed.
//!
//! For as long as a file is open, PostgreSQL prefetches it under one wait event, reads it under one, and overwrites
//! it under one. A write that extends it has another, and can only lie beyond all earlier writes.

use aya_ebpf::helpers::bpf_probe_read_user;
use fadvise_trace_common::{REMEMBERED, Remembered, Slot, kind};

#[inline(always)]
pub(super) fn of_call(slot: &mut Slot) -> u32 {
    let remembered = &mut slot.remembered[slot.fd as usize % REMEMBERED];
    let transfers = matches!(slot.kind, kind::PREFETCH | kind::READ | kind::WRITE);
    if slot.kind == kind::CLOSE || transfers && remembered.fd != slot.fd {
        *remembered = Remembered { fd: slot.fd, ..Remembered::default() };
    }
    let known = match slot.kind {
        kind::PREFETCH => &mut remembered.prefetch,
        kind::READ => &mut remembered.read,
        kind::WRITE if slot.offset < remembered.written => &mut remembered.overwrite,
        _ => {
            // Any other call may be a truncation.
            remembered.written = if slot.kind == kind::WRITE { slot.offset + 1 } else { 0 };
            return read(slot.wait_event_address);
        }
    };
    if *known == 0 {
        *known = read(slot.wait_event_address);
    }
    *known
}

#[inline(always)]
fn read(address: u64) -> u32 {
    match address {
        0 => 0,
        // SAFETY: the helper checks the address, and fails instead of faulting.
        address => unsafe { bpf_probe_read_user(address as *const u32) }.unwrap_or(0),
    }
}
