//! One call of a stack.

use std::fmt;

use serde::{Serialize, Serializer};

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
    pub(super) fn module_name(&self) -> &str {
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
