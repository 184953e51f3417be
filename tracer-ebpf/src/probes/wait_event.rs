//! Finds PostgreSQL's wait event for a call, and reads it from the process only when it can have changed.
//!
//! For as long as a file is open, PostgreSQL prefetches it under one wait event, reads it under one, and overwrites
//! it under one. A write that extends it has another, and gives itself away by adding a page to the page cache.

use aya_ebpf::helpers::bpf_probe_read_user;
use fadvise_trace_common::{REMEMBERED, Remembered, Slot, kind};

#[inline(always)]
pub fn of_call(slot: &mut Slot) -> u32 {
    let remembered = &mut slot.remembered[slot.fd as usize % REMEMBERED];
    let is_transfer = matches!(slot.kind, kind::PREFETCH | kind::READ | kind::WRITE);
    if slot.kind == kind::CLOSE || is_transfer && remembered.fd != slot.fd {
        *remembered = Remembered { fd: slot.fd, ..Remembered::default() };
    }
    slot.recalled = 0;
    let known = match slot.kind {
        kind::PREFETCH => &mut remembered.prefetch,
        kind::READ => &mut remembered.read,
        kind::WRITE if slot.bypasses_cache == 0 => &mut remembered.write,
        _ => return read(slot.wait_event_address),
    };
    match *known {
        0 => *known = read(slot.wait_event_address),
        _ => slot.recalled = 1,
    }
    *known
}

/// The write in progress may be extending its file.
#[inline(always)]
pub fn page_added(slot: &mut Slot) {
    if slot.recalled != 0 {
        (slot.wait_event, slot.recalled) = (read(slot.wait_event_address), 0);
    }
    slot.remembered[slot.fd as usize % REMEMBERED].write = 0;
}

#[inline(always)]
fn read(address: u64) -> u32 {
    match address {
        0 => 0,
        // SAFETY: the helper checks the address, and fails instead of faulting.
        address => unsafe { bpf_probe_read_user(address as *const u32) }.unwrap_or(0),
    }
}
