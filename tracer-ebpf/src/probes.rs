//! Times each system call of the followed processes, and makes one event when it returns.
//!
//! These programs run for every system call on the host, so the way out for other processes comes first.
//! With the mitigations for speculative execution, most of the cost is in the number of calls to helpers.
#![expect(unsafe_code, reason = "all of this runs in the kernel, where the verifier checks each access")]

use core::mem::MaybeUninit;

use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, bpf_pidns_info};
use aya_ebpf::helpers::generated::{
    self, bpf_get_current_task, bpf_get_ns_current_pid_tgid, bpf_probe_read_user_str,
};
use aya_ebpf::helpers::{
    bpf_get_current_pid_tgid, bpf_ktime_get_ns, bpf_probe_read_kernel, bpf_probe_read_user,
};
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{Array, RingBuf};
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::warn;
use fadvise_trace_common::{
    BUCKETS, Event, Layout, OpenEvent, PATH_BYTES, REGISTERS, REMEMBERED, RING_BYTES, SLOTS, STAGED,
    SYSCALLS, Shared, Slot, WAKE_EVERY, kind, stack_bucket,
};

const POSIX_FADV_WILLNEED: u32 = 3;

#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[unsafe(no_mangle)]
static LAYOUT: Layout = Layout { registers: 0, arguments: [0; 4], read_bytes: 0, kinds: [0; SYSCALLS] };

#[map]
static SHARED: Array<Shared> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
static EVENTS: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);

#[raw_tracepoint]
fn sys_enter(context: RawTracePointContext) -> u32 {
    if let Some((_, slot)) = calling(context.arg(0)) {
        enter(slot, context.arg(0), context.arg(1));
    }
    0
}

#[raw_tracepoint]
fn sys_exit(context: RawTracePointContext) -> u32 {
    if let Some((index, slot)) = calling(context.arg(0)).filter(|(_, slot)| slot.start != 0) {
        exit(&context, index, slot);
    }
    0
}

/// A page is added before it is read, so a call that adds none needs no look at `read_bytes`. This also counts
/// the pieces of a read: readahead submits what it has whenever it meets a page that is cached already.
#[raw_tracepoint]
fn mm_filemap_add_to_page_cache(_: RawTracePointContext) -> u32 {
    match current() {
        Some(slot) if slot.metered == 0 && reads(slot.kind) => meter(slot),
        Some(slot) if slot.kind == kind::READ => {
            let submitted = read_bytes();
            slot.splits += u16::from(submitted != slot.submitted);
            slot.submitted = submitted;
        }
        _ => {}
    }
    0
}

/// Lets go of a process as it dies, before its pid or its stack can be given to another.
#[raw_tracepoint]
fn sched_process_exit(_: RawTracePointContext) -> u32 {
    if let Some(slot) = current() {
        (slot.tid, slot.registers, slot.start) = (0, 0, 0);
    }
    0
}

#[inline(always)]
fn shared() -> Option<&'static mut Shared> {
    // SAFETY: the map's one value lives as long as the programs do. Only its own process writes to a slot.
    Some(unsafe { &mut *SHARED.get_ptr_mut(0)? })
}

/// The first slot in use that is `wanted`, with its index.
#[inline(always)]
fn find(shared: &mut Shared, wanted: impl Fn(&Slot) -> bool) -> Option<(u8, &mut Slot)> {
    for (index, slot) in shared.slots.iter_mut().enumerate().take(SLOTS) {
        if index as u32 >= shared.slots_in_use {
            break;
        }
        if wanted(slot) {
            return Some((index as u8, slot));
        }
    }
    None
}

/// The slot of the process whose system call has these registers, if it is followed.
#[inline(always)]
fn calling(registers: u64) -> Option<(u8, &'static mut Slot)> {
    let shared = shared()?;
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
fn current() -> Option<&'static mut Slot> {
    let (shared, tid) = (shared()?, bpf_get_current_pid_tgid() as u32);
    if shared.tids[tid as usize % BUCKETS] == 0 || tid == 0 {
        return None;
    }
    find(shared, |slot| slot.tid == tid).map(|(_, slot)| slot)
}

/// Learns the current process's registers and id, if some slot is waiting for it.
#[inline(always)]
fn meet(shared: &mut Shared, registers: u64) {
    let tid = bpf_get_current_pid_tgid() as u32;
    if u32::from(shared.tids[tid as usize % BUCKETS]) | shared.searching_namespaces == 0 {
        return;
    }
    let awaited =
        |slot: &Slot| slot.registers == 0 && (slot.tid == tid || slot.wanted_pid != 0 && is_wanted(slot));
    if let Some((_, slot)) = find(shared, awaited) {
        (slot.tid, slot.registers, slot.wanted_pid) = (tid, registers, 0);
        shared.tids[tid as usize % BUCKETS] = 1;
        shared.stacks[stack_bucket(registers)] = 1;
    }
}

/// Whether the current process is the one that the slot names by its own pid namespace.
#[inline(always)]
fn is_wanted(slot: &Slot) -> bool {
    let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
    // SAFETY: `ids` has the size given. For a task of another namespace the helper fails and zeroes it.
    unsafe {
        bpf_get_ns_current_pid_tgid(
            slot.namespace_device,
            slot.namespace_inode,
            &mut ids,
            size_of::<bpf_pidns_info>() as u32,
        );
    }
    ids.pid == slot.wanted_pid
}

