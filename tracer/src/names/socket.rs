//! Opens the socket under a connection, and sees it closed.

use std::fs::File;
use std::io;
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};
use rustix::process::{Gid, Uid};
use rustix::thread::{self, LinkNameSpaceType};
use tokio::io::AsyncReadExt;

use super::login::Address;
use super::{Local, Permit};

/// Bounds the wait for a TCP handshake. Before that ends, the server has started nothing for us.
const HANDSHAKE: Duration = Duration::from_secs(10);
/// The silence after which the kernel checks that a TCP peer still exists. Bounds the wait for a lost host.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// A connected socket on which nothing was sent yet.
pub enum Socket {
    Unix(tokio::net::UnixStream),
    Tcp(tokio::net::TcpStream),
}

/// Runs `work` on a thread of its own, which ends with it. Unlike tokio's, it never delays the program's exit.
pub async fn on_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().name("sql-login".into()).spawn(move || sender.send(work()).is_ok())?;
    Ok(receiver.await?)
}

/// An address that can be told to be the traced server's needs the permit.
pub async fn connect(address: &Address, local: &Local, permit: &Permit) -> Result<Socket> {
    let unix = |socket: OwnedFd| tokio::net::UnixStream::from_std(socket.into());
    let is_traced = |stream: &tokio::net::UnixStream| {
        io::Result::Ok(
            stream.peer_cred()?.pid().and_then(|pid| u32::try_from(pid).ok()) == Some(local.postmaster.0),
        )
    };
    match address.clone() {
        Address::Own => {
            let target = local.clone();
            let stream = unix(on_thread(move || connect_as_owner(&target)).await??)?;
            ensure!(
                is_traced(&stream)?,
                "the process that listens there is not the traced postmaster, {}",
                local.postmaster
            );
            Ok(Socket::Unix(stream))
        }
        Address::Unix { port, .. } => {
            // All of a server's sockets have its port in their names, unless one is reached through a link.
            if local.port == Some(port) {
                permit.check()?;
            }
            let path = address.to_string();
            let stream = unix(on_thread(move || connect_unix(&path)).await??)?;
            if is_traced(&stream)? {
                permit.check()?;
            }
            Ok(Socket::Unix(stream))
        }
        Address::Tcp { host, ip, port } => {
            let (local, permit) = (local.clone(), permit.clone());
            let stream = on_thread(move || {
                let candidates = match ip {
                    Some(ip) => vec![SocketAddr::new(ip, port)],
                    None => (host, port).to_socket_addrs()?.collect(),
                };
                if local.port == Some(port) && candidates.iter().any(|it| is_near(it.ip(), &local)) {
                    permit.check()?;
                }
                anyhow::Ok(connect_tcp(candidates)?)
            });
            Ok(Socket::Tcp(tokio::net::TcpStream::from_std(stream.await??)?))
        }
    }
}

/// Whether an address is one of ours, or one in the server's network namespace. It sends nothing.
fn is_near(ip: IpAddr, local: &Local) -> bool {
    let table =
        |name| std::fs::read_to_string(format!("/proc/{}/net/{name}", local.postmaster)).unwrap_or_default();
    UdpSocket::bind((ip, 0)).is_ok()
        || match ip.to_canonical() {
            IpAddr::V4(ip) => {
                let routes = table("fib_trie");
                let mut leaves = routes.split("|-- ").filter_map(|leaf| leaf.split_once('\n'));
                leaves.any(|(address, kinds)| address == ip.to_string() && kinds.contains("host LOCAL"))
            }
            IpAddr::V6(ip) => table("if_inet6").contains(&hex::encode(ip.octets())),
        }
}

/// Changes the calling thread's user, and perhaps its network namespace, for good.
fn connect_as_owner(local: &Local) -> Result<OwnedFd> {
    let handle;
    let path = match local.socket_path.as_ref().filter(|path| path.starts_with('@')) {
        Some(name) => {
            enter_network_of(local).context("cannot enter the server's network namespace")?;
            name.clone()
        }
        None => {
            handle = (local.open_socket)()?;
            format!("/proc/self/fd/{}", handle.as_raw_fd())
        }
    };
    // Peer authentication sees the effective ids. The real ones stay, so the owner cannot signal or trace us.
    // Without CAP_SETUID and CAP_SETGID we remain who we are, which is enough for trust or a password.
    let _ = thread::set_thread_res_gid(None, Gid::from_raw_unchecked(local.gid), None);
    let _ = thread::set_thread_res_uid(None, Uid::from_raw_unchecked(local.uid), None);
    connect_unix(&path)
}

/// An abstract name means something only in one network namespace.
fn enter_network_of(local: &Local) -> io::Result<()> {
    let theirs = File::open(format!("/proc/{}/ns/net", local.postmaster))?;
    if theirs.metadata()?.ino() != std::fs::metadata("/proc/thread-self/ns/net")?.ino() {
        thread::move_into_link_name_space(theirs.as_fd(), Some(LinkNameSpaceType::Network))?;
    }
    Ok(())
}

fn connect_unix(path: &str) -> Result<OwnedFd> {
    let address = match path.strip_prefix('@') {
        Some(name) => SocketAddrUnix::new_abstract_name(name.as_bytes())?,
        None => SocketAddrUnix::new(path)?,
    };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    match net::connect(&socket, &address) {
        Err(rustix::io::Errno::AGAIN) => Err(anyhow!("its queue of new connections is full")),
        result => Ok(result.map(|()| socket)?),
    }
}

fn connect_tcp(candidates: impl IntoIterator<Item = SocketAddr>) -> io::Result<TcpStream> {
    let mut outcome = Err(io::Error::other("the host has no address"));
    for candidate in candidates {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&candidate, HANDSHAKE));
    }
    let stream = outcome?;
    stream.set_nonblocking(true)?;
    sockopt::set_socket_keepalive(&stream, true)?;
    sockopt::set_tcp_keepidle(&stream, KEEPALIVE)?;
    Ok(stream)
}

impl Socket {
    /// A second descriptor, for [`hang_up`].
    pub fn duplicate(&self) -> io::Result<OwnedFd> {
        match self {
            Self::Unix(stream) => stream.as_fd().try_clone_to_owned(),
            Self::Tcp(stream) => stream.as_fd().try_clone_to_owned(),
        }
    }
}

/// Waits until the other side closes too. A backend does so only by exiting, so the next cannot overlap with it.
pub async fn hang_up(socket: OwnedFd) {
    let _ = net::shutdown(&socket, net::Shutdown::Write);
    // Reading is the same for every kind of stream socket.
    let Ok(mut stream) = tokio::net::UnixStream::from_std(socket.into()) else { return };
    while let Ok(1..) = stream.read(&mut [0; 1024]).await {}
}
