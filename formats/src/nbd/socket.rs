//! A TCP or Unix socket on which nothing waits for ever.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
#[cfg(unix)]
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use super::uri::Address;

/// Clones are the same socket.
#[derive(Clone)]
pub(super) struct Socket(Arc<Stream>);

enum Stream {
    Tcp(TcpStream),
    #[cfg(unix)]
    Unix(UnixStream),
}

macro_rules! on_stream {
    ($socket:expr, $stream:pat => $action:expr) => {
        match &*$socket.0 {
            Stream::Tcp($stream) => $action,
            #[cfg(unix)]
            Stream::Unix($stream) => $action,
        }
    };
}

impl Socket {
    pub(super) fn connect(address: Address, timeout: Duration) -> io::Result<Self> {
        // Neither a name lookup nor a Unix socket's full backlog has a timeout of its own.
        let (sender, receiver) = mpsc::channel();
        thread::Builder::new().spawn(move || drop(sender.send(connect(address))))?;
        let stream = receiver.recv_timeout(timeout).map_err(|_| io::ErrorKind::TimedOut)??;
        let socket = Self(Arc::new(stream));
        on_stream!(socket, stream => stream.set_read_timeout(Some(timeout)))?;
        on_stream!(socket, stream => stream.set_write_timeout(Some(timeout)))?;
        Ok(socket)
    }

    /// Also ends the reads and writes that other threads are in.
    pub(super) fn shut_down(&self) {
        // It fails only if the connection is gone already.
        let _ = on_stream!(self, stream => stream.shutdown(Shutdown::Both));
    }
}

fn connect(address: Address) -> io::Result<Stream> {
    match address {
        Address::Tcp { host, port } => {
            let stream = TcpStream::connect((&*host, port))?;
            stream.set_nodelay(true).map(|()| Stream::Tcp(stream))
        }
        #[cfg(unix)]
        Address::Unix(name) => UnixStream::connect_addr(&unix_address(&name)?).map(Stream::Unix),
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

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        on_stream!(self, stream => Read::read(&mut &*stream, buffer))
    }
}

impl Write for Socket {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        on_stream!(self, stream => Write::write(&mut &*stream, data))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
