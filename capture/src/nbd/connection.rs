//! The course of one connection.

use std::io::{self, BufReader, Read, Write};
use std::sync::atomic::Ordering::Relaxed;

use iolog::Flags;

use super::client::Client;
use super::service::Service;
use super::socket::is_hang_up;
use super::{handshake, transmission};

/// One system call can then bring in a whole queue of small writes.
const INPUT_BYTES: usize = 128 << 10;

impl Service<'_> {
    /// Serves one client until it leaves and its requests have ended.
    pub(super) fn attend(
        &self,
        client: &Client,
        input: impl Read + Send,
        output: impl Write + Send,
    ) {
        let Err(error) = self.converse(client, input, output) else { return };
        if self.is_stopping() || client.is_disconnected() {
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
        let agreed =
            handshake::negotiate(&mut input, &mut output, self.exports, self.settings.read_only)?;
        let Some((terms, last_words)) = agreed else { return Ok(()) };
        // These come before the last words, so a client that has heard them is counted and named.
        let queue = self.status.clients_served.fetch_add(1, Relaxed) as u32;
        self.exports[terms.export].had_client.store(true, Relaxed);
        let origins = self.settings.origins.as_ref();
        let origin = origins.zip(client.pid).and_then(|(origins, pid)| origins.of_thread(pid));
        client.admit();
        let flags = Flags::ASYNC.with_queue(queue).with_origin(origin);
        client.sending.during(|| output.write_all(&last_words))?;
        transmission::run(self, client, terms, flags, input, output)
    }
}
