//! Accepts clients, cuts off those that stall, and sees them all out at the end.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::Shutdown;

use super::client::{Client, Transfers};
use super::listener::Listener;
use super::service::Service;
use super::socket::Socket;

const MAX_CLIENTS: usize = 256;
/// So that a program which leaks connections cannot lock others out. Evicting idle ones instead
/// could take a paused VM's disk away.
const MAX_CLIENTS_A_PEER: usize = 64;
/// For the whole handshake, and for one transfer that keeps memory from other clients.
const STALL_LIMIT: Duration = Duration::from_secs(10);
/// For taking replies once the server is stopping.
const GRACE: Duration = Duration::from_secs(2);
const INSPECT_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000_000 };
const RETRY_ACCEPT_AFTER: Duration = Duration::from_millis(100);
const DRAIN_STEP: Duration = Duration::from_millis(2);

pub(super) fn run(service: &Service<'_>, listener: &Listener, bell: &OwnedFd) -> io::Result<()> {
    thread::scope(|scope| {
        let mut supervisor = Supervisor { service, scope, seats: Vec::new(), turning_away: false };
        let result = supervisor.accept_until_stopped(listener, bell);
        service.stop();
        listener.close();
        supervisor.drain();
        result
    })
}

struct Supervisor<'scope, 'env> {
    service: &'env Service<'env>,
    scope: &'scope Scope<'scope, 'env>,
    seats: Vec<Seat<'scope>>,
    /// Keeps a flood of connections to one warning.
    turning_away: bool,
}

struct Seat<'scope> {
    peer: Arc<(Socket, Client)>,
    thread: ScopedJoinHandle<'scope, ()>,
    arrived: Instant,
    receiving: Stopwatch,
    sending: Stopwatch,
}

impl Supervisor<'_, '_> {
    fn accept_until_stopped(&mut self, listener: &Listener, bell: &OwnedFd) -> io::Result<()> {
        loop {
            let mut watched =
                [PollFd::new(listener, PollFlags::IN), PollFd::new(bell, PollFlags::IN)];
            match poll(&mut watched, (!self.seats.is_empty()).then_some(&INSPECT_EVERY)) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(errno) => return Err(errno.into()),
            }
            if self.service.is_stopping() {
                return Ok(());
            }
            self.free_seats();
            self.cut_off_stalled();
            if let Err(error) = self.accept(listener) {
                if !std::mem::replace(&mut self.turning_away, true) {
                    self.service.warn(&format!("cannot take another NBD client: {error}"));
                }
                // With no descriptors left, the listener stays ready.
                thread::sleep(RETRY_ACCEPT_AFTER);
            }
        }
    }

    fn accept(&mut self, listener: &Listener) -> io::Result<()> {
        let Some(peer) = listener.accept()? else { return Ok(()) };
        if self.seats.len() >= MAX_CLIENTS {
            return Err(io::Error::other(format!("{MAX_CLIENTS} are connected already")));
        }
        if self.seats.iter().filter(|seat| seat.peer.1.has_peer_of(&peer.1)).count()
            >= MAX_CLIENTS_A_PEER
        {
            let message = format!("{MAX_CLIENTS_A_PEER} are connected already from there");
            return Err(io::Error::other(format!("{}: {message}", peer.1.name)));
        }
        let (service, peer) = (self.service, Arc::new(peer));
        let theirs = peer.clone();
        let thread =
            thread::Builder::new().name("nbd".into()).spawn_scoped(self.scope, move || {
                let (socket, client) = &*theirs;
                service.attend(client, socket, socket);
                socket.shut_down(Shutdown::Both);
            })?;
        let (receiving, sending) = Default::default();
        self.seats.push(Seat { peer, thread, arrived: Instant::now(), receiving, sending });
        self.turning_away = false;
        Ok(())
    }

    fn free_seats(&mut self) {
        for seat in self.seats.extract_if(.., |seat| seat.thread.is_finished()) {
            if seat.thread.join().is_err() {
                self.service.warn(&format!("{} was disconnected by a panic", seat.peer.1.name));
            }
        }
    }

    /// A client that harms nobody may stall for ever: it may be a VM under a debugger.
    fn cut_off_stalled(&mut self) {
        let memory_is_wanted = self.service.memory.is_wanted();
        for seat in self.seats.iter_mut().filter(|seat| !seat.peer.1.is_disconnected()) {
            let client = &seat.peer.1;
            let stalled =
                seat.receiving.read(&client.receiving).max(seat.sending.read(&client.sending));
            let fault = if !client.is_admitted() && seat.arrived.elapsed() > STALL_LIMIT {
                "it did not finish the handshake"
            } else if stalled > STALL_LIMIT && memory_is_wanted && client.account.held_bytes() > 0 {
                "it held memory that others need, and did not finish a transfer"
            } else {
                continue;
            };
            self.service
                .warn(&format!("{} was disconnected: {fault} in {STALL_LIMIT:?}", client.name));
            seat.disconnect();
        }
    }

    fn drain(&mut self) {
        let began = Instant::now();
        self.seats.iter().for_each(|seat| seat.peer.0.shut_down(Shutdown::Read));
        while !self.seats.is_empty() {
            thread::sleep(DRAIN_STEP);
            self.free_seats();
            for seat in &self.seats {
                let client = &seat.peer.1;
                // One that only waits for the disk still gets its replies.
                let in_transfer = client.receiving.current().or(client.sending.current()).is_some();
                if !client.is_admitted() || (in_transfer && began.elapsed() > GRACE) {
                    seat.disconnect();
                }
            }
        }
    }
}

impl Seat<'_> {
    fn disconnect(&self) {
        self.peer.1.disconnect();
        self.peer.0.shut_down(Shutdown::Both);
    }
}

/// The transfer that was last seen under way, and when it was first seen.
#[derive(Default)]
struct Stopwatch(Option<(u64, Instant)>);

impl Stopwatch {
    fn read(&mut self, transfers: &Transfers) -> Duration {
        self.0 = transfers.current().map(|number| {
            self.0.filter(|seen| seen.0 == number).unwrap_or_else(|| (number, Instant::now()))
        });
        self.0.map_or(Duration::ZERO, |seen| seen.1.elapsed())
    }
}
