//! Carries the requests of many threads over one socket.
//!
//! There is no reader thread. One of the waiting callers reads replies, hands out those of the
//! others, and passes the job on when its own comes. A lone caller thus never switches threads.
//! And as every request that has been sent has a caller waiting, the server is never stuck
//! sending replies while we are stuck sending requests.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::socket::{self, Socket};
use super::wire::{self, Field, Request, SimpleReply, command};

/// Up to this size, copying a payload behind its header is cheaper than a second system call.
const JOINED_BYTES: usize = 64 << 10;
/// Holds a reply to a small read whole, and lets most of a large one bypass the buffer.
const RECEIVE_BUFFER_BYTES: usize = 32 << 10;

pub(super) struct Connection {
    socket: Socket,
    timeout: Duration,
    /// The socket, and room to build a message.
    sender: Mutex<(Socket, Vec<u8>)>,
    state: Mutex<State>,
}

struct State {
    /// `None` while a caller is reading.
    receiver: Option<BufReader<Socket>>,
    last_cookie: u64,
    calls: BTreeMap<u64, Call>,
    /// Whether the server has said that it wants to stop, which it can only once we have left.
    is_shutting_down: bool,
    /// What ended the connection.
    failure: Option<io::Error>,
}

struct Call {
    read_bytes: usize,
    /// Its caller, once that has sent it and gone to sleep.
    sleeper: Option<Thread>,
    /// The error field and a read's data, if another caller received them.
    reply: Option<(u32, Vec<u8>)>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn shutting_down() -> io::Error {
    io::Error::new(io::ErrorKind::NotConnected, "the NBD server is shutting down")
}

impl Connection {
    pub(super) fn new(socket: Socket, timeout: Duration) -> io::Result<Self> {
        let receiver = Some(BufReader::with_capacity(RECEIVE_BUFFER_BYTES, socket.try_clone()?));
        let state = State {
            receiver,
            last_cookie: 0,
            calls: BTreeMap::new(),
            is_shutting_down: false,
            failure: None,
        };
        let sender = Mutex::new((socket.try_clone()?, Vec::new()));
        Ok(Self { socket, timeout, sender, state: Mutex::new(state) })
    }

    /// Gives `request` a cookie, sends it with `data`, and fills `buffer` from its reply.
    pub(super) fn call(&self, request: Request, data: &[u8], buffer: &mut [u8]) -> io::Result<()> {
        let mut state = lock(&self.state);
        self.check(&state)?;
        if state.is_shutting_down {
            return Err(shutting_down());
        }
        state.last_cookie += 1;
        let cookie = state.last_cookie;
        state.calls.insert(cookie, Call { read_bytes: buffer.len(), sleeper: None, reply: None });
        drop(state);
        self.send(&Request { cookie, ..request }, data)?;
        let error = self.wait(cookie, buffer).map_err(|error| self.fail(error))?;
        let mut state = lock(&self.state);
        state.is_shutting_down |= error == wire::error::ESHUTDOWN;
        if state.is_shutting_down && state.calls.is_empty() {
            drop(state);
            // This request's own outcome is what its caller must hear.
            let _ = self.disconnect(shutting_down());
        }
        Ok(wire::status_of(error)?)
    }

    /// Says goodbye. Fails if the connection had ended before.
    pub(super) fn close(&self) -> io::Result<()> {
        self.disconnect(io::Error::new(io::ErrorKind::NotConnected, "the NBD connection is closed"))
    }

    fn disconnect(&self, cause: io::Error) -> io::Result<()> {
        self.check_open()?;
        self.send(&Request { command: command::DISC, ..Request::default() }, &[])?;
        self.fail(cause);
        Ok(())
    }

    /// Fails if the connection is known to have ended.
    pub(super) fn check_open(&self) -> io::Result<()> {
        self.check(&lock(&self.state))
    }

    fn check(&self, state: &State) -> io::Result<()> {
        state.failure.as_ref().map_or(Ok(()), |error| Err(socket::explain(error, self.timeout)))
    }

