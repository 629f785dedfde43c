//! What to trace, and what to keep of it.

use std::path::PathBuf;

use iolog::RegisterMask;

/// Sets up [`FrontEnd::Trace`](crate::internal::FrontEnd::Trace).
#[derive(Clone, Debug)]
#[must_use]
pub struct TraceOptions {
    pub(super) image: PathBuf,
    pub(super) pid: Option<u32>,
    pub(super) stacks: bool,
    pub(super) registers: RegisterMask,
}

impl TraceOptions {
    /// Traces what the recorder's command does to this file or block device, under any name.
    pub fn new(image: impl Into<PathBuf>) -> Self {
        Self { image: image.into(), pid: None, stacks: false, registers: RegisterMask::default() }
    }

    /// Traces this running process and its descendants instead. They stand still from
    /// [`Recorder::new`](crate::internal::Recorder::new) until the recorder runs or is dropped, so that a copy
    /// of the image made between the two is exact.
    pub fn attach(self, pid: Option<u32>) -> Self {
        Self { pid, ..self }
    }

    /// Attaches the call stack to each request.
    pub fn stacks(self, stacks: bool) -> Self {
        Self { stacks, ..self }
    }

    /// Attaches these registers to each request.
    pub fn registers(self, registers: RegisterMask) -> Self {
        Self { registers, ..self }
    }
}
