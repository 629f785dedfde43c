//! A command's exit status.

use std::process::ExitCode;

/// How a command ends when it had no trouble.
pub(crate) enum Status {
    Done,
    Finding,
    /// A signal's or a child's.
    Code(u8),
}

impl Status {
    pub(crate) fn finding_if(found: bool) -> Self {
        if found { Self::Finding } else { Self::Done }
    }
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        Self::from(match status {
            Status::Done => 0,
            Status::Finding => 1,
            Status::Code(code) => code,
        })
    }
}
