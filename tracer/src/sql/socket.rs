//! Opens the socket under a connection, and sees it closed.

use std::io;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use anyhow::{Result, anyhow};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};
use tokio::io::AsyncReadExt;

use super::login::Address;

/// Bounds the wait for a TCP handshake. Before that ends, the server has started nothing for us.
const HANDSHAKE: Duration = Duration::from_secs(10);
/// The silence after which the kernel checks that a TCP peer still exists. Bounds the wait for a lost host.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// A connected socket on which nothing was sent yet.
pub(super) enum Socket {
    Unix(tokio::net::UnixStream),
    Tcp(tokio::net::TcpStream),
}

/// Runs `work` on a thread of its own, which ends with it. Unlike tokio's, it never delays the program's exit.
pub(super) async fn on_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().name("sql-login".into()).spawn(move || sender.send(work()).is_ok())?;
    Ok(receiver.await?)
}

pub(super) async fn connect(address: &Address) -> Result<Socket> {
    match address.clone() {
        Address::Unix { .. } => {
            let path = address.to_string();
            let socket = on_thread(move || connect_unix(&path)).await??;
            Ok(Socket::Unix(tokio::net::UnixStream::from_std(socket.into())?))
        }
        Address::Tcp { host, ip, port } => {
            let stream = on_thread(move || match ip {
                Some(ip) => connect_tcp([SocketAddr::new(ip, port)]),
                None => connect_tcp((host, port).to_socket_addrs()?),
            });
            Ok(Socket::Tcp(tokio::net::TcpStream::from_std(stream.await??)?))
        }
    }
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
    pub(super) fn duplicate(&self) -> io::Result<OwnedFd> {
        match self {
            Self::Unix(stream) => stream.as_fd().try_clone_to_owned(),
            Self::Tcp(stream) => stream.as_fd().try_clone_to_owned(),
        }
    }
}

/// Waits until the other side closes too. A backend does so only by exiting, so the next cannot overlap with it.
pub(super) async fn hang_up(socket: OwnedFd) {
    let _ = net::shutdown(&socket, net::Shutdown::Write);
    // Reading is the same for every kind of stream socket.
    let Ok(mut stream) = tokio::net::UnixStream::from_std(socket.into()) else { return };
    while let Ok(1..) = stream.read(&mut [0; 1024]).await {}
}
