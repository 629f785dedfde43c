//! Records live requests.

mod builder;
mod create;
mod log_file;
mod output;
#[cfg(all(feature = "stacks", target_os = "linux"))]
mod own_stack;
mod request;
mod ring;
mod rotation;
mod shared;

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

pub use builder::{LoggerBuilder, WhenFull};
use output::Output;
use request::Staging;
pub use request::{Buffer, Completion, Request, Token};
use shared::Shared;

use crate::native::Stored;
use crate::{
    Body, Complete, Content, Context, Errno, Error, Event, Exit, Extent, Frame, Header, Mode,
    OpKind, Payload, Registers, Result, Stack, Start, limits,
};

/// Records the start and the completion of requests. Clones share one log, from any thread.
///
/// Logging never fails or panics the I/O that it watches. The first error is kept:
/// [`error`](Self::error) shows it, and [`commit`](Self::commit) and [`close`](Self::close) return
/// it. Dropping the last clone closes the log too, but has no way to report an error.
#[derive(Clone)]
pub struct Logger(Arc<Handle>);

/// The background thread holds `Shared` but not this, so the last user's drop closes the log.
struct Handle {
    shared: Arc<Shared>,
    /// Tells this logger's tokens from another's.
    nonce: u32,
    /// The last id given to a stack, and the stacks that are in the log already.
    stacks: Mutex<(u32, HashMap<Vec<Frame>, u32>)>,
    #[cfg(all(feature = "stacks", target_os = "linux"))]
    own_stack: own_stack::OwnStack,
}

impl Drop for Handle {
    fn drop(&mut self) {
        // A log that could not be closed reads as cut off, so the loss does show.
        let _ = self.shared.commit(true);
    }
}

impl fmt::Debug for Logger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Logger").field("header", &self.header()).finish_non_exhaustive()
    }
}

impl Logger {
    /// Begins to set up a logger.
    pub fn builder() -> LoggerBuilder {
        LoggerBuilder::new()
    }

    fn new(output: Output, settings: LoggerBuilder) -> Result<Self> {
        let shared = Arc::new(Shared::new(output, settings));
        if shared.mode == Mode::Background {
            let shared = Arc::clone(&shared);
            std::thread::Builder::new()
                .name("iolog-writer".into())
                .spawn(move || shared.write_in_background())?;
        }
        Ok(Self(Arc::new(Handle {
            shared,
            nonce: RandomState::new().hash_one(0) as u32,
            stacks: Mutex::default(),
            #[cfg(all(feature = "stacks", target_os = "linux"))]
            own_stack: Default::default(),
        })))
    }

    /// The settings, as a reader of the log will see them.
    pub fn header(&self) -> Header {
        let shared = &self.0.shared;
        Header { disk_size_bytes: shared.state().disk_size_bytes, ..shared.settings.header.clone() }
    }

    /// Logs the start of a request. Call it before submitting the request.
    ///
    /// A request that no log may hold (see [`limits`]) becomes a gap, and a payload that is too
    /// large is left out. Both keep an error.
    #[inline]
    pub fn start(&self, request: Request<'_>) -> Token {
        #[cfg(all(feature = "stacks", target_os = "linux"))]
        if self.0.shared.settings.takes_stacks {
            return self.start_sampled(request, &self.0.own_stack.take(), Registers::default());
        }
        self.log_start(request, None, Registers::default())
    }

    /// Like [`start`](Self::start), with the call stack and the registers of whoever issued the
    /// request. Either may be empty. A stack is stored once, however many requests have it, and
    /// loses any frames past [the limit](limits::STACK_FRAMES).
    pub fn start_sampled(
        &self,
        request: Request<'_>,
        stack: &[Frame],
        registers: Registers<'_>,
    ) -> Token {
        let frames = &stack[..stack.len().min(limits::STACK_FRAMES as usize)];
        self.log_start(request, (!frames.is_empty()).then(|| self.stack_id(frames)), registers)
    }