#[inline(always)]
fn enter(slot: &mut Slot, registers: u64, number: u64) {
    let mut call = LAYOUT.kinds.get(number as usize).map_or(kind::OTHER, opaque);
    if slot.kinds >> (call & 7) & 1 == 0 {
        return;
    }
    let mut copy = MaybeUninit::<[u64; REGISTERS]>::uninit();
    let from = registers + u64::from(opaque(&LAYOUT.registers));
    // SAFETY: the helper checks the address, and fills `copy`: with zeros if it fails.
    let copy = unsafe {
        generated::bpf_probe_read_kernel(
            copy.as_mut_ptr().cast(),
            size_of_val(&copy) as u32,
            from as *const _,
        );
        copy.assume_init_ref()
    };
    let argument = |index: usize| copy[usize::from(opaque(&LAYOUT.arguments[index])) % REGISTERS];
    let first = argument(0);
    match call {
        kind::READ | kind::WRITE => slot.offset = argument(3),
        kind::PREFETCH if argument(3) as u32 != POSIX_FADV_WILLNEED => call = kind::OTHER,
        kind::PREFETCH | kind::OPEN_AT => slot.offset = argument(1),
        kind::OPEN => slot.offset = first,
        _ => slot.offset = 0,
    }
    slot.fd = first as i32;
    slot.number = number as u16;
    slot.kind = call;
    slot.wait_event = wait_event(slot);
    (slot.metered, slot.splits) = (0, 0);
    if slot.bypasses_cache != 0 && reads(call) {
        meter(slot);
    }
    // SAFETY: the helper takes no argument.
    slot.start = unsafe { bpf_ktime_get_ns() };
}

#[inline(always)]
fn exit(context: &RawTracePointContext, index: u8, slot: &mut Slot) {
    // SAFETY: the helper takes no argument.
    let end = unsafe { bpf_ktime_get_ns() };
    let disk_bytes = if slot.metered != 0 { read_bytes().wrapping_sub(slot.read_bytes) as u32 } else { 0 };
    let event = &mut slot.stage[usize::from(slot.staged) % STAGED];
    *event = Event {
        start: slot.start,
        end,
        offset: slot.offset,
        serial: slot.serial,
        prefetches: slot.prefetches,
        fd: slot.fd,
        result: context.arg::<i64>(1) as i32,
        disk_bytes,
        wait_event: slot.wait_event,
        seal: 0,
        generation: slot.generation,
        splits: slot.splits,
        number: slot.number,
        slot: index,
        kind: slot.kind,
    };
    event.seal = event.checksum();
    slot.start = 0;
    slot.serial += 1;
    slot.prefetches = slot.prefetches.wrapping_add(u32::from(slot.kind == kind::PREFETCH));
    let wakes = slot.serial % WAKE_EVERY == 1;
    if wakes || slot.staged >= slot.most_staged || event.opened() {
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

#[inline(always)]
fn reads(call: u8) -> bool {
    matches!(call, kind::PREFETCH | kind::READ)
}

#[inline(always)]
fn meter(slot: &mut Slot) {
    let read_bytes = read_bytes();
    (slot.read_bytes, slot.submitted, slot.metered) = (read_bytes, read_bytes, 1);
}

#[inline(always)]
fn read_bytes() -> u64 {
    match opaque(&LAYOUT.read_bytes) {
        0 => 0,
        // SAFETY: the helper takes no argument.
        offset => read_kernel(unsafe { bpf_get_current_task() } + u64::from(offset)),
    }
}

/// PostgreSQL reads a file under one wait event, and prefetches it under one, for as long as it is open.
#[inline(always)]
fn wait_event(slot: &mut Slot) -> u32 {
    let fd = slot.fd as u32;
    // The mask must come last: Linux 6.1's verifier loses the bounds of an index that is put together with an OR.
    let index = |read: bool| opaque(&(2 * fd as usize + usize::from(read))) % REMEMBERED;
    if slot.kind == kind::CLOSE {
        (slot.wait_events[index(false)], slot.wait_events[index(true)]) = ([0; 2], [0; 2]);
    }
    if !reads(slot.kind) {
        return read_wait_event(slot.wait_event_address);
    }
    let remembered = &mut slot.wait_events[index(slot.kind == kind::READ)];
    if remembered[0] != fd || remembered[1] == 0 {
        *remembered = [fd, read_wait_event(slot.wait_event_address)];
    }
    remembered[1]
}

#[inline(always)]
fn read_wait_event(address: u64) -> u32 {
    match address {
        0 => 0,
        // SAFETY: the helper checks the address, and fails instead of faulting.
        address => unsafe { bpf_probe_read_user(address as *const u32) }.unwrap_or(0),
    }
}

#[inline(always)]
fn read_kernel(address: u64) -> u64 {
    // SAFETY: the helper checks the address, and fails instead of faulting.
    unsafe { bpf_probe_read_kernel(address as *const u64) }.unwrap_or(0)
}

/// Reads a value that the compiler must not fold in, such as a field of [`LAYOUT`], which the loader sets.
#[inline(always)]
fn opaque<T: Copy>(field: &T) -> T {
    // SAFETY: a reference is valid to read.
    unsafe { core::ptr::read_volatile(field) }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
