//! What a recorder and its user say to each other, whatever the front end.

pub(crate) mod watch;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use iolog::{Error, Exit, Logger, Result, Warning, WarningKind};

use crate::Hint;

/// The variable in which a recorded command finds the socket for [`send_mark`](crate::send_mark).
pub const CONTROL_VARIABLE: &str = "IOLOG_CONTROL";

/// What to run: given each disk's URI or path, it returns the command.
pub(crate) type Launch<'a> = Option<&'a dyn Fn(&[PathBuf]) -> Command>;

/// What a recorder has to tell while it runs.
#[derive(Debug)]
#[non_exhaustive]
pub enum Notice<'a> {
    /// The disk can now be reached at this URI or path. Each of several gets a notice, in their order.
    Ready(&'a Path),
    /// The traced process has ended.
    Ended(Exit),
    /// The processes that were attached to run on.
    Detached,
    /// A ring was saved to this file.
    Saved(&'a Path),
    /// Something is amiss, and the recording goes on.
    Warning(Warning),
    /// The log is no longer complete. Requests are still served.
    LogFailed(&'a Error),
}

/// What another thread can ask of a running recorder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// Finish the requests in flight and close the log, if there is no command to wait for. What
    /// a traced command has left running gets SIGTERM.
    Stop,
    /// Commit the log. A ring saves itself.
    Commit,
    /// Send the command this signal.
    Signal(i32),
    /// Stop this process once a traced command has stopped, as Ctrl-Z would.
    Suspend,
    /// Look at once whether the command has ended.
    Look,
}

pub(crate) type Notify = Arc<dyn Fn(Notice<'_>) + Send + Sync>;

/// Reads the committed log and the image, and says how they differ if they do.
pub(crate) type Audit = Box<dyn FnOnce() -> Result<Option<String>>>;

/// Tells the user now, and whoever reads the log later.
pub(crate) fn doubt(logger: &Logger, notify: &Notify, text: &str, hint: Option<Hint>) {
    logger.doubt(text);
    notify(Notice::Warning(
        hint.into_iter().fold(Warning::new(WarningKind::Doubt, text), Warning::with_hint),
    ));
}

/// For what casts no doubt on the log.
pub(crate) fn warn(notify: &Notify, text: &str) {
    notify(Notice::Warning(Warning::new(WarningKind::Recording, text)));
}
