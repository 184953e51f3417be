//! Copies what the startup process, its commands and the walreceiver write to the log.

use aya_ebpf::bindings::{BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::{bpf_ktime_get_ns, bpf_probe_read_user, generated};
use aya_ebpf::macros::map;
use aya_ebpf::maps::RingBuf;
use fadvise_trace_common::{MESSAGE_BYTES, MESSAGE_RING_BYTES, Message, kind, speaker};

use super::family::{self, Member};
use super::opaque;

const STANDARD_OUTPUT: u32 = 1;
const STANDARD_ERROR: u32 = 2;
/// The flags with which `syslog` sends. A backend's answers have none.
const MSG_NOSIGNAL: u32 = 0x4000;
/// The pieces of a `writev` that are copied. musl's `fprintf` makes two.
const PIECES: u64 = 2;

#[map]
static MESSAGES: RingBuf = RingBuf::with_byte_size(MESSAGE_RING_BYTES, 0);

/// Any process on the host has begun a close, or a call of one of the kinds from [`kind::DUPLICATE`] on.
#[inline(always)]
pub(super) fn enter(call: u8, [fd, address, length, flags]: [u64; 4]) {
    let (fd, duplicate) = (fd as u32, address as u32);
    let to_output = fd == STANDARD_OUTPUT;
    // A shell carries out `>&2` in this way.
    let may_log = match call {
        kind::CLOSE if to_output => return family::redirects(false),
        kind::DUPLICATE if duplicate == STANDARD_OUTPUT => return family::redirects(fd == STANDARD_ERROR),
        kind::CLOSE | kind::DUPLICATE => false,
        kind::SEND => flags as u32 == MSG_NOSIGNAL,
        _ => to_output || fd == STANDARD_ERROR,
    };
    if may_log && let Some(member) = family::speaking().filter(|it| !to_output || it.logs_output != 0) {
        match call {
            kind::SAY => copy(member, address, length),
            // No message of PostgreSQL's protocol begins so, and no record of TLS.
            kind::SEND if member.speaker != speaker::COMMAND && read(address) == Some(b'<') => {
                copy(member, address, length);
            }
            kind::SEND => {}
            _ => {
                for piece in 0..length.min(PIECES) {
                    if let Some([address, length]) = read::<[u64; 2]>(address + 16 * piece) {
                        copy(member, address, length);
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn copy(Member { server, slot, speaker, .. }: Member, address: u64, length: u64) {
    let Some(mut entry) = MESSAGES.reserve::<Message>(0) else { return };
    let message = entry.as_mut_ptr();
    let kept = opaque(&length).min(MESSAGE_BYTES as u64);
    // SAFETY: `message` points to a whole reserved `Message`. The helper checks the address, and fails instead of
    // faulting.
    let failed = unsafe {
        ((*message).at, (*message).length) = (bpf_ktime_get_ns(), length.min(u32::MAX.into()) as u32);
        ((*message).server, (*message).slot, (*message).speaker) = (server, slot, speaker);
        generated::bpf_probe_read_user((&raw mut (*message).text).cast(), kept as u32, address as *const _)
    };
    // These may be its last words.
    let wake = if speaker == speaker::STARTUP { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    if failed == 0 { entry.submit(wake.into()) } else { entry.discard(BPF_RB_NO_WAKEUP.into()) }
}

/// Tells the pid and the wait status of a child that has ended.
#[inline(always)]
pub(super) fn reaped(Member { server, slot, speaker, .. }: Member, end: [u32; 2]) {
    let Some(mut entry) = MESSAGES.reserve::<Message>(0) else { return };
    let message = entry.as_mut_ptr();
    // SAFETY: `message` points to a whole reserved `Message`, whose text is aligned to 8 bytes.
    #[expect(clippy::cast_ptr_alignment, reason = "the text follows a header of 16 bytes")]
    unsafe {
        ((*message).at, (*message).length) = (bpf_ktime_get_ns(), size_of_val(&end) as u32);
        ((*message).server, (*message).slot, (*message).speaker) = (server, slot, speaker);
        (&raw mut (*message).text).cast::<[u32; 2]>().write(end);
    }
    entry.submit(BPF_RB_FORCE_WAKEUP.into());
}

#[inline(always)]
pub(super) fn read<T>(address: u64) -> Option<T> {
    // SAFETY: the helper checks the address, and fails instead of faulting. Only integers are read.
    unsafe { bpf_probe_read_user(address as *const T) }.ok()
}
