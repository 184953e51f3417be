//! Knows the children of each followed server, so that one that lives for milliseconds is heard too.

use aya_ebpf::helpers::bpf_probe_read_user;
use aya_ebpf::helpers::generated::bpf_get_current_task;
use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use fadvise_trace_common::{SLOTS, Slot, speaker};

use super::process;

/// Bounds the children known. Those that are forgotten are old backends: an old walreceiver has a slot.
const MOST_CHILDREN: u32 = 1024;

/// A process, as a message names it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Member {
    pub generation: u16,
    pub slot: u8,
    /// Any child of the postmaster may become the walreceiver.
    pub speaker: u8,
    /// Not 0 while a command's standard output is the log. Elsewhere it may carry WAL.
    pub logs_output: u32,
}

/// By the address of the task.
#[map]
static CHILDREN: LruHashMap<u64, Member> = LruHashMap::with_max_entries(MOST_CHILDREN, 0);

/// The current process has made this task.
#[inline(always)]
pub fn born(task: u64) {
    let of = |(slot, parent, _): process::Found, speaker| Member {
        generation: parent.generation,
        slot,
        speaker,
        logs_output: (speaker == speaker::COMMAND).into(),
    };
    let child = match process::current() {
        Some(found) if found.1.is_receiver == 0 => Some(of(found, speaker::COMMAND)),
        Some(_) => None,
        None => known().filter(|parent| parent.speaker == speaker::COMMAND).or_else(|| {
            let is_postmaster =
                |slot: &Slot| slot.postmaster != 0 && process::inner_pid(slot) == slot.postmaster;
            Some(of(process::find(process::shared()?, is_postmaster)?, speaker::WALRECEIVER))
        }),
    };
    if let Some(child) = child {
        let _ = CHILDREN.insert(task, child, 0);
    }
}

#[inline(always)]
pub fn died() {
    if known().is_some() {
        let _ = CHILDREN.remove(current_task());
    }
}

/// The current process's standard output is about to be its standard error, or else some other file.
#[inline(always)]
pub fn redirects(to_log: bool) {
    if let Some(child) = known().filter(|child| child.speaker == speaker::COMMAND) {
        let _ = CHILDREN.insert(current_task(), Member { logs_output: to_log.into(), ..child }, 0);
    }
}

/// The current process, if its messages are wanted.
#[inline(always)]
pub fn speaking() -> Option<Member> {
    if let Some((slot, own, _)) = process::current() {
        let speaker = if own.is_receiver != 0 { speaker::WALRECEIVER } else { speaker::STARTUP };
        return Some(Member { generation: own.generation, slot, speaker, logs_output: 0 });
    }
    let child = known()?;
    let startup = &process::shared()?.slots[usize::from(child.slot) % SLOTS];
    // SAFETY: the helper checks the address, and fails instead of faulting.
    let walreceiver = || unsafe { bpf_probe_read_user(startup.walreceiver_address as *const u32) }.ok();
    let is_walreceiver = || walreceiver().is_some_and(|pid| pid != 0 && pid == process::inner_pid(startup));
    (startup.generation == child.generation && (child.speaker == speaker::COMMAND || is_walreceiver()))
        .then_some(child)
}

#[inline(always)]
fn known() -> Option<Member> {
    // SAFETY: the value is copied at once, and any bits are a valid one.
    unsafe { CHILDREN.get(current_task()) }.copied()
}

#[inline(always)]
fn current_task() -> u64 {
    // SAFETY: the helper takes no argument.
    unsafe { bpf_get_current_task() }
}
