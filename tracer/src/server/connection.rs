//! Tells whether a walreceiver's connection ends at its own server.

use std::io::BufReader;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};

use evidence::Pid;
use procfs_core::net::{TcpNetEntries, UnixNetEntries};
use procfs_core::process::FDTarget;
use procfs_core::{ExplicitSystemInfo, FromBufRead, FromBufReadSI};
use rustix::process::{PidfdGetfdFlags, pidfd_getfd};

use super::process::Process;

/// Bounds the descriptors of each process that are looked at. A connection is among the first.
const MOST_DESCRIPTORS: usize = 32;

/// It reads the host's whole table of connections, which can take long.
pub(super) fn leads_to_own_server(walreceiver: &Process) -> Option<bool> {
    let (postmaster, own) = (walreceiver.parent().ok()?, sockets(walreceiver));
    let table = |name| walreceiver.file(name).ok().map(BufReader::new);
    let is_little_endian = cfg!(target_endian = "little");
    let system =
        ExplicitSystemInfo { boot_time_secs: 0, ticks_per_second: 0, page_size: 0, is_little_endian };
    let tcp = ["net/tcp", "net/tcp6"].map(|name| TcpNetEntries::from_buf_read(table(name)?, &system).ok());
    let tcp = || tcp.iter().flatten().flat_map(|entries| &entries.0);
    if let Some(near) = tcp().find(|entry| own.iter().any(|(_, inode)| *inode == entry.inode)) {
        let plain = |address: SocketAddr| (address.ip().to_canonical(), address.port());
        let ends = [near.remote_address, near.local_address].map(plain);
        let far = tcp().find(|far| [far.local_address, far.remote_address].map(plain) == ends)?;
        let holds_it = |child: Process| sockets(&child).iter().any(|(_, inode)| *inode == far.inode);
        return Some(postmaster.children().filter(|child| child.pid != walreceiver.pid).any(holds_it));
    }
    // `/proc` does not show the other end of a Unix socket, but a copy of the descriptor does.
    let (unix, pidfd) =
        (UnixNetEntries::from_buf_read(table("net/unix")?).ok()?.0, walreceiver.pidfd().ok()?);
    let local = own.iter().filter(|(_, inode)| unix.iter().any(|entry| entry.inode == *inode));
    let mut copies = local.filter_map(|(it, _)| pidfd_getfd(&pidfd, *it, PidfdGetfdFlags::empty()).ok());
    Some(copies.any(|socket| listener(&socket) == Some(postmaster.pid)))
}

/// The descriptor and the inode of each, but for the standard streams.
fn sockets(process: &Process) -> Vec<(i32, u64)> {
    let open = process.first_descriptors(MOST_DESCRIPTORS).unwrap_or_default().into_iter();
    let sockets = open.filter_map(|(descriptor, link)| match link.to_str()?.parse() {
        Ok(FDTarget::Socket(inode)) if descriptor > 2 => Some((descriptor, inode)),
        _ => None,
    });
    sockets.collect()
}

/// The process that listened for a Unix socket's connection. It is 0 if that is outside our pid namespace.
#[expect(unsafe_code, reason = "the type that rustix has for this cannot hold a pid of 0")]
fn listener(socket: &OwnedFd) -> Option<Pid> {
    let (mut peer, mut length) = (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as u32);
    let (level, name) = (libc::SOL_SOCKET, libc::SO_PEERCRED);
    // SAFETY: the kernel writes at most `length` bytes to `peer`, for which any bytes are valid.
    let result =
        unsafe { libc::getsockopt(socket.as_raw_fd(), level, name, (&raw mut peer).cast(), &raw mut length) };
    (result == 0).then_some(Pid(peer.pid as u32))
}
