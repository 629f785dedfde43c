//! What a connection's threads and the supervisor know of one client.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::memory::Account;

#[derive(Default)]
pub(super) struct Client {
    /// For warnings.
    pub(super) name: String,
    pub(super) pid: Option<u32>,
    host: Option<IpAddr>,
    pub(super) account: Account,
    /// The payload of a write.
    pub(super) receiving: Transfers,
    pub(super) sending: Transfers,
    admitted: AtomicBool,
    disconnected: AtomicBool,
}

impl Client {
    pub(super) fn new(pid: Option<u32>, address: Option<SocketAddr>) -> Self {
        let name = match (pid, address) {
            (Some(pid), _) => format!("the NBD client with pid {pid}"),
            (_, Some(address)) => format!("the NBD client at {address}"),
            _ => "an NBD client".into(),
        };
        Self { name, pid, host: address.map(|address| address.ip()), ..Self::default() }
    }

    /// Whether both come from one process or host, as far as can be told.
    pub(super) fn has_peer_of(&self, other: &Self) -> bool {
        (self.pid, self.host) == (other.pid, other.host)
    }

    /// Notes the end of the handshake.
    pub(super) fn admit(&self) {
        self.admitted.store(true, Relaxed);
    }

    pub(super) fn is_admitted(&self) -> bool {
        self.admitted.load(Relaxed)
    }

    pub(super) fn disconnect(&self) {
        self.disconnected.store(true, Relaxed);
    }

    pub(super) fn is_disconnected(&self) -> bool {
        self.disconnected.load(Relaxed)
    }
}

/// Numbers the transfers in one direction, so that a stall shows without a clock on the fast path.
#[derive(Default)]
pub(super) struct Transfers(AtomicU64);

impl Transfers {
    /// Calls must not overlap.
    pub(super) fn during<T>(&self, transfer: impl FnOnce() -> T) -> T {
        let before = self.0.load(Relaxed);
        self.0.store(before + 1, Relaxed);
        let result = transfer();
        self.0.store(before + 2, Relaxed);
        result
    }

    /// The number of the transfer that is under way.
    pub(super) fn current(&self) -> Option<u64> {
        Some(self.0.load(Relaxed)).filter(|number| number % 2 == 1)
    }
}
