//! The socket that clients connect to.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{self, Path, PathBuf};
use std::{fs, io};

use iolog::{Error, Result};
use rustix::fs::{Mode, fchmod};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, Shutdown, SocketAddrUnix, SocketFlags, SocketType, sockopt,
};

use super::client::Client;
use super::socket::Socket;
use crate::Hint;

/// The kernel takes one more, but most clients need room for a terminator.
const MAX_PATH_BYTES: usize = 107;
const BACKLOG: i32 = 128;

pub(crate) struct Listener {
    /// Dropped first: while the socket is open, no other file can have its inode number.
    file: Option<SocketFile>,
    socket: OwnedFd,
    uri: String,
}

impl Listener {
    pub(crate) fn unix(path: &Path) -> Result<Self> {
        let length_bytes = path.as_os_str().len();
        if length_bytes > MAX_PATH_BYTES {
            return Err(Error::invalid(format_args!(
                "a socket's path can have {MAX_PATH_BYTES} bytes, and this one has \
                 {length_bytes}; choose a shorter one"
            )));
        }
        // These would name a socket without a file, which has no mode to keep others out.
        if length_bytes == 0 || path.as_os_str().as_bytes().contains(&0) {
            return Err(Error::invalid("a socket's path cannot be empty or have a zero byte"));
        }
        let absolute = path::absolute(path)?;
        let socket = match bind_privately(path) {
            Err(Errno::ADDRINUSE) => remove_stale(path).map(|()| bind_privately(path))?,
            bound => bound,
        };
        let socket = socket.map_err(io::Error::from)?;
        // Clients may have another working directory.
        let public = if absolute.as_os_str().len() <= MAX_PATH_BYTES { &absolute } else { path };
        let uri = format!("nbd+unix:///?socket={}", escape(public));
        let file = SocketFile { identity: identity_of(path)?, path: absolute };
        Ok(Self { file: Some(file), socket, uri })
    }

    pub(super) fn tcp(address: SocketAddr, allow_remote: bool) -> Result<Self> {
        check_reach(address, allow_remote)?;
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let uri = tcp_uri(listener.local_addr()?);
        Ok(Self { file: None, socket: listener.into(), uri })
    }

    pub(super) fn uri(&self) -> &str {
        &self.uri
    }

    /// The next client, if one is waiting.
    pub(super) fn accept(&self) -> io::Result<Option<(Socket, Client)>> {
        let (socket, address) = match net::acceptfrom_with(&self.socket, SocketFlags::CLOEXEC) {
            Ok((socket, address)) => (Socket(socket), address),
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => return Ok(None),
            Err(errno) => return Err(errno.into()),
        };
        if self.file.is_none() {
            sockopt::set_tcp_nodelay(&socket.0, true)?;
            // Or a machine that vanished would keep its place for ever.
            sockopt::set_socket_keepalive(&socket.0, true)?;
        }
        let client = Client::new(socket.peer_pid(), address.and_then(|any| any.try_into().ok()));
        Ok(Some((socket, client)))
    }

    /// From now on clients are refused, and not left waiting.
    pub(crate) fn close(&self) {
        // It fails only if this was done before.
        let _ = net::shutdown(&self.socket, Shutdown::Both);
        while let Ok(Some(_)) = self.accept() {}
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

struct SocketFile {
    path: PathBuf,
    identity: (u64, u64),
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        // Someone may have put another file in its place.
        if identity_of(&self.path).is_ok_and(|identity| identity == self.identity) {
            // If it stays, the next server replaces it.
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn identity_of(path: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|metadata| (metadata.dev(), metadata.ino()))
}

fn unix_socket() -> Result<OwnedFd, Errno> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)
}

fn bind_privately(path: &Path) -> Result<OwnedFd, Errno> {
    let socket = unix_socket()?;
    // Linux makes the file with the socket's own mode.
    fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
    net::bind(&socket, &SocketAddrUnix::new(path)?)?;
    net::listen(&socket, BACKLOG).map(|()| socket)
}

fn remove_stale(path: &Path) -> Result<()> {
    if !fs::symlink_metadata(path)?.file_type().is_socket() {
        return Err(Error::refused("it exists and is not a socket; choose another path"));
    }
    match unix_socket().and_then(|probe| net::connect(probe, &SocketAddrUnix::new(path)?)) {
        Err(Errno::CONNREFUSED) => Ok(fs::remove_file(path)?),
        Ok(()) | Err(Errno::AGAIN | Errno::PROTOTYPE) => {
            Err(Error::refused("a server is listening on it; stop that, or choose another path"))
        }
        Err(errno) => Err(io::Error::from(errno).into()),
    }
}

fn check_reach(address: SocketAddr, allow_remote: bool) -> Result<()> {
    if allow_remote || address.ip().to_canonical().is_loopback() {
        return Ok(());
    }
    Err(Error::refused(
        "anyone who can reach this address could use the disk, as there is no authentication",
    )
    .with_hint(Hint::AllowRemote))
}

fn tcp_uri(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        let (v4, v6) = (Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into());
        address.set_ip(if address.is_ipv4() { v4 } else { v6 });
    }
    format!("nbd://{address}").replace('%', "%25")
}

/// Also escapes what a URI allows but QEMU's and fio's option lists do not, such as commas.
pub(super) fn escape(path: &Path) -> String {
    let escaped = path.as_os_str().as_bytes().iter().map(|&byte| {
        if byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("%{byte:02X}")
        }
    });
    escaped.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_needs_no_consent() {
        for (text, is_loopback) in [
            ("127.0.0.2:1", true),
            ("[::1]:1", true),
            ("[::ffff:127.0.0.1]:1", true),
            ("0.0.0.0:1", false),
            ("[::]:1", false),
            ("192.0.2.1:1", false),
        ] {
            assert_eq!(check_reach(text.parse().unwrap(), false).is_ok(), is_loopback, "{text}");
            assert!(check_reach(text.parse().unwrap(), true).is_ok());
        }
    }

    #[test]
    fn tcp_uris_name_an_address_to_connect_to() {
        for (text, uri) in [
            ("0.0.0.0:7", "nbd://127.0.0.1:7"),
            ("[::]:7", "nbd://[::1]:7"),
            ("[fe80::1%2]:7", "nbd://[fe80::1%252]:7"),
        ] {
            assert_eq!(tcp_uri(text.parse().unwrap()), uri);
        }
    }
}
