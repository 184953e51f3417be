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
use aya_ebpf::macros::{btf_tracepoint, map, raw_tracepoint};
use aya_ebpf::maps::{Array, RingBuf};
use aya_ebpf::programs::{BtfTracePointContext, RawTracePointContext};
use aya_log_ebpf::warn;
use fadvise_trace_common::{
    BUCKETS, Event, Layout, OpenEvent, PATH_BYTES, REMEMBERED, RING_BYTES, Remembered, SLOTS, STAGED, Shared,
    Slot, WAKE_EVERY, arguments, kind, stack_bucket,
};

const POSIX_FADV_WILLNEED: u32 = 3;
/// The arguments lie in so many registers at the start of `pt_regs`.
const REGISTERS: usize = 16;

#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[map]
static SHARED: Array<Shared> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
static EVENTS: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);

#[btf_tracepoint(function = "sys_enter")]
fn enter_x86_64(context: BtfTracePointContext) -> u32 {
    enter_typed(&context, arguments::X86_64);
    0
}

#[btf_tracepoint(function = "sys_enter")]
fn enter_aarch64(context: BtfTracePointContext) -> u32 {
    enter_typed(&context, arguments::AARCH64);
    0
}

/// In place of those two, for a kernel without BTF.
#[raw_tracepoint]
fn sys_enter(context: RawTracePointContext) -> u32 {
    let registers = context.arg(0);
    if let Some((_, slot, layout)) = calling(registers) {
        enter(slot, layout, context.arg(1), || copy_arguments(registers, layout));
    }
    0
}

#[raw_tracepoint]
fn sys_exit(context: RawTracePointContext) -> u32 {
    if let Some((index, slot, layout)) = calling(context.arg(0)).filter(|(_, slot, _)| slot.start != 0) {
        exit(&context, index, slot, layout);
    }
    0
}

/// A page is added before it is read, so a call that adds none needs no look at `read_bytes`. This also counts
/// the pieces of a read: readahead submits what it has whenever it meets a page that is cached already.
#[raw_tracepoint]
fn mm_filemap_add_to_page_cache(_: RawTracePointContext) -> u32 {
    match current() {
        Some((_, slot, layout)) if slot.metered == 0 && reads(slot.kind) => meter(slot, layout),
        Some((_, slot, layout)) if slot.kind == kind::READ => {
            let submitted = read_bytes(layout);
            slot.splits += u16::from(submitted != slot.submitted);
            slot.submitted = submitted;
        }
        Some((_, slot, _)) if slot.kind == kind::WRITE => add_page(slot),
        _ => {}
    }
    0
}

/// Lets go of a process as it dies, before its pid or its stack can be given to another.
#[raw_tracepoint]
fn sched_process_exit(_: RawTracePointContext) -> u32 {
    if let Some((_, slot, _)) = current() {
        (slot.tid, slot.registers, slot.start) = (0, 0, 0);
    }
    0
}

#[inline(always)]
fn shared() -> Option<&'static mut Shared> {
    // SAFETY: the map's one value lives as long as the programs do. Only its own process writes to a slot.
    Some(unsafe { &mut *SHARED.get_ptr_mut(0)? })
}

/// A followed process: its slot's index, the slot, and what is needed to fill it in.
type Found<'a> = (u8, &'a mut Slot, &'a Layout);

/// The first slot in use that is `wanted`.
#[inline(always)]
fn find(shared: &mut Shared, wanted: impl Fn(&Slot) -> bool) -> Option<Found<'_>> {
    // Left to itself, the compiler may count from before the map's start, which the verifier refuses.
    let mut in_use = (0..SLOTS).take_while(|&index| index < shared.slots_in_use as usize);
    let index = in_use.find(|index| wanted(&shared.slots[opaque(index) % SLOTS]))?;
    Some((index as u8, &mut shared.slots[opaque(&index) % SLOTS], &shared.layout))
}

