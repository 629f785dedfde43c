//! A TCP or Unix socket on which nothing waits for ever.

use std::net::TcpStream;
#[cfg(unix)]
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::mpsc;
use std::time::Duration;
use std::{io, thread};

use super::uri::Address;

/// It holds a Unix socket just as well, since only calls that every stream socket has are made.
pub(super) type Socket = TcpStream;

pub(super) fn connect(address: Address, timeout: Duration) -> io::Result<Socket> {
    // Neither a name lookup nor a Unix socket's full backlog has a timeout of its own.
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || drop(sender.send(open(address))))?;
    let socket = receiver.recv_timeout(timeout).map_err(|_| io::ErrorKind::TimedOut)??;
    socket.set_read_timeout(Some(timeout))?;
    socket.set_write_timeout(Some(timeout)).map(|()| socket)
}

fn open(address: Address) -> io::Result<Socket> {
    match address {
        Address::Tcp { host, port } => {
            let stream = TcpStream::connect((&*host, port))?;
            stream.set_nodelay(true).map(|()| stream)
        }
        #[cfg(unix)]
        Address::Unix(name) => {
            Ok(std::os::fd::OwnedFd::from(UnixStream::connect_addr(&unix_address(&name)?)?).into())
        }
        #[cfg(not(unix))]
        Address::Unix(_) => Err(io::ErrorKind::Unsupported.into()),
    }
}

#[cfg(unix)]
fn unix_address(name: &[u8]) -> io::Result<SocketAddr> {
    use std::os::unix::ffi::OsStrExt;
    #[cfg(target_os = "linux")]
    if let [0, name @ ..] = name {
        use std::os::linux::net::SocketAddrExt;
        return SocketAddr::from_abstract_name(name);
    }
    SocketAddr::from_pathname(std::ffi::OsStr::from_bytes(name))
}

/// Puts what went wrong on a socket in terms of the server.
pub(super) fn explain(error: &io::Error, timeout: Duration) -> io::Error {
    use io::ErrorKind as Kind;
    let (kind, message) = match error.kind() {
        Kind::WouldBlock | Kind::TimedOut => {
            (Kind::TimedOut, format!("the NBD server did not answer within {timeout:?}"))
        }
        Kind::UnexpectedEof | Kind::BrokenPipe | Kind::ConnectionReset => {
            (Kind::NotConnected, "the NBD server closed the connection".into())
        }
        Kind::InvalidData => {
            (Kind::InvalidData, format!("the server broke the NBD protocol: {error}"))
        }
        kind => (kind, error.to_string()),
    };
    io::Error::new(kind, message)
}
