//! Reads a connection's requests, runs them and answers them.
//!
//! Replies are held back only while more work is at hand: a thread flushes them before it waits.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::OnceLock;
use std::thread::{self, Scope};
use std::time::Instant;

use iolog::Flags;
use iolog::state::Access;
use iolog_formats::nbd_wire::{
    Field, MAX_PAYLOAD_BYTES, REQUEST_BYTES, Request, command, error, violation,
};

use super::client::Client;
use super::command::{Command, Kind};
use super::handshake::Terms;
use super::memory::Loan;
use super::pace::Pace;
use super::replies::{Answer, Replies};
use super::service::Service;
use super::socket::has_more;
use super::turns::{Turn, Turns};

/// Up to this size a request uses its thread's own buffer, and so never waits for memory.
const MAX_OWN_BYTES: usize = 64 << 10;
/// A stopping server refuses this many requests and then hangs up.
const MAX_LATE_REQUESTS: usize = 1024;

pub(super) fn run<R: Read + Send, W: Write + Send>(
    service: &Service<'_>,
    client: &Client,
    terms: Terms,
    flags: Flags,
    bytes: BufReader<R>,
    output: W,
) -> io::Result<()> {
    let connection = Connection {
        service,
        client,
        terms,
        flags,
        turns: Turns::new(Input { bytes, warned: false, late_requests: 0 }),
        replies: Replies::new(output, terms.structured, &client.sending),
        pace: Pace::default(),
        failure: OnceLock::new(),
    };
    thread::scope(|scope| connection.work(scope));
    connection.failure.into_inner().map_or(Ok(()), Err)
}

struct Connection<'a, R, W> {
    service: &'a Service<'a>,
    client: &'a Client,
    terms: Terms,
    flags: Flags,
    turns: Turns<Input<R>>,
    replies: Replies<'a, W>,
    pace: Pace,
    failure: OnceLock<io::Error>,
}

struct Input<R> {
    bytes: BufReader<R>,
    warned: bool,
    late_requests: usize,
}

/// A request that has arrived whole.
struct Job<'a> {
    request: Request,
    command: Command,
    loan: Option<Loan<'a>>,
}

impl Job<'_> {
    fn buffer<'b>(&'b mut self, own: &'b mut Vec<u8>) -> &'b mut [u8] {
        let length_bytes = self.command.buffer_bytes();
        match &mut self.loan {
            Some(loan) => &mut loan.bytes()[..length_bytes],
            None => {
                if own.len() < length_bytes {
                    *own = vec![0; length_bytes.next_power_of_two()];
                }
                &mut own[..length_bytes]
            }
        }
    }
}

