//! Something that the user should hear, although the work went on.

use std::any::Any;
use std::fmt;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

/// Each crate has an enum of its own for what can be done, since it has settings of its own.
pub(crate) type AnyHint = Arc<dyn Any + Send + Sync + RefUnwindSafe>;

pub(crate) fn downcast<H: Any>(hint: &Option<AnyHint>) -> Option<&H> {
    (hint.as_deref()? as &dyn Any).downcast_ref()
}

/// What a warning is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WarningKind {
    /// The log holds a [doubt](crate::Body::Doubt), or a recorder has just stored one.
    Doubt,
    /// Part of the input was left out, or was read under an assumption.
    Input,
    /// The output format could not keep something.
    Output,
    /// The result may be inexact, or mean less than it seems to.
    Result,
    /// Findings rest on the lack of a flush, and the recorder did not watch for `sync` and `syncfs`.
    UnwatchedSyncs,
    /// The latencies of a replay are not those of a device.
    Latency,
    /// Something is amiss in a recording, but not in its log.
    Recording,
}

/// Something that the user should hear, although the work went on.
#[derive(Clone)]
pub struct Warning {
    kind: WarningKind,
    message: String,
    hint: Option<AnyHint>,
}

impl Warning {
    /// Makes a warning.
    pub fn new(kind: WarningKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), hint: None }
    }

    /// Puts a place, such as a file name, in front of the message.
    #[must_use]
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    /// Says what can be done about it.
    #[must_use]
    pub fn with_hint(self, hint: impl Any + Send + Sync + RefUnwindSafe) -> Self {
        Self { hint: Some(Arc::new(hint)), ..self }
    }

    /// What it is about.
    pub fn kind(&self) -> WarningKind {
        self.kind
    }

    /// What can be done about it, if that is an `H`, such as `iolog_formats::Hint`.
    pub fn hint<H: Any>(&self) -> Option<&H> {
        downcast(&self.hint)
    }

    /// The message of each.
    pub fn messages(warnings: &[Self]) -> Vec<String> {
        warnings.iter().map(Self::to_string).collect()
    }
}

impl From<String> for Warning {
    /// A warning about the input.
    fn from(message: String) -> Self {
        Self { kind: WarningKind::Input, message, hint: None }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.message)
    }
}
