//! Says what the log lacks: in the log with gaps and doubts, and to the user with warnings.

use std::collections::HashSet;

use iolog::Logger;

use super::status;
use super::sys::Tid;
use crate::Hint;
use crate::supervision::{Notify, doubt, warn};

const MAX_WARNINGS: usize = 32;

pub(super) struct BlindSpots<'a> {
    logger: &'a Logger,
    notify: &'a Notify,
    told: HashSet<String>,
    /// How many processes or calls can be reaching the image without our seeing it, right now.
    open_count: u64,
    has_gaps: bool,
    has_untold: bool,
}

impl<'a> BlindSpots<'a> {
    pub(super) fn new(logger: &'a Logger, notify: &'a Notify) -> Self {
        let told = HashSet::new();
        Self { logger, notify, told, open_count: 0, has_gaps: false, has_untold: false }
    }

    /// Gives each doubt once.
    pub(super) fn doubt(&mut self, text: &str) {
        self.doubt_once(text, text, None);
    }

    pub(super) fn doubt_once(&mut self, subject: &str, text: &str, hint: Option<Hint>) {
        if self.told.len() >= MAX_WARNINGS {
            self.has_untold |= !self.told.contains(subject);
        } else if self.told.insert(subject.to_owned()) {
            doubt(self.logger, self.notify, text, hint);
        }
    }

    pub(super) fn gap(&mut self) {
        self.has_gaps = true;
        self.logger.gap(None);
    }

    pub(super) fn gap_because(&mut self, cause: &str) {
        self.doubt(&format!("{cause}, so the log has a gap"));
        self.gap();
    }

    /// `deed` follows a process's name: "uses io_uring".
    pub(super) fn beyond_tracing(&mut self, pid: Tid, deed: &str) {
        let name = status::name(pid);
        // Once for each program, since every child of a fork does what its parent did.
        self.doubt_once(
            &format!("{} {deed}", status::read(pid, "comm")),
            &format!("{name} {deed}, which tracing cannot see, so the log has gaps"),
            Some(Hint::Mount),
        );
        self.gap();
    }

    pub(super) fn is_blind(&self) -> bool {
        self.open_count > 0
    }

    pub(super) fn blindness_begins(&mut self) {
        self.open_count += 1;
    }

    pub(super) fn blindness_ends(&mut self) {
        self.open_count -= 1;
    }

    /// One gap would not do: the part after it would look whole, to a cut or to `lint`.
    pub(super) fn before_request(&mut self) {
        if self.is_blind() {
            self.gap();
        }
    }

    pub(super) fn finish(&mut self) {
        self.before_request();
        if self.has_untold {
            doubt(self.logger, self.notify, "there were more warnings than are shown", None);
        }
        if self.has_gaps {
            warn(self.notify, "the log is not complete: a replay may give another image");
        } else if self.logger.requests() == 0 {
            self.doubt("no traced process read or wrote the image");
        }
    }
}
