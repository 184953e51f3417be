//! Knows the children of each followed server, so that one that lives for milliseconds is heard too, and how they end.

use aya_ebpf::helpers::generated::bpf_get_current_task;
use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use fadvise_trace_common::{SLOTS, Slot, speaker, stack_bucket};

use super::{message, process};

/// Bounds the children known. Those that are forgotten are old backends: an old walreceiver has a slot.
const MOST_CHILDREN: u32 = 1024;

/// A process, as a message names it.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Member {
    pub server: u16,
    pub slot: u8,
    /// Any child of the postmaster may become the walreceiver or the startup process.
    pub speaker: u8,
    /// Not 0 while a command's standard output is the log. Elsewhere it may carry WAL.
    pub logs_output: u32,
}

/// By the address of the task.
#[map]
static CHILDREN: LruHashMap<u64, Member> = LruHashMap::with_max_entries(MOST_CHILDREN, 0);

/// The current process has made this task.
#[inline(always)]
pub(super) fn born(task: u64) {
    let of = |(slot, parent, _): process::Found, speaker| Member {
        server: parent.family.server,
        slot,
        speaker,
        logs_output: (speaker == speaker::COMMAND).into(),
    };
    let child = match process::current() {
        Some(found) if found.1.is_receiver == 0 => Some(of(found, speaker::COMMAND)),
        Some(_) => None,
        None => known()
            .filter(|parent| parent.speaker == speaker::COMMAND)
            .or_else(|| Some(of(process::find(process::shared()?, is_postmaster)?, speaker::WALRECEIVER))),
    };
    if let Some(child) = child {
        let _ = CHILDREN.insert(task, child, 0);
    }
}

#[inline(always)]
fn is_postmaster(slot: &Slot) -> bool {
    slot.family.postmaster != 0 && process::inner_pid(slot) == slot.family.postmaster
}

/// Any process on the host has begun a `wait4`.
#[inline(always)]
pub(super) fn waits(registers: u64, status_address: u64) {
    let Some(shared) = process::shared() else { return };
    if let Some((_, slot, _)) = process::find(shared, is_postmaster) {
        (slot.family.reaper, slot.family.status_address) = (registers, status_address);
        shared.stacks[stack_bucket(registers)] = 1;
    }
}

/// A process that is not followed has ended a call with this `result`. It may be a postmaster's `wait4`.
#[inline(always)]
pub(super) fn waited(registers: u64, result: i64) {
    const SIGNAL: u32 = 0x7F;
    let Some(shared) = process::shared().filter(|it| it.stacks[stack_bucket(registers)] != 0) else { return };
    let Some((index, slot, _)) = process::find(shared, |slot| slot.family.reaper == registers) else {
        return;
    };
    let (family, pid) = (&mut slot.family, result as u32);
    family.reaper = 0;
    let Some(status) = message::read::<u32>(family.status_address).filter(|_| result > 0) else { return };
    let is_startup = pid == family.startup;
    if is_startup {
        family.startup = 0;
    }
    if is_startup || status & SIGNAL != 0 {
        let speaker = if is_startup { speaker::STARTUP_REAPED } else { speaker::KILLED_REAPED };
        message::reaped(
            Member { server: family.server, slot: index, speaker, logs_output: 0 },
            [pid, status],
        );
    }
}

#[inline(always)]
pub(super) fn died() {
    if known().is_some() {
        let _ = CHILDREN.remove(current_task());
    }
}

/// The current process's standard output is about to be its standard error, or else some other file.
#[inline(always)]
pub(super) fn redirects(to_log: bool) {
    if let Some(child) = known().filter(|child| child.speaker == speaker::COMMAND) {
        let _ = CHILDREN.insert(current_task(), Member { logs_output: to_log.into(), ..child }, 0);
    }
}

/// The current process, if its messages are wanted.
#[inline(always)]
pub(super) fn speaking() -> Option<Member> {
    if let Some((slot, own, _)) = process::current() {
        let speaker = if own.is_receiver != 0 { speaker::WALRECEIVER } else { speaker::STARTUP };
        return Some(Member { server: own.family.server, slot, speaker, logs_output: 0 });
    }
    let child = known()?;
    let slot = &mut process::shared()?.slots[usize::from(child.slot) % SLOTS];
    if slot.family.server != child.server {
        return None;
    }
    if child.speaker == speaker::COMMAND {
        return Some(child);
    }
    let pid = process::inner_pid(slot);
    if message::read(slot.family.type_address) == Some(slot.family.startup_type) {
        slot.family.startup = pid;
        return Some(Member { speaker: speaker::STARTUP, ..child });
    }
    (pid != 0 && message::read(slot.family.walreceiver_address) == Some(pid)).then_some(child)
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
