//! What all connections share, and the course of one.

use std::io::{self, BufReader, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use iolog::{Disk, Flags};

use super::client::Client;
use super::memory::Memory;
use super::{handshake, transmission};
use crate::Origins;
use crate::ranges::Ranges;

/// One system call can then bring in a whole queue of small writes.
const INPUT_BYTES: usize = 128 << 10;

type Hear = Box<dyn Fn(&str) + Send + Sync>;

#[derive(Default)]
pub(super) struct Settings {
    pub(super) offer: handshake::Offer,
    pub(super) origins: Option<Arc<Origins>>,
    pub(super) on_warning: Option<Hear>,
}

#[derive(Debug, Default)]
pub(super) struct Status {
    pub(super) stopping: AtomicBool,
    pub(super) clients_served: AtomicU64,
}

pub(super) struct Service<'a> {
    pub(super) disk: &'a dyn Disk,
    pub(super) ranges: Ranges,
    pub(super) memory: Memory,
    settings: &'a Settings,
    status: &'a Status,
}

impl<'a> Service<'a> {
    pub(super) fn new(disk: &'a dyn Disk, settings: &'a Settings, status: &'a Status) -> Self {
        Self { disk, ranges: Ranges::default(), memory: Memory::default(), settings, status }
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.status.stopping.load(Relaxed)
    }

    pub(super) fn stop(&self) {
        self.status.stopping.store(true, Relaxed);
    }

    pub(super) fn warn(&self, message: &str) {
        if let Some(hear) = &self.settings.on_warning {
            // Printing to a closed pipe panics, which must not cost the clients their disk.
            let _ = catch_unwind(AssertUnwindSafe(|| hear(message)));
        }
    }

    /// Serves one client until it leaves and its requests have ended.
    pub(super) fn attend(
        &self,
        client: &Client,
        input: impl Read + Send,
        output: impl Write + Send,
    ) {
        let Err(error) = self.converse(client, input, output) else { return };
        if self.is_stopping() || client.is_cut_off() {
            return;
        }
        self.warn(&if is_hang_up(&error) {
            format!("{} left in the middle of a message, which was ignored", client.name)
        } else {
            format!("{} was disconnected: {error}", client.name)
        });
    }

    fn converse(
        &self,
        client: &Client,
        input: impl Read + Send,
        mut output: impl Write + Send,
    ) -> io::Result<()> {
        let mut input = BufReader::with_capacity(INPUT_BYTES, input);
        let (size_bytes, offer) = (self.disk.size_bytes(), self.settings.offer);
        let agreed = handshake::negotiate(&mut input, &mut output, size_bytes, offer)?;
        let Some((terms, last_words)) = agreed else { return Ok(()) };
        // These come before the last words, so a client that has heard them is counted and named.
        let queue = self.status.clients_served.fetch_add(1, Relaxed) as u32;
        let origins = self.settings.origins.as_ref();
        let origin = origins.zip(client.pid).and_then(|(origins, pid)| origins.of_thread(pid));
        client.admit();
        let flags = Flags::ASYNC.with_queue(queue).with_origin(origin);
        client.sending.during(|| output.write_all(&last_words))?;
        transmission::run(self, client, terms, flags, input, output)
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
