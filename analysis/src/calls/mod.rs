//! Call stacks with the names of their functions and source lines.

mod call;
mod plumbing;
mod symbols;

use serde::Serialize;

pub use self::call::Call;
pub use self::symbols::Symbols;

/// The code behind a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CallStack {
    /// The innermost call that is the program's own, and not the C library's, Rust's or iolog's.
    /// If all are theirs, the innermost.
    pub site: Call,
    /// Every call, innermost first.
    pub calls: Vec<Call>,
}

impl CallStack {
    fn new(calls: Vec<Call>) -> Option<Self> {
        let site = calls.iter().find(|call| !plumbing::is_plumbing(call)).or(calls.first())?;
        Some(Self { site: site.clone(), calls })
    }

    /// The calls that led to the site, nearest first, without those of the runtime.
    pub fn callers(&self) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(|call| !plumbing::is_plumbing(call)).skip(1)
    }
}
