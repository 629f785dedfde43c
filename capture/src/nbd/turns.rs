//! Passes the reading of a connection between its threads.
//!
//! The thread that reads a request also runs it, and puts the input down meanwhile. If it expects
//! to be long, it invites another thread to pick the input up. If not, it wakes nobody and picks it
//! up again itself. In case that guess is wrong, one idle thread keeps watch while requests flow,
//! and takes an input that has lain for a whole tick.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::{lock, wait};

const MAX_THREADS: usize = 16;
const TICK: Duration = Duration::from_millis(1);

pub(super) struct Turns<T> {
    state: Mutex<State<T>>,
    bell: Condvar,
}

struct State<T> {
    input: Option<T>,
    /// How often the input has been put down.
    round: u64,
    invited: bool,
    watched: bool,
    /// An idle thread is on its way to look, so calling another would be a waste.
    called: bool,
    ended: bool,
    threads: usize,
    idle: usize,
}

/// The right to read.
pub(super) struct Turn<T> {
    pub(super) input: T,
    /// No thread is left to take over from this one.
    pub(super) is_last: bool,
}

impl<T> State<T> {
    fn pick_up(&mut self) -> Option<Turn<T>> {
        let is_last = self.threads == MAX_THREADS && self.idle == 0;
        self.input.take().map(|input| Turn { input, is_last })
    }
}

impl<T> Turns<T> {
    /// The caller is the first thread, and goes on with [`first_turn`](Self::first_turn).
    pub(super) fn new(input: T) -> Self {
        let state = State {
            input: Some(input),
            round: 0,
            invited: true,
            watched: false,
            called: true,
            ended: false,
            threads: 1,
            idle: 1,
        };
        Self { state: Mutex::new(state), bell: Condvar::new() }
    }

    /// `spawn` tries to start a thread that calls [`first_turn`](Self::first_turn).
    pub(super) fn put_down(&self, input: T, invite: bool, spawn: impl FnOnce() -> bool) {
        let mut state = lock(&self.state);
        state.input = Some(input);
        state.round += 1;
        state.invited = invite;
        if state.called || (state.watched && !invite) {
            return;
        }
        if state.idle > 0 {
            state.called = true;
            drop(state);
            self.bell.notify_one();
        } else if state.threads < MAX_THREADS && spawn() {
            state.called = true;
            state.threads += 1;
            state.idle += 1;
        }
    }

    /// Waits for a new thread's turn. `None` means that the connection has ended.
    pub(super) fn first_turn(&self) -> Option<Turn<T>> {
        self.stand_by(lock(&self.state), true)
    }

    /// The input, if nobody has picked it up.
    pub(super) fn try_turn(&self) -> Option<Turn<T>> {
        lock(&self.state).pick_up()
    }

    /// Waits for another turn. `None` means that the connection has ended.
    pub(super) fn next_turn(&self) -> Option<Turn<T>> {
        let mut state = lock(&self.state);
        state.pick_up().or_else(|| {
            state.idle += 1;
            self.stand_by(state, false)
        })
    }

    /// Called in place of [`put_down`](Self::put_down).
    pub(super) fn end(&self) {
        lock(&self.state).ended = true;
        self.bell.notify_all();
    }

    fn stand_by(&self, mut state: MutexGuard<'_, State<T>>, was_called: bool) -> Option<Turn<T>> {
        state.called &= !was_called;
        let mut quiet = false;
        while !state.ended {
            if state.input.is_some() && (state.invited || quiet) {
                state.idle -= 1;
                return state.pick_up();
            }
            if state.watched || quiet {
                state = wait(&self.bell, state);
                quiet = false;
            } else {
                let (round, timeout);
                (round, state.watched) = (state.round, true);
                (state, timeout) =
                    self.bell.wait_timeout(state, TICK).unwrap_or_else(PoisonError::into_inner);
                state.watched = false;
                quiet = timeout.timed_out() && state.round == round;
            }
            state.called = false;
        }
        None
    }
}