    fn stack_id(&self, frames: &[Frame]) -> u32 {
        // Held until the stack is in the log, so that no start names it before.
        let (last_id, ids) = &mut *self.0.stacks.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&id) = ids.get(frames) {
            return id;
        }
        // Half, so that an id which another thread is about to use stays among the live ones.
        if ids.len() as u64 >= limits::LIVE_STACKS / 2 {
            ids.clear();
        }
        *last_id = last_id.wrapping_add(1);
        let stack = Stack::new(*last_id, frames.to_vec());
        self.record(Body::Stack(&stack));
        ids.insert(stack.frames, stack.id);
        stack.id
    }

    #[inline(always)]
    fn log_start(
        &self,
        request: Request<'_>,
        stack: Option<u32>,
        registers: Registers<'_>,
    ) -> Token {
        let (shared, Request { op, flags, data }) = (&self.0.shared, &request);
        let offset_bytes = op.extents().first().map_or(0, |extent| extent.offset_bytes);
        let extent = Extent::new(offset_bytes, op.length_bytes());
        let valid = op.validate();
        let mut staging = Staging::default();
        let mut payload = Stored::NONE;
        if shared.settings.header.write_payload != Payload::None
            && !data.is_absent()
            && valid.is_ok()
        {
            payload = self.stage(data, shared.settings.header.write_payload, extent, &mut staging);
        }
        let id = shared.log(|state, time_ns, has_room| {
            if let Err(error) = valid.and_then(|()| limits::check_open(state.open_requests + 1)) {
                state.keep_error(error.at("a request was not logged"));
                return None;
            }
            has_room.then(|| {
                state.last_id += 1;
                state.open_requests += 1;
                if let Some(size) = &mut state.size {
                    size.start(state.last_id, op);
                }
                let start = Start::new(state.last_id, *op, *flags, Content::None);
                state.frame.start(Some(time_ns), &Start { stack, registers, ..start }, payload);
                state.last_id
            })
        });
        Token {
            logger_nonce: self.0.nonce,
            op: op.kind(),
            id: id.and_then(NonZeroU64::new),
            extent,
        }
    }

    /// Logs a request's completion. Call it before telling whoever made the request.
    #[inline]
    pub fn complete(&self, token: Token, status: Result<(), Errno>) {
        self.complete_with(token, Completion::new(status));
    }

    /// Logs a completion that has a read's data, a short transfer or a foreign status.
    #[inline]
    pub fn complete_with(&self, token: Token, completion: Completion<'_>) {
        let shared = &self.0.shared;
        if token.logger_nonce != self.0.nonce {
            return self.misuse("was given a token of another logger");
        }
        let mut complete = Complete::new(token.id().unwrap_or(0), completion.status);
        complete.foreign_status = completion.foreign_status;
        let mut staging = Staging::default();
        let mut payload = Stored::NONE;
        if let Some(moved_bytes) = completion.transferred_bytes {
            let (asked_bytes, data) = (token.extent.length_bytes, &completion.data);
            let is_partial = moved_bytes < asked_bytes;
            if moved_bytes > asked_bytes
                || (is_partial && token.op == OpKind::Discard && complete.status.is_ok())
            {
                self.misuse("was told of a transfer that does not fit its request");
            } else if !data.is_absent()
                && (token.op != OpKind::Read || data.length_bytes() < moved_bytes)
            {
                self.misuse("was given read data that does not fit its request");
            } else {
                complete.transferred_bytes =
                    (is_partial || complete.status.is_err()).then_some(moved_bytes);
                let setting = shared.settings.header.read_payload;
                if setting != Payload::None && token.id.is_some() {
                    let moved = Extent::new(token.extent.offset_bytes, moved_bytes);
                    payload = self.stage(data, setting, moved, &mut staging);
                }
            }
        }
        shared.log(|state, time_ns, has_room| {
            token.id?;
            // Kept even without room: open requests bound these, and each one keeps a start paired.
            if !has_room {
                shared.log_gap(state);
                payload = Stored::NONE;
            }
            state.open_requests = state.open_requests.saturating_sub(1);
            state.frame.complete(Some(time_ns), &complete, payload);
            if let Some(size) = &mut state.size {
                size.complete(complete.id, &complete);
            }
            Some(())
        });
        if complete.status.is_err() && shared.settings.save_on_failure && shared.mode == Mode::Ring
        {
            shared.save_after_failure();
        }
    }

    fn stage<'a>(
        &self,
        data: &'a Buffer<'_>,
        setting: Payload,
        extent: Extent,
        staging: &'a mut Staging,
    ) -> Stored<'a> {
        if data.is_absent() {
            return Stored::NONE;
        }
        let shared = &self.0.shared;
        data.stage(setting, shared.settings.header.digest_block, extent, staging).unwrap_or_else(
            |error| {
                shared.state().keep_error(error.at("a payload was not logged"));
                Stored::NONE
            },
        )
    }

    #[cold]
    fn misuse(&self, what: &str) {
        self.0.shared.state().keep_error(Error::invalid(format_args!("the logger {what}")));
    }

    /// Gives this moment a name. Fails only if the name is too long.
    pub fn mark(&self, name: &str) -> Result<()> {
        limits::check_mark(name)?;
        self.record(Body::Mark(name));
        Ok(())
    }

    /// Logs a process or thread, and returns the id that its requests give as their origin.
    /// The id that `context` has is ignored.
    pub fn context(&self, mut context: Context) -> u32 {
        let mut state = self.0.shared.state();
        state.last_context_id = state.last_context_id.wrapping_add(1);
        context.id = state.last_context_id;
        drop(state);
        self.record(Body::Context(&context));
        context.id
    }

    /// Logs a context again under its id, as when its process has run another program.
    pub fn renew_context(&self, context: &Context) {
        self.record(Body::Context(context));
    }

    /// Logs the end of a recorded process.
    pub fn exit(&self, exit: Exit) {
        self.record(Body::Exit(exit));
    }

    /// Logs that requests went by unseen, and how many events that was if known.
    pub fn gap(&self, lost_events: Option<u64>) {
        self.0.shared.lose(&mut self.0.shared.state(), lost_events);
    }

    /// Logs a reason why the log may not be the whole truth, which every reader passes on as a
    /// warning. Text past [the limit](limits::DOUBT_BYTES) is left out.
    pub fn doubt(&self, text: &str) {
        self.record(Body::Doubt(limits::fit_doubt(text)));
    }

    fn record(&self, body: Body<'_>) {
        // Later requests name a context or a stack, so those are kept even without room, as doubts are.
        let needs_room = matches!(body, Body::Mark(_));
        self.0.shared.log(|state, time_ns, has_room| {
            (has_room || !needs_room).then_some(())?;
            self.0.shared.log_gap(state);
            state
                .frame
                .push(&Event::new(Some(time_ns), body))
                .map_err(|error| state.keep_error(error))
                .ok()
        });
    }

    /// Writes everything logged so far and syncs the file. A ring saves its newest events.
    pub fn commit(&self) -> Result<()> {
        self.0.shared.commit(false)
    }

    /// Commits and ends the log, for every clone. Requests still open stay unfinished.
    pub fn close(&self) -> Result<()> {
        self.0.shared.commit(true)
    }

    /// The first thing that went wrong, if anything has.
    pub fn error(&self) -> Option<Error> {
        self.0.shared.state().error.clone()
    }

    /// How many requests have been logged.
    pub fn requests(&self) -> u64 {
        self.0.shared.state().last_id
    }

    /// The file that a ring was last saved to.
    pub fn last_save(&self) -> Option<PathBuf> {
        self.0.shared.state().last_save.clone()
    }

    /// Puts the disk's size in the header, unless it has one or an event has been written.
    pub(crate) fn offer_disk_size(&self, size_bytes: u64) {
        self.0.shared.offer_disk_size(size_bytes);
    }
}
