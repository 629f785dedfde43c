//! A connected TCP or Unix socket.

use std::io::{self, IoSlice, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::io::retry_on_intr;
use rustix::net::{self, RecvFlags, SendAncillaryBuffer, SendFlags, Shutdown};

pub(super) struct Socket(pub(super) OwnedFd);

impl Socket {
    /// Also ends the reads or writes that other threads are in.
    pub(super) fn shut_down(&self, how: Shutdown) {
        // It fails only if the connection is gone already.
        let _ = net::shutdown(&self.0, how);
    }

    /// The process that connected, if it is in our pid namespace.
    #[expect(unsafe_code, reason = "rustix's type cannot hold the pid 0 of any other process")]
    pub(super) fn peer_pid(&self) -> Option<u32> {
        let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let mut size_bytes = size_of_val(&peer) as libc::socklen_t;
        let (fd, out) = (self.0.as_raw_fd(), (&raw mut peer).cast());
        // SAFETY: the kernel writes at most `size_bytes` to `peer`, for which any bytes are valid.
        let status = unsafe {
            libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, out, &mut size_bytes)
        };
        (status == 0 && peer.pid > 0).then_some(peer.pid as u32)
    }
}

impl Read for &Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(retry_on_intr(|| net::recv(&self.0, &mut *buffer, RecvFlags::empty()))?.0)
    }
}

impl Write for &Socket {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(data)])
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        // A client that has gone must not kill a program that heeds SIGPIPE.
        let (mut nothing, flags) = (SendAncillaryBuffer::default(), SendFlags::NOSIGNAL);
        Ok(retry_on_intr(|| net::sendmsg(&self.0, parts, &mut nothing, flags))?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn is_hang_up(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}

/// Waits for the next message. Leaving between two is rude but common, and no error.
pub(super) fn has_more(input: &mut impl io::BufRead) -> io::Result<bool> {
    match input.fill_buf() {
        Ok(bytes) => Ok(!bytes.is_empty()),
        Err(error) if is_hang_up(&error) => Ok(false),
        Err(error) => Err(error),
    }
}
