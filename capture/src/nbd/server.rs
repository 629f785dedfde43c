//! The server as its user sees it.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, TryLockError};
use std::{fmt, io};

use iolog::{Disk, Error, Result};
use rustix::event::{EventfdFlags, eventfd};

use super::listener::Listener;
use super::service::{Export, Service, Settings, Status};
use super::supervisor;
use crate::Origins;

/// Serves a [`Disk`] to Network Block Device clients, under any export name.
///
/// Requests reach the disk from many threads, with the connection's number as their queue. Two
/// that overlap are never inside it together unless both are reads.
/// [The crate's page](crate) has an example.
pub struct NbdServer {
    listener: Listener,
    settings: Settings,
    control: Arc<Control>,
    serving: Mutex<()>,
}

#[derive(Debug)]
struct Control {
    status: Status,
    /// Becomes readable when the server is to stop.
    bell: OwnedFd,
}

impl NbdServer {
    /// Listens on a new Unix socket that only its owner can use, and removes it when dropped.
    ///
    /// A socket that a dead server left at `path` is replaced. Anything else there is refused.
    pub fn unix(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::new(Listener::unix(path).map_err(|error| error.at(path.display()))?)
    }

    /// Listens on a TCP port, or on any free one for port 0.
    ///
    /// There is no authentication, so an address other than loopback needs `allow_remote`.
    pub fn tcp(address: SocketAddr, allow_remote: bool) -> Result<Self> {
        Self::new(Listener::tcp(address, allow_remote).map_err(|error| error.at(address))?)
    }

    fn new(listener: Listener) -> Result<Self> {
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        let bell = eventfd(0, flags).map_err(io::Error::from)?;
        let control = Arc::new(Control { status: Status::default(), bell });
        Ok(Self { listener, settings: Settings::default(), control, serving: Mutex::new(()) })
    }

    iolog::setters! {
        /// Refuses every request that would change the disk.
        #[must_use]
        read_only: bool => settings.read_only = read_only,
        /// Gives requests on a Unix socket the process that connected as their origin.
        #[must_use]
        origins: Arc<Origins> => settings.origins = Some(origins),
        /// Hears, on any thread, of clients that misbehave or are turned away.
        #[must_use]
        on_warning: impl Fn(&str) + Send + Sync + 'static => settings.on_warning = Some(Box::new(on_warning)),
    }

    /// The same as [`uri`](Self::uri), for the export with this name.
    pub(crate) fn uri_of(&self, name: &str) -> String {
        let name = super::listener::escape(name.as_ref());
        match self.uri().split_once('?') {
            Some((front, query)) => format!("{front}{name}?{query}"),
            None if name.is_empty() => self.uri().to_owned(),
            None => format!("{}/{name}", self.uri()),
        }
    }

    /// The URI for clients on this machine. They may connect before [`serve`](Self::serve) runs.
    pub fn uri(&self) -> &str {
        self.listener.uri()
    }

    /// A handle for other threads.
    pub fn handle(&self) -> NbdHandle {
        NbdHandle(self.control.clone())
    }

    /// Serves `disk` until [`NbdHandle::stop`] is called, or at once returns if it has been.
    ///
    /// On return no call into the disk is running, and none will start. The disk is not flushed.
    /// Clients can delay the return by about two seconds; a call into the disk is always awaited.
    pub fn serve(&self, disk: &dyn Disk) -> Result<()> {
        self.serve_exports(&[Export {
            name: "",
            disk,
            capabilities: Default::default(),
            had_client: false.into(),
        }])
    }

    pub(crate) fn serve_exports(&self, exports: &[Export<'_>]) -> Result<()> {
        let serving = self.serving.try_lock();
        if matches!(serving, Err(TryLockError::WouldBlock)) {
            return Err(Error::invalid("it is serving a disk already").at(self.uri()));
        }
        let service = Service::new(exports, &self.settings, &self.control.status);
        supervisor::run(&service, &self.listener, &self.control.bell)
            .map_err(|error| Error::from(error).at(self.uri()))
    }
}

impl fmt::Debug for NbdServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NbdServer").field("uri", &self.uri()).finish_non_exhaustive()
    }
}

/// Watches and stops an [`NbdServer`] from any thread.
#[derive(Clone, Debug)]
pub struct NbdHandle(Arc<Control>);

impl NbdHandle {
    /// Stops the server for good, without waiting.
    ///
    /// Requests that it has begun are finished and answered. Later ones fail.
    pub fn stop(&self) {
        self.0.status.stopping.store(true, Relaxed);
        // It fails only if the counter is full, and then the bell has rung.
        let _ = rustix::io::write(&self.0.bell, &1u64.to_ne_bytes());
    }

    /// How many connections have finished the handshake, including those that have since ended.
    pub fn clients_served(&self) -> u64 {
        self.0.status.clients_served.load(Relaxed)
    }
}
