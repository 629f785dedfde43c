//! Passes the user's signals on to a launched command.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::images::Images;
use super::sys::{self, Tid};
use crate::Order;
use crate::supervision::{Notify, warn};
use crate::sync::lock;

/// A command that has not stopped this long after Ctrl-Z does not mean to.
const SUSPEND_LIMIT: Duration = Duration::from_secs(5);
/// How long its other processes get to put the terminal in order.
const SUSPEND_GRACE: Duration = Duration::from_millis(500);
/// One key can arrive twice.
const REPEAT: Duration = Duration::from_secs(1);

pub(super) struct Job<'a> {
    living: &'a Mutex<Living>,
    notify: &'a Notify,
    asked_to_suspend: Option<Instant>,
    asked_to_end: Option<Instant>,
}

impl<'a> Job<'a> {
    pub(super) fn new(living: &'a Mutex<Living>, notify: &'a Notify) -> Self {
        Self { living, notify, asked_to_suspend: None, asked_to_end: None }
    }

    pub(super) fn obey(&mut self, order: Order) {
        let living = lock(self.living);
        let command = living.first.filter(|first| living.all.contains(first));
        match (order, command) {
            (Order::Suspend, _) => self.asked_to_suspend = Some(Instant::now()),
            (Order::Signal(signal), Some(command)) => sys::kill(command, signal),
            (Order::Stop | Order::Signal(libc::SIGINT | libc::SIGTERM), None)
                if !living.all.is_empty() =>
            {
                let is_repeat =
                    self.asked_to_end.get_or_insert_with(Instant::now).elapsed() > REPEAT;
                let (signal, warning) = match is_repeat {
                    true => (libc::SIGKILL, "what the command left running is killed"),
                    false => (
                        libc::SIGTERM,
                        "what the command left running gets SIGTERM; Ctrl-C again kills it",
                    ),
                };
                warn(self.notify, warning);
                living.all.iter().for_each(|&pid| sys::kill(pid, signal));
            }
            (Order::Signal(signal), None) => {
                living.all.iter().for_each(|&pid| sys::kill(pid, signal))
            }
            _ => {}
        }
        // We stop last, since a command cannot even take its signal without us.
        let Some(waited) = self.asked_to_suspend.map(|since| since.elapsed()) else { return };
        let has_stopped = command.is_none_or(|command| living.stopped.contains(&command));
        if has_stopped && (living.stopped == living.all || waited > SUSPEND_GRACE) {
            drop(living);
            self.asked_to_suspend = None;
            sys::kill(std::process::id(), libc::SIGSTOP);
        } else if waited > SUSPEND_LIMIT {
            self.asked_to_suspend = None;
        }
    }
}

/// The traced processes, for the thread that takes orders.
#[derive(Default)]
pub(super) struct Living {
    pub(super) first: Option<Tid>,
    pub(super) all: std::collections::BTreeSet<Tid>,
    /// By job control.
    pub(super) stopped: std::collections::BTreeSet<Tid>,
    /// Once the tracing has ended, unless what runs on could change it without that showing.
    pub(super) quiet_images: Option<Images>,
}