impl<'a, R: Read + Send, W: Write + Send> Connection<'a, R, W> {
    fn work<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) {
        let mut own = Vec::new();
        let mut waited_for = self.turns.first_turn();
        while let Some(turn) = waited_for {
            // The thread before this one may be stuck in the disk, with replies held back.
            self.replies.flush();
            let mut at_hand = Some(turn);
            while let Some(turn) = at_hand {
                self.take(turn, &mut own, scope);
                at_hand = self.turns.try_turn();
            }
            self.replies.flush();
            waited_for = self.turns.next_turn();
        }
    }

    fn take<'scope>(
        &'scope self,
        Turn { mut input, is_last }: Turn<Input<R>>,
        own: &mut Vec<u8>,
        scope: &'scope Scope<'scope, '_>,
    ) {
        let mut job = match self.next_job(&mut input, own) {
            Ok(Some(job)) => job,
            Ok(None) => return self.turns.end(),
            Err(error) => {
                self.failure.get_or_init(|| error);
                return self.turns.end();
            }
        };
        let (request, command) = (job.request.clone(), job.command);
        // Even a disk that has flushed quickly so far may have much to write this time.
        let is_slow = command.kind == Kind::Flush || self.pace.is_slow(command);
        if is_slow || is_last {
            self.replies.flush();
        }
        // Claimed before the next request can be read, so that overlapping ones keep their order.
        let access = Access { extent: command.extent, is_change: command.kind.is_change() };
        let claim = self.service.ranges[self.terms.export].claim(access);
        self.turns.put_down(input, is_slow || claim.may_have_to_wait(), || {
            let builder = thread::Builder::new().name("nbd".into());
            builder.spawn_scoped(scope, || self.work(scope)).is_ok()
        });
        claim.wait_until_free();
        let began = Instant::now();
        let answer = command.execute(
            self.service.exports[self.terms.export].disk,
            job.buffer(own),
            self.flags,
        );
        self.pace.note(command, began.elapsed());
        drop(claim);
        self.replies.add(&request, &answer);
    }

    /// Answers the requests that are refused, until one is not or the client leaves.
    fn next_job(&self, input: &mut Input<R>, own: &mut Vec<u8>) -> io::Result<Option<Job<'a>>> {
        while input.late_requests < MAX_LATE_REQUESTS {
            let Some(request) = self.next_request(&mut input.bytes)? else { break };
            let payload_bytes =
                if request.command == command::WRITE { request.length_bytes } else { 0 };
            if payload_bytes > MAX_PAYLOAD_BYTES {
                return Err(violation(format!("a write of {payload_bytes} bytes is over 32 MiB")));
            }
            let error = match Command::judge(&request, self.terms) {
                _ if self.service.is_stopping() => {
                    input.late_requests += 1;
                    error::ESHUTDOWN
                }
                Ok(command) => return self.prepare(request, command, input, own).map(Some),
                Err(refusal) => {
                    if !std::mem::replace(&mut input.warned, true) {
                        self.service.warn(&format!(
                            "{} sent a request that {}; it was refused, and more such will not \
                             be reported",
                            self.client.name, refusal.reason
                        ));
                    }
                    refusal.error
                }
            };
            self.skip_payload(&mut input.bytes, payload_bytes.into())?;
            self.replies.add(&request, &Answer::Failed(error));
        }
        Ok(None)
    }

    fn next_request(&self, bytes: &mut BufReader<R>) -> io::Result<Option<Request>> {
        if bytes.buffer().len() < REQUEST_BYTES {
            self.replies.flush();
        }
        if self.client.is_disconnected() || !has_more(bytes)? {
            return Ok(None);
        }
        Ok(Some(Request::read(bytes)?).filter(|request| request.command != command::DISC))
    }

    fn prepare(
        &self,
        request: Request,
        command: Command,
        input: &mut Input<R>,
        own: &mut Vec<u8>,
    ) -> io::Result<Job<'a>> {
        let loan = (command.buffer_bytes() > MAX_OWN_BYTES).then(|| {
            self.replies.flush();
            self.service.memory.borrow(&self.client.account, command.buffer_bytes())
        });
        let mut job = Job { request, command, loan };
        if command.kind == Kind::Write {
            self.read_payload(&mut input.bytes, job.buffer(own))?;
        }
        Ok(job)
    }

    fn read_payload(&self, bytes: &mut BufReader<R>, buffer: &mut [u8]) -> io::Result<()> {
        let (arrived, rest) = buffer.split_at_mut(bytes.buffer().len().min(buffer.len()));
        arrived.copy_from_slice(&bytes.buffer()[..arrived.len()]);
        bytes.consume(arrived.len());
        if rest.is_empty() {
            return Ok(());
        }
        self.replies.flush();
        self.client.receiving.during(|| {
            // For a long rest it pays to save the copy, and for a short one the next system call.
            if rest.len() > MAX_OWN_BYTES {
                bytes.get_mut().read_exact(rest)
            } else {
                bytes.read_exact(rest)
            }
        })
    }

    fn skip_payload(&self, bytes: &mut BufReader<R>, length_bytes: u64) -> io::Result<()> {
        if (bytes.buffer().len() as u64) < length_bytes {
            self.replies.flush();
        }
        let skip = || io::copy(&mut bytes.take(length_bytes), &mut io::sink());
        if self.client.receiving.during(skip)? < length_bytes {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(())
    }
}