    /// Ends the connection for every caller. Returns the first cause, which all of them report.
    fn fail(&self, error: io::Error) -> io::Error {
        let mut state = lock(&self.state);
        let error = socket::explain(state.failure.get_or_insert(error), self.timeout);
        // This ends the reads and writes that other threads are in, unless the connection is gone already.
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        state.calls.values().filter_map(|call| call.sleeper.as_ref()).for_each(Thread::unpark);
        error
    }

    fn send(&self, request: &Request, data: &[u8]) -> io::Result<()> {
        let (joined, apart) =
            data.split_at(if data.len() <= JOINED_BYTES { data.len() } else { 0 });
        let (socket, message) = &mut *lock(&self.sender);
        message.clear();
        request.encode(message);
        message.extend_from_slice(joined);
        // Failed under the lock, so that no request can follow half of this one.
        socket.write_all(message).and_then(|()| socket.write_all(apart)).map_err(|e| self.fail(e))
    }

    /// Returns the reply's error field.
    fn wait(&self, cookie: u64, buffer: &mut [u8]) -> io::Result<u32> {
        let sent = Instant::now();
        loop {
            let mut state = lock(&self.state);
            if let Some((error, data)) = state.calls.get_mut(&cookie).and_then(|c| c.reply.take()) {
                leave(state, cookie);
                buffer[..data.len()].copy_from_slice(&data);
                return Ok(error);
            }
            self.check(&state)?;
            if let Some(mut receiver) = state.receiver.take() {
                drop(state);
                let error = self.receive(&mut receiver, cookie, buffer, sent)?;
                let mut state = lock(&self.state);
                state.receiver = Some(receiver);
                leave(state, cookie);
                return Ok(error);
            }
            state.calls.entry(cookie).and_modify(|call| call.sleeper = Some(thread::current()));
            drop(state);
            thread::park_timeout(self.time_left(sent)?);
        }
    }

    fn time_left(&self, sent: Instant) -> io::Result<Duration> {
        self.timeout.checked_sub(sent.elapsed()).ok_or_else(|| io::ErrorKind::TimedOut.into())
    }

    /// Reads replies up to the one for `cookie`, and returns its error field.
    fn receive(
        &self,
        receiver: &mut impl Read,
        cookie: u64,
        buffer: &mut [u8],
        sent: Instant,
    ) -> io::Result<u32> {
        loop {
            let reply = SimpleReply::read(receiver)?;
            if reply.cookie == cookie {
                if reply.error == 0 {
                    receiver.read_exact(buffer)?;
                }
                return Ok(reply.error);
            }
            self.deliver(receiver, &reply)?;
            self.time_left(sent)?;
        }
    }

    fn deliver(&self, receiver: &mut impl Read, reply: &SimpleReply) -> io::Result<()> {
        let state = lock(&self.state);
        let call = state.calls.get(&reply.cookie).filter(|call| call.reply.is_none());
        let call = call.ok_or_else(|| wire::violation("a reply to no open request"))?;
        let data_bytes = if reply.error == 0 { call.read_bytes } else { 0 };
        drop(state);
        let mut data = vec![0; data_bytes];
        receiver.read_exact(&mut data)?;
        let sleeper = lock(&self.state).calls.get_mut(&reply.cookie).and_then(|call| {
            call.reply = Some((reply.error, data));
            call.sleeper.take()
        });
        sleeper.inspect(Thread::unpark);
        Ok(())
    }
}

/// Ends a call. If nobody is reading, it wakes the oldest sleeper, whose reply is likely next.
fn leave(mut state: MutexGuard<'_, State>, cookie: u64) {
    state.calls.remove(&cookie);
    if state.receiver.is_some() {
        let sleeper = state.calls.values().find_map(|call| call.sleeper.clone());
        drop(state);
        sleeper.inspect(Thread::unpark);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // Whoever wants to hear of a failure calls `close`.
        let _ = self.close();
    }
}
