//! The state behind every clone of a logger, and the way of a frame to the output in each mode.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::output::Output;
use super::ring::Ring;
use super::{LoggerBuilder, WhenFull};
use crate::native::FrameBuilder;
use crate::preamble::PreambleChange;
use crate::state::SizeTracker;
use crate::{Body, Error, ErrorKind, Event, Gap, Header, Mode, Result, limits};

/// Half of the promised 100 ms, which leaves the other half for the write.
const BACKGROUND_INTERVAL: Duration = Duration::from_millis(50);

const FAILURE_SAVE_INTERVAL: Duration = Duration::from_secs(60);
const MAX_FAILURE_SAVES: u32 = 16;

pub(super) struct Shared {
    pub(super) settings: LoggerBuilder,
    pub(super) mode: Mode,
    /// A frame is passed on at this size, if it is not full before.
    frame_bytes: usize,
    epoch: Instant,
    state: Mutex<State>,
    /// Direct mode locks this second. The other modes lock it first, and write with the state
    /// unlocked.
    output: Mutex<Output>,
    /// Taken before the others. A commit must not return while another still syncs its events.
    committing: Mutex<()>,
    work: Condvar,
    room: Condvar,
}

/// The order in which threads take this lock is the order of the log.
#[derive(Default)]
pub(super) struct State {
    pub(super) frame: FrameBuilder,
    pub(super) last_id: u64,
    pub(super) last_context_id: u32,
    pub(super) open_requests: u64,
    pub(super) disk_size_bytes: Option<u64>,
    /// Only where later frames can come to stand alone, under a header of their own.
    pub(super) size: Option<SizeTracker>,
    pub(super) error: Option<Error>,
    is_error_logged: bool,
    pub(super) last_save: Option<PathBuf>,
    /// Nothing more can be logged: the output has failed or been closed.
    stopped: bool,
    closed: bool,
    /// Events lost since the last one logged, if any: `Some(None)` for an unknown number.
    lost_events: Option<Option<u64>>,
    ready: VecDeque<FrameBuilder>,
    /// Of the frames that are ready or being written.
    ready_bytes: usize,
    spare: Vec<FrameBuilder>,
    waiting_threads: usize,
    stalled: bool,
    ring: Ring,
    frames_passed: u64,
    /// `frames_passed` at a ring's last good save.
    saved_at: Option<u64>,
    saves_tried: u64,
    /// How many saves failed requests have set off, and when the last was.
    failure_saves: (u32, Option<Instant>),
}

impl State {
    #[cold]
    pub(super) fn keep_error(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    /// Notes in the frame what size it leaves.
    #[inline(always)]
    fn note_size(&mut self) {
        if let Some(size_bytes) = self.size.as_ref().and_then(SizeTracker::size_bytes) {
            self.frame.changes.push(PreambleChange::Resized { size_bytes });
        }
    }

    #[cold]
    fn stop(&mut self, error: Error) {
        self.keep_error(error);
        self.stopped = true;
        (self.ready, self.spare, self.ready_bytes) = Default::default();
    }
}

/// A panic elsewhere must not spread to the I/O being watched.
#[inline]
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    pub(super) fn new(output: Output, settings: LoggerBuilder) -> Self {
        let mode = settings.header.mode.unwrap_or_default();
        let can_lose_beginning = mode == Mode::Ring || settings.rotation.is_some();
        let size = can_lose_beginning.then(|| SizeTracker::new(&settings.header));
        let state =
            State { disk_size_bytes: settings.header.disk_size_bytes, size, ..State::default() };
        let segment_bytes = settings
            .rotation
            .and_then(|limits| limits.segment_bytes.try_into().ok())
            .unwrap_or(usize::MAX);
        Self {
            mode,
            // Small frames let a small ring, buffer or segment be used nearly to the byte.
            frame_bytes: if mode == Mode::Direct {
                0
            } else {
                settings.buffer_bytes.min(segment_bytes) / 16
            },
            settings,
            epoch: Instant::now(),
            state: Mutex::new(state),
            output: Mutex::new(output),
            committing: Mutex::new(()),
            work: Condvar::new(),
            room: Condvar::new(),
        }
    }

