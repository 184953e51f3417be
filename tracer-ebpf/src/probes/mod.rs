//! The programs. They time each system call of the followed processes, and make one event when it returns.
//!
//! They run for every system call on the host, so the way out for other processes comes first.
//! With the mitigations for speculative execution, most of the cost is in the number of calls to helpers.
#![expect(unsafe_code, reason = "all of this runs in the kernel, where the verifier checks each access")]

mod call;
mod disk;
mod family;
mod message;
mod process;
mod ring;
mod wait_event;

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use aya_ebpf::macros::{btf_tracepoint, raw_tracepoint};
use aya_ebpf::programs::{BtfTracePointContext, RawTracePointContext};
use fadvise_trace_common::{Layout, arguments, kind};

/// The arguments lie in so many registers at the start of `pt_regs`.
const REGISTERS: usize = 16;

#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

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
    enter(registers, context.arg(1), |layout| copy_arguments(registers, layout));
    0
}

#[raw_tracepoint]
fn sys_exit(context: RawTracePointContext) -> u32 {
    let found = process::shared().and_then(|shared| process::calling(shared, context.arg(0)));
    match found {
        Some((index, slot, layout)) if slot.start != 0 => call::exit(&context, index, slot, layout),
        Some(_) => {}
        None => family::waited(context.arg(0), context.arg(1)),
    }
    0
}

#[raw_tracepoint]
fn mm_filemap_add_to_page_cache(_: RawTracePointContext) -> u32 {
    if let Some((_, slot, layout)) = process::current() {
        disk::page_added(slot, layout);
    }
    0
}

#[raw_tracepoint]
fn sched_process_fork(context: RawTracePointContext) -> u32 {
    family::born(context.arg(1));
    0
}

/// Lets go of a process as it dies, before its pid or its stack can be given to another.
#[raw_tracepoint]
fn sched_process_exit(_: RawTracePointContext) -> u32 {
    if let Some((_, slot, _)) = process::current() {
        (slot.tid, slot.registers, slot.start) = (0, 0, 0);
    }
    family::died();
    0
}

#[inline(always)]
fn enter(registers: u64, number: u64, arguments: impl Fn(&Layout) -> [u64; 4]) {
    let Some(shared) = process::shared() else { return };
    // The compiler may check one copy of the number and index with another, which Linux 6.1 refuses without the mask.
    let (kinds, index) = (&shared.layout.kinds, number as usize);
    let call = if index < kinds.len() { opaque(&kinds[opaque(&index) % kinds.len()]) } else { kind::OTHER };
    if call >= kind::DUPLICATE || call == kind::CLOSE {
        message::enter(call, arguments(&shared.layout));
    } else if call == kind::WAIT {
        family::waits(registers, arguments(&shared.layout)[1]);
    }
    if let Some((_, slot, layout)) = process::calling(shared, registers) {
        call::enter(slot, layout, number, call, || arguments(layout));
    }
}

/// With BTF a program reads the registers without a helper, at offsets that the verifier can see.
#[inline(always)]
fn enter_typed(context: &BtfTracePointContext, offsets: [u8; 4]) {
    let registers: u64 = context.arg(0);
    // SAFETY: the verifier checks that `pt_regs` has a register there.
    let read = |offset| opaque(unsafe { &*((registers + u64::from(offset)) as *const u64) });
    // To the verifier a pointer is no number, and one with its bytes swapped is. Negation trips a bug in Linux 6.17.
    enter(opaque(&registers.swap_bytes()).swap_bytes(), context.arg(1), |_| offsets.map(read));
}

/// One copy of all the registers costs less than four of one.
#[inline(always)]
fn copy_arguments(registers: u64, layout: &Layout) -> [u64; 4] {
    let mut copy = MaybeUninit::<[u64; REGISTERS]>::uninit();
    // SAFETY: the helper checks the address, and fills `copy`: with zeros if it fails.
    let copy = unsafe {
        let size = size_of_val(&copy) as u32;
        bpf_probe_read_kernel(copy.as_mut_ptr().cast(), size, registers as *const _);
        copy.assume_init_ref()
    };
    layout.arguments.map(|offset| copy[opaque(&usize::from(offset / 8)) % REGISTERS])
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
