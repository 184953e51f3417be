//! What differs between architectures: the numbers of system calls, and the registers of their arguments.

use std::sync::LazyLock;

use evidence::{Operation, Syscall};
use fadvise_trace_common::{Layout, SYSCALLS, arguments, kind};

/// The probe that reads a call's arguments by the kernel's BTF, and where they are.
#[cfg(target_arch = "x86_64")]
pub(super) const ENTRY: (&str, [u8; 4]) = ("enter_x86_64", arguments::X86_64);
#[cfg(target_arch = "aarch64")]
pub const ENTRY: (&str, [u8; 4]) = ("enter_aarch64", arguments::AARCH64);

static NAMED: LazyLock<[Syscall; SYSCALLS]> = LazyLock::new(|| {
    std::array::from_fn(|number| {
        syscalls::Sysno::new(number).map_or(Syscall::UNKNOWN, |it| Syscall::named(it.name()))
    })
});

/// The system call with this number on this architecture.
#[inline]
pub(crate) fn syscall(number: u16) -> Syscall {
    NAMED.get(usize::from(number)).copied().unwrap_or(Syscall::UNKNOWN)
}

pub(super) fn layout(read_bytes: Option<u32>) -> Layout {
    let kind = |syscall: Syscall| match (Operation::of(syscall), syscall.name()) {
        (Operation::Prefetch, _) => kind::PREFETCH,
        (Operation::Read, _) => kind::READ,
        (Operation::Write, _) => kind::WRITE,
        (Operation::Sync, _) => kind::SYNC,
        (_, "close") => kind::CLOSE,
        (_, "open") => kind::OPEN,
        (_, "openat" | "openat2") => kind::OPEN_AT,
        (_, "wait4") => kind::WAIT,
        (_, "dup2" | "dup3") => kind::DUPLICATE,
        (_, "write") => kind::SAY,
        (_, "writev") => kind::SAY_PIECES,
        (_, "sendto") => kind::SEND,
        _ => kind::OTHER,
    };
    Layout { arguments: ENTRY.1, read_bytes: read_bytes.unwrap_or(0), kinds: NAMED.map(kind) }
}