    #[inline]
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Lets `add` put an event in the log, and tells it the time and whether the buffer has room.
    /// If it declines, the event counts as lost.
    #[inline(always)]
    pub(super) fn log<T>(&self, add: impl FnOnce(&mut State, u64, bool) -> Option<T>) -> Option<T> {
        let mut state = self.state();
        let mut has_room = true;
        if state.ready_bytes >= self.settings.buffer_bytes && self.mode == Mode::Background {
            state = self.wait_for_room(state);
            has_room = state.ready_bytes < self.settings.buffer_bytes;
        }
        if state.stopped {
            state.keep_error(Error::invalid("an event came after the log was closed"));
            return None;
        }
        if state.lost_events.is_some() && has_room {
            self.log_gap(&mut state);
        }
        let added = add(&mut state, self.now_ns(), has_room);
        if added.is_none() {
            self.lose(&mut state, Some(1));
        } else if self.mode == Mode::Direct && state.lost_events.is_none() {
            self.write_directly(&mut state);
        } else if state.frame.size_bytes() >= self.frame_bytes || state.frame.is_full() {
            self.pass_frame(&mut state);
        }
        added
    }

    #[inline(always)]
    fn now_ns(&self) -> u64 {
        self.epoch.elapsed().as_nanos() as u64
    }

    #[cold]
    pub(super) fn lose(&self, state: &mut State, events: Option<u64>) {
        let before = state.lost_events.unwrap_or(Some(0));
        state.lost_events = Some(before.zip(events).map(|(a, b)| a.saturating_add(b)));
        if self.mode == Mode::Direct && !state.stopped {
            self.pass_frame(state);
        }
    }

    /// Puts the gap for events lost so far in the frame. It must precede any later event.
    #[cold]
    pub(super) fn log_gap(&self, state: &mut State) {
        if let Some(lost_events) = state.lost_events.take() {
            let gap = Event::new(Some(self.now_ns()), Body::Gap(Gap::new(lost_events)));
            state.frame.push(&gap).unwrap_or_else(|error| state.keep_error(error));
        }
    }

