//! Answers questions from a log's events alone: what is slow, what is corrupt, and who did it.
//!
//! Each analysis reads any [`iolog::Source`] once, between the points of an [`iolog::Window`].
//! What the log cannot tell is `None`. Results serialize to the JSON that the `iolog` command
//! prints, and any text in them may come from the log.
//!
//! ```
//! use iolog::{Logger, Reader, Request, Window};
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("trace.log");
//! // Two writes to the same bytes are in flight together.
//! let logger = Logger::builder().create(&path)?;
//! let writes = [b"old", b"new"].map(|data| logger.start(Request::write(0, data)));
//! writes.into_iter().for_each(|token| logger.complete(token, Ok(())));
//! logger.close()?;
//!
//! let lint = iolog_analysis::Lint::of(&mut Reader::open(&path)?, Window::default(), 100)?;
//! assert!(lint.findings.iter().any(|finding| finding.requests == [1, 2]));
//! # Ok(()) }
//! ```

mod actions;
mod aside;
mod blame;
mod bytes;
mod calls;
mod diff;
mod filter;
mod lint;
mod map;
mod report;
mod request;
mod stats;
mod walk;

pub use actions::{Action, Seen};
pub use blame::{Blame, Durable, Outcome, Touch};
pub use calls::{Call, CallStack, Symbols};
pub use diff::{Diff, Difference, DifferenceKind};
pub use filter::Filter;
pub use lint::{Finding, FindingCount, FindingKind, Lint, Resemblance, Severity};
pub use map::{DiskMap, Run, State};
pub use report::Report;
pub use request::{Origin, Request};
pub use stats::{
    Bucket, Distribution, Group, GroupBy, Operation, Operations, Slow, Stats, WorkingSet,
};
