//! The error type that all iolog crates share.

use std::any::Any;
use std::panic::RefUnwindSafe;
use std::sync::Arc;
use std::{fmt, io};

use crate::warning::{AnyHint, downcast};

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The operating system or a backend reported a failure.
    Io,
    /// A log's bytes are not the ones that were written.
    Damaged,
    /// An input or an argument makes no sense.
    Invalid,
    /// The input needs something that this release cannot do.
    Unsupported,
    /// One of the stated [`limits`](crate::limits) was passed.
    Limit,
    /// The log has no such [`Point`](crate::Point).
    MissingPoint,
    /// Going on could destroy data or give a wrong result.
    Refused,
}

/// An error whose message names the place and the cause.
///
/// It can be cloned, because a logger hands its first error to everyone who asks.
#[derive(Clone)]
pub struct Error(Box<Inner>);

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    message: String,
    io: Option<Arc<io::Error>>,
    hint: Option<AnyHint>,
}

impl Error {
    /// Makes an error.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self(Box::new(Inner { kind, message, io: None, hint: None }))
    }

    /// Makes an [`ErrorKind::Invalid`] error.
    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// Makes an [`ErrorKind::Damaged`] error.
    pub fn damaged(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Damaged, message)
    }

    /// Makes an [`ErrorKind::Refused`] error.
    pub fn refused(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    /// Puts a place, such as a file name or a line, in front of the message.
    #[must_use]
    #[cold]
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    /// Says that it befell a temporary file, which has no name that its user knows.
    #[must_use]
    pub fn in_temporary_folder(error: impl Into<Self>) -> Self {
        error
            .into()
            .at(format_args!("the temporary folder {} (TMPDIR)", std::env::temp_dir().display()))
    }

    /// Says what can be done about it.
    #[must_use]
    pub fn with_hint(mut self, hint: impl Any + Send + Sync + RefUnwindSafe) -> Self {
        self.0.hint = Some(Arc::new(hint));
        self
    }

    /// What can be done about it, if that is an `H`, such as `iolog_formats::Hint`.
    pub fn hint<H: Any>(&self) -> Option<&H> {
        downcast(&self.0.hint)
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The I/O error behind this one, if any. The message already includes it.
    pub fn io_error(&self) -> Option<&io::Error> {
        self.0.io.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        // One of ours that travelled through a `Read` or a `Disk` keeps its kind.
        if let Some(ours) = error.get_ref().and_then(|inner| inner.downcast_ref::<Self>()) {
            return ours.clone();
        }
        let mut ours = Self::new(ErrorKind::Io, &error);
        ours.0.io = Some(Arc::new(error));
        ours
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(error.io_error().map_or(io::ErrorKind::Other, io::Error::kind), error)
    }
}