    #[cold]
    fn wait_for_room<'a>(&self, mut state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        let limit = self.settings.stall_limit;
        while self.settings.when_full == WhenFull::Wait
            && state.ready_bytes >= self.settings.buffer_bytes
            && !state.stalled
        {
            state.waiting_threads += 1;
            let waited;
            (state, waited) =
                self.room.wait_timeout(state, limit).unwrap_or_else(PoisonError::into_inner);
            state.waiting_threads -= 1;
            if waited.timed_out() && state.ready_bytes >= self.settings.buffer_bytes {
                state.stalled = true;
                let message = format_args!(
                    "the log's writer was stuck for {limit:?}, so events were dropped"
                );
                state.keep_error(Error::new(ErrorKind::Io, message));
            }
        }
        state
    }

    /// Sends the frame being filled on its way, with any gap that is due.
    fn pass_frame(&self, state: &mut State) {
        if state.lost_events.is_some() {
            self.log_gap(state);
        }
        if state.frame.event_count() == 0 {
            return;
        }
        match self.mode {
            Mode::Direct => self.write_directly(state),
            Mode::Ring => {
                state.frames_passed += 1;
                state.note_size();
                let frame = std::mem::take(&mut state.frame);
                state.frame = state.ring.push(frame, self.settings.buffer_bytes);
            }
            Mode::Memory | Mode::Background => {
                state.frames_passed += 1;
                state.note_size();
                let spare = state.spare.pop().unwrap_or_default();
                state.ready_bytes += state.frame.size_bytes();
                let frame = std::mem::replace(&mut state.frame, spare);
                state.ready.push_back(frame);
                if state.ready.len() == 1 {
                    self.work.notify_one();
                }
            }
        }
    }

    #[inline(always)]
    fn write_directly(&self, state: &mut State) {
        state.frames_passed += 1;
        state.note_size();
        lock(&self.output).write(&state.frame).unwrap_or_else(|error| state.stop(error));
        state.frame.clear();
    }

    /// The background thread's whole life.
    pub(super) fn write_in_background(&self) {
        let mut due = Instant::now() + BACKGROUND_INTERVAL;
        loop {
            let wait = due.saturating_duration_since(Instant::now());
            let idle = |state: &mut State| state.ready.is_empty() && !state.stopped;
            let (mut state, _) = self
                .work
                .wait_timeout_while(self.state(), wait, idle)
                .unwrap_or_else(PoisonError::into_inner);
            if state.stopped {
                return;
            }
            if Instant::now() >= due {
                self.pass_frame(&mut state);
                due = Instant::now() + BACKGROUND_INTERVAL;
            }
            drop(state);
            self.write_ready(&mut lock(&self.output));
        }
    }

    /// Writes the frames that are ready now, and not those that come meanwhile.
    fn write_ready(&self, output: &mut Output) {
        let mut state = self.state();
        for _ in 0..state.ready.len() {
            let Some(mut frame) = state.ready.pop_front() else { return };
            drop(state);
            let (written, size_bytes) = (output.write(&frame), frame.size_bytes());
            frame.clear();
            state = self.state();
            (state.ready_bytes, state.stalled) =
                (state.ready_bytes.saturating_sub(size_bytes), false);
            if state.spare.len() < 16 {
                state.spare.push(frame);
            }
            written.unwrap_or_else(|error| state.stop(error));
            if state.waiting_threads > 0 {
                self.room.notify_all();
            }
        }
    }

    /// Both locks, in this mode's order.
    fn lock_both(&self) -> (MutexGuard<'_, State>, MutexGuard<'_, Output>) {
        if self.mode == Mode::Direct {
            return (self.state(), lock(&self.output));
        }
        let output = lock(&self.output);
        (self.state(), output)
    }

    pub(super) fn offer_disk_size(&self, size_bytes: u64) {
        let is_news = |state: &State| state.disk_size_bytes.is_none() && state.last_id == 0;
        // Looked at first, so that wrapping a disk in mid-recording never waits for the output.
        if !is_news(&self.state()) {
            return;
        }
        let (mut state, mut output) = self.lock_both();
        if is_news(&state) && state.frames_passed == 0 && state.saves_tried == 0 && !state.stopped {
            match output.set_disk_size(size_bytes) {
                Ok(taken) => state.disk_size_bytes = taken.then_some(size_bytes),
                Err(error) => state.stop(error),
            }
            let header = Header { disk_size_bytes: Some(size_bytes), ..Header::default() };
            state.size.iter_mut().for_each(|size| *size = SizeTracker::new(&header));
        }
    }

    /// A disk that fails every request must not fill the log's disk with saves.
    #[cold]
    pub(super) fn save_after_failure(&self) {
        let mut state = self.state();
        let (count, last) = state.failure_saves;
        if count < MAX_FAILURE_SAVES
            && last.is_none_or(|last| last.elapsed() >= FAILURE_SAVE_INTERVAL)
        {
            state.failure_saves = (count + 1, Some(Instant::now()));
            drop(state);
            // The error is kept.
            let _ = self.commit(false);
        }
    }

    /// Whoever reads the log later did not see the error that its writer was given.
    fn log_error(&self) {
        let state = &mut *self.state();
        if let Some(error) = &state.error
            && !state.stopped
            && !std::mem::replace(&mut state.is_error_logged, true)
        {
            let text = format!("the logger reported: {error}");
            let doubt = Event::new(Some(self.now_ns()), Body::Doubt(limits::fit_doubt(&text)));
            self.log_gap(state);
            state.frame.push(&doubt).unwrap_or_else(|error| state.keep_error(error));
            self.pass_frame(state);
        }
    }

    /// Writes and syncs all that has been logged, and with `close` ends the log.
    pub(super) fn commit(&self, close: bool) -> Result<()> {
        let _committing = lock(&self.committing);
        self.log_error();
        let (mut state, mut output) = self.lock_both();
        let mut outcome = Ok(());
        if !state.closed {
            if self.mode != Mode::Direct && !state.stopped {
                self.pass_frame(&mut state);
            }
            state.closed = close;
            state.stopped |= close;
            self.work.notify_all();
            if self.mode == Mode::Ring {
                outcome = self.save_ring(state, &mut output, close);
            } else {
                drop(state);
                if self.mode != Mode::Direct {
                    self.write_ready(&mut output);
                }
                outcome = if close { output.close() } else { Ok(()) };
            }
            let files = output.unsynced_files();
            if close {
                output.release();
            }
            // A sync can be slow, and frames may go on being written during it.
            drop(output);
            outcome = outcome.and(files.iter().try_for_each(|file| file.sync()));
            state = self.state();
        }
        outcome.unwrap_or_else(|error| state.keep_error(error));
        state.error.clone().map_or(Ok(()), Err)
    }

    fn save_ring(
        &self,
        mut state: MutexGuard<'_, State>,
        output: &mut Output,
        close: bool,
    ) -> Result<()> {
        let (ring, frames_passed) = (state.ring.clone(), state.frames_passed);
        if output.file().is_none() {
            state.ring.mark_saved();
            drop(state);
            ring.save(|frame| output.write(frame))?;
            return if close { output.close() } else { Ok(()) };
        }
        if state.saved_at == Some(frames_passed) || (ring.is_empty() && !close) {
            return Ok(());
        }
        state.saves_tried += 1;
        let is_first = state.saves_tried == 1;
        drop(state);
        if !is_first {
            output.begin_next_file()?;
        }
        ring.preamble.size_bytes.map(|size_bytes| output.set_disk_size(size_bytes)).transpose()?;
        ring.save(|frame| output.write(frame))?;
        output.close()?;
        let mut state = self.state();
        (state.saved_at, state.last_save) =
            (Some(frames_passed), output.file().map(|file| file.path.clone()));
        Ok(())
    }
}
