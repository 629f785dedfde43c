//! The state behind every clone of a logger, and the way of a frame to the output in each mode.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::lanes::{Lanes, MAX_LANES, Padded};
use super::output::Output;
use super::queued::Queued;
use super::queueing::MAX_LANE_BYTES;
use super::state::{Ending, State};
use super::sync::lock;
use super::{LoggerBuilder, WhenFull};
use crate::fold::Folder;
use crate::native::Stored;
use crate::state::{PerDevice, SizeTracker};
use crate::{
    Body, Complete, Errno, Error, ErrorKind, Event, Gap, Header, Mode, OpKind, Result, limits,
};

/// Half of the promised 100 ms, which leaves the other half for the write.
const BACKGROUND_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Shared {
    pub(super) settings: LoggerBuilder,
    pub(super) mode: Mode,
    /// A frame is passed on at this size, if it is not full before.
    frame_bytes: usize,
    epoch: Instant,
    pub(super) is_enabled: AtomicBool,
    /// Only background mode uses these.
    pub(super) lanes: Lanes<Queued>,
    pub(super) lane_bytes: usize,
    pub(super) lanes_are_open: AtomicBool,
    is_writer_wanted: Padded<AtomicBool>,
    pub(super) log_bytes: AtomicU64,
    /// Outside the lanes, the order in which threads take this lock is the order of the log.
    state: Padded<Mutex<State>>,
    /// Direct mode locks this second. The other modes lock it first, and write with the state
    /// unlocked.
    output: Mutex<Output>,
    /// Taken before the others. A commit must not return while another still syncs its events.
    committing: Mutex<()>,
    /// Taken after the state.
    pub(super) ring_folder: Option<Mutex<Folder>>,
    work: Condvar,
    room: Condvar,
}