/// The slot of the process whose system call has these registers, if it is followed.
#[inline(always)]
fn calling(registers: u64) -> Option<Found<'static>> {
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
fn current() -> Option<Found<'static>> {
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
    let awaited =
        |slot: &Slot| slot.registers == 0 && (slot.tid == tid || slot.wanted_pid != 0 && is_wanted(slot));
    if let Some((_, slot, _)) = find(shared, awaited) {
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

/// With BTF a program reads the registers without a helper, at offsets that the verifier can see.
#[inline(always)]
fn enter_typed(context: &BtfTracePointContext, offsets: [u8; 3]) {
    let registers: u64 = context.arg(0);
    // To the verifier a pointer is no number, and a negated one is.
    if let Some((_, slot, layout)) = calling(opaque(&registers.wrapping_neg()).wrapping_neg()) {
        // SAFETY: the verifier checks that `pt_regs` has a register there.
        let read = |offset| opaque(unsafe { &*((registers + u64::from(offset)) as *const u64) });
        enter(slot, layout, context.arg(1), || offsets.map(read));
    }
}

/// One copy of all the registers costs less than three of one.
#[inline(always)]
fn copy_arguments(registers: u64, layout: &Layout) -> [u64; 3] {
    let mut copy = MaybeUninit::<[u64; REGISTERS]>::uninit();
    // SAFETY: the helper checks the address, and fills `copy`: with zeros if it fails.
    let copy = unsafe {
        let size = size_of_val(&copy) as u32;
        generated::bpf_probe_read_kernel(copy.as_mut_ptr().cast(), size, registers as *const _);
        copy.assume_init_ref()
    };
    layout.arguments.map(|offset| copy[opaque(&usize::from(offset / 8)) % REGISTERS])
}

/// `arguments` gives the call's first, second and fourth.
#[inline(always)]
fn enter(slot: &mut Slot, layout: &Layout, number: u64, arguments: impl FnOnce() -> [u64; 3]) {
    let mut call = layout.kinds.get(number as usize).map_or(kind::OTHER, opaque);
    if slot.is_receiver != 0 && !matches!(call, kind::WRITE | kind::SYNC) {
        return;
    }
    let [first, second, fourth] = arguments();
    match call {
        kind::READ | kind::WRITE => slot.offset = fourth,
        kind::PREFETCH if fourth as u32 != POSIX_FADV_WILLNEED => call = kind::OTHER,
        kind::PREFETCH | kind::OPEN_AT => slot.offset = second,
        kind::OPEN => slot.offset = first,
        _ => slot.offset = 0,
    }
    slot.fd = first as i32;
    slot.number = number as u16;
    slot.kind = call;
    (slot.metered, slot.recalled, slot.splits) = (0, 0, 0);
    slot.wait_event = wait_event(slot);
    if slot.bypasses_cache != 0 && reads(call) {
        meter(slot, layout);
    }
    // SAFETY: the helper takes no argument.
    slot.start = unsafe { bpf_ktime_get_ns() };
}

#[inline(always)]
fn exit(context: &RawTracePointContext, index: u8, slot: &mut Slot, layout: &Layout) {
    // SAFETY: the helper takes no argument.
    let end = unsafe { bpf_ktime_get_ns() };
    let disk_bytes =
        if slot.metered != 0 { read_bytes(layout).wrapping_sub(slot.read_bytes) as u32 } else { 0 };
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
    if wakes || slot.is_receiver != 0 || usize::from(slot.staged) >= STAGED - 1 || event.opened() {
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

/// For as long as a file is open, PostgreSQL prefetches it under one wait event, reads it under one, and overwrites
/// it under one. A write that extends it has another, and is found out when it adds a page: see [`add_page`].
#[inline(always)]
fn wait_event(slot: &mut Slot) -> u32 {
    let remembered = &mut slot.remembered[slot.fd as usize % REMEMBERED];
    let kind = usize::from(slot.kind.wrapping_sub(kind::PREFETCH));
    if slot.kind == kind::CLOSE || kind < 3 && remembered.fd != slot.fd {
        *remembered = Remembered { fd: slot.fd, wait_events: [0; 3] };
    }
    let may_recall = slot.kind != kind::WRITE || slot.bypasses_cache == 0;
    let Some(known) = remembered.wait_events.get_mut(kind).filter(|_| may_recall) else {
        return read_wait_event(slot.wait_event_address);
    };
    slot.recalled = u8::from(*known != 0);
    if *known == 0 {
        *known = read_wait_event(slot.wait_event_address);
    }
    *known
}

/// The write in progress adds a page, so it may be extending its file.
#[inline(always)]
fn add_page(slot: &mut Slot) {
    if slot.recalled != 0 {
        (slot.wait_event, slot.recalled) = (read_wait_event(slot.wait_event_address), 0);
    }
    slot.remembered[slot.fd as usize % REMEMBERED].wait_events[usize::from(kind::WRITE - kind::PREFETCH)] = 0;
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

/// Reads a value so that the compiler can assume nothing about it.
#[inline(always)]
fn opaque<T: Copy>(field: &T) -> T {
    // SAFETY: a reference is valid to read.
    unsafe { core::ptr::read_volatile(field) }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
