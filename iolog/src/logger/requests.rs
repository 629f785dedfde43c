//! Logs the start and the completion of requests.

use std::num::NonZeroU64;
use std::sync::Arc;

use super::queueing::usual_lane;
use super::request::{Staged, Staging};
use super::{Buffer, Completion, Logger, Request, Token};
use crate::native::Stored;
use crate::{
    Content, Errno, Error, Extent, Frame, Mode, Op, OpKind, Payload, Registers, Start, limits,
};

/// The stack and the registers of whoever issued a request.
type Sample<'a> = (Option<u32>, Registers<'a>);

impl Logger {
    /// Logs the start of a request. Call it before submitting the request.
    ///
    /// A request that no log may hold (see [`limits`]) becomes a gap, and a payload that is too
    /// large is left out. Both keep an error.
    #[inline]
    pub fn start(&self, request: Request<'_>) -> Token {
        self.start_at(request, &mut None)
    }

    /// Logs the starts of requests that are submitted together, with one reading of the clock, and
    /// adds their tokens to `tokens`.
    pub fn start_batch<'a>(
        &self,
        requests: impl IntoIterator<Item = Request<'a>>,
        tokens: &mut impl Extend<Token>,
    ) {
        let mut time_ns = None;
        tokens.extend(requests.into_iter().map(|request| self.start_at(request, &mut time_ns)));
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
        if !self.is_enabled() {
            return unlogged(&request);
        }
        let frames = &stack[..stack.len().min(limits::STACK_FRAMES as usize)];
        let stack = (!frames.is_empty()).then(|| self.stack_id(frames));
        self.log_start(request, (stack, registers), &mut None)
    }

    #[inline(always)]
    fn start_at(&self, request: Request<'_>, time_ns: &mut Option<u64>) -> Token {
        if !self.is_enabled() {
            return unlogged(&request);
        }
        #[cfg(all(feature = "stacks", target_os = "linux"))]
        if self.handle.shared.settings.takes_stacks {
            return self.start_sampled(
                request,
                &self.handle.own_stack.take(),
                Registers::default(),
            );
        }
        self.log_start(request, Sample::default(), time_ns)
    }

    #[inline(always)]
    fn log_start(
        &self,
        request: Request<'_>,
        sample: Sample<'_>,
        time_ns: &mut Option<u64>,
    ) -> Token {
        let (shared, mut token, op) = (&self.handle.shared, unlogged(&request), request.op);
        token.anchor = Some(Arc::clone(&self.handle.anchors[usual_lane()]));
        let device = self
            .device_id(None)
            .ok_or_else(|| Error::invalid("the log names its disks, and it is for none of them"));
        token.device = match device.and_then(|device| op.validate().map(|()| device)) {
            Ok(device) => device,
            Err(error) => {
                self.decline(error);
                return token;
            }
        };
        let (flags, setting) =
            (request.flags.with_device(token.device), shared.settings.header.write_payload);
        let id = self.with_payload(&request.data, setting, token.extent, |payload| {
            let is_plain =
                sample.0.is_none() && sample.1.is_empty() && !matches!(op, Op::Discard(_));
            if shared.mode == Mode::Background && is_plain {
                let time_ns = *time_ns.get_or_insert_with(|| shared.now_ns());
                if let Some(id) = shared.queue(time_ns, Ok((op.without_ranges(), flags)), payload) {
                    return Some(id);
                }
            }
            let start = Start {
                stack: sample.0,
                registers: sample.1,
                ..Start::new(0, op, flags, Content::None)
            };
            self.with_stored(payload.0, |payload| self.start_under_lock(start, payload))
        });
        token.id = id.and_then(NonZeroU64::new);
        token
    }

    #[inline(always)]
    fn start_under_lock(&self, start: Start<'_>, payload: Stored<'_>) -> Option<u64> {
        let shared = &self.handle.shared;
        shared.log(|state, time_ns, has_room| {
            if let Err(error) = limits::check_open(state.counters.open_requests + 1) {
                state.keep_error(error.at("a request was not logged"));
                return None;
            }
            let id = has_room.then(|| shared.drain_lanes(state, 1))?;
            state.start(time_ns, &Start { id, ..start }, payload);
            Some(id)
        })
    }

    #[cold]
    fn decline(&self, error: Error) {
        self.handle.shared.log(|state, _, _| {
            state.keep_error(error.at("a request was not logged"));
            None::<()>
        });
    }

    /// Logs a request's completion. Call it before telling whoever made the request.
    #[inline]
    pub fn complete(&self, token: Token, status: Result<(), Errno>) {
        self.complete_with(token, Completion::new(status));
    }

    /// Ends a request that will not be submitted after all, with [`Errno::ECANCELED`].
    pub fn cancel(&self, token: Token) {
        self.complete(token, Err(Errno::ECANCELED));
    }

    /// Logs a completion that has a read's data, a short transfer or a foreign status.
    #[inline]
    pub fn complete_with(&self, token: Token, completion: Completion<'_>) {
        self.complete_at(token, completion, &mut None);
    }

    /// Logs completions that were found together, with one reading of the clock.
    pub fn complete_batch<'a>(
        &self,
        completions: impl IntoIterator<Item = (Token, Completion<'a>)>,
    ) {
        let mut time_ns = None;
        completions
            .into_iter()
            .for_each(|(token, completion)| self.complete_at(token, completion, &mut time_ns));
    }

    #[inline(always)]
    fn complete_at(&self, mut token: Token, completion: Completion<'_>, time_ns: &mut Option<u64>) {
        let shared = &self.handle.shared;
        let Some(anchor) = &token.anchor else {
            // It began in a pause. Unless that lasts, the gap that ended it does not cover it.
            if token.op.is_change() && self.is_enabled() {
                shared.end_unlogged(token.op, completion.status, None);
            }
            return;
        };
        if !Arc::ptr_eq(&anchor.0, shared) {
            return self.misuse("was given a token of another logger");
        }
        if token.id.is_none() {
            token.anchor = None;
            return shared.end_unlogged(token.op, completion.status, Some(1));
        }
        let (mut ending, mut setting) = (token.ending(completion.status), Payload::None);
        ending.foreign_status = completion.foreign_status;
        let (asked_bytes, data) = (token.extent.length_bytes, &completion.data);
        if let Some(moved_bytes) = completion.transferred_bytes {
            let is_partial = moved_bytes < asked_bytes;
            if moved_bytes > asked_bytes
                || (is_partial && token.op == OpKind::Discard && ending.status.is_ok())
            {
                self.misuse("was told of a transfer that does not fit its request");
            } else if !data.is_absent()
                && (token.op != OpKind::Read || data.length_bytes < moved_bytes)
            {
                self.misuse("was given read data that does not fit its request");
            } else {
                ending.transferred_bytes =
                    (is_partial || ending.status.is_err()).then_some(moved_bytes);
                setting = shared.settings.header.read_payload;
            }
        }
        let moved =
            Extent::new(token.extent.offset_bytes, ending.transferred_bytes.unwrap_or(asked_bytes));
        self.with_payload(data, setting, moved, |payload| {
            // Only now, so that a callback's panic still ends the request.
            token.anchor = None;
            if shared.mode == Mode::Background
                && shared
                    .queue(*time_ns.get_or_insert_with(|| shared.now_ns()), Err(ending), payload)
                    .is_some()
            {
                return;
            }
            self.with_stored(payload.0, |mut payload| {
                shared.log(|state, time_ns, has_room| {
                    // Kept even without room: open requests bound these, and each one keeps a start paired.
                    if !has_room {
                        shared.log_gap(state);
                        payload = Stored::NONE;
                    }
                    state.complete(time_ns, &ending, payload);
                    Some(())
                })
            });
        });
        let has_failed = ending.status.is_err_and(|errno| errno != Errno::ECANCELED);
        if has_failed && shared.settings.save_on_failure && shared.mode == Mode::Ring {
            shared.save_after_failure();
        }
    }

    /// Fetches and digests a payload with no lock held. `log` also gets the most room that it can take.
    #[inline(always)]
    fn with_payload<T>(
        &self,
        data: &Buffer<'_>,
        setting: Payload,
        extent: Extent,
        log: impl FnOnce((Staged<'_>, u64)) -> T,
    ) -> T {
        if setting == Payload::None || data.is_absent() {
            return log((Staged::NONE, 0));
        }
        let (shared, block) =
            (&self.handle.shared, self.handle.shared.settings.header.digest_block);
        let max_bytes = if setting == Payload::Data {
            extent.length_bytes
        } else {
            block.count(extent).saturating_mul(8)
        };
        Staging::with(|staging| {
            let staged = data.stage(setting, block, extent, staging).unwrap_or_else(|error| {
                shared.state().keep_error(error.at("a payload was not logged"));
                Staged::NONE
            });
            log((staged, max_bytes))
        })
    }

    /// For a payload that goes straight into a frame, where nothing can fail any more.
    #[inline(always)]
    fn with_stored<T>(&self, payload: Staged<'_>, log: impl FnOnce(Stored<'_>) -> T) -> T {
        if let Staged::Stored(stored) = payload {
            return log(stored);
        }
        Staging::with(|staging| {
            staging.data.clear();
            let field = payload.encode(&mut staging.data).inspect_err(|()| self.miss_payload());
            log(Stored::Encoded(field.unwrap_or(None), &staging.data))
        })
    }

    /// A guest can bring this about at will, so it is no error, and is told only once.
    #[cold]
    fn miss_payload(&self) {
        let mut state = self.handle.shared.state();
        state.counters.missing_payloads += 1;
        if state.counters.missing_payloads == 1 {
            drop(state);
            self.doubt("some payloads could not be fetched, and are missing from their requests");
        }
    }

    #[cold]
    fn misuse(&self, what: &str) {
        self.handle.shared.state().keep_error(Error::invalid(format_args!("the logger {what}")));
    }
}

#[inline(always)]
fn unlogged(Request { op, .. }: &Request<'_>) -> Token {
    let offset_bytes = op.extents().first().map_or(0, |extent| extent.offset_bytes);
    let extent = Extent::new(offset_bytes, op.length_bytes());
    Token { op: op.kind(), device: 0, id: None, extent, anchor: None }
}
