//! Call stacks with the names of their functions and source lines.

mod plumbing;
mod symbols;

use std::fmt;

use serde::{Serialize, Serializer};

pub use self::symbols::Symbols;

/// One call, with as much as its program's symbols tell.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Call {
    /// The function that made it.
    pub function: Option<String>,
    /// Its source file.
    pub file: Option<String>,
    /// The line in that.
    pub line: Option<u32>,
    /// The program or library, by its path when it was recorded.
    pub module: String,
    /// Its address in that. Functions that were inlined into one another share it.
    #[serde(serialize_with = "as_hexadecimal")]
    pub address: u64,
    /// Why it has no name, if the module could not be used.
    pub problem: Option<&'static str>,
}

fn as_hexadecimal<S: Serializer>(address: &u64, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&format_args!("{address:#x}"))
}

impl Call {
    fn module_name(&self) -> &str {
        self.module.rsplit('/').next().unwrap_or_default()
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.function.iter().try_for_each(|function| write!(f, "{function} at "))?;
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{file}:{line}")?,
            _ => write!(f, "{}+{:#x}", self.module_name(), self.address)?,
        }
        self.problem.iter().try_for_each(|problem| write!(f, " [{problem}]"))
    }
}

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