impl Shared {
    pub(super) fn new(
        output: Output,
        settings: LoggerBuilder,
        epoch: Instant,
        ring_folder: Option<Folder>,
    ) -> Self {
        let mode = settings.header.mode.unwrap_or_default();
        let can_lose_beginning = mode == Mode::Ring || settings.rotation.is_some();
        let mut state = State::default();
        state.sizes =
            can_lose_beginning.then(|| PerDevice::new(&settings.header, SizeTracker::new));
        state.disk_size_bytes = settings.header.disk_size_bytes;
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
            is_enabled: AtomicBool::new(true),
            lanes: Lanes::new(MAX_LANES),
            lane_bytes: (settings.buffer_bytes / 16).min(MAX_LANE_BYTES),
            lanes_are_open: AtomicBool::new(mode == Mode::Background),
            is_writer_wanted: Padded::default(),
            log_bytes: AtomicU64::new(output.written_bytes()),
            settings,
            epoch,
            state: Padded(Mutex::new(state)),
            output: Mutex::new(output),
            committing: Mutex::new(()),
            ring_folder: ring_folder.map(Mutex::new),
            work: Condvar::new(),
            room: Condvar::new(),
        }
    }

    #[inline]
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state.0)
    }

    /// Lets `add` put an event in the log, and tells it the time and whether the buffer has room.
    /// If it declines, the event counts as lost.
    #[inline(always)]
    pub(super) fn log<T>(&self, add: impl FnOnce(&mut State, u64, bool) -> Option<T>) -> Option<T> {
        let mut state = self.state();
        self.drain_lanes(&mut state, 0);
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
        } else {
            self.pass_on_event(&mut state);
        }
        added
    }

    #[inline(always)]
    fn pass_on_event(&self, state: &mut State) {
        if self.mode == Mode::Direct && state.lost_events.is_none() {
            self.write_directly(state);
        } else {
            self.pass_frame_if_full(state);
        }
        if state.is_paused {
            self.lose(state, None);
        }
        self.open_lanes_if_well(state);
    }

    #[inline(always)]
    pub(super) fn pass_frame_if_full(&self, state: &mut State) {
        if state.frame.size_bytes() >= self.frame_bytes || state.frame.is_full() {
            self.pass_frame(state);
        }
    }

    /// Ends a request whose token was dropped, without waiting for room. After a close that is no news.
    #[cold]
    pub(super) fn abandon(&self, ending: Ending) {
        let state = &mut *self.state();
        if !state.stopped {
            self.drain_lanes(state, 0);
            self.log_gap(state);
            state.complete(self.now_ns(), &ending, Stored::NONE);
            self.pass_on_event(state);
        }
    }

    /// Ends a request that is not in the log. A change may have taken effect at any time since the gap
    /// that stands for its start, which readers learn from a completion that has no start.
    #[cold]
    pub(super) fn end_unlogged(
        &self,
        op: OpKind,
        status: Result<(), Errno>,
        lost_events: Option<u64>,
    ) {
        let state = &mut *self.state();
        self.drain_lanes(state, 0);
        let has_room =
            state.ready_bytes < self.settings.buffer_bytes || self.mode != Mode::Background;
        if op.is_change() && has_room && !state.stopped {
            self.log_gap(state);
            let time_ns = state.in_order(self.now_ns());
            state.frame.complete(time_ns, &Complete::new(0, status), Stored::NONE);
            self.pass_on_event(state);
        }
        self.lose(state, lost_events);
    }

    /// If it is just about to sleep and misses this, it wakes by itself soon enough.
    #[cold]
    pub(super) fn wake_writer(&self) {
        self.is_writer_wanted.0.store(true, Relaxed);
        self.work.notify_one();
    }

    #[inline(always)]
    pub(super) fn now_ns(&self) -> u64 {
        self.epoch.elapsed().as_nanos() as u64
    }

    #[cold]
    pub(super) fn lose(&self, state: &mut State, events: Option<u64>) {
        let before = state.lost_events.unwrap_or(Some(0));
        state.lost_events = Some(before.zip(events).map(|(a, b)| a.saturating_add(b)));
        state.counters.lost_events = state.counters.lost_events.saturating_add(events.unwrap_or(0));
        if self.mode == Mode::Direct && !state.stopped {
            self.pass_frame(state);
        }
        self.open_lanes_if_well(state);
    }

    /// Puts the gap for events lost so far in the frame. It must precede any later event.
    #[cold]
    pub(super) fn log_gap(&self, state: &mut State) {
        if let Some(lost_events) = state.lost_events.take() {
            let gap = Event::new(state.in_order(self.now_ns()), Body::Gap(Gap::new(lost_events)));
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
            let before_bytes = self.log_bytes.load(Relaxed);
            let waited;
            (state, waited) =
                self.room.wait_timeout(state, limit).unwrap_or_else(PoisonError::into_inner);
            state.waiting_threads -= 1;
            let is_stuck = waited.timed_out() && before_bytes == self.log_bytes.load(Relaxed);
            if is_stuck && state.ready_bytes >= self.settings.buffer_bytes {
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
        if state.frame.event_count() == 0 || state.stopped {
            return;
        }
        match self.mode {
            Mode::Direct => self.write_directly(state),
            Mode::Ring => {
                state.frames_passed += 1;
                state.note_sizes();
                let frame = std::mem::take(&mut state.frame);
                state.frame =
                    state.ring.push(frame, self.settings.buffer_bytes, self.ring_folder.as_ref());
            }
            Mode::Memory | Mode::Background => {
                state.frames_passed += 1;
                state.note_sizes();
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
        state.note_sizes();
        let mut output = lock(&self.output);
        output.write(&state.frame).unwrap_or_else(|error| state.stop(error));
        self.log_bytes.store(output.written_bytes(), Relaxed);
        state.frame.clear();
    }

    /// The background thread's whole life.
    pub(super) fn write_in_background(&self) {
        let mut due = Instant::now() + BACKGROUND_INTERVAL;
        loop {
            let wait = due.saturating_duration_since(Instant::now());
            let is_wanted = || self.is_writer_wanted.0.swap(false, Relaxed);
            let idle = |state: &mut State| !is_wanted() && state.ready.is_empty() && !state.stopped;
            let (mut state, _) = self
                .work
                .wait_timeout_while(self.state(), wait, idle)
                .unwrap_or_else(PoisonError::into_inner);
            if state.stopped {
                return;
            }
            self.drain_lanes(&mut state, 0);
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
            self.log_bytes.store(output.written_bytes(), Relaxed);
            self.open_lanes_if_well(&state);
            // One thread soon fills the room of a frame, and more would only take the writer's core.
            match state.waiting_threads {
                0 => {}
                _ if state.ready_bytes < self.settings.buffer_bytes / 2
                    || state.ready.is_empty() =>
                {
                    self.room.notify_all()
                }
                _ => self.room.notify_one(),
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
        let is_news = |state: &State| {
            state.disk_size_bytes.is_none()
                && state.counters.requests == 0
                && self.lanes.last_id() == 0
                && state.frames_passed == 0
        };
        // Looked at first, so that wrapping a disk in mid-recording never waits for the output.
        if !is_news(&self.state()) {
            return;
        }
        let (mut state, mut output) = self.lock_both();
        if is_news(&state) && state.saves_tried == 0 && !state.stopped {
            match output.set_disk_size(size_bytes) {
                Ok(taken) => state.disk_size_bytes = taken.then_some(size_bytes),
                Err(error) => state.stop(error),
            }
            let header = Header { disk_size_bytes: Some(size_bytes), ..Header::default() };
            state.sizes.iter_mut().for_each(|sizes| *sizes.get(0) = SizeTracker::new(&header));
        }
    }

    /// Whoever reads the log later did not see the error that its writer was given.
    fn log_error(&self) {
        let state = &mut *self.state();
        self.drain_lanes(state, 0);
        if let Some(error) = &state.error
            && !state.stopped
            && !std::mem::replace(&mut state.is_error_logged, true)
        {
            let text = format!("the logger reported: {error}");
            let doubt =
                Event::new(state.in_order(self.now_ns()), Body::Doubt(limits::fit_doubt(&text)));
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
            if close {
                // First, so that nothing is queued after the last drain.
                self.lanes_are_open.store(false, Relaxed);
                state.closed = true;
            }
            self.drain_lanes(&mut state, 0);
            if self.mode != Mode::Direct && !state.stopped {
                self.pass_frame(&mut state);
            }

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
            self.log_bytes.store(output.written_bytes(), Relaxed);
            let files = output.unsynced_files();
            if close {
                outcome = outcome.and(output.finish_folding());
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
}
