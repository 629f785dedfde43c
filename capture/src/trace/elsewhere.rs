//! Stands in for the tracer where its architecture's module is missing.

#[expect(dead_code, reason = "nothing reads them here")]
mod options;

use std::process::Command;

use iolog::{Error, ErrorKind, Exit, Logger, Result};
pub use options::TraceOptions;

use crate::recorder::Watch;

pub(crate) enum Tracer {}

impl Tracer {
    pub(crate) fn new(_: TraceOptions) -> Result<Self> {
        Err(Error::new(ErrorKind::Unsupported, "tracing needs x86-64; use --mount DIR"))
    }

    pub(crate) fn image(&self) -> &std::path::Path {
        match *self {}
    }

    pub(crate) fn run(
        self,
        _: &Logger,
        _: Option<Command>,
        _: &mut Watch<'_>,
    ) -> Result<Option<Exit>> {
        match self {}
    }
}
