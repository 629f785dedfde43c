//! Encodes replies, and sends them several at a time.

use std::io::{self, IoSlice, Write};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use iolog_formats::nbd_wire::{Chunk, Field, Request, SimpleReply, chunk, chunk_flag, command};

use super::client::Transfers;
use super::lock;

/// With more, the client would sit idle when it could be sending its next requests.
const MAX_HELD: usize = 8;
/// Past this, a copy costs more than the system call that it saves.
const MAX_HELD_BYTES: usize = 40 << 10;

pub(super) enum Answer<'a> {
    Done,
    Data(&'a [u8]),
    /// The payload of a block status chunk.
    Status(Vec<u8>),
    Failed(u32),
}

pub(super) struct Replies<'a, W> {
    batch: Mutex<Batch<W>>,
    /// Spares the reading thread a wait for the lock while a long reply is on its way.
    any_held: AtomicBool,
    structured: bool,
    sending: &'a Transfers,
}

struct Batch<W> {
    /// `None` after a failure. Requests that the client sent before it left still run.
    output: Option<W>,
    bytes: Vec<u8>,
    count: usize,
}

impl<'a, W: Write> Replies<'a, W> {
    pub(super) fn new(output: W, structured: bool, sending: &'a Transfers) -> Self {
        let batch = Mutex::new(Batch { output: Some(output), bytes: Vec::new(), count: 0 });
        Self { batch, any_held: AtomicBool::new(false), structured, sending }
    }

    /// The reply may be held back until the next [`flush`](Self::flush).
    pub(super) fn add(&self, request: &Request, answer: &Answer<'_>) {
        let mut batch = lock(&self.batch);
        let payload = self.encode_head(request, answer, &mut batch.bytes);
        batch.count += 1;
        if batch.count >= MAX_HELD || batch.bytes.len() + payload.len() > MAX_HELD_BYTES {
            self.send(&mut batch, payload);
        } else {
            batch.bytes.extend_from_slice(payload);
            self.any_held.store(true, Relaxed);
        }
    }

    pub(super) fn flush(&self) {
        if self.any_held.load(Relaxed) {
            self.send(&mut lock(&self.batch), &[]);
        }
    }

    fn send(&self, batch: &mut Batch<W>, tail: &[u8]) {
        self.any_held.store(false, Relaxed);
        if let Some(output) = &mut batch.output
            && self.sending.during(|| write_both(output, &batch.bytes, tail)).is_err()
        {
            batch.output = None;
        }
        batch.bytes.clear();
        batch.count = 0;
    }

    /// Returns the bytes that must follow.
    fn encode_head<'b>(
        &self,
        request: &Request,
        answer: &'b Answer<'_>,
        out: &mut Vec<u8>,
    ) -> &'b [u8] {
        let cookie = request.cookie;
        let simple = |error| SimpleReply { error, cookie };
        let only_chunk = |kind, length_bytes: usize| Chunk {
            flags: chunk_flag::DONE,
            kind,
            cookie,
            length_bytes: length_bytes as u32,
        };
        let in_chunks =
            self.structured && matches!(request.command, command::READ | command::BLOCK_STATUS);
        match answer {
            Answer::Data(data) if in_chunks => {
                only_chunk(chunk::OFFSET_DATA, size_of::<u64>() + data.len()).encode(out);
                request.offset_bytes.encode(out);
            }
            Answer::Failed(error) if in_chunks => {
                let message_bytes = 0u16;
                only_chunk(chunk::ERROR, size_of::<u32>() + size_of::<u16>()).encode(out);
                error.encode(out);
                message_bytes.encode(out);
            }
            Answer::Status(payload) => only_chunk(chunk::BLOCK_STATUS, payload.len()).encode(out),
            Answer::Failed(error) => simple(*error).encode(out),
            Answer::Done | Answer::Data(_) => simple(0).encode(out),
        }
        match answer {
            Answer::Data(data) => data,
            Answer::Status(payload) => payload,
            Answer::Done | Answer::Failed(_) => &[],
        }
    }
}

fn write_both(output: &mut impl Write, head: &[u8], tail: &[u8]) -> io::Result<()> {
    let mut parts = &mut [IoSlice::new(head), IoSlice::new(tail)][..];
    // This drops empty parts.
    IoSlice::advance_slices(&mut parts, 0);
    while !parts.is_empty() {
        match output.write_vectored(parts)? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            sent_bytes => IoSlice::advance_slices(&mut parts, sent_bytes),
        }
    }
    Ok(())
}
