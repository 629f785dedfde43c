//! The processes behind requests, and how they end.

use std::fmt;

use crate::Mapping;

/// A process or thread that issues requests.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Context {
    /// What starts give as their [`Flags::origin`](crate::Flags::origin). A later context with the same id replaces it.
    pub id: u32,
    /// The process id.
    pub pid: Option<u32>,
    /// The thread id.
    pub tid: Option<u32>,
    /// The program's or thread's name.
    pub name: Option<String>,
    /// The system call convention, such as `x86-64`.
    pub abi: Option<String>,
    /// The files that it runs code from, in order of address.
    pub mappings: Vec<Mapping>,
    /// Further keys and values, including those of later releases.
    pub extra: Vec<(String, String)>,
}

/// The end of a recorded process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exit {
    /// The process.
    pub pid: u32,
    /// How it ended.
    pub status: ExitStatus,
}

impl Exit {
    /// The end of this process.
    pub fn new(pid: u32, status: ExitStatus) -> Self {
        Self { pid, status }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {} ", self.pid)?;
        match self.status {
            ExitStatus::Code(code) => write!(f, "exited with status {code}"),
            ExitStatus::Signal(signal) => write!(f, "was killed by signal {signal}"),
            ExitStatus::Unknown => write!(f, "was not seen to end"),
        }
    }
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExitStatus {
    /// It exited with this status.
    Code(u32),
    /// This signal killed it.
    Signal(u32),
    /// The recorder lost sight of it.
    Unknown,
}
