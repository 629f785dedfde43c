//! Answers questions from a log's events alone: what is slow, what is corrupt, and who did it.
//!
//! Each analysis reads any [`iolog::Source`] once, between the points of an [`iolog::Window`].
//! What the log cannot tell is `None`. Results serialize to the JSON that the `iolog` command
//! prints, and any text in them may come from the log.
//!
//! ```no_run
//! use iolog::{Reader, Window};
//! # fn main() -> iolog::Result<()> {
//! let lint = iolog_analysis::Lint::of(&mut Reader::open("trace.log")?, Window::default(), 100)?;
//! for finding in &lint.findings {
//!     println!("{}: {:?}", finding.kind, finding.requests);
//! }
//! # Ok(()) }
//! ```

mod blame;
mod filter;
mod lint;
mod map;
mod report;
mod request;
mod stats;
mod walk;

pub use blame::{Blame, Durable, Outcome, Touch};
pub use filter::Filter;
pub use lint::{Finding, FindingCount, FindingKind, Lint, Resemblance, Severity};
pub use map::{DiskMap, Run, State};
pub use report::Report;
pub use request::{Origin, Request};
pub use stats::{
    Bucket, Distribution, Group, GroupBy, Operation, Operations, Slow, Stats, WorkingSet,
};
